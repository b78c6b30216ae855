//! Each preset against a stand-in that answers as that vendor's documentation says.

use crate::support::*;

const BY_DOMAIN: &str = "allow = ['email:*@example.com']";

async fn start(kind: &str, issuer_path: &str, more: &str) -> (Gate, Provider) {
    let provider = Provider::start(issuer_path).await;
    (Gate::start(&provider.table("p", kind, more)).await, provider)
}

/// Signs in, and returns the user as the gateway now has them.
async fn signed_in(gate: &Gate, provider: &Provider) -> Value {
    provider.sign_in(gate, "p").await.1.says("Signed in as");
    gate.json("user list").await.pop().unwrap()
}

fn asked(provider: &Provider, name: &str) -> Option<String> {
    provider.script().asked.get(name).cloned()
}

fn posted_its_secret(provider: &Provider) -> bool {
    provider.peer.take_seen().iter().any(|seen| seen.body.contains(PROVIDER_SECRET))
}

#[tokio::test]
async fn okta_sends_a_thin_token_and_the_rest_by_user_info() {
    for (path, scope) in [
        ("", "openid email profile groups offline_access"),
        ("/oauth2/default", "openid email profile offline_access"),
    ] {
        let (gate, provider) = start("okta", path, BY_DOMAIN).await;
        provider.script().id_token =
            json!({ "sub": "00u1", "email": "ann@example.com", "amr": ["pwd"], "ver": 1 });
        provider.script().user_info = json!({ "email": "ann@example.com", "email_verified": true, "groups": ["Everyone", "Site Reliability"] });
        let user = signed_in(&gate, &provider).await;
        assert_eq!(
            (&user["name"], &user["groups"]),
            (&json!("p/00u1"), &json!(["p/Everyone", "p/Site Reliability"]))
        );
        assert!(asked(&provider, "scope").unwrap() == scope && !posted_its_secret(&provider));

        provider.script().user_info["email"] = "other@example.com".into();
        provider.sign_in(&gate, "p").await.1.is(403);
        provider.script().user_info["sub"] = "00u2".into();
        provider.sign_in(&gate, "p").await.1.is(400).says("another subject");
        provider.script().overrides.insert("/userinfo", Answer::status(500));
        provider.sign_in(&gate, "p").await.1.is(502);
    }
}

#[tokio::test]
async fn entra_vouches_for_no_address_unless_its_one_tenant_is_trusted() {
    let (mut gate, provider) = start("entra", "/tenant-1/v2.0", BY_DOMAIN).await;
    provider.script().id_token = json!({ "oid": "object-1", "tid": "tenant-1", "preferred_username": "Ann@example.com", "groups": ["guid-1"] });
    provider.sign_in(&gate, "p").await.1.is(403).says("trust_email");
    gate.restart_with(
        "",
        &provider.table("p", "entra", &format!("{BY_DOMAIN}\ntrust_email = true")),
    )
    .await;
    let user = signed_in(&gate, &provider).await;
    assert_eq!(
        (&user["email"], &user["groups"]),
        (&json!("ann@example.com"), &json!(["p/guid-1"]))
    );
    assert!(asked(&provider, "resource").is_none() && posted_its_secret(&provider));
}

#[tokio::test]
async fn entra_for_many_tenants_admits_only_the_listed_ones() {
    let (gate, provider) =
        start("entra", "/organizations/v2.0", "allow = ['*']\ntenants = ['tenant-1']").await;
    let issuer = |tenant: &str| provider.issuer.replace("organizations", tenant);
    provider.script().metadata = json!({ "issuer": issuer("{tenantid}") });
    for (iss, tid, status) in [
        ("tenant-2", "tenant-2", 400),
        ("organizations", "tenant-1", 400),
        ("tenant-1", "tenant-2", 403),
        ("tenant-1", "tenant-1", 200),
    ] {
        provider.script().id_token = json!({ "iss": issuer(iss), "tid": tid });
        provider.sign_in(&gate, "p").await.1.is(status);
    }
}

#[tokio::test]
async fn under_entras_group_overage_every_test_on_groups_is_restrictive() {
    let rules = r#"
        [[rules]]
        tools = ["allowed"]
        allow = ["group:p/g"]
        [[rules]]
        tools = ["denied"]
        deny = ["group:p/other"]
        [[rules]]
        tools = ["selected"]
        who = ["group:p/other"]
        allow = []
        [[rules]]
        tools = ["excused"]
        unless = ["group:p/g"]
        allow = []
        [[rules]]
        tools = ["required"]
        require = '!("p/other" in user.groups)'"#;
    let (mut gate, provider) =
        start("entra", "/tenant-1/v2.0", &format!("allow = ['*']{rules}")).await;
    let source = format!("{}/graph", provider.peer.origin);
    let overage = json!({ "_claim_names": { "groups": "src1" }, "_claim_sources": { "src1": { "endpoint": source } } });
    for (claims, passes) in [
        (json!({ "groups": ["g"] }), true),
        (overage, false),
        (json!({ "hasgroups": true }), false),
    ] {
        provider.script().id_token = claims;
        let token = provider.tokens(&gate, "p").await.access;
        for tool in ["allowed", "denied", "selected", "excused", "required"] {
            assert_eq!(gate.call(&token, tool).await.json["result"].is_object(), passes, "{tool}");
        }
        gate.call(&token, "plain").await.result();
    }
    assert!(provider.peer.take_seen().iter().all(|seen| seen.uri != "/graph"));
    gate.restart_with("", &provider.table("p", "entra", "allow = ['group:p/g']")).await;
    provider.sign_in(&gate, "p").await.1.is(403).says("did not say which groups");
}

