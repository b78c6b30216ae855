//! `auth` of the types `oauth` and `user_secret`: each person's own account or key.

use futures_util::future::join_all;

use crate::support::*;

/// A gateway in front of another, at which alice is `remote-alice`.
async fn start(remote_config: &str) -> (Gate, Gate) {
    let remote = Gate::start(remote_config).await;
    remote.add_user("remote-alice", "").await;
    (
        Gate::start(&format!("url = '{}'\nauth = {{ type = 'oauth' }}", remote.url("/a/mcp")))
            .await,
        remote,
    )
}

/// Allows at the remote, and returns where that leads back to.
async fn approve(remote: &Gate, leaving: &Got) -> String {
    let there = Browser::signed_in(remote, "remote-alice").await;
    there.allow(&there.open(leaving.header("location")).await).await.header("location").to_owned()
}

async fn connect_at_consent(gate: &Gate, remote: &Gate) -> (Browser, String) {
    let browser = Browser::signed_in(gate, "alice").await;
    let consent = browser.authorize(&[]).await.says("connect your own account");
    let leaving = browser.follow(browser.allow(&consent).await).await;
    let code = browser.open(&approve(remote, &leaving).await).await.redirected("code").unwrap();
    (browser, gate.redeem(&code, &[]).await.string("access_token"))
}

