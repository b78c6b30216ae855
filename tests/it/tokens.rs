//! Codes, refresh, revocation and introspection.

use futures_util::future::join_all;

use crate::support::*;

const SECRET: &str = "a secret+with%20odd:characters";

fn confidential() -> String {
    format!("[clients.web]\nsecret = '{SECRET}'\nredirect_uris = ['{REDIRECT}']")
}

#[tokio::test]
async fn a_code_needs_its_verifier_and_client_and_works_once() {
    let gate = Gate::start("").await;
    let (code, other) =
        (Browser::signed_in(&gate, "alice").await.code(&[]).await, gate.register().await);
    let wrong =
        [[("code_verifier", CHALLENGE)], [("code_verifier", "short")], [("client_id", &other)]];
    gate.redeem(&code, &[("code_verifier", "")]).await.oauth_error(400, "invalid_request");
    for change in &wrong {
        gate.redeem(&code, change).await.oauth_error(400, "invalid_grant");
    }

    let got = gate.redeem(&code, &[]).await.is(200);
    assert_eq!(
        (got.header("cache-control"), &got.json["expires_in"], &got.json["token_type"]),
        ("no-store", &json!(3600), &json!("Bearer"))
    );
    let tokens = Tokens::from(got);
    assert!(tokens.access.starts_with("mcpg_at_") && tokens.refresh.starts_with("mcpg_rt_"));
    // A replay that a thief of the code alone could make ends nothing.
    for change in &wrong {
        gate.redeem(&code, change).await.oauth_error(400, "invalid_grant");
    }
    gate.call(&tokens.access, "plain").await.result();
    gate.redeem(&code, &[]).await.oauth_error(400, "invalid_grant");
    gate.call(&tokens.access, "plain").await.is(401);
}

#[tokio::test]
async fn of_racing_redemptions_one_wins() {
    let gate = Gate::start("").await;
    let code = Browser::signed_in(&gate, "alice").await.code(&[]).await;
    let answers = join_all((0..8).map(|_| gate.redeem(&code, &[]))).await;
    assert_eq!(answers.iter().filter(|got| got.status == 200).count(), 1);
}

#[tokio::test]
async fn malformed_token_requests_get_the_right_error() {
    let gate = Gate::start("").await;
    gate.post("/token")
        .json(&json!({ "grant_type": "refresh_token" }))
        .got()
        .await
        .oauth_error(400, "invalid_request");
    gate.redeem("x", &[("grant_type", "password")])
        .await
        .oauth_error(400, "unsupported_grant_type");
    gate.redeem("x", &[("grant_type", "urn:ietf:params:oauth:grant-type:device_code")])
        .await
        .oauth_error(400, "unsupported_grant_type");
    gate.redeem("", &[("code", "x"), ("code", "y")]).await.oauth_error(400, "invalid_request");
    gate.redeem(&"x".repeat(70_000), &[]).await.oauth_error(413, "invalid_request");
    // A client whose registration is gone must hear that, so that it registers again.
    gate.refresh("nonsense", &[("client_id", "pruned")]).await.oauth_error(401, "invalid_client");
    gate.get("/token").got().await.is(405);
}

#[tokio::test]
async fn a_token_works_for_one_server_and_in_one_role() {
    let gate = Gate::start("[servers.ab]\nurl = '$SERVER/mcp'").await;
    let (a, ab) = (gate.url("/a/mcp"), gate.url("/ab/mcp"));
    let browser = Browser::signed_in(&gate, "alice").await;
    let code = browser.code(&[("resource", &a)]).await;
    gate.redeem(&code, &[("resource", &ab)]).await.oauth_error(400, "invalid_target");
    let first = Tokens::from(gate.redeem(&code, &[]).await);
    gate.refresh(&first.refresh, &[("resource", &ab)]).await.oauth_error(400, "invalid_target");
    let tokens = Tokens::from(gate.refresh(&first.refresh, &[]).await);

    let ping = message("ping", json!({}));
    gate.post("/ab/mcp").bearer_auth(&tokens.access).json(&ping).got().await.is(401);
    gate.post(&format!("/a/mcp?access_token={}", tokens.access)).json(&ping).got().await.is(401);
    browser.http.post(&a).json(&ping).got().await.is(401);
    let fresh_code = browser.code(&[("resource", &a)]).await;
    let (access, refresh) =
        (&tokens.access["mcpg_at_".len()..], &tokens.refresh["mcpg_rt_".len()..]);
    for sealed in [refresh, &fresh_code] {
        gate.call(&format!("mcpg_at_{sealed}"), "plain").await.is(401);
    }
    for sealed in [access, &fresh_code] {
        gate.refresh(&format!("mcpg_rt_{sealed}"), &[]).await.oauth_error(400, "invalid_grant");
    }
    for sealed in [access, refresh] {
        gate.redeem(sealed, &[]).await.oauth_error(400, "invalid_grant");
    }
    gate.server.saw_nothing();
    gate.call(&tokens.access, "plain").await.result();
}

