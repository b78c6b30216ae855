//! The authorization request and the consent page.

use crate::support::*;

#[tokio::test]
async fn sign_in_then_consent_then_a_code() {
    let gate = Gate::start("title = 'The tracker'").await;
    let browser = Browser::new(&gate);
    let sign_in =
        browser.authorize(&[("prompt", "consent")]).await.says("127.0.0.1:9").says("The tracker");
    let signed_in =
        browser.submit(&sign_in, &[("username", " Alice"), ("password", PASSWORD)]).await;
    let consent = browser
        .follow(signed_in)
        .await
        .says("alice")
        .says(REDIRECT)
        .says(&gate.url("/a/mcp"))
        .says("on this device");
    let policy = consent.header("content-security-policy");
    assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("form-action"));
    assert_eq!(
        (consent.header("referrer-policy"), consent.header("cross-origin-opener-policy")),
        ("same-origin", "")
    );

    let allowed = browser.allow(&consent).await;
    assert!(allowed.header("location").starts_with(&format!("{REDIRECT}?code=")));
    assert_eq!(
        (allowed.redirected("state").unwrap().as_str(), allowed.redirected("iss")),
        ("a b&c", Some(gate.origin.clone()))
    );

    // An earlier yes covers neither this client nor another.
    let again =
        browser.authorize(&[("client_id", &gate.register().await)]).await.says("Unverified");
    let denied = browser.submit(&again, &[("decision", "deny")]).await.is(303);
    assert_eq!(
        (denied.redirected("error").unwrap().as_str(), denied.redirected("code")),
        ("access_denied", None)
    );
    assert_eq!(denied.redirected("iss").unwrap(), gate.origin);
}

#[tokio::test]
async fn nothing_is_redirected_to_an_unregistered_address() {
    let gate = Gate::start(
        "[clients.web]\nredirect_uris = ['https://app.example/cb?x=1', 'https://app.example/two']",
    )
    .await;
    let browser = Browser::signed_in(&gate, "alice").await;
    for uri in [
        "https://evil.example/cb?x=1",
        "https://app.example/cb",
        "https://app.example/cb?x=1&y",
        "https://u@app.example/cb?x=1",
        "https://app.example:444/cb?x=1",
        "",
    ] {
        let got = browser.authorize(&[("client_id", "web"), ("redirect_uri", uri)]).await.is(400);
        assert!(got.header("location").is_empty() && !got.text.contains("href=\"http"), "{uri}");
    }
    browser.authorize(&[("client_id", "gone\0")]).await.is(400).says("add it again");
    browser.authorize(&[("client_id", "app"), ("client_id", "web")]).await.is(400).says("repeated");
    let allowed = browser
        .allow(
            &browser
                .authorize(&[("client_id", "web"), ("redirect_uri", "https://app.example/cb?x=1")])
                .await,
        )
        .await;
    assert!(allowed.header("location").starts_with("https://app.example/cb?x=1&code="));
}

#[tokio::test]
async fn a_loopback_port_may_differ_and_the_code_is_bound_to_it() {
    let gate = Gate::start("").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    browser.authorize(&[("redirect_uri", "http://localhost:9/callback")]).await.is(400);
    let sent = [("redirect_uri", "http://127.0.0.1:58135/callback")];
    let code = browser.code(&sent).await;
    gate.redeem(&code, &[("redirect_uri", REDIRECT)]).await.oauth_error(400, "invalid_grant");
    gate.redeem(&code, &sent).await.is(200);
    gate.redeem(&browser.code(&[("redirect_uri", "")]).await, &[]).await.is(200);
}

#[tokio::test]
async fn faulty_requests_are_redirected_only_after_sign_in_and_to_trusted_addresses() {
    let gate = Gate::start("").await;
    let (stranger, alice) = (Browser::new(&gate), Browser::signed_in(&gate, "alice").await);
    for (change, error) in [
        (&[("code_challenge", "")][..], "invalid_request"),
        (&[("code_challenge", "short")], "invalid_request"),
        (&[("code_challenge_method", "")], "invalid_request"),
        (&[("code_challenge_method", "plain")], "invalid_request"),
        (&[("scope", "a"), ("scope", "b")], "invalid_request"),
        (&[("response_type", "token")], "unsupported_response_type"),
        (&[("resource", "https://other.example/a/mcp")], "invalid_target"),
        (&[("resource", &gate.url("/a/mcp#x"))], "invalid_target"),
        (&[("resource", &gate.url("/a/mcp/deeper"))], "invalid_target"),
    ] {
        let got = alice.authorize(change).await.is(303);
        assert_eq!(
            (got.redirected("error").unwrap().as_str(), got.redirected("iss")),
            (error, Some(gate.origin.clone()))
        );
        assert_eq!(got.redirected("state").unwrap(), "a b&c");
        stranger.authorize(change).await.is(400).says(error);
    }
    let metadata =
        json!({ "redirect_uris": ["https://evil.example/"], "client_name": "<script>\u{202e}x" });
    let id = gate.post("/register").json(&metadata).got().await.string("client_id");
    let theirs = [("client_id", id.as_str()), ("redirect_uri", "https://evil.example/")];
    alice
        .authorize(&[theirs[0], theirs[1], ("response_type", "token")])
        .await
        .is(400)
        .says("Return to evil.example");
    let consent = alice.authorize(&theirs).await.is(200);
    assert!(!consent.text.contains("<script>") && !consent.text.contains('\u{202e}'));
}