#[tokio::test]
async fn google_counts_an_address_only_if_its_domain_manages_the_account() {
    let (gate, provider) = start("google", "", BY_DOMAIN).await;
    let bare_issuer = provider.issuer.trim_start_matches("http://");
    for (domain, status) in
        [(json!(null), 403), (json!("other.example"), 403), (json!("example.com"), 200)]
    {
        provider.script().id_token = json!({ "iss": bare_issuer, "email": "ann@example.com", "email_verified": true, "hd": domain });
        provider.sign_in(&gate, "p").await.1.is(status);
    }
    let parameters = ["scope", "access_type", "prompt"].map(|name| asked(&provider, name).unwrap());
    assert_eq!(parameters, ["openid email profile", "offline", "consent"]);
    gate.configure("", &provider.table("p", "google", "allow = ['group:p/eng']")).await;
    assert!(gate.exits(1, "check").await.contains("sends no groups"));
}

#[tokio::test]
async fn keycloak_has_group_paths_nested_roles_and_offline_tokens() {
    let (mut gate, provider) =
        start("keycloak", "/realms/main", "allow = ['group:p//top/child']\nrecheck = '1s'").await;
    provider.script().id_token =
        json!({ "groups": ["/top/child"], "realm_access": { "roles": ["admin"] }, "typ": "ID" });
    provider.script().token_response = json!({ "refresh_expires_in": 0, "not-before-policy": 0 });
    let tokens = provider.tokens(&gate, "p").await;
    assert!(asked(&provider, "scope").unwrap().ends_with("offline_access"));
    eventually(async || (provider.script().refreshes >= 2).then_some(())).await;
    gate.call(&tokens.access, "plain").await.result();
    gate.restart_with(
        "",
        &provider.table("p", "keycloak", "allow = ['*']\ngroups_claim = ['realm_access', 'roles']"),
    )
    .await;
    assert_eq!(signed_in(&gate, &provider).await["groups"], json!(["p/admin"]));
}

#[tokio::test]
async fn auth0_has_a_slash_in_its_issuer_and_a_url_for_a_claim() {
    let (gate, provider) =
        start("auth0", "/", &format!("{BY_DOMAIN}\ngroups_claim = 'https://corp.example/groups'"))
            .await;
    provider.script().token_response = json!({ "refresh_token": null });
    provider.script().id_token = json!({
        "sub": "auth0|abc",
        "email": "ann@example.com",
        "email_verified": true,
        "updated_at": "2026-01-01T00:00:00.000Z",
        "https://corp.example/groups": "eng",
    });
    let user = signed_in(&gate, &provider).await;
    assert_eq!((&user["name"], &user["groups"]), (&json!("p/auth0|abc"), &json!(["p/eng"])));
    assert!(posted_its_secret(&provider) && gate.read("log").contains("no refresh token"));
}

#[tokio::test]
async fn github_has_organisations_and_teams_for_groups() {
    let (gate, provider) =
        start("github", "", "allow = ['group:p/acme/platform']\nrecheck = '1s'").await;
    let answer = |path, answer| provider.script().overrides.insert(path, answer);
    let team = |slug| {
        Answer::json(json!([{ "id": 1, "slug": slug, "organization": { "login": "Acme" } }]))
    };
    provider.script().token_response = json!({ "refresh_token": null, "id_token": null, "token_type": "bearer", "scope": "read:org,user:email" });
    answer("/api/v3/user", Answer::json(json!({ "id": 42, "login": "Ann", "email": null })));
    let emails = json!([{ "email": "a@example.com", "primary": true, "verified": false }, { "email": "b@example.com", "primary": false, "verified": true }]);
    answer("/user/emails", Answer::json(emails));
    answer("/user/orgs", Answer::json(json!([{ "login": "Acme" }])));
    answer(
        "/user/teams?per_page=100&page=1",
        team("first").header("link", r#"<https://elsewhere.invalid/>; rel="next""#),
    );
    answer("/user/teams?per_page=100&page=2", team("platform"));

    let browser = Browser::new(&gate);
    let callback = provider.visit(&browser, &browser.open("/signin").await, "p").await;
    browser
        .open(&format!("{callback}&iss={}/login/oauth", provider.issuer))
        .await
        .says("Signed in as");
    let user = gate.json("user list").await.pop().unwrap();
    assert_eq!(
        (&user["name"], &user["email"], &user["login"]),
        (&json!("p/42"), &json!("b@example.com"), &json!("ann"))
    );
    assert!(provider.peer.take_seen().iter().all(|seen| seen.header("user-agent").is_some()
        && seen.header("accept") == Some("application/json")));
    let token = gate.redeem(&browser.code(&[]).await, &[]).await.string("access_token");

    answer(
        "/api/v3/user",
        Answer::json(json!({ "message": "API rate limit exceeded" })).with_status(403),
    );
    gate.events("--user p/42 --outcome failed", 1).await;
    gate.call(&token, "plain").await.result();
    answer("/api/v3/user", Answer::json(json!({ "message": "Bad credentials" })).with_status(401));
    gate.call_turns(&token, 401).await;
    answer("/access_token", Answer::json(json!({ "error": "bad_verification_code" })));
    provider.sign_in(&gate, "p").await.1.is(403).says("bad_verification_code");
}
