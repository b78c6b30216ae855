//! Client ID metadata documents, from a host of our own on loopback.

use crate::support::*;

const REACHABLE: &str = "[outbound]\nca_file = 'ca.pem'\ncimd_networks = ['127.0.0.0/8', '::1']";

/// A gateway, a host and a client id on that host.
async fn start(config: &str) -> (Gate, Peer, String) {
    let (mut gate, certificate) = (Gate::new().await, Certificate::generate());
    let host = Peer::start(Some(&certificate)).await;
    gate.write("ca.pem", &certificate.pem);
    gate.configure("", &config.replace("$HOST", host.origin.trim_start_matches("https://"))).await;
    gate.serve().await;
    gate.add_user("alice", "").await;
    let id = format!("{}/oauth/client.json", host.origin);
    (gate, host, id)
}

fn document(id: &str, changes: Value) -> Answer {
    let mut document = json!({
        "client_id": id,
        "client_name": "Example client",
        "redirect_uris": ["http://127.0.0.1/callback"],
        "grant_types": ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:jwt-bearer"],
        "logo_uri": "https://elsewhere.example/logo.png",
    });
    document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Answer::json(document)
}

#[tokio::test]
async fn a_document_is_fetched_once_and_its_host_is_shown() {
    let (gate, host, id) = start(REACHABLE).await;
    host.always(document(&id, json!({})));
    let page = Browser::signed_in(&gate, "alice").await.authorize(&[("client_id", &id)]).await;
    assert!(
        !page.says("Example client").says("Published by <b>127.0.0.1").text.contains("logo.png")
    );
    gate.call(&gate.tokens_with("alice", &[("client_id", &id)]).await.access, "plain")
        .await
        .result();
    let [fetch] = &host.take_seen()[..] else { panic!("the document was not cached") };
    assert_eq!(fetch.header("accept"), Some("application/json"));
}

#[tokio::test]
async fn by_default_no_private_address_is_connected_to() {
    let (gate, host, id) = start("[outbound]\nca_file = 'ca.pem'").await;
    host.always(document(&id, json!({})));
    for spelling in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        let got = Browser::new(&gate)
            .authorize(&[("client_id", &id.replace("127.0.0.1", spelling))])
            .await
            .is(400);
        assert!(
            gate.event_of(&got).await["reason"].as_str().unwrap().contains("cimd_networks"),
            "{spelling}"
        );
    }
    assert_eq!(host.connections(), 0);
}

#[tokio::test]
async fn odd_or_unlisted_urls_are_never_fetched() {
    let (gate, host, id) =
        start(&format!("{REACHABLE}\n[cimd]\nallow = ['$HOST/*/client.json']")).await;
    host.always(document(&id, json!({})));
    let browser = Browser::new(&gate);
    let paths = [
        "",
        "/",
        "/../client.json",
        "/%2e%2e/client.json",
        "/x/client.json#a",
        "/x?/client.json",
        "/x/y/client.json",
    ];
    let others = [
        id.replace("https", "http"),
        id.replace("//", "//user@"),
        id.replace("127.0.0.1", "localhost"),
    ];
    for url in paths.map(|path| format!("{}{path}", host.origin)).iter().chain(&others) {
        browser.authorize(&[("client_id", url)]).await.is(400);
    }
    assert_eq!(host.connections(), 0);
    browser.authorize(&[("client_id", &id)]).await.is(200);
}

#[tokio::test]
async fn a_bad_document_is_refused_and_not_remembered() {
    let (gate, host, id) = start(REACHABLE).await;
    let browser = Browser::new(&gate);
    for answer in [
        document(&id, json!({ "client_id": "https://other.example/client.json" })),
        document(&id, json!({ "client_name": null })),
        document(&id, json!({ "client_secret": "public" })),
        document(&id, json!({ "token_endpoint_auth_method": "client_secret_basic" })),
        document(&id, json!({ "token_endpoint_auth_method": "tls_client_auth" })),
        document(&id, json!({ "token_endpoint_auth_method": "private_key_jwt" })),
        document(&id, json!({ "grant_types": ["client_credentials"] })),
        document(&id, json!({ "redirect_uris": ["https://elsewhere.example/callback"] }))
            .header("cache-control", "no-store"),
        document(&id, json!({ "padding": "x".repeat(64 << 10) })),
        document(&id, json!({})).with_status(203),
        Answer::status(302).header("location", "/elsewhere"),
        Answer::text("text/html", "<p>Are you a robot?"),
        Answer::json("[]"),
    ] {
        host.always(answer);
        assert_eq!(browser.authorize(&[("client_id", &id)]).await.is(400).header("location"), "");
        assert_eq!(host.take_seen().len(), 1);
    }
    host.always(document(&id, json!({ "padding": "x".repeat(63 << 10) })));
    browser.authorize(&[("client_id", &id)]).await.is(200);
}

