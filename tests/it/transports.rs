//! Servers at a URL that speak another era than the client, or HTTP+SSE.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::support::*;

fn refusal(status: u16, code: i32, message: &str) -> Answer {
    Answer::json(
        json!({ "jsonrpc": "2.0", "id": null, "error": { "code": code, "message": message } }),
    )
    .with_status(status)
}

fn greeting() -> Value {
    json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "old" } })
}

/// A server with sessions, which forgets them when the returned number is raised.
fn with_sessions(gate: &Gate, lost: u16) -> Arc<AtomicUsize> {
    let current = Arc::<AtomicUsize>::default();
    let session = current.clone();
    gate.server.answers(move |seen| {
        let session = session.load(SeqCst).to_string();
        match (seen.json["method"].as_str(), seen.header("mcp-session-id")) {
            (Some("initialize"), _) => {
                Answer::result(seen, greeting()).header("mcp-session-id", &session)
            }
            (_, None) => refusal(400, -32000, "Bad Request: Server not initialized"),
            (_, Some(sent)) if sent != session => refusal(lost, -32000, "No valid session ID"),
            _ if seen.method == "GET" => Answer::status(405),
            _ if seen.json["params"]["name"] == "broken" => Answer::status(500),
            _ => Answer::mcp(seen),
        }
    });
    current
}

/// How many calls came in the session with this id.
fn calls_in(gate: &Gate, session: &str) -> usize {
    let seen = gate.server.take_seen();
    seen.iter()
        .filter(|seen| {
            seen.json["method"] == "tools/call" && seen.header("mcp-session-id") == Some(session)
        })
        .count()
}

#[tokio::test]
async fn a_lost_session_is_reopened_and_no_call_runs_twice() {
    for lost in [404, 400] {
        let gate = Gate::start("idle = '2s'").await;
        let session = with_sessions(&gate, lost);
        let alice = Talk::stateless(&gate, &gate.tokens("alice").await.access, json!({}));
        let got = alice.call("plain").await;
        assert_eq!(got.header("mcp-session-id"), "");
        assert_eq!(
            (got.result()["resultType"].as_str(), calls_in(&gate, "0")),
            (Some("complete"), 1)
        );

        session.store(1, SeqCst);
        alice.call("plain").await.result();
        assert_eq!(calls_in(&gate, "1"), 1);
        alice.call("broken").await.rpc_error(502, -31502);
        let seen = gate.server.take_seen();
        assert_eq!(
            (seen.len(), seen[0].header("mcp-protocol-version"), seen[0].header("mcp-method")),
            (1, Some("2025-06-18"), None)
        );
        eventually(async || {
            gate.server.take_seen().into_iter().find(|seen| seen.method == "DELETE")
        })
        .await;
    }
}

#[tokio::test]
async fn each_user_has_a_session_of_their_own_and_a_client_of_the_same_era_goes_straight_through() {
    let gate = Gate::start("era = 'handshake'").await;
    with_sessions(&gate, 404);
    let tokens = [gate.tokens("alice").await.access, gate.newcomer("bob", "").await];
    for token in tokens.iter().chain(&tokens) {
        Talk::stateless(&gate, token, json!({})).call("plain").await.result();
    }
    let seen = gate.server.take_seen();
    assert_eq!(seen.iter().filter(|seen| seen.json["method"] == "initialize").count(), 2);
    assert!(
        seen.iter().all(|seen| seen.header("mcp-method").is_none()),
        "the config spares the guess"
    );

    Talk::handshake(&gate, &tokens[0], json!({})).await.call("plain").await.result();
    assert_eq!(
        gate.server.last_seen().body,
        message("tools/call", json!({ "name": "plain" })).to_string()
    );
}

#[tokio::test]
async fn a_stream_that_the_server_closes_early_is_resumed() {
    let gate = Gate::start("era = 'handshake'").await;
    gate.server.answers(|seen| {
        match (seen.json["method"].as_str(), seen.header("last-event-id")) {
            (Some("initialize"), _) => Answer::result(seen, greeting()),
            (Some("tools/call"), _) => Answer::text(
                "text/event-stream",
                format!("id: after-{}\nretry: 10\ndata:\n\n", seen.json["id"]),
            ),
            (None, Some(id)) => Answer::text(
                "text/event-stream",
                format!(
                    "data: {{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{{\"n\":1}}}}\n\n",
                    &id[6..]
                ),
            ),
            _ => Answer::status(202),
        }
    });
    let alice = Talk::stateless(&gate, &gate.tokens("alice").await.access, json!({}));
    assert_eq!(alice.call("plain").await.result()["n"], 1);
}

