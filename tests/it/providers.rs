//! Signing in through a provider, and what must be refused on the way.

use crate::support::*;

const BY_DOMAIN: &str = "allow = ['email:*@example.com']";

async fn start(more: &str) -> (Gate, Provider) {
    let provider = Provider::start("").await;
    (
        Gate::start_with("contact = 'it@example.com'", &provider.table("idp", "oidc", more)).await,
        provider,
    )
}

#[tokio::test]
async fn a_person_signs_in_there_and_consents_here_and_no_provider_token_gets_out() {
    let (gate, provider) =
        start(&format!("{BY_DOMAIN}\n[[rules]]\ntools = ['plain']\nallow = ['group:idp/eng']"))
            .await;
    let browser = Browser::new(&gate);
    let page = browser
        .authorize(&[("resource", &gate.url("/a/mcp")), ("login_hint", "x")])
        .await
        .says("Continue with idp");
    provider.peer.saw_nothing();
    let consent = browser
        .open(&provider.visit(&browser, &page, "idp").await)
        .await
        .says("ann@example.com")
        .says(">Allow<");
    let mut asked: Vec<_> = provider.script().asked.keys().cloned().collect();
    asked.sort();
    assert_eq!(
        asked,
        [
            "client_id",
            "code_challenge",
            "code_challenge_method",
            "nonce",
            "redirect_uri",
            "response_type",
            "scope",
            "state"
        ]
    );
    assert_eq!(provider.script().asked["scope"], "openid email profile");

    let issued = gate.redeem(&browser.allow(&consent).await.redirected("code").unwrap(), &[]).await;
    let called = gate.call(&issued.string("access_token"), "plain").await.is(200);
    let event = gate.event_of(&called).await;
    assert_eq!(
        (&event["user"], &event["login"], &event["outcome"]),
        (&json!("idp/u1"), &json!("ann@example.com"), &json!("ok"))
    );
    let files = ["log", "mcpgate-data/mcpgate.db", "mcpgate-data/mcpgate.db-wal"]
        .map(|file| gate.read(file))
        .concat();
    assert!(
        !format!("{files}{issued:?}{consent:?}{:?}", gate.server.take_seen()).contains("canary")
    );
    // The local group of the same name is another group.
    gate.call(&gate.tokens("alice").await.access, "plain").await.rpc_error(200, -32602);
}

#[tokio::test]
async fn the_way_back_works_once_in_one_browser_for_one_provider() {
    let (first, second) = (Provider::start("").await, Provider::start("").await);
    first.script().metadata = json!({ "authorization_response_iss_parameter_supported": true });
    let gate = Gate::start(
        &(first.table("one", "oidc", BY_DOMAIN) + &second.table("two", "oidc", BY_DOMAIN)),
    )
    .await;
    let (browser, other) = (Browser::new(&gate), Browser::new(&gate));
    let page = browser.open("/signin").await;
    other.form_to(&page, "/signin/one", &[]).got().await.is(403);
    let callback =
        async |issuer: &str| format!("{}&iss={issuer}", first.visit(&browser, &page, "one").await);

    browser.open(&callback("").await).await.is(400).says("iss");
    browser.open(&callback(&second.issuer).await).await.is(400).says("iss");
    browser.open(&callback(&first.issuer).await.replace("/one/", "/two/")).await.is(403);
    let denied = callback(&first.issuer)
        .await
        .replace("code=canary-code", "error=access_denied&error_description=%3Cb%3ENo");
    assert!(!browser.open(&denied).await.is(403).says("access_denied").text.contains("<b>No"));
    let good = callback(&first.issuer).await;
    browser.open(&good.replace("state=", "state=x")).await.is(403).says("expired");
    other.open(&good).await.is(403);
    assert!(
        first
            .peer
            .take_seen()
            .iter()
            .chain(&second.peer.take_seen())
            .all(|seen| seen.uri != "/token")
    );
    browser.open(&good).await.says("Signed in as");
    browser.open(&good).await.is(403);
}

