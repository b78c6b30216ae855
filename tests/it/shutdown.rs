//! SIGTERM.

use crate::support::*;

#[tokio::test]
async fn readiness_fails_first_then_calls_finish_streams_end_and_the_trail_is_written() {
    let mut gate = Gate::start_with("drain_delay = '10m'", "").await;
    let token = gate.tokens("alice").await.access;
    let subscription = Tap::of(stateless(gate.mcp(&token), "subscriptions/listen", json!({})));
    let (mut subscription, _open) = (subscription, gate.server.stream().await);
    let (listener, _open) =
        (Tap::of(gate.get("/a/mcp").bearer_auth(&token)), gate.server.stream().await);
    let mut call =
        Tap::of(gate.mcp(&token).json(&message("tools/call", json!({ "name": "stream" }))));
    let server = gate.server.stream().await;

    gate.logs("shutting down", async { gate.signal(Signal::SIGTERM) }).await;
    eventually(async || (gate.get("/readyz").got().await.status == 503).then_some(())).await;
    gate.get("/healthz").got().await.is(200);
    assert_eq!(gate.call(&token, "plain").await.is(200).header("connection"), "close");

    // A second signal ends the delay.
    gate.signal(Signal::SIGTERM);
    let end = json!({ "resultType": "complete", "_meta": { "io.modelcontextprotocol/subscriptionId": 7 } });
    assert_eq!(subscription.next().await["result"], end);
    listener.ends().await;
    server
        .send(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": {} })))
        .await
        .unwrap();
    assert_eq!(call.next().await["result"], json!({}));
    drop(server);
    gate.exits_cleanly().await;
    assert_eq!(gate.json("audit --tool stream").await[0]["outcome"], "ok");
}

#[tokio::test]
async fn a_call_that_outlasts_the_timeout_is_cut_and_recorded() {
    let mut gate = Gate::start_with("drain_delay = '1s'\ndrain_timeout = '1s'", "").await;
    let token = gate.tokens("alice").await.access;
    let call = gate.mcp(&token).json(&message("tools/call", json!({ "name": "stream" })));
    let (_response, _server) = (call.send().await.unwrap(), gate.server.stream().await);
    gate.stop().await;
    assert_eq!(gate.json("audit --tool stream").await[0]["outcome"], "cancelled");
}
