use crate::support::*;

const SECOND: &str = "[servers.ab]\nurl = '$SERVER/mcp'";

#[tokio::test]
async fn a_challenge_leads_to_both_metadata_documents() {
    let gate = Gate::start("").await;
    // Nothing about the body is judged before the token is.
    let refused =
        gate.post("/a/mcp").header("content-type", "text/plain").body("{").got().await.is(401);
    let document = gate.url("/.well-known/oauth-protected-resource/a/mcp");
    assert_eq!(
        refused.header("www-authenticate"),
        format!(r#"Bearer resource_metadata="{document}", scope="mcp""#)
    );
    let bad_token = gate.call("mcpg_at_nonsense", "plain").await.is(401);
    assert!(
        bad_token
            .header("www-authenticate")
            .starts_with(r#"Bearer error="invalid_token", resource_metadata=""#)
    );

    let resource = gate.http.get(document).got().await.json;
    assert_eq!(resource["resource"], gate.url("/a/mcp"));
    assert_eq!(resource["authorization_servers"], json!([gate.origin]));
    assert_eq!(resource["scopes_supported"], json!(["mcp"]));

    let metadata = gate
        .get("/.well-known/oauth-authorization-server")
        .header("x-forwarded-host", "evil.example")
        .got()
        .await;
    assert!(!metadata.text.contains("null") && !metadata.text.contains("evil"));
    let metadata = metadata.json;
    assert_eq!(metadata["issuer"], gate.origin);
    assert_eq!(metadata["code_challenge_methods_supported"], json!(["S256"]));
    assert_eq!(metadata["authorization_response_iss_parameter_supported"], true);
    assert_eq!(metadata["client_id_metadata_document_supported"], true);
    assert_eq!(metadata["token_endpoint_auth_methods_supported"][0], "none");
    for (name, path) in
        [("authorization", "/authorize"), ("token", "/token"), ("registration", "/register")]
    {
        assert_eq!(metadata[format!("{name}_endpoint")], gate.url(path));
    }
    gate.server.saw_nothing();
}

#[tokio::test]
async fn resource_metadata_keeps_the_clients_spelling() {
    let gate = Gate::start("").await;
    let at = |path: &str| gate.get(&format!("/.well-known/oauth-protected-resource{path}"));
    assert_eq!(at("/a/mcp/").got().await.string("resource"), gate.url("/a/mcp/"));
    assert_eq!(at("/a/mcp?codemode=false").got().await.string("resource"), gate.url("/a/mcp"));
    assert_eq!(at("").got().await.string("resource"), gate.url("/a/mcp"));
    let localhost = gate.address.replace("127.0.0.1", "localhost");
    let got = at("/a/mcp").header("host", &localhost).got().await;
    assert_eq!(got.string("resource"), format!("http://{localhost}/a/mcp"));
    assert_eq!(got.json["authorization_servers"][0], gate.origin);
}

#[tokio::test]
async fn what_does_not_exist_is_neither_served_nor_advertised() {
    let gate =
        Gate::start(&format!("{SECOND}\n[cimd]\nenabled = false\n[registration]\nenabled = false"))
            .await;
    let metadata = gate.get("/.well-known/oauth-authorization-server").got().await.is(200).json;
    assert!(metadata.get("registration_endpoint").is_none());
    assert!(metadata.get("client_id_metadata_document_supported").is_none());
    gate.post("/register").json(&json!({ "redirect_uris": [REDIRECT] })).got().await.is(404);
    gate.get("/.well-known/oauth-protected-resource/ab/mcp").got().await.is(200);
    for path in [
        "/.well-known/oauth-protected-resource",
        "/.well-known/oauth-protected-resource/a",
        "/.well-known/openid-configuration",
        "/metrics",
    ] {
        gate.get(path).got().await.is(404);
    }
}

#[tokio::test]
async fn browser_clients_can_read_answers_and_errors() {
    let gate = Gate::start_with("allowed_origins = ['https://app.example/']", "").await;
    let preflight = |path: &str, origin: &str| {
        let request =
            gate.http.request(http::Method::OPTIONS, gate.url(path)).header("origin", origin);
        request
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization,mcp-param-x")
            .got()
    };
    for path in ["/token", "/register", "/revoke", "/.well-known/oauth-authorization-server"] {
        let got = preflight(path, "https://any.example").await.is(204);
        assert_eq!(got.header("access-control-allow-origin"), "*");
        assert_eq!(got.header("access-control-allow-credentials"), "");
    }
    assert_eq!(gate.form("/token", &[]).await.is(400).header("access-control-allow-origin"), "*");
    assert_eq!(
        preflight("/authorize", "https://any.example").await.header("access-control-allow-origin"),
        ""
    );

    let got = preflight("/a/mcp", "https://app.example").await.is(204);
    assert_eq!(got.header("access-control-allow-headers"), "authorization,mcp-param-x");
    let got = gate.post("/a/mcp").header("origin", "https://app.example").got().await.is(401);
    assert_eq!(got.header("access-control-allow-origin"), "https://app.example");
    assert!(got.header("access-control-expose-headers").contains("WWW-Authenticate"));
    preflight("/a/mcp", "https://any.example").await.is(403);
}

#[tokio::test]
async fn metadata_lists_every_endpoint_and_only_the_base_scopes() {
    let gate = Gate::start("[[rules]]\ntools = ['x']\nscope = 'admin'").await;
    let metadata = gate.get("/.well-known/oauth-authorization-server").got().await.json;
    assert_eq!(metadata["scopes_supported"], json!(["mcp", "offline_access"]));
    assert_eq!(metadata["grant_types_supported"], json!(["authorization_code", "refresh_token"]));
    assert_eq!(metadata["response_types_supported"], json!(["code"]));
    let algorithms = metadata["token_endpoint_auth_signing_alg_values_supported"].to_string();
    assert!(
        algorithms.contains("RS256") && !algorithms.contains("none") && !algorithms.contains("HS")
    );
    for (key, path) in [
        ("revocation_endpoint", "/revoke"),
        ("introspection_endpoint", "/introspect"),
        ("jwks_uri", "/.well-known/jwks.json"),
    ] {
        assert_eq!(metadata[key], gate.url(path));
    }
    let resource = gate.get("/.well-known/oauth-protected-resource/a/mcp").got().await.json;
    assert_eq!(resource["scopes_supported"], json!(["mcp"]));
    assert_eq!(resource["bearer_methods_supported"], json!(["header"]));
}