#[tokio::test]
async fn racing_refreshes_get_the_same_successor() {
    let gate = Gate::start("").await;
    let first = gate.tokens("alice").await;
    let racers: Vec<Tokens> = join_all((0..8).map(|_| gate.refresh(&first.refresh, &[])))
        .await
        .into_iter()
        .map(Tokens::from)
        .collect();
    assert!(
        racers
            .iter()
            .all(|tokens| tokens.refresh == racers[0].refresh && tokens.refresh != first.refresh)
    );
    let third = Tokens::from(gate.refresh(&racers[0].refresh, &[]).await);
    assert_eq!(gate.refresh(&first.refresh, &[]).await.string("refresh_token"), third.refresh);
    gate.refresh(&third.refresh, &[("client_id", &gate.register().await)])
        .await
        .oauth_error(400, "invalid_grant");
    for token in [&first.access, &racers[7].access, &third.access] {
        gate.call(token, "plain").await.result();
    }
}

#[tokio::test]
async fn late_reuse_ends_the_grant_also_after_a_crash() {
    let mut gate = Gate::start("[tokens]\nrefresh_grace = '1s'").await;
    let first = gate.tokens("alice").await;
    let second = Tokens::from(gate.refresh(&first.refresh, &[]).await);
    gate.kill().await;
    gate.serve().await;
    outlive_one_second().await;
    gate.call(&second.access, "plain").await.result();
    let reuse = gate.refresh(&first.refresh, &[]).await.oauth_error(400, "invalid_grant");
    gate.call(&second.access, "plain").await.is(401);
    gate.refresh(&second.refresh, &[]).await.oauth_error(400, "invalid_grant");
    let event = gate.event_of(&reuse).await;
    assert!(event["user"] == "alice" && event["reason"].as_str().unwrap().contains("used again"));
}

#[tokio::test]
async fn tokens_and_grants_run_out() {
    let mut gate = Gate::start("[tokens]\naccess_ttl = '1s'").await;
    let tokens = gate.tokens("alice").await;
    outlive_one_second().await;
    gate.call(&tokens.access, "plain").await.is(401);
    let tokens = Tokens::from(gate.refresh(&tokens.refresh, &[]).await);

    gate.restart_with("", "[tokens]\nidle = '1s'").await;
    let idle = Tokens::from(gate.refresh(&tokens.refresh, &[]).await);
    outlive_one_second().await;
    gate.refresh(&idle.refresh, &[]).await.oauth_error(400, "invalid_grant");

    gate.restart_with("", "").await;
    let old = gate.tokens("alice").await;
    gate.restart_with("", "[tokens]\nmax_age = '1s'").await;
    outlive_one_second().await;
    gate.call(&old.access, "plain").await.is(401);
    gate.refresh(&old.refresh, &[]).await.oauth_error(400, "invalid_grant");
}

#[tokio::test]
async fn a_confidential_client_authenticates_in_one_way_and_guesses_are_throttled() {
    let gate = Gate::start(&confidential()).await;
    let (browser, web) = (Browser::signed_in(&gate, "alice").await, ("client_id", "web"));
    let code = browser.code(&[web]).await;
    gate.redeem(&code, &[web]).await.oauth_error(401, "invalid_client");
    let wrong = gate
        .redemption(&code, &[web])
        .basic_auth("web", Some("wrong"))
        .got()
        .await
        .oauth_error(401, "invalid_client");
    assert!(wrong.header("www-authenticate").starts_with("Basic"));
    let both =
        gate.redemption(&code, &[web, ("client_secret", SECRET)]).basic_auth("web", Some(SECRET));
    both.got().await.oauth_error(400, "invalid_request");
    gate.redemption(&code, &[])
        .basic_auth("web", Some(SECRET))
        .got()
        .await
        .oauth_error(401, "invalid_client");
    gate.redeem(&code, &[web, ("client_secret", SECRET)]).await.is(200);
    let encoded: String = form_urlencoded::byte_serialize(SECRET.as_bytes()).collect();
    for secret in [SECRET, &encoded] {
        gate.redemption(&browser.code(&[web]).await, &[("client_id", "")])
            .basic_auth("web", Some(secret))
            .got()
            .await
            .is(200);
    }

    let guesses = join_all(
        (0..30).map(|_| gate.redeem("x", &[("client_id", "web"), ("client_secret", "guess")])),
    )
    .await;
    assert!(guesses.iter().any(|got| got.status == 429 && !got.header("retry-after").is_empty()));
}