#[tokio::test]
async fn an_id_token_that_is_not_for_this_sign_in_is_refused() {
    let (gate, provider) = start("allow = ['*']\nextra_audiences = ['project']").await;
    for (header, claims, named) in [
        (json!({}), json!({ "iss": "https://other.example" }), "issuer"),
        (json!({}), json!({ "aud": "other" }), "audience"),
        (json!({}), json!({ "aud": ["gate", "other"] }), "audience"),
        (json!({}), json!({ "azp": "other" }), "azp"),
        (json!({}), json!({ "nonce": "other" }), "nonce"),
        (json!({}), json!({ "nonce": null }), "nonce"),
        (json!({}), json!({ "exp": now() - 120 }), "Expired"),
        (json!({}), json!({ "exp": null }), "exp"),
        (json!({}), json!({ "sub": "" }), "subject"),
        (json!({ "alg": "none" }), json!({}), "algorithm"),
        (json!({ "alg": "HS256" }), json!({}), "algorithm"),
        (json!({ "kid": "encryption" }), json!({}), "known key"),
        (json!({ "typ": "at+jwt" }), json!({}), "type"),
    ] {
        provider.script().header = header;
        provider.script().id_token = claims;
        let (browser, page) = provider.sign_in(&gate, "idp").await;
        page.is(400).says(named).says("it@example.com");
        browser.open("/account").await.says("Continue with");
    }
    assert_eq!(gate.json("user list").await.len(), 1);

    provider.script().header = json!({ "typ": "JWT" });
    provider.script().id_token = json!({ "aud": ["gate", "project"], "azp": "gate", "exp": now() - 20, "amr": "pwd", "updated_at": "soon", "name": 7 });
    provider.sign_in(&gate, "idp").await.1.says("Signed in as");
}

#[tokio::test]
async fn someone_who_is_not_allowed_is_told_why_and_whom_to_ask() {
    let (gate, provider) = start(BY_DOMAIN).await;
    for (claims, why) in [
        (
            json!({ "email": "ann@other.example", "email_verified": true }),
            "ann@other.example, but the account is not among",
        ),
        (json!({ "email": "ann@example.com", "email_verified": false }), "trust_email"),
        (json!({ "email": "ann@example.com", "email_verified": "yes" }), "trust_email"),
    ] {
        provider.script().id_token = claims;
        provider.sign_in(&gate, "idp").await.1.is(403).says(why).says("ask it@example.com");
    }
    // The way back asks the provider for another account.
    let (browser, refusal) = provider.sign_in(&gate, "idp").await;
    let back =
        refusal.text.split("class=\"button\" href=\"").nth(1).unwrap().split('"').next().unwrap();
    provider.visit(&browser, &browser.open(back).await, "idp").await;
    assert_eq!(provider.script().asked["prompt"], "login");
    assert_eq!(gate.json("user list").await.len(), 1);
    provider.script().id_token = json!({ "email": "ann@example.com", "email_verified": "true" });
    let tokens = provider.tokens(&gate, "idp").await;

    gate.run("user disable ANN@example.com").await;
    gate.call_turns(&tokens.access, 401).await;
    provider.sign_in(&gate, "idp").await.1.is(403).says("disabled");
    assert!(gate.exits(1, "user passwd idp/u1 --password-stdin").await.contains("provider"));
}

#[tokio::test]
async fn equal_emails_at_two_providers_are_two_people() {
    let (first, second) = (Provider::start("").await, Provider::start("").await);
    let tables = first.table("one", "oidc", BY_DOMAIN) + &second.table("two", "oidc", BY_DOMAIN);
    let mut gate =
        Gate::start(&format!("{tables}[[rules]]\ntools = ['plain']\nallow = ['group:one/eng']"))
            .await;
    let (one, two, local) = (
        first.tokens(&gate, "one").await,
        second.tokens(&gate, "two").await,
        gate.tokens("alice").await,
    );
    gate.call(&one.access, "plain").await.result();
    gate.call(&two.access, "plain").await.rpc_error(200, -32602);
    assert!(gate.exits(1, "user disable ann@example.com").await.contains("one/u1, two/u1"));

    // A provider that is gone, or is another issuer under the same name, vouches for nobody.
    gate.restart_with(
        "",
        &format!("[local]\nenabled = false{}", first.table("two", "oidc", BY_DOMAIN)),
    )
    .await;
    for tokens in [&one, &two, &local] {
        gate.call(&tokens.access, "plain").await.is(401);
        gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
    }
    first.sign_in(&gate, "two").await.1.is(403).says("earlier issuer");
    let browser = Browser::new(&gate);
    let page = browser.open("/signin").await;
    assert!(!page.text.contains("password"));
    let forced = Got { text: page.text.replace("/signin/two", "/signin"), ..page };
    browser.submit(&forced, &[("username", "alice"), ("password", PASSWORD)]).await.is(403);
}

#[tokio::test]
async fn a_provider_may_be_down_at_start_and_may_rotate_its_keys() {
    let provider = Provider::start("").await;
    provider.script().overrides.insert("openid-configuration", Answer::status(503));
    let gate = Gate::start(&provider.table("idp", "oidc", BY_DOMAIN)).await;
    let browser = Browser::new(&gate);
    let page = browser.open("/signin").await;
    let click = async || browser.form_to(&page, "/signin/idp", &[]).got().await;
    click().await.is(502).says("cannot be reached");

    provider.script().overrides.clear();
    provider.script().metadata = json!({ "issuer": format!("{}/", provider.issuer) });
    eventually(async || {
        (click().await.status == 502 && gate.read("log").contains("but `issuer` says"))
            .then_some(())
    })
    .await;
    provider.script().metadata = json!({});
    eventually(async || (click().await.status == 303).then_some(())).await;
    provider.tokens(&gate, "idp").await;

    provider.script().signer = Signer::new("second");
    outlive_one_second().await;
    provider.tokens(&gate, "idp").await;
}

