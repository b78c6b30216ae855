//! `mcpgate key`.

use crate::support::*;

const CONFIG: &str = "auth = { type = 'user_secret' }";

/// Alice has an API key stored, and is signed in.
async fn start() -> (Gate, Browser, Tokens) {
    let gate = Gate::start(CONFIG).await;
    let browser = Browser::signed_in(&gate, "alice").await;
    browser
        .submit(&browser.open("/account/connections/a").await, &[("secret", "api-key")])
        .await
        .is(303);
    let tokens = gate.tokens("alice").await;
    (gate, browser, tokens)
}

/// The generated key changes by itself; `secret_keys` are the operator's to change.
async fn rotate(gate: &Gate, drop_old: bool) -> String {
    let settings = gate.read("database");
    if !settings.contains("secret_keys") {
        return gate.run(if drop_old { "key rotate --drop-old" } else { "key rotate" }).await;
    }
    assert!(gate.exits(1, "key rotate").await.contains("add a new one last"));
    let (old, new) = (format!("'{}'", "k".repeat(32)), format!("'{}'", "n".repeat(32)));
    gate.write("database", settings.replace(&old, &format!("{new}, {old}")));
    gate.reload_with("", CONFIG).await;
    let said = gate.run("key rotate").await;
    if drop_old {
        gate.write("database", settings.replace(&old, &new));
        gate.reload_with("", CONFIG).await;
    }
    said
}

async fn key_ids(gate: &Gate) -> Vec<String> {
    let keys = gate.get("/.well-known/jwks.json").got().await.json["keys"].take();
    names(&keys, "kid").into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_rotation_signs_nobody_out_reseals_and_rolls_the_key_set() {
    let (gate, browser, tokens) = start().await;
    let before = key_ids(&gate).await;
    assert!(rotate(&gate, false).await.contains("Resealed 1 stored secret"));
    let after = eventually(async || Some(key_ids(&gate).await).filter(|ids| ids.len() == 2)).await;
    assert_eq!(after[1..], before);
    let listed = gate.json("key list").await;
    assert_eq!([&listed[0]["stored_secrets"], &listed[1]["stored_secrets"]], [1, 0]);

    gate.call(&tokens.access, "plain").await.result();
    assert_eq!(gate.server.last_seen().header("authorization"), Some("Bearer api-key"));
    let renewed = gate.refresh(&tokens.refresh, &[]).await.string("access_token");
    gate.call(&renewed, "plain").await.result();
    browser.open("/account").await.says("Sign out");
}

#[tokio::test]
async fn dropping_the_old_key_voids_its_tokens_and_keeps_what_is_stored() {
    let (gate, _, tokens) = start().await;
    rotate(&gate, true).await;
    gate.call_turns(&tokens.access, 401).await;
    gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
    gate.call(&gate.tokens("alice").await.access, "plain").await.result();
    assert_eq!(gate.server.last_seen().header("authorization"), Some("Bearer api-key"));
}