#[tokio::test]
async fn a_stateless_server_gets_the_headers_that_an_older_client_does_not_send() {
    let mut gate = Gate::start("").await;
    let renamed = Arc::<AtomicUsize>::default();
    let header = renamed.clone();
    gate.server.answers(move |seen| {
        let header = ["Region", "Zone"][header.load(SeqCst)];
        let nested = json!({ "properties": { "n": { "x-mcp-header": "N" }, "absent": { "x-mcp-header": "Absent" } } });
        let schema = json!({ "properties": { "region": { "x-mcp-header": header }, "deep": nested } });
        match seen.header("mcp-method") {
            None => refusal(400, -32022, "Unsupported protocol version"),
            Some("server/discover") => Answer::result(seen, json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })),
            Some("tools/list") => Answer::result(seen, json!({ "tools": [{ "name": "größe", "inputSchema": schema }] })),
            _ if seen.header(&format!("mcp-param-{header}")).is_none() => refusal(400, -32020, "Header mismatch"),
            _ => Answer::mcp(seen),
        }
    });
    let alice = Talk::handshake(&gate, &gate.tokens("alice").await.access, json!({})).await;
    let call =
        json!({ "name": "größe", "arguments": { "region": " a\r\nb", "deep": { "n": 42 } } });
    alice.rpc("tools/call", call.clone()).await.result();
    let seen = gate.server.last_seen();
    let sent =
        ["mcp-name", "mcp-param-region", "mcp-param-n", "mcp-param-absent", "mcp-session-id"]
            .map(|name| seen.header(name));
    assert_eq!(
        sent,
        [Some("=?base64?Z3LDtsOfZQ==?="), Some("=?base64?IGENCmI=?="), Some("42"), None, None]
    );

    renamed.store(1, SeqCst);
    alice.rpc("tools/call", call.clone()).await.result();
    // The session is in its id, so it outlasts the gateway.
    gate.restart_with("", "").await;
    gate.mcp(&alice.token)
        .header("mcp-session-id", alice.session.unwrap())
        .json(&message("tools/call", call))
        .got()
        .await
        .result();
}

async fn with_sse(gate: &Gate, endpoint: &str) {
    gate.server.answers(|seen| match (seen.method.as_str(), seen.uri.path()) {
        ("GET", "/mcp") => Answer::open("text/event-stream"),
        ("POST", "/messages") => Answer::status(202),
        _ => Answer::status(404),
    });
    let stream = gate.server.stream().await;
    stream.send(format!("event: endpoint\r\ndata: {endpoint}\r\n\r\n")).await.unwrap();
    let server = gate.server.clone();
    tokio::spawn(async move {
        while !stream.is_closed() {
            for seen in server
                .take_seen()
                .iter()
                .filter(|seen| seen.uri == "/messages?s=1" && seen.json["id"].is_number())
            {
                let result = if seen.json["method"] == "initialize" {
                    greeting()
                } else {
                    json!({ "key": seen.header("x-key") })
                };
                _ = stream
                    .send(format!(
                        "data: {}\n\n",
                        json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": result })
                    ))
                    .await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    });
}

#[tokio::test]
async fn an_sse_server_is_offered_as_streamable_http() {
    let gate = Gate::start("transport = 'sse'\nheaders = { X-Key = 'own' }").await;
    let token = gate.tokens("alice").await.access;
    let ((), alice) =
        tokio::join!(with_sse(&gate, "/messages?s=1"), Talk::handshake(&gate, &token, json!({})));
    assert_eq!(alice.greeting["protocolVersion"], "2025-06-18");
    assert_eq!(alice.call("any").await.result(), json!({ "key": "own" }));
}

#[tokio::test]
async fn an_sse_server_cannot_send_the_gateway_elsewhere() {
    let (gate, elsewhere) = (Gate::start("transport = 'sse'").await, Peer::start(None).await);
    let (token, endpoint) =
        (gate.tokens("alice").await.access, format!("{}/messages?s=1", elsewhere.origin));
    let ((), got) = tokio::join!(with_sse(&gate, &endpoint), gate.call(&token, "any"));
    got.rpc_error(502, -31502);
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_tools_own_error_is_never_taken_for_a_lost_session() {
    let gate = Gate::start("era = 'handshake'").await;
    let alice = Talk::stateless(&gate, &gate.tokens("alice").await.access, json!({}));
    for (status, code, said) in [
        (200, -32603, "Database server not initialized"),
        (400, -32602, "checkout session expired"),
        (404, 1, "no such order"),
        (422, -32602, "unfit"),
    ] {
        gate.server.answers(move |seen| match seen.json["method"].as_str() {
            Some("initialize") => Answer::result(seen, greeting()).header("mcp-session-id", "0"),
            Some("tools/call") => refusal(status, code, said),
            _ => Answer::status(202),
        });
        alice.call("plain").await.says(said);
        assert_eq!(calls_in(&gate, "0"), 1, "{said}");
    }
}
