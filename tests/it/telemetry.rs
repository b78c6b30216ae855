//! Metrics and traces.

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

async fn scrape(gate: &Gate) -> String {
    let printed = gate.read("stdout");
    let url = printed.split_once("Metrics are at ").unwrap().1.lines().next().unwrap();
    gate.http.get(url).got().await.is(200).text
}

async fn shows(gate: &Gate, lines: &[&str]) {
    let lacking = async || {
        let page = scrape(gate).await;
        lines.iter().any(|line| !page.contains(&format!("mcpgate_{line}\n"))).then_some(page)
    };
    for _ in 0..100 {
        if lacking().await.is_none() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(lacking().await, None, "{lines:?}");
}

#[tokio::test]
async fn metrics_count_what_happens_under_labels_that_no_caller_chooses() {
    let config =
        "[metrics]\nlisten = '127.0.0.1:0'\n[[limits]]\ntools = ['search_a']\nrate = '1/day'";
    let gate = Gate::start(config).await;
    let token = gate.tokens("alice").await.access;
    for tool in ["search_a", "search_a", "invented"] {
        gate.call(&token, tool).await;
    }
    gate.rpc(&token, "invented/method", json!({})).await;
    gate.call("invented", "plain").await.is(401);
    gate.form("/token", &[("grant_type", "invented")]).await.is(400);
    let (_listener, server) =
        (Tap::of(gate.get("/a/mcp").bearer_auth(&token)), gate.server.stream().await);
    gate.reload_with("", &format!("title = 'A'\n{config}")).await;
    shows(
        &gate,
        &[
            r#"calls_total{server="a",method="tools/call",outcome="ok"} 2"#,
            r#"refusals_total{server="a",reason="rate"} 1"#,
            r#"refusals_total{server="a",reason="bad_token"} 1"#,
            r#"call_duration_seconds_count{server="a"} 5"#,
            r#"tokens_total{act="authorization_code",outcome="ok"} 1"#,
            r#"signins_total{act="password",outcome="ok"} 1"#,
            "streams 1",
            "store_up 1",
            "config_current 1",
        ],
    )
    .await;
    assert!(!scrape(&gate).await.contains("invented"));
    gate.get("/metrics").got().await.is(404);

    drop(server);
    gate.write("mcpgate.toml", "not toml");
    shows(&gate, &["streams 0", "config_current 0"]).await;
}

async fn traced(config: &str) -> (Gate, Peer, String) {
    let collector = Peer::start(None).await;
    let tracing = format!(
        "[tracing]\nendpoint = '{}/'\nheaders = {{ X-Key = 'k' }}\nsample = 0",
        collector.origin
    );
    let gate = Gate::start(&format!("{config}\n{tracing}")).await;
    let token = gate.tokens("alice").await.access;
    (gate, collector, token)
}

#[tokio::test]
async fn a_span_stands_between_the_callers_and_the_servers() {
    let (mut gate, collector, token) = traced("").await;
    let (sampled, unsampled) =
        (format!("00-{TRACE}-{PARENT}-01"), format!("00-{TRACE}-{PARENT}-00"));
    let mut given = Vec::new();
    for (header, meta) in [
        (&*sampled, json!({})),
        (&unsampled, json!({ "traceparent": sampled })),
        (&unsampled, json!({})),
        ("00-0-0-01", json!({})),
    ] {
        let params = json!({ "name": "plain", "arguments": { "secret": "hidden" }, "_meta": meta });
        gate.mcp(&token)
            .header("traceparent", header)
            .json(&message("tools/call", params))
            .got()
            .await
            .result();
        let seen = gate.server.last_seen();
        let ours = seen.header("traceparent").unwrap().to_owned();
        assert_eq!(
            seen.json["params"]["_meta"]["traceparent"].as_str(),
            meta.get("traceparent").and(Some(&*ours))
        );
        given.push(ours);
    }
    assert!(
        given[2].starts_with(&format!("00-{TRACE}-"))
            && given[2].ends_with("-00")
            && !given[3].contains(TRACE)
    );

    gate.stop().await;
    let exports = collector.take_seen();
    assert!(
        exports.iter().all(|seen| seen.uri == "/v1/traces" && seen.header("x-key") == Some("k"))
    );
    assert!(
        exports.iter().all(|seen| !seen.body.contains("hidden") && !seen.body.contains("alice"))
    );
    let spans = exports.iter().flat_map(|seen| {
        seen.json["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap()
    });
    let spans = spans.map(|span| {
        assert_eq!([&span["parentSpanId"], &span["name"]], [PARENT, "tools/call plain"]);
        format!("00-{}-{}-01", span["traceId"].as_str().unwrap(), span["spanId"].as_str().unwrap())
    });
    assert_eq!(spans.collect::<Vec<_>>(), given[..2]);
}

#[tokio::test]
async fn a_program_gets_the_span_in_the_message_and_is_counted() {
    let program = Program::start(&["handshake"]).await;
    let (gate, _collector, token) =
        traced(&format!("{}[metrics]\nlisten = '127.0.0.1:0'", program.command())).await;
    let call = gate.mcp(&token).header("traceparent", format!("00-{TRACE}-{PARENT}-01"));
    let _call = Tap::of(call.json(&message("tools/call", json!({ "name": "work" }))));
    let mut process = program.process().await;
    let ours = process.receive().await["params"]["_meta"]["traceparent"].to_string();
    assert!(ours.contains(TRACE) && !ours.contains(PARENT), "{ours}");
    shows(&gate, &[r#"children{server="a"} 1"#]).await;
}
