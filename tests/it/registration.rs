//! Dynamic registration, as real clients send it.

use crate::support::*;

const CURSOR: &str = "cursor://anysphere.cursor-mcp/oauth/callback";

async fn register(gate: &Gate, metadata: Value) -> Got {
    gate.post("/register").json(&metadata).got().await
}

#[tokio::test]
async fn sparse_metadata_gets_the_defaults_and_no_nulls() {
    let gate = Gate::start("").await;
    let sparse = json!({ "redirect_uris": [REDIRECT], "scope": "", "client_uri": "", "client_name": null, "grant_types": null, "x": 1 });
    let got = register(&gate, sparse).await.is(201);
    assert!(!got.text.contains("null") && !got.text.contains(r#""""#));
    assert_eq!(got.json["token_endpoint_auth_method"], "client_secret_basic");
    assert_eq!(
        (&got.json["grant_types"], &got.json["client_secret_expires_at"]),
        (&json!(["authorization_code"]), &json!(0))
    );

    let (id, secret) = (got.string("client_id"), got.string("client_secret"));
    let code = Browser::signed_in(&gate, "alice")
        .await
        .code(&[("client_id", &id), ("scope", "mcp")])
        .await;
    let tokens =
        gate.redeem(&code, &[("client_id", &id), ("client_secret", &secret)]).await.is(200);
    assert!(!tokens.text.contains("refresh_token"));
    gate.refresh("x", &[("client_id", &id), ("client_secret", &secret)])
        .await
        .oauth_error(400, "unauthorized_client");
}

#[tokio::test]
async fn what_we_do_not_offer_is_left_out_rather_than_refused() {
    let gate = Gate::start("").await;
    let kept = [
        CURSOR,
        "https://www.cursor.com/agents/mcp/oauth/callback",
        "http://localhost:8787/callback",
    ];
    let metadata = json!({
        "redirect_uris": [kept[0], "other://callback", kept[1], "http://example.com/", kept[2]],
        "grant_types": ["authorization_code", "refresh_token", "client_credentials", "urn:ietf:params:oauth:grant-type:device_code"],
        "token_endpoint_auth_method": "none",
        "application_type": "web",
    });
    let got = register(&gate, metadata).await.is(201);
    assert_eq!(
        (&got.json["redirect_uris"], &got.json["application_type"]),
        (&json!(kept), &json!("web"))
    );
    assert_eq!(got.json["grant_types"], json!(["authorization_code", "refresh_token"]));
    assert!(got.json.get("client_secret").is_none());
    let browser = Browser::signed_in(&gate, "alice").await;
    let page = browser
        .authorize(&[("client_id", &got.string("client_id")), ("redirect_uri", CURSOR)])
        .await;
    assert!(browser.allow(&page).await.header("location").starts_with(CURSOR));
}

#[tokio::test]
async fn unusable_metadata_is_refused() {
    let gate = Gate::start("").await;
    let many: Vec<_> = (0..65).map(|n| format!("https://app.example/{n}")).collect();
    for uris in [
        json!(null),
        json!([]),
        json!(["http://app.example/"]),
        json!(["javascript:alert(1)"]),
        json!(["https://app.example/#x"]),
        json!(many),
    ] {
        register(&gate, json!({ "redirect_uris": uris }))
            .await
            .oauth_error(400, "invalid_redirect_uri");
    }
    register(&gate, json!({ "redirect_uris": many[1..] })).await.is(201);
    for (key, value) in [
        ("grant_types", json!(["client_credentials"])),
        ("response_types", json!(["token"])),
        ("token_endpoint_auth_method", json!("client_secret_jwt")),
        ("token_endpoint_auth_method", json!("private_key_jwt")),
        ("client_name", json!(7)),
    ] {
        register(&gate, json!({ "redirect_uris": [REDIRECT], key: value }))
            .await
            .oauth_error(400, "invalid_client_metadata");
    }
    let both = json!({ "redirect_uris": [REDIRECT], "jwks": { "keys": [] }, "jwks_uri": "https://app.example/keys" });
    register(&gate, both).await.oauth_error(400, "invalid_client_metadata");
}

#[tokio::test]
async fn the_redirect_allowlist_also_binds_earlier_registrations() {
    let mut gate = Gate::start("").await;
    let earlier = register(&gate, json!({ "redirect_uris": ["https://other.example/cb"] }))
        .await
        .string("client_id");
    gate.restart_with(
        "",
        "[registration]\nredirect_allow = ['https://app.example/redirect/*', 'http://localhost/*']",
    )
    .await;
    for (uri, status) in [
        ("https://app.example/redirect/connector", 201),
        ("http://localhost:1234/cb", 201),
        ("https://app.example/redirect/../open", 400),
        ("https://app.example/redirected", 400),
        (CURSOR, 400),
    ] {
        register(&gate, json!({ "redirect_uris": [uri] })).await.is(status);
    }
    Browser::new(&gate)
        .authorize(&[("client_id", &earlier), ("redirect_uri", "https://other.example/cb")])
        .await
        .is(400);
}

#[tokio::test]
async fn a_client_manages_its_own_registration() {
    let gate = Gate::start("").await;
    let mut metadata = json!({ "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none", "grant_types": ["authorization_code", "refresh_token"] });
    let (own, other) =
        (register(&gate, metadata.clone()).await, register(&gate, metadata.clone()).await);
    let (id, url, token) = (
        own.string("client_id"),
        own.string("registration_client_uri"),
        own.string("registration_access_token"),
    );
    let tokens = gate.tokens_with("alice", &[("client_id", &id)]).await;
    for method in [http::Method::GET, http::Method::PUT, http::Method::DELETE] {
        gate.http
            .request(method, &url)
            .bearer_auth(other.string("registration_access_token"))
            .got()
            .await
            .is(401);
    }
    metadata["client_name"] = "Renamed".into();
    gate.http.put(&url).bearer_auth(&token).json(&metadata).got().await.is(400);
    metadata["client_id"] = id.as_str().into();
    gate.http.put(&url).bearer_auth(&token).json(&metadata).got().await.is(200);
    assert_eq!(
        gate.http.get(&url).bearer_auth(&token).got().await.string("client_name"),
        "Renamed"
    );

    gate.call(&tokens.access, "plain").await.result();
    gate.http.delete(&url).bearer_auth(&token).got().await.is(204);
    gate.call(&tokens.access, "plain").await.is(401);
    gate.http.get(&url).bearer_auth(&token).got().await.is(401);
}

#[tokio::test]
async fn only_clients_that_nobody_signed_in_with_are_pruned() {
    let mut gate = Gate::start("").await;
    let (used, unused) = (gate.register().await, gate.register().await);
    let tokens = gate.tokens_with("alice", &[("client_id", &used)]).await;
    gate.restart_with("", "[registration]\nunused_ttl = '1s'").await;
    eventually(async || {
        (gate.refresh("x", &[("client_id", &unused)]).await.status == 401).then_some(())
    })
    .await;
    gate.refresh(&tokens.refresh, &[("client_id", &used)]).await.is(200);
}

#[tokio::test]
async fn a_hosted_client_may_register_often_but_not_without_end() {
    let gate = Gate::start("").await;
    let mut registered = 0;
    while register(&gate, json!({ "redirect_uris": [REDIRECT] })).await.status == 201 {
        registered += 1;
        assert!(registered < 1000);
    }
    assert!(registered >= 300);
}