/// Says "Not now" at consent.
async fn unconnected(gate: &Gate, user: &str) -> (Browser, String) {
    let browser = Browser::signed_in(gate, user).await;
    let allowed = browser.allow(&browser.authorize(&[]).await).await;
    let page = browser.open(allowed.header("location").split("&form=").next().unwrap()).await;
    let onward =
        page.text.split_once(r#"class="button" href=""#).unwrap().1.split('"').next().unwrap();
    let code = browser.open(onward).await.redirected("code").unwrap();
    browser.open(onward).await.is(403);
    let token = gate.redeem(&code, &[]).await.string("access_token");
    (browser, token)
}

async fn link(gate: &Gate, token: &str) -> String {
    let got = gate.call(token, "pid").await.rpc_error(200, -31424);
    let url = got.json["error"]["data"]["url"].as_str().unwrap().to_owned();
    assert!(got.json["error"]["message"].as_str().unwrap().ends_with(&url));
    url
}

#[tokio::test]
async fn a_person_connects_at_consent_and_racing_calls_refresh_once() {
    let (gate, remote) = start("[tokens]\naccess_ttl = '4s'\nrefresh_grace = '0s'").await;
    let (browser, token) = connect_at_consent(&gate, &remote).await;
    gate.call(&token, "plain").await.result();
    assert_eq!(remote.events("--tool plain", 1).await[0]["user"], "remote-alice");
    assert!(
        browser.allow(&browser.authorize(&[]).await).await.redirected("code").is_some(),
        "once is enough"
    );

    // A second use of a refresh token would end the grant there.
    tokio::time::sleep(std::time::Duration::from_millis(4100)).await;
    for got in join_all((0..20).map(|_| gate.call(&token, "plain"))).await {
        got.result();
    }
    remote.events("--tool plain", 21).await;
    assert_eq!(remote.events("--kind token", 2).await.len(), 2);
    let stored = ["log", "mcpgate-data/mcpgate.db", "mcpgate-data/mcpgate.db-wal"]
        .map(|name| gate.read(name))
        .concat();
    assert!(!stored.contains("mcpg_at_") && !stored.contains("mcpg_rt_"));
}

#[tokio::test]
async fn a_lapsed_connection_gives_a_link_that_only_its_user_can_complete() {
    let (gate, remote) = start("").await;
    let (alice, token) = connect_at_consent(&gate, &remote).await;
    remote.run("grant revoke --user remote-alice").await;
    eventually(async || {
        (gate.call(&token, "plain").await.json["error"]["code"] == -31424).then_some(())
    })
    .await;
    let link = link(&gate, &token).await;
    alice.open("/account").await.says("Not connected");

    gate.add_user("bob", "").await;
    let bob = Browser::signed_in(&gate, "bob").await;
    bob.open(&link).await.is(403).says("for someone else");
    Browser::new(&gate).open(&link).await.says("Sign in");
    let back = approve(&remote, &alice.submit(&alice.open(&link).await, &[]).await).await;
    bob.open(&back).await.is(403);
    alice.open(&back).await.says("Connected on");
    alice.open(&back).await.is(403);
    gate.call(&token, "plain").await.result();
}

#[tokio::test]
async fn a_redirect_from_another_issuer_connects_nothing() {
    let (gate, remote) = start("").await;
    let (alice, token) = unconnected(&gate, "alice").await;
    let page = alice.open(&link(&gate, &token).await).await;
    let back = approve(&remote, &alice.submit(&page, &[]).await).await;
    alice.open(&back.replace("iss=http", "iss=https")).await.is(502).says("not connected");
    link(&gate, &token).await;
}

#[tokio::test]
async fn what_a_server_says_of_its_authorization_server_is_not_trusted() {
    let (gate, private) = (
        Gate::start("auth = { type = 'oauth' }").await,
        Peer::start(Some(&Certificate::generate())).await,
    );
    let (own, alice) = (gate.server.origin.clone(), Browser::signed_in(&gate, "alice").await);
    let page = alice.open("/account/connections/a").await;
    let cases = [
        ("resource", json!("https://bank.example/mcp"), "another resource"),
        ("authorization_servers", json!([private.origin]), "public"),
        ("issuer", json!("https://other.example"), "another issuer"),
        ("registration_endpoint", json!(private.origin), "public"),
        ("token_endpoint", json!(private.origin.replace("https", "http")), "not https"),
        ("authorization_endpoint", json!("javascript:alert(1)"), "not https"),
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        ("control", json!(null), ""),
    ];
    for (key, value, reason) in cases {
        let mut document = json!({
            "resource": format!("{own}/mcp"), "authorization_servers": [own], "issuer": own, "client_id": "registered",
            "authorization_endpoint": format!("{own}/authorize"), "token_endpoint": format!("{own}/token"),
            "registration_endpoint": format!("{own}/register"), "code_challenge_methods_supported": ["S256"],
        });
        document[key] = value;
        gate.server.always(Answer::json(document));
        let got = alice.submit(&page, &[]).await;
        match key {
            "control" => assert_eq!(got.redirected("client_id").unwrap(), "registered"),
            _ => {
                let said = gate.event_of(&got.is(502)).await["reason"].to_string();
                assert!(said.contains(reason), "{key}: {said}");
            }
        }
    }
    assert_eq!(private.connections(), 0);
}

#[tokio::test]
async fn a_configured_client_gives_a_program_the_persons_token() {
    let program = Program::start(&["handshake"]).await;
    let auth = "auth = { type = 'oauth', env = 'TOKEN', client_id = 'gw', client_secret = 's', secret_in_body = true, \
        authorize_url = '$SERVER/authorize', token_url = '$SERVER/token', scopes = ['repo'] }";
    let gate = Gate::start(
        &(program.command_after("echo \"ends in ${TOKEN: -3}, is $TOKEN\" >&2") + auth),
    )
    .await;
    assert!(gate.read("stdout").contains(&gate.url("/account/connections/a/callback")));
    let (alice, token) = unconnected(&gate, "alice").await;
    let page = alice.open(&link(&gate, &token).await).await;
    // As GitHub does: an error with 200, and a token that never expires.
    for (answer, status) in [
        (json!({ "error": "bad_verification_code" }), 403),
        (json!({ "access_token": "gho_abcdef", "token_type": "bearer" }), 200),
    ] {
        gate.server.always(Answer::json(answer));
        let leaving = alice.submit(&page, &[]).await;
        assert_eq!(
            ["scope", "code_challenge_method"].map(|name| leaving.redirected(name).unwrap()),
            ["repo", "S256"]
        );
        alice
            .open(&format!(
                "/account/connections/a/callback?code=c&state={}",
                leaving.redirected("state").unwrap()
            ))
            .await
            .is(status);
    }
    assert!(gate.server.last_seen().body.contains("client_secret=s"));
    gate.call(&token, "pid").await.result();
    assert!(gate.read("log").contains("ends in def, is [secret]"));
}

#[tokio::test]
async fn each_persons_key_goes_with_their_own_calls_and_to_no_other_host() {
    let auth = "auth = { type = 'user_secret', header = 'X-Key' }\n[clients.ci]\nsecret = 'cccccccccccccccccccccccccccccccc'\ngrants = ['client_credentials']";
    let mut gate = Gate::start(auth).await;
    gate.add_user("bob", "").await;
    let mut tokens = Vec::new();
    for user in ["alice", "bob"] {
        let browser = Browser::signed_in(&gate, user).await;
        let page = browser
            .follow(browser.allow(&browser.authorize(&[]).await).await)
            .await
            .says("API key");
        browser.submit(&page, &[("secret", "a\r\nX-Evil: 1")]).await.is(400);
        let saved = browser.submit(&page, &[("secret", &format!(" key-of-{user}\n"))]).await;
        tokens.push(
            gate.redeem(&browser.follow(saved).await.redirected("code").unwrap(), &[])
                .await
                .string("access_token"),
        );
    }
    for (token, key) in tokens.iter().zip(["key-of-alice", "key-of-bob"]) {
        gate.call(token, "plain").await.result();
        assert_eq!(gate.server.last_seen().header("x-key"), Some(key));
    }
    let machine = [
        ("grant_type", "client_credentials"),
        ("client_id", "ci"),
        ("client_secret", &"c".repeat(32)),
    ];
    gate.call(&gate.form("/token", &machine).await.string("access_token"), "plain")
        .await
        .says("a machine does not have");
    gate.server.saw_nothing();
    assert!(!(gate.read("log") + &gate.read("mcpgate-data/mcpgate.db-wal")).contains("key-of"));

    gate.server.always(Answer::status(401));
    link(&gate, &tokens[0]).await;
    gate.server.take_seen();
    gate.restart_with(
        "",
        &format!("url = '{}/mcp'\n{auth}", gate.server.origin.replace("127.0.0.1", "localhost")),
    )
    .await;
    link(&gate, &tokens[0]).await;
    gate.server.saw_nothing();
}

#[tokio::test]
async fn a_program_is_restarted_with_a_new_key_and_ends_without_one() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(
        &(program.command_after("echo \"got ${KEY:0:3}\" >&2")
            + "auth = { type = 'user_secret', env = 'KEY' }"),
    )
    .await;
    let (alice, token) = unconnected(&gate, "alice").await;
    let page = alice.open(&link(&gate, &token).await).await;
    for key in ["one-secret", "two-secret"] {
        alice.submit(&page, &[("secret", key)]).await.is(303);
        gate.call(&token, "pid").await.result();
        assert!(gate.read("log").contains(&format!("got {}", &key[..3])));
    }
    program.process().await.ends().await;
    alice.form_to(&alice.open("/account").await, "/account/disconnect", &[]).got().await.is(303);
    program.process().await.ends().await;
    link(&gate, &token).await;
}