#[tokio::test]
async fn revoking_either_token_ends_the_grant_but_only_for_its_client() {
    let gate = Gate::start("").await;
    let other = gate.register().await;
    for pick in [|tokens: &Tokens| tokens.refresh.clone(), |tokens: &Tokens| tokens.access.clone()]
    {
        let tokens = gate.tokens("alice").await;
        gate.form("/revoke", &[("client_id", &other), ("token", &pick(&tokens))]).await.is(200);
        gate.call(&tokens.access, "plain").await.result();
        gate.form(
            "/revoke",
            &[("client_id", "app"), ("token", &pick(&tokens)), ("token_type_hint", "other")],
        )
        .await
        .is(200);
        gate.call(&tokens.access, "plain").await.is(401);
        gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
    }
    gate.form("/revoke", &[("client_id", "app"), ("token", "unknown")]).await.is(200);
    gate.form("/revoke", &[("token", "unknown")]).await.oauth_error(401, "invalid_client");
}

#[tokio::test]
async fn introspection_is_for_the_operators_clients() {
    let elsewhere = format!(
        "[servers.b]\nurl = '$SERVER/mcp'\n[clients.elsewhere]\nsecret = '{SECRET}'\nservers = ['b']"
    );
    let gate = Gate::start(&format!("{elsewhere}\n{}", confidential())).await;
    let tokens = gate.tokens("alice").await;
    let ask = async |id: &str, secret: &str, token: &str| {
        gate.form("/introspect", &[("client_id", id), ("client_secret", secret), ("token", token)])
            .await
    };
    let active = ask("web", SECRET, &tokens.access).await.json;
    assert_eq!(
        [&active["active"], &active["username"], &active["aud"], &active["client_id"]],
        [&json!(true), &json!("alice"), &json!(gate.url("/a/mcp")), &json!("app")]
    );
    assert_eq!(ask("web", SECRET, &tokens.refresh).await.json["active"], true);

    let inactive = json!({ "active": false });
    ask("app", "", &tokens.access).await.oauth_error(401, "invalid_client");
    let stranger = gate.post("/register").json(&json!({ "redirect_uris": [REDIRECT] })).got().await;
    assert_eq!(
        ask(&stranger.string("client_id"), &stranger.string("client_secret"), &tokens.access)
            .await
            .json,
        inactive
    );
    assert_eq!(ask("elsewhere", SECRET, &tokens.access).await.json, inactive);
    gate.refresh(&tokens.refresh, &[]).await.is(200);
    assert_eq!(ask("web", SECRET, &tokens.refresh).await.json, inactive);
    gate.run("user disable alice").await;
    assert_eq!(ask("web", SECRET, &tokens.access).await.json, inactive);
}

#[tokio::test]
async fn a_refused_refresh_uses_nothing_up() {
    let gate =
        Gate::start("[servers.b]\nurl = '$SERVER/mcp'\n[tokens]\nrefresh_grace = '0s'").await;
    let (tokens, other) = (gate.tokens("alice").await, gate.register().await);
    gate.refresh(&tokens.refresh, &[("resource", &gate.url("/b/mcp"))])
        .await
        .oauth_error(400, "invalid_target");
    gate.refresh(&tokens.refresh, &[("client_id", &other)]).await.oauth_error(400, "invalid_grant");
    gate.refresh(&tokens.refresh, &[]).await.is(200);
    gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
}

#[tokio::test]
async fn a_client_that_leaves_the_config_loses_its_tokens() {
    let gate = Gate::start(&format!("[clients.old]\nredirect_uris = ['{REDIRECT}']")).await;
    let old = [("client_id", "old")];
    let tokens = gate.tokens_with("alice", &old).await;
    gate.call(&tokens.access, "plain").await.result();
    gate.reload_with("", "").await;
    gate.call_turns(&tokens.access, 401).await;
    gate.refresh(&tokens.refresh, &old).await.oauth_error(401, "invalid_client");
}

#[tokio::test]
async fn the_token_endpoint_refuses_repeated_headers() {
    let gate = Gate::start("").await;
    let body = "grant_type=refresh_token&refresh_token=x&client_id=gone";
    let send = async |extra: &str| {
        let head = "Host: localhost\r\nContent-Type: application/x-www-form-urlencoded";
        let length = body.len();
        let request = format!(
            "POST /token HTTP/1.1\r\n{head}\r\n{extra}Content-Length: {length}\r\n\r\n{body}"
        );
        raw(&gate.address, &request).await
    };
    assert_eq!(send("").await, 401);
    for extra in [
        "Host: localhost\r\n",
        "Content-Type: application/x-www-form-urlencoded\r\n",
        "Authorization: Basic YTpi\r\nAuthorization: Basic YTpi\r\n",
    ] {
        assert_eq!(send(extra).await, 400, "{extra}");
    }
}

#[tokio::test]
async fn a_strangers_guesses_do_not_stop_a_refresh() {
    let gate = Gate::start(&confidential()).await;
    let (web, secret) = (("client_id", "web"), ("client_secret", SECRET));
    let code = Browser::signed_in(&gate, "alice").await.code(&[web]).await;
    let tokens = Tokens::from(gate.redeem(&code, &[web, secret]).await);
    while gate.refresh("x", &[web, ("client_secret", "guess")]).await.status == 401 {}
    gate.refresh("x", &[web, secret]).await.is(429);
    gate.refresh(&tokens.refresh, &[web, secret]).await.is(200);
}
