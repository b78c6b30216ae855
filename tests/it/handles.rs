//! Sessions, tasks and request states belong to whoever got them.

use crate::support::*;

#[tokio::test]
async fn a_session_belongs_to_its_user_client_and_server() {
    let gate = Gate::start("[servers.b]\nurl = '$SERVER/mcp'").await;
    gate.server.answers(|seen| Answer::result(seen, json!({})).header("mcp-session-id", "inner-1"));
    let tokens = gate.tokens("alice").await;
    let session =
        gate.rpc(&tokens.access, "initialize", json!({})).await.header("mcp-session-id").to_owned();
    assert!(!session.is_empty() && !session.contains("inner"));
    let (a, b, other_client) = (gate.url("/a/mcp"), gate.url("/b/mcp"), gate.register().await);
    let strangers = [
        (&a, gate.newcomer("bob", "").await, &*session),
        (
            &a,
            gate.tokens_with("alice", &[("client_id", &other_client), ("resource", &a)])
                .await
                .access,
            &session,
        ),
        (&b, gate.tokens_with("alice", &[("resource", &b)]).await.access, &session),
        (&a, tokens.access.clone(), "inner-1"),
    ];
    let refreshed = gate.refresh(&tokens.refresh, &[]).await.string("access_token");
    gate.server.take_seen();
    for method in [http::Method::POST, http::Method::GET, http::Method::DELETE] {
        let send = |url: &str, token: &str, session: &str| {
            let request = gate
                .http
                .request(method.clone(), url)
                .bearer_auth(token)
                .header("mcp-session-id", session);
            if method == "POST" {
                request.json(&message("ping", json!({}))).got()
            } else {
                request.got()
            }
        };
        for (url, token, session) in &strangers {
            send(url, token, session).await.is(404);
        }
        gate.server.saw_nothing();
        assert_eq!(send(&a, &refreshed, &session).await.is(200).header("mcp-session-id"), session);
        let seen = gate.server.last_seen();
        assert_eq!((&seen.method, seen.header("mcp-session-id")), (&method, Some("inner-1")));
    }
}

#[tokio::test]
async fn a_task_is_its_owners_also_after_a_restart_and_follows_the_rules_of_its_tool() {
    let mut gate = Gate::start("").await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    gate.call_with(&alice, "build", json!({ "result": { "resultType": "task", "taskId": "t1" } }))
        .await
        .result();
    gate.call_with(&bob, "build", json!({ "result": { "task": { "taskId": "t2" } } }))
        .await
        .result();
    gate.restart_with("", "").await;
    gate.server.take_seen();
    for method in ["tasks/get", "tasks/update", "tasks/cancel", "tasks/result"] {
        for (token, task) in [(&bob, "t1"), (&alice, "t2"), (&alice, "invented")] {
            gate.rpc(token, method, json!({ "taskId": task })).await.rpc_error(200, -32602);
        }
    }
    gate.rpc(&bob, "subscriptions/listen", json!({ "notifications": { "taskIds": ["t2", "t1"] } }))
        .await
        .rpc_error(200, -32602);
    gate.server.saw_nothing();
    stateless(gate.mcp(&alice), "tasks/get", json!({ "taskId": "t1" })).got().await.result();

    gate.server.answers(|seen| {
        Answer::result(seen, json!({ "tasks": [{ "taskId": "t1" }, { "taskId": "t2" }] }))
    });
    assert_eq!(
        gate.rpc(&bob, "tasks/list", json!({})).await.result()["tasks"],
        json!([{ "taskId": "t2" }])
    );

    gate.restart_with(
        "",
        "[[rules]]\ntools = ['build']\nmethods = ['tools/call']\ndeny = ['user:alice']",
    )
    .await;
    gate.rpc(&alice, "tasks/get", json!({ "taskId": "t1" })).await.rpc_error(200, -32602);
    gate.rpc(&bob, "tasks/get", json!({ "taskId": "t2" })).await.result();
}

#[tokio::test]
async fn a_request_state_resumes_only_its_owners_call() {
    let gate = Gate::start("").await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    let asking = json!({ "result": { "resultType": "input_required", "requestState": "inner \"state\"", "other": 1 } });
    let result = gate.call_with(&alice, "ask", asking).await.result();
    let state = result["requestState"].as_str().unwrap();
    assert!(!state.contains("inner") && result["other"] == 1);
    gate.server.take_seen();

    let resume = |token: &str, tool: &str, state: &str| {
        stateless(gate.mcp(token), "tools/call", json!({ "name": tool, "requestState": state }))
            .got()
    };
    for (token, tool, state) in
        [(&bob, "ask", state), (&alice, "other", state), (&alice, "ask", "inner \"state\"")]
    {
        resume(token, tool, state).await.rpc_error(200, -32602);
    }
    gate.server.saw_nothing();
    resume(&alice, "ask", state).await.result();
    assert_eq!(gate.server.last_seen().json["params"]["requestState"], "inner \"state\"");
}

#[tokio::test]
async fn an_id_that_is_in_flight_in_a_session_is_replaced_and_restored() {
    let gate = Gate::start("").await;
    gate.server.answers(|seen| Answer::mcp(seen).header("mcp-session-id", "inner"));
    let token = gate.tokens("alice").await.access;
    let session =
        gate.rpc(&token, "initialize", json!({})).await.header("mcp-session-id").to_owned();
    let call = |tool| {
        gate.mcp(&token)
            .header("mcp-session-id", &session)
            .json(&message("tools/call", json!({ "name": tool })))
    };
    let first = call("stream").send().await.unwrap();
    assert_eq!(gate.server.last_seen().json["id"], 7);
    assert_eq!(call("plain").got().await.json["id"], 7);
    assert!(gate.server.last_seen().json["id"].is_string());

    drop(gate.server.stream().await);
    soon(first.text()).await.unwrap();
    call("plain").got().await.result();
    assert_eq!(gate.server.last_seen().json["id"], 7);
}