#[tokio::test]
async fn an_outage_signs_nobody_out_but_a_disowned_url_does() {
    let (mut gate, host, id) = start(REACHABLE).await;
    let client = [("client_id", id.as_str())];
    host.always(Answer::status(503));
    gate.refresh("x", &client).await.oauth_error(503, "temporarily_unavailable");
    host.always(document(&id, json!({})).header("cache-control", "max-age=0"));
    let tokens = gate.tokens_with("alice", &client).await;

    host.always(Answer::text("text/html", "<p>Are you a robot?").with_status(403));
    gate.restart_with("", REACHABLE).await;
    let tokens = Tokens::from(gate.refresh(&tokens.refresh, &client).await);
    assert!(gate.read("log").contains("403 Forbidden with text/html"));

    host.always(document("https://other.example/client.json", json!({})));
    gate.refresh(&tokens.refresh, &client).await.oauth_error(401, "invalid_client");
    gate.call_turns(&tokens.access, 401).await;
}

#[tokio::test]
async fn a_pinned_document_is_not_fetched_and_turning_cimd_off_ends_the_others() {
    let pinned = format!("[clients.'https://$HOST/pinned.json']\nredirect_uris = ['{REDIRECT}']");
    let (mut gate, host, id) = start(&format!("{REACHABLE}\n{pinned}")).await;
    gate.tokens_with("alice", &[("client_id", &format!("{}/pinned.json", host.origin))]).await;
    assert_eq!(host.connections(), 0);
    host.always(document(&id, json!({})));
    let tokens = gate.tokens_with("alice", &[("client_id", &id)]).await;
    gate.restart_with("", "[cimd]\nenabled = false").await;
    gate.call(&tokens.access, "plain").await.is(401);
}

#[tokio::test]
async fn private_key_jwt_is_enforced() {
    let (gate, host, id) = start(REACHABLE).await;
    let (signer, impostor) = (Signer::new("k1"), Signer::new("k1"));
    let declared = json!({ "token_endpoint_auth_method": "private_key_jwt", "jwks_uri": format!("{}/keys", host.origin) });
    let (keys, metadata) = (Answer::json(signer.key_set()), document(&id, declared));
    host.answers(move |seen| if seen.uri == "/keys" { keys.clone() } else { metadata.clone() });
    let claims = |key: &str, value: Value| {
        let mut claims = json!({ "iss": id, "sub": id, "aud": gate.origin, "exp": now() + 60, "jti": mcpgate::model::Id::random() });
        claims[key] = value;
        claims
    };
    let valid = || claims("iat", now().into());
    let browser = Browser::signed_in(&gate, "alice").await;
    let redeem = async |code: &str, jwt: &str| {
        let kind =
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        gate.redeem(code, &[("client_id", ""), kind, ("client_assertion", jwt)]).await
    };

    let code = browser.code(&[("client_id", &id)]).await;
    gate.redeem(&code, &[("client_id", &id)]).await.oauth_error(401, "invalid_client");
    for jwt in [
        impostor.sign(&valid()),
        impostor.sign_with(json!({ "jwk": impostor.key_set()["keys"][2] }), &valid()),
        signer.sign_with(json!({ "alg": "none" }), &valid()),
        signer.sign_with(json!({ "alg": "HS256" }), &valid()),
        signer.sign_with(json!({ "kid": "encryption" }), &valid()),
        signer.sign_with(json!({ "typ": "at+jwt" }), &valid()),
        signer.sign(&claims("iss", "other".into())),
        signer.sign(&claims("aud", "https://other.example".into())),
        signer.sign(&claims("aud", json!([gate.origin, "https://other.example"]))),
        signer.sign(&claims("exp", (now() - 120).into())),
        signer.sign(&claims("exp", (now() + 86_400).into())),
        signer.sign(&claims("nbf", (now() + 600).into())),
        signer.sign(&claims("nbf", (now() + 600).to_string().into())),
        signer.sign(&claims("jti", Value::Null)),
    ] {
        redeem(&code, &jwt).await.oauth_error(401, "invalid_client");
    }
    let once = signer.sign(&valid());
    redeem(&code, &once).await.is(200);
    let code = browser.code(&[("client_id", &id)]).await;
    redeem(&code, &once).await.oauth_error(401, "invalid_client").says("used before");
    redeem(&code, &signer.sign(&claims("aud", gate.url("/token").into()))).await.is(200);
}

