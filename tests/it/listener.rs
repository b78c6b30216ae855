//! Host, Origin, paths, TLS and proxies.

use crate::support::*;

#[tokio::test]
async fn foreign_hosts_and_origins_are_refused() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let with = |name, value: &str| {
        gate.mcp(&token).header(name, value).json(&message("ping", json!({}))).got()
    };
    with("host", "evil.example").await.is(403).says("public_url");
    with("origin", "https://evil.example").await.is(403).says("allowed_origins");
    with("origin", "null").await.is(403);
    gate.server.saw_nothing();
    with("origin", "http://localhost:6274").await.result();
    with("host", "LOCALHOST").await.result();

    gate.get("/signin").header("host", "evil.example").got().await.is(403);
    for probe in ["/healthz", "/readyz"] {
        gate.get(probe).header("host", "10.1.2.3").got().await.is(200);
    }
}

#[tokio::test]
async fn only_the_exact_path_and_unrepeated_headers_reach_the_server() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let body = message("ping", json!({})).to_string();
    let send = async |path: &str, extra: &str| {
        let head = format!(
            "Host: localhost\r\nAuthorization: bEaReR {token}\r\nContent-Type: application/json\r\n{extra}"
        );
        raw(
            &gate.address,
            &format!("POST {path} HTTP/1.1\r\n{head}Content-Length: {}\r\n\r\n{body}", body.len()),
        )
        .await
    };
    for path in [
        "/a/./mcp",
        "/x/../a/mcp",
        "//a/mcp",
        "/a//mcp",
        "/a%2fmcp",
        "/a/%6dcp",
        "/a/mcp;x",
        "/a\\mcp",
        "/A/mcp",
        "/a/mcp//",
    ] {
        assert!([400, 404].contains(&send(path, "").await), "{path}");
    }
    for extra in [
        "Host: localhost\r\n",
        "Authorization: Bearer other\r\n",
        "Content-Type: application/json\r\n",
        "Origin: http://localhost\r\nOrigin: http://localhost\r\n",
        "Mcp-Method: ping\r\nMcp-Method: ping\r\n",
        "Mcp-Param-A: 1\r\nMcp-Param-A: 2\r\n",
        "Content-Length: 1\r\n",
        "Transfer-Encoding: chunked\r\n",
    ] {
        assert_eq!(send("/a/mcp", extra).await, 400, "{extra}");
    }
    gate.server.saw_nothing();
    assert_eq!((send("/a/mcp", "").await, send("/a/mcp/", "").await), (200, 200));
}

#[tokio::test]
async fn over_tls_cookies_are_locked_to_the_host() {
    let (mut gate, certificate) = (Gate::new().await, Certificate::generate());
    gate.write("cert.pem", &certificate.pem);
    gate.write("key.pem", &certificate.key_pem);
    gate.configure(
        "public_url = 'https://GW.example/'",
        "[tls]\ncert = 'cert.pem'\nkey = 'key.pem'",
    )
    .await;
    gate.serve().await;
    gate.add_user("alice", "").await;
    let trusting = client()
        .tls_certs_only([reqwest::Certificate::from_pem(certificate.pem.as_bytes()).unwrap()]);
    let browser = Browser::with(
        trusting.resolve("gw.example", gate.address.parse().unwrap()),
        "https://gw.example",
    );

    let signed_in = browser.try_sign_in("alice", PASSWORD).await.is(303);
    let cookie = signed_in.header("set-cookie");
    assert!(
        cookie.starts_with("__Host-")
            && ["Secure", "HttpOnly", "SameSite=Lax"].iter().all(|flag| cookie.contains(flag)),
        "{cookie}"
    );
    let answer = browser
        .allow(&browser.authorize(&[("resource", "HTTPS://gw.EXAMPLE:443/a/mcp/")]).await)
        .await;
    assert_eq!(answer.redirected("iss").unwrap(), "https://gw.example");
    // Loopback names and origins are only for a loopback gateway.
    browser.http.get("https://gw.example/signin").header("host", "localhost").got().await.is(403);
    browser
        .http
        .post("https://gw.example/a/mcp")
        .header("origin", "http://localhost")
        .got()
        .await
        .is(403);
}

#[tokio::test]
async fn forwarded_addresses_count_only_from_trusted_proxies() {
    let mut gate = Gate::start("").await;
    let address = async |gate: &Gate| {
        let got = gate
            .post("/a/mcp")
            .header("x-forwarded-for", "192.0.2.1, 192.0.2.2:443, 10.0.0.1")
            .got()
            .await;
        gate.event_of(&got).await["address"].clone()
    };
    assert_eq!(address(&gate).await, "127.0.0.1");
    gate.restart_with("trusted_proxies = ['127.0.0.1', '10.0.0.0/8']", "").await;
    assert_eq!(address(&gate).await, "192.0.2.2");
}

#[tokio::test]
async fn a_refusal_leaves_the_connection_open_unless_its_body_is_large() {
    let gate = Gate::start("").await;
    for (size, closes) in [(100, false), (100_000, true)] {
        let refused = gate.mcp("forged").json(&"x".repeat(size)).send().await.unwrap();
        assert_eq!(refused.status(), 401);
        assert_eq!(
            refused.headers().get("connection").is_some_and(|value| value == "close"),
            closes
        );
    }
}