#[tokio::test]
async fn the_resource_is_one_server() {
    let mut gate = Gate::start("").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    browser.authorize(&[("resource", &gate.url("/"))]).await.is(200);
    browser
        .authorize(&[
            ("resource", &gate.url("/a/mcp?codemode=false")),
            ("scope", "openid offline_access"),
        ])
        .await
        .is(200);

    let second = "[servers.b]\nurl = '$SERVER/mcp'";
    gate.restart_with("", second).await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let [a, b] = ["/a/mcp", "/b/mcp"].map(|path| gate.url(path));
    for change in
        [&[][..], &[("resource", gate.origin.as_str())], &[("resource", &a), ("resource", &b)]]
    {
        assert_eq!(browser.authorize(change).await.redirected("error").unwrap(), "invalid_target");
    }
    gate.restart_with("default_server = 'b'", second).await;
    Browser::signed_in(&gate, "alice").await.authorize(&[]).await.is(200).says("/b/mcp");
}

#[tokio::test]
async fn consent_counts_only_from_the_browser_that_was_asked() {
    let gate = Gate::start("").await;
    let (asked, other) =
        (Browser::signed_in(&gate, "alice").await, Browser::signed_in(&gate, "alice").await);
    let page = asked.authorize(&[]).await;
    let allow = ("decision", "allow");
    other.submit(&page, &[allow]).await.is(403);
    let own_token = other
        .authorize(&[])
        .await
        .text
        .split("name=\"form\" value=\"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .to_owned();
    other.submit(&page, &[allow, ("form", &own_token)]).await.is(403);
    asked.submit(&page, &[allow, ("form", "")]).await.is(403);
    asked.submit(&page, &[allow, ("request", "forged")]).await.is(403);
    for origin in ["https://evil.example", "null", "http://127.0.0.1:1"] {
        asked.form(&page, &[allow]).header("origin", origin).got().await.is(403);
    }
    assert_eq!(gate.json("grant list").await.len(), 0);

    let extra = [
        allow,
        ("redirect_uri", "https://evil.example/"),
        ("scope", "admin"),
        ("also", "admin"),
        ("state", "x"),
    ];
    let got = asked.form(&page, &extra).header("origin", &gate.origin).got().await.is(303);
    assert!(
        got.header("location").starts_with(REDIRECT) && got.redirected("state").unwrap() == "a b&c"
    );
    assert_eq!(gate.redeem(&got.redirected("code").unwrap(), &[]).await.string("scope"), "mcp");
}

#[tokio::test]
async fn who_may_not_use_a_server_is_told_at_sign_in_and_refused_later() {
    let mut gate = Gate::start("allow = ['group:eng', 'email:*@partner.example']").await;
    gate.add_user("bob", "").await;
    let page = Browser::signed_in(&gate, "bob").await.authorize(&[]).await;
    page.is(403).says("may not use").says("error=access_denied");
    gate.call(&gate.newcomer("carol", "--email c@Partner.example").await, "plain").await.result();

    let tokens = gate.tokens("alice").await;
    gate.restart_with("", "allow = ['user:bob']").await;
    gate.server.take_seen();
    gate.call(&tokens.access, "plain").await.rpc_error(403, -31403);
    gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
    gate.server.saw_nothing();
}

#[tokio::test]
async fn servers_and_clients_can_restrict_each_other() {
    let bound = format!(
        "[servers.b]\nurl = '$SERVER/mcp'\n[clients.only-b]\nredirect_uris = ['{REDIRECT}']\nservers = ['b']"
    );
    let mut gate = Gate::start(&bound).await;
    let registered = gate.register().await;
    let token = gate
        .tokens_with("alice", &[("client_id", &registered), ("resource", &gate.url("/a/mcp"))])
        .await
        .access;
    gate.call(&token, "plain").await.result();

    gate.restart_with("", &format!("clients = ['app', 'only-b']\n{bound}")).await;
    gate.call(&token, "plain").await.is(403);
    let browser = Browser::signed_in(&gate, "alice").await;
    for (client, server, status) in
        [("app", "a", 200), (&registered, "a", 403), ("only-b", "a", 403), ("only-b", "b", 200)]
    {
        browser
            .authorize(&[("client_id", client), ("resource", &gate.url(&format!("/{server}/mcp")))])
            .await
            .is(status);
    }
}