#[tokio::test]
async fn a_document_that_also_lists_none_may_go_without_an_assertion() {
    let (gate, host, id) = start(REACHABLE).await;
    let declared = json!({
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        "jwks_uri": format!("{}/keys", host.origin),
    });
    host.always(document(&id, declared));
    gate.call(&gate.tokens_with("alice", &[("client_id", &id)]).await.access, "plain")
        .await
        .result();
}

#[tokio::test]
async fn a_document_is_cached_as_its_host_says() {
    let (gate, host, _) = start(REACHABLE).await;
    let browser = Browser::new(&gate);
    let cases = [("max-age=600", "0", 1), ("max-age=600", "600", 2), ("no-cache", "0", 2)];
    for (n, (control, age, fetches)) in cases.into_iter().enumerate() {
        let id = format!("{}/{n}.json", host.origin);
        let body = json!({ "client_id": id, "client_name": "X", "redirect_uris": [REDIRECT] });
        let answer = Answer::text("application/client+json", body);
        host.always(answer.header("cache-control", control).header("age", age));
        for _ in 0..2 {
            browser.authorize(&[("client_id", &id)]).await.is(200);
        }
        assert_eq!(host.take_seen().len(), fetches, "{control}, age {age}");
    }
}

#[tokio::test]
async fn the_gateways_own_urls_are_no_client_ids() {
    let mut gate = Gate::new().await;
    // On loopback, so that nothing leaves if the check fails.
    let own = Peer::start(Some(&Certificate::generate())).await;
    gate.configure(
        &format!("public_url = '{}'", own.origin),
        REACHABLE.replace("ca_file = 'ca.pem'\n", "").as_str(),
    )
    .await;
    gate.serve().await;
    let id = format!("{}/a/mcp", own.origin);
    Browser::new(&gate)
        .authorize(&[("client_id", &id)])
        .await
        .is(400)
        .says("cannot be a client_id");
    assert_eq!(own.connections(), 0);
}

#[tokio::test]
async fn a_stranger_causes_only_so_many_fetches() {
    let (gate, host, id) = start(REACHABLE).await;
    host.always(Answer::status(404));
    let mut asked = 0;
    while gate.refresh("x", &[("client_id", &format!("{id}{asked}"))]).await.status == 401 {
        asked += 1;
        assert!(asked < 1000);
    }
    assert!(asked >= 120 && host.take_seen().len() == asked);
}

#[tokio::test]
async fn unknown_keys_are_asked_for_at_most_once_a_second() {
    let (gate, host, id) = start(REACHABLE).await;
    let declared = json!({ "token_endpoint_auth_method": "private_key_jwt", "jwks_uri": format!("{}/keys", host.origin) });
    let (keys, metadata) = (Answer::json(Signer::new("k1").key_set()), document(&id, declared));
    host.answers(move |seen| if seen.uri == "/keys" { keys.clone() } else { metadata.clone() });
    let jwt = Signer::new("k2").sign(&json!({ "iss": id, "sub": id }));
    let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    let begun = std::time::Instant::now();
    for _ in 0..20 {
        gate.refresh("x", &[("client_id", ""), kind, ("client_assertion", &jwt)]).await.is(401);
    }
    let fetches = host.take_seen().iter().filter(|seen| seen.uri == "/keys").count() as u64;
    assert!((1..=begun.elapsed().as_secs() + 1).contains(&fetches));
}

#[tokio::test]
async fn an_outage_does_not_bring_a_withdrawn_document_back() {
    let (gate, host, id) = start(REACHABLE).await;
    let (present, client) =
        (document(&id, json!({})).header("cache-control", "no-cache"), [("client_id", &*id)]);
    host.always(present.clone());
    let tokens = gate.tokens_with("alice", &client).await;
    for (answer, status) in [
        (Answer::status(503), 200),
        (Answer::status(404), 401),
        (Answer::status(503), 503),
        (present, 200),
    ] {
        host.always(answer);
        gate.refresh(&tokens.refresh, &client).await.is(status);
    }
}
