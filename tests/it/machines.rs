//! Tokens without a browser: client credentials, and a provider's ID-JAG.

use crate::support::*;

const SECRET: &str = "0123456789abcdef";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

fn machine(secret: &str) -> String {
    format!("[clients.ci]\nsecret = '{secret}'\ngrants = ['client_credentials']\n")
}

async fn ask(gate: &Gate, id: &str, grant_type: &str, more: &[(&str, &str)]) -> Got {
    gate.post("/token")
        .basic_auth(id, Some(SECRET))
        .form(&[&[("grant_type", grant_type)], more].concat())
        .got()
        .await
}

#[tokio::test]
async fn a_machine_obeys_the_same_rules_limits_and_audit_as_a_person() {
    let policy = "scopes = ['write']\n[[rules]]\ntools = ['delete_*']\nallow = ['group:eng', 'user:ci']\n\
        [[rules]]\ntools = ['plain']\nallow = ['client:ci']\nscope = 'write'\n[[rules]]\ntools = ['search_a']\nscope = 'admin'\n\
        [[limits]]\ntools = ['plain']\nrate = '1/day'";
    let gate = Gate::start(&(machine(SECRET) + policy)).await;
    assert!(
        gate.get("/.well-known/oauth-authorization-server")
            .got()
            .await
            .text
            .contains("client_credentials")
    );
    let issued = ask(&gate, "ci", "client_credentials", &[]).await.is(200);
    assert!(issued.string("scope") == "mcp write" && issued.json.get("refresh_token").is_none());
    let narrow = ask(&gate, "ci", "client_credentials", &[("scope", "mcp admin")])
        .await
        .string("access_token");
    for tool in ["plain", "search_a"] {
        gate.call(&narrow, tool).await.is(403);
    }
    let token = issued.string("access_token");
    gate.call(&token, "delete_a").await.rpc_error(200, -32602);
    assert_eq!(gate.event_of(&gate.call(&token, "plain").await).await["user"], "client:ci");
    gate.call(&ask(&gate, "ci", "client_credentials", &[]).await.string("access_token"), "plain")
        .await
        .is(429);
    gate.call(&gate.newcomer("ci", "").await, "plain").await.rpc_error(200, -32602);
    gate.run("explain --user client:ci --tool plain").await;
    gate.exits(1, "explain --user client:ci --tool search_a").await;
}

#[tokio::test]
async fn a_machine_reuses_one_grant_until_it_is_revoked_or_its_secret_changes() {
    let mut gate = Gate::start(&machine(SECRET)).await;
    let token =
        async |gate: &Gate| ask(gate, "ci", "client_credentials", &[]).await.string("access_token");
    let first = futures_util::future::join_all((0..8).map(|_| token(&gate))).await.remove(0);
    gate.restart_with("", &machine(SECRET)).await;
    token(&gate).await;
    assert_eq!(gate.json("grant list").await.len(), 1);
    gate.run("grant revoke --user client:ci").await;
    gate.call_turns(&first, 401).await;
    let second = token(&gate).await;
    gate.call(&second, "plain").await.result();
    gate.restart_with("", &machine("another-secret-of-length")).await;
    gate.call(&second, "plain").await.is(401);
}

#[tokio::test]
async fn only_a_configured_machine_gets_a_token_and_only_for_its_servers() {
    let config = format!(
        "{}servers = ['b', 'c']\n[servers.b]\nurl = '$SERVER/mcp'\n[servers.c]\nurl = '$SERVER/mcp'\nallow = ['group:eng']",
        machine(SECRET)
    );
    let gate = Gate::start(&config).await;
    ask(&gate, "ci", "client_credentials", &[]).await.oauth_error(400, "invalid_target");
    for (server, status) in [("a", 400), ("c", 400), ("b", 200)] {
        ask(
            &gate,
            "ci",
            "client_credentials",
            &[("resource", &gate.url(&format!("/{server}/mcp")))],
        )
        .await
        .is(status);
    }
    let registered = gate.post("/register").json(&json!({ "redirect_uris": [REDIRECT], "grant_types": ["authorization_code", "client_credentials"] })).got().await;
    for (id, secret) in [
        ("app".to_owned(), String::new()),
        (registered.string("client_id"), registered.string("client_secret")),
    ] {
        let fields =
            [("grant_type", "client_credentials"), ("client_id", &id), ("client_secret", &secret)];
        gate.form("/token", &fields).await.oauth_error(400, "unauthorized_client");
    }
}

#[tokio::test]
async fn a_machine_with_a_key_addresses_its_assertion_to_the_issuer() {
    let (mut gate, signer) = (Gate::new().await, Signer::new("k"));
    gate.write("keys.json", signer.key_set().to_string());
    gate.configure("", "[clients.ci]\njwks_file = 'keys.json'\ngrants = ['client_credentials']")
        .await;
    gate.serve().await;
    for (audience, status) in
        [(gate.url("/token"), 401), (gate.origin.clone(), 200), (gate.origin.clone(), 401)]
    {
        let jwt = signer.sign(&json!({ "iss": "ci", "sub": "ci", "aud": audience, "exp": now() + 300, "jti": "once" }));
        let kind =
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        gate.form(
            "/token",
            &[("grant_type", "client_credentials"), kind, ("client_assertion", &jwt)],
        )
        .await
        .is(status);
    }
}

async fn with_provider(more: &str) -> (Gate, Provider) {
    let provider = Provider::start("").await;
    let clients = format!(
        "[clients.agent]\nsecret = '{SECRET}'\ngrants = ['{JWT_BEARER}']\n[clients.public]\ngrants = ['{JWT_BEARER}']"
    );
    let config =
        format!("[servers.b]\nurl = '$SERVER/mcp'\n{clients}{}", provider.table("p", "okta", more));
    (Gate::start_with("default_server = 'a'", &config).await, provider)
}

