use reqwest::Response;

use crate::support::*;

const PROGRESS: &str = "id: 1\r\nevent: message\r\ndata: {\"jsonrpc\":\"2.0\",\r\ndata: \"method\":\"notifications/progress\"}\r\n\r\n";

async fn open(gate: &Gate, token: &str) -> Response {
    soon(gate.mcp(token).json(&message("tools/call", json!({ "name": "stream" }))).send())
        .await
        .unwrap()
}

async fn listen(gate: &Gate, token: &str) -> Response {
    soon(gate.get("/a/mcp").bearer_auth(token).send()).await.unwrap()
}

async fn chunk(response: &mut Response) -> String {
    String::from_utf8(soon(response.chunk()).await.unwrap().unwrap().into()).unwrap()
}

#[tokio::test]
async fn events_pass_as_they_come_and_heartbeats_only_between_them() {
    let gate = Gate::start("").await;
    let mut response = open(&gate, &gate.tokens("alice").await.access).await;
    assert_eq!(response.headers()["x-accel-buffering"], "no");
    assert!(response.headers()["cache-control"].to_str().unwrap().contains("no-transform"));
    assert_eq!(chunk(&mut response).await, ":\n\n");

    let server = gate.server.stream().await;
    let (start, end) = PROGRESS.split_at(30);
    server.send(format!("{PROGRESS}{start}")).await.unwrap();
    assert_eq!(chunk(&mut response).await, PROGRESS);
    assert_eq!(chunk(&mut response).await, ":\n\n");
    server.send(end.into()).await.unwrap();
    drop(server);
    assert_eq!(soon(response.text()).await.unwrap(), PROGRESS);
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_call() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let response = open(&gate, &token).await;
    let server = gate.server.stream().await;
    drop(response);
    soon(server.closed()).await;

    let server = tokio::select! {
        got = gate.call(&token, "slow") => panic!("{got:?}"),
        server = gate.server.stream() => server,
    };
    soon(server.closed()).await;
    assert_eq!(gate.events("--outcome cancelled", 2).await.len(), 2);
}

#[tokio::test]
async fn revocation_by_another_process_ends_that_users_streams_and_calls() {
    let gate = Gate::start("").await;
    let bob = gate.newcomer("bob", "").await;
    let (mut bystander, bystanders_server) =
        (listen(&gate, &bob).await, gate.server.stream().await);
    assert_eq!(chunk(&mut bystander).await, ":\n\n");
    for command in ["grant revoke --user alice", "user disable alice@example.com"] {
        let token = gate.tokens("alice").await.access;
        let (call, listener) = (open(&gate, &token).await, listen(&gate, &token).await);
        let mut servers = vec![gate.server.stream().await, gate.server.stream().await];
        let revoking = async {
            servers.push(gate.server.stream().await);
            gate.run(command).await
        };
        tokio::join!(gate.call(&token, "slow"), revoking).0.is(401);
        assert!(soon(call.text()).await.unwrap().contains(r#""id":7,"error""#));
        assert_eq!(soon(listener.text()).await.unwrap(), ":\n\n");
        soon(futures_util::future::join_all(servers.iter().map(|server| server.closed()))).await;
    }
    bystanders_server.send(PROGRESS.into()).await.unwrap();
    assert_eq!(chunk(&mut bystander).await, PROGRESS);
}

#[tokio::test]
async fn expiry_ends_a_listener_and_lets_a_call_finish() {
    let gate = Gate::start("[tokens]\naccess_ttl = '3s'").await;
    let token = gate.tokens("alice").await.access;
    let (call, server) = (open(&gate, &token).await, gate.server.stream().await);
    assert_eq!(soon(listen(&gate, &token).await.text()).await.unwrap(), ":\n\n");
    server.send("data: {\"id\":7,\"result\":{}}\n\n".into()).await.unwrap();
    drop(server);
    assert!(soon(call.text()).await.unwrap().ends_with("\"result\":{}}\n\n"));
}

#[tokio::test]
async fn an_endless_event_ends_the_call_with_an_error() {
    let gate = Gate::start("max_response = '1KiB'").await;
    let response = open(&gate, &gate.tokens("alice").await.access).await;
    let server = gate.server.stream().await;
    server.send(format!("{}data: {}", PROGRESS.repeat(50), "x".repeat(1024))).await.unwrap();
    let text = soon(response.text()).await.unwrap();
    assert!(
        text.matches("progress").count() == 50 && text.contains("-31502") && !text.contains("xx")
    );
}

#[tokio::test]
async fn a_client_that_stops_reading_is_still_cut_off() {
    let gate = Gate::start("[[limits]]\nconcurrent = 1\nper = []").await;
    let bob = gate.newcomer("bob", "").await;
    let _unread = open(&gate, &gate.tokens("alice").await.access).await;
    let server = gate.server.stream().await;
    let event = format!(": {}\n\n", "x".repeat(1 << 18));
    while server.send_timeout(event.clone(), std::time::Duration::from_millis(500)).await.is_ok() {}
    gate.call(&bob, "plain").await.is(429);
    gate.run("user disable alice").await;
    soon(server.closed()).await;
    gate.call(&bob, "plain").await.result();
}

#[tokio::test]
async fn a_burst_of_events_is_filtered_one_by_one_and_ends_at_the_first_fault() {
    let rule = "max_response = '1KiB'\n[[rules]]\nresources = ['file:///secret']\nallow = []";
    let gate = Gate::start(rule).await;
    let token = gate.tokens("alice").await.access;
    let updated = |name: &str| {
        let notice = json!({ "method": "notifications/resources/updated", "params": { "uri": format!("file:///{name}") } });
        format!("data: {notice}\n\n")
    };
    for fault in [updated(&"x".repeat(2000)), "data: [1]\n\n".into()] {
        let burst = [updated("a"), updated("secret"), updated("b"), fault, updated("c")];
        gate.server.always(Answer::text("text/event-stream", burst.concat()));
        let got =
            gate.call(&token, "plain").await.says(&(updated("a") + &updated("b"))).says("-31502");
        assert!(!got.text.contains("file:///c"));
    }
}