#[tokio::test]
async fn a_recheck_follows_groups_outlasts_an_outage_and_ends_access_on_a_refusal() {
    let (gate, provider) = start(&format!(
        "{BY_DOMAIN}\nrecheck = '1s'\n[[rules]]\ntools = ['plain']\nallow = ['group:idp/leads']"
    ))
    .await;
    let (browser, _) = provider.sign_in(&gate, "idp").await;
    let tokens = Tokens::from(gate.redeem(&browser.code(&[]).await, &[]).await);
    let may_call = async || gate.call(&tokens.access, "plain").await.json["result"].is_object();
    assert!(!may_call().await);
    provider.script().id_token["groups"] = json!(["leads"]);
    eventually(async || may_call().await.then_some(())).await;

    // An answer without an ID token says nothing of the groups that came in one.
    provider.script().token_response = json!({ "id_token": null });
    let refreshes = provider.script().refreshes;
    eventually(async || (provider.script().refreshes > refreshes + 1).then_some(())).await;
    for (count, outage) in
        [Answer::status(503), Answer::json(json!({ "error": "invalid_client" })).with_status(401)]
            .into_iter()
            .enumerate()
    {
        provider.script().overrides.insert("/token", outage);
        gate.events("--user idp/u1 --outcome failed", count + 1).await;
        assert!(may_call().await);
        gate.refresh(&tokens.refresh, &[]).await.is(200);
    }

    let listener = gate.get("/a/mcp").bearer_auth(&tokens.access).send().await.unwrap();
    provider
        .script()
        .overrides
        .insert("/token", Answer::json(json!({ "error": "invalid_grant" })).with_status(403));
    soon(listener.text()).await.unwrap();
    gate.call(&tokens.access, "plain").await.is(401);
    browser.open("/account").await.says("Continue with");
    // That may have been plain expiry, so a new sign-in works.
    provider.script().overrides.clear();
    provider.script().token_response = json!({});
    gate.call(&provider.tokens(&gate, "idp").await.access, "plain").await.result();
}

#[tokio::test]
async fn leaving_the_allowed_group_ends_access_at_the_next_recheck() {
    let (gate, provider) = start("allow = ['group:idp/eng']\nrecheck = '1s'").await;
    let tokens = provider.tokens(&gate, "idp").await;
    gate.call(&tokens.access, "plain").await.result();
    provider.script().id_token["groups"] = json!([]);
    gate.call_turns(&tokens.access, 401).await;
    gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
}

#[tokio::test]
async fn many_groups_reach_no_cookie_token_or_server() {
    let (gate, provider) = start(BY_DOMAIN).await;
    provider.script().id_token["groups"] = (0..1000).map(|n| format!("group-{n:030}")).collect();
    let browser = Browser::new(&gate);
    let callback = provider.visit(&browser, &browser.open("/signin").await, "idp").await;
    let signed_in = browser.http.get(callback).got().await.is(303);
    assert!(format!("{:?}", signed_in.headers).len() < 2048);
    let token = gate.redeem(&browser.code(&[]).await, &[]).await.string("access_token");
    gate.call(&token, "plain").await.result();
    assert!(token.len() < 256 && !format!("{:?}", gate.server.last_seen()).contains("group-"));
}

#[tokio::test]
async fn a_provider_without_the_right_key_signs_nobody_in() {
    for (keys, status, logged) in
        [(json!({ "keys": [] }), 502, "no signing key"), (Signer::new("first").key_set(), 400, "")]
    {
        let (gate, provider) = start(BY_DOMAIN).await;
        provider.script().overrides.insert("/keys", Answer::json(keys));
        provider.sign_in(&gate, "idp").await.1.is(status);
        assert!(gate.read("log").contains(logged));
    }
}

#[tokio::test]
async fn a_denied_address_also_bars_those_whose_address_is_unknown() {
    let (gate, provider) =
        start("allow = ['*']\n[[rules]]\ndeny = ['email:*@contractor.example']").await;
    for (is_verified, may_call) in [(true, true), (false, false)] {
        provider.script().id_token["email_verified"] = is_verified.into();
        let (browser, _) = provider.sign_in(&gate, "idp").await;
        let token = gate.redeem(&browser.code(&[]).await, &[]).await.string("access_token");
        assert_eq!(gate.call(&token, "plain").await.json["result"].is_object(), may_call);
    }
}
