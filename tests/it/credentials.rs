//! `auth` of the types `jwt` and `client_credentials`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_util::future::join_all;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};

use crate::support::*;

async fn verified(gate: &Gate, jwt: &str, audience: &str) -> jsonwebtoken::errors::Result<Value> {
    let metadata = gate.get("/.well-known/oauth-authorization-server").got().await;
    let keys: JwkSet =
        serde_json::from_value(gate.http.get(metadata.string("jwks_uri")).got().await.json)
            .unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(jwt)?.kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_audience(&[audience]);
    validation.set_issuer(&[&gate.origin]);
    Ok(jsonwebtoken::decode(jwt, &DecodingKey::from_jwk(key)?, &validation)?.claims)
}

#[tokio::test]
async fn a_jwt_tells_one_server_who_is_calling_and_opens_nothing_at_the_gateway() {
    let mut gate = Gate::start("auth = { type = 'jwt' }").await;
    let (token, url) = (gate.tokens("alice").await.access, format!("{}/mcp", gate.server.origin));
    let sent = async |gate: &Gate, token: &str, header| {
        gate.call(token, "plain").await.result();
        gate.server.last_seen().header(header).unwrap().to_owned()
    };
    let jwt =
        sent(&gate, &token, "authorization").await.strip_prefix("Bearer ").unwrap().to_owned();
    let claims = verified(&gate, &jwt, &url).await.unwrap();
    let told = ["sub", "groups", "email", "client_id"].map(|name| claims[name].clone());
    assert_eq!(told, [json!("alice"), json!(["eng"]), json!("alice@example.com"), json!("app")]);
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 300);
    assert!(verified(&gate, &jwt, "https://other.example/mcp").await.is_err());
    gate.call(&jwt, "plain").await.is(401);
    assert_eq!(gate.rpc(&token, "tools/list", json!({})).await.result()["cacheScope"], "private");

    gate.restart_with(
        "",
        "auth = { type = 'jwt', header = 'X-User', audience = 'a', groups = ['le*'] }",
    )
    .await;
    let bob = gate.newcomer("bob", "--group eng").await;
    let groups = async |token| {
        verified(&gate, &sent(&gate, token, "x-user").await, "a").await.unwrap()["groups"].take()
    };
    assert_eq!(groups(&bob).await, json!([]));
    gate.run("user edit bob --group leads").await;
    eventually(async || (groups(&bob).await == json!(["leads"])).then_some(())).await;
}

#[tokio::test]
async fn the_gateways_own_token_is_fetched_once_and_renewed_when_it_ages_or_is_refused() {
    let auth = "auth = { type = 'client_credentials', client_id = 'gw', client_secret = 'own-secret', token_url = '$SERVER/token', scopes = ['read'] }";
    let gate = Gate::start(auth).await;
    let [issued, oldest] = [(); 2].map(|()| Arc::<AtomicUsize>::default());
    let (count, least) = (issued.clone(), oldest.clone());
    gate.server.answers(move |seen| match seen.header("authorization").unwrap().split_once(' ').unwrap() {
        ("Basic", _) if least.load(SeqCst) > 9 => Answer::json(json!({ "error": "invalid_client" })).with_status(401),
        ("Basic", "Z3c6b3duLXNlY3JldA==") if seen.body.contains("scope=read&resource=http") => {
            let number = count.fetch_add(1, SeqCst);
            Answer::json(json!({ "access_token": number.to_string(), "expires_in": if number == 1 { "2" } else { "3600" } }))
        }
        ("Bearer", number) if number.parse::<usize>().unwrap() >= least.load(SeqCst) => Answer::mcp(seen),
        _ => Answer::status(401),
    });
    let token = gate.tokens("alice").await.access;
    let burst = async || {
        join_all((0..10).map(|_| gate.call(&token, "plain")))
            .await
            .into_iter()
            .for_each(|got| _ = got.result());
        issued.load(SeqCst)
    };
    assert_eq!(burst().await, 1);
    oldest.store(1, SeqCst);
    gate.call(&token, "plain").await.result();
    outlive_one_second().await;
    assert_eq!(burst().await, 3);

    oldest.store(10, SeqCst);
    let got = gate.call(&token, "plain").await.rpc_error(502, -31502).says("cannot get a token");
    assert!(gate.event_of(&got).await["reason"].as_str().unwrap().contains("invalid_client"));
    assert!(!gate.read("log").contains("own-secret"));
}

#[tokio::test]
async fn the_token_endpoint_of_another_mcpgate_is_discovered() {
    let secret = "s".repeat(32);
    let remote =
        Gate::start(&format!("[clients.gw]\nsecret = '{secret}'\ngrants = ['client_credentials']"))
            .await;
    let auth = format!(
        "auth = {{ type = 'client_credentials', client_id = 'gw', client_secret = '{secret}', issuer = '{}' }}",
        remote.origin
    );
    let gate = Gate::start(&format!("url = '{}'\n{auth}", remote.url("/a/mcp"))).await;
    gate.call(&gate.tokens("alice").await.access, "plain").await.result();
    assert_eq!(remote.events("--tool plain", 1).await[0]["user"], "client:gw");
}
