//! What the server is sent, and what comes back from it.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn the_server_gets_its_own_credential_and_nothing_of_the_clients() {
    let mut gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let headers_seen = async |gate: &Gate| {
        let sent = [
            "cookie",
            "x-forwarded-for",
            "x-api-key",
            "x_api_key",
            "proxy-authorization",
            "mcp-param-region",
        ];
        let request = gate
            .post(&format!("/a/mcp?access_token={token}"))
            .bearer_auth(&token)
            .header("origin", &gate.origin);
        let request = sent
            .iter()
            .fold(request, |request, name| request.header(*name, "client"))
            .header("connection", "x-api-key");
        request.json(&message("ping", json!({}))).got().await.result();
        let seen = gate.server.last_seen();
        assert!(seen.uri == "/mcp" && !format!("{seen:?}").contains(&token));
        seen
    };
    let seen = headers_seen(&gate).await;
    let mut names: Vec<_> = seen.headers.keys().map(|name| name.as_str()).collect();
    names.sort();
    assert_eq!(
        names,
        [
            "accept",
            "accept-encoding",
            "content-length",
            "content-type",
            "host",
            "mcp-param-region",
            "user-agent"
        ]
    );
    assert_eq!(
        (seen.header("host"), seen.header("accept-encoding")),
        (gate.server.origin.strip_prefix("http://"), Some("identity"))
    );

    gate.write("token", "\u{feff}own-token\r\n");
    let own = "auth = { type = 'bearer', token = { file = 'token' } }\nheaders = { X-Api-Key = 'own-key', Host = 'localhost:1' }";
    gate.restart_with("", own).await;
    let seen = headers_seen(&gate).await;
    assert_eq!(
        ["authorization", "x-api-key", "host"].map(|name| seen.header(name).unwrap()),
        ["Bearer own-token", "own-key", "localhost:1"]
    );
}

#[tokio::test]
async fn the_servers_challenges_redirects_and_cookies_stop_at_the_gateway() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    for status in [401, 403, 421, 302, 307] {
        gate.server.always(
            Answer::status(status)
                .header("www-authenticate", "Bearer inner")
                .header("location", "/inner"),
        );
        let got = gate.call(&token, "plain").await.rpc_error(502, -31502);
        assert!(!format!("{got:?}").contains("inner") && got.json["id"] == 7);
        assert_eq!(gate.server.take_seen().len(), 1);
    }
    assert!(
        gate.events("--outcome failed", 5).await[2]["reason"]
            .as_str()
            .unwrap()
            .contains("set `Host`")
    );
    gate.server.always(Answer::json("{}").header("content-encoding", "gzip"));
    gate.call(&token, "plain").await.is(502);

    // These steer a client's fallback to another revision, or to a new session.
    for status in [400, 404, 405, 429, 500] {
        gate.server.always(
            Answer::text("text/plain", "No")
                .with_status(status)
                .header("set-cookie", "a=b")
                .header("access-control-allow-origin", "*"),
        );
        let got = gate.rpc(&token, "server/discover", json!({})).await.is(status);
        assert_eq!(
            [
                got.text.as_str(),
                got.header("set-cookie"),
                got.header("access-control-allow-origin")
            ],
            ["No", "", ""]
        );
    }
}

#[tokio::test]
async fn a_redirect_that_only_adds_a_slash_is_followed_on_the_same_server() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    gate.server.answers(|seen| match seen.uri.path() {
        "/mcp" => Answer::status(307).header("location", "http://inner.invalid/mcp/"),
        _ => Answer::mcp(seen),
    });
    for requests in [2, 1] {
        gate.call(&token, "plain").await.result();
        assert_eq!(gate.server.take_seen().len(), requests);
    }
}

#[tokio::test]
async fn a_server_that_is_slow_endless_or_down_gives_a_clear_error() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let gate = Gate::start(&format!(
        "timeout = '1s'\nmax_response = '1KiB'\n[servers.down]\nurl = 'http://{closed}/mcp'"
    ))
    .await;
    let token = gate.tokens("alice").await.access;
    gate.call(&token, "slow").await.rpc_error(504, -31504).says("within 1s");
    gate.call_with(&token, "a", json!({ "result": { "x": "x".repeat(1024) } }))
        .await
        .is(502)
        .says("too large");
    gate.call_with(&token, "a", json!({ "result": { "x": "x".repeat(900) } })).await.result();

    let token = gate.tokens_with("alice", &[("resource", &gate.url("/down/mcp"))]).await.access;
    let got =
        gate.post("/down/mcp").bearer_auth(token).json(&message("ping", json!({}))).got().await;
    assert!(!got.rpc_error(502, -31502).says("cannot be reached").text.contains("127.0.0.1"));
}

#[tokio::test]
async fn an_https_server_needs_a_trusted_certificate() {
    let (certificate, mut gate) = (Certificate::generate(), Gate::new().await);
    gate.server = Peer::start(Some(&certificate)).await;
    gate.configure("", "").await;
    gate.serve().await;
    let token = gate.newcomer("alice", "").await;
    gate.call(&token, "plain").await.is(502);
    gate.write("ca.pem", &certificate.pem);
    gate.restart_with("", "[outbound]\nca_file = 'ca.pem'").await;
    gate.call(&token, "plain").await.result();
}

#[tokio::test]
async fn connections_are_reused_until_they_have_been_idle() {
    let gate = Gate::start("keep_alive = '1s'").await;
    let token = gate.tokens("alice").await.access;
    for _ in 0..20 {
        gate.call(&token, "plain").await.result();
    }
    let opened = gate.server.connections();
    assert!(opened < 10);
    outlive_one_second().await;
    gate.call(&token, "plain").await.result();
    assert_eq!(gate.server.connections(), opened + 1);
}

#[tokio::test]
async fn concurrent_calls_with_one_id_each_get_their_own_answer() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let results =
        join_all((0..20).map(|n| gate.call_with(&token, "a", json!({ "result": { "n": n } }))))
            .await;
    for (n, got) in results.into_iter().enumerate() {
        assert_eq!(got.result()["n"], n);
    }
}