fn id_jag(gate: &Gate, provider: &Provider, changes: Value) -> String {
    let usual = json!({ "iss": provider.issuer, "sub": "u1", "aud": gate.origin, "client_id": "agent", "jti": "j", "exp": now() + 300, "iat": now() });
    provider.sign(
        changes.get("header").cloned().unwrap_or(json!({ "typ": "oauth-id-jag+jwt" })),
        usual,
        &changes,
    )
}

#[tokio::test]
async fn an_id_jag_gives_one_token_within_what_it_names() {
    let (gate, provider) = with_provider("allow = ['*']\n[[rules]]\ntools = ['x']\nscope = 'write'\n[[rules]]\ntools = ['y']\nscope = 'admin'").await;
    let metadata = gate
        .get("/.well-known/oauth-authorization-server")
        .got()
        .await
        .says("grant-profile:id-jag")
        .says(JWT_BEARER);
    assert!(!metadata.text.contains(&provider.issuer));
    let (a, b) = (gate.url("/a/mcp"), gate.url("/b/mcp"));
    let assertion = id_jag(&gate, &provider, json!({ "resource": b, "scope": "write" }));
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &assertion), ("resource", &a)])
        .await
        .oauth_error(400, "invalid_target");
    for scope in ["", "write admin"] {
        let got = ask(&gate, "agent", JWT_BEARER, &[("assertion", &assertion), ("scope", scope)])
            .await
            .is(200);
        assert!(
            got.string("scope") == "mcp write"
                && got.string("resource") == b
                && got.json.get("refresh_token").is_none()
        );
        gate.call(&got.string("access_token"), "plain").await.is(401);
    }
    let assertion = id_jag(&gate, &provider, json!({ "resource": [a, b], "aud": [gate.origin] }));
    let token = ask(&gate, "agent", JWT_BEARER, &[("assertion", &assertion), ("resource", &a)])
        .await
        .string("access_token");
    assert_eq!(gate.event_of(&gate.call(&token, "plain").await.is(200)).await["user"], "p/u1");
    let earlier = id_jag(&gate, &provider, json!({ "iat": now() - 2 }));
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &earlier)]).await.is(200);
    gate.run("user disable p/u1").await;
    gate.call_turns(&token, 401).await;
    let fresh = || id_jag(&gate, &provider, json!({}));
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &fresh())])
        .await
        .oauth_error(400, "invalid_grant");
    gate.run("user enable p/u1").await;
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &earlier)])
        .await
        .oauth_error(400, "invalid_grant");
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &fresh())]).await.is(200);
}

#[tokio::test]
async fn an_id_jag_for_anything_else_is_refused() {
    let (mut gate, provider) = with_provider("allow = ['user:p/u1']").await;
    let stranger = Provider::start("").await;
    let changes = [
        json!({ "header": { "typ": "JWT" } }),
        json!({ "header": { "typ": "oauth-id-jag+jwt", "alg": "HS256" } }),
        json!({ "aud": "gate" }),
        json!({ "aud": [gate.origin, "other"] }),
        json!({ "client_id": "public" }),
        json!({ "sub": "u2" }),
        json!({ "exp": now() - 120 }),
        json!({ "iat": null }),
        json!({ "jti": null }),
        json!({ "cnf": { "jkt": "x" } }),
        json!({ "authorization_details": [] }),
        json!({ "tenant": "another" }),
    ];
    let foreign = [
        id_jag(&gate, &stranger, json!({})),
        id_jag(&gate, &stranger, json!({ "iss": provider.issuer })),
        "nonsense".into(),
    ];
    for assertion in changes.map(|changes| id_jag(&gate, &provider, changes)).iter().chain(&foreign)
    {
        ask(&gate, "agent", JWT_BEARER, &[("assertion", assertion)])
            .await
            .oauth_error(400, "invalid_grant");
    }
    stranger.peer.saw_nothing();
    ask(&gate, "agent", JWT_BEARER, &[("assertion", &id_jag(&gate, &provider, json!({})))])
        .await
        .is(200);

    let as_public = async |gate: &Gate| {
        let assertion = id_jag(gate, &provider, json!({ "client_id": "public" }));
        gate.form(
            "/token",
            &[("grant_type", JWT_BEARER), ("client_id", "public"), ("assertion", &assertion)],
        )
        .await
    };
    as_public(&gate).await.oauth_error(400, "invalid_grant");
    gate.write("mcpgate.toml", gate.read("mcpgate.toml") + "id_jag_public_clients = true");
    gate.kill().await;
    gate.serve().await;
    as_public(&gate).await.is(200);
}

#[tokio::test]
async fn an_id_jag_without_groups_neither_erases_nor_clears_them() {
    let (gate, provider) = with_provider(
        "allow = ['*']\n[[rules]]\ntools = ['plain']\ndeny = ['group:p/contractors']",
    )
    .await;
    let may_call = async || {
        let got =
            ask(&gate, "agent", JWT_BEARER, &[("assertion", &id_jag(&gate, &provider, json!({})))])
                .await;
        gate.call(&got.string("access_token"), "plain").await.json["result"].is_object()
    };
    assert!(!may_call().await);
    for (group, passes) in [("eng", true), ("contractors", false)] {
        provider.script().id_token["groups"] = json!([group]);
        provider.sign_in(&gate, "p").await.1.is(200);
        assert_eq!(may_call().await, passes);
    }
}
