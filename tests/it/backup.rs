//! `mcpgate backup` and `restore`.

use crate::support::*;

#[tokio::test]
async fn a_restore_brings_back_users_and_clients_ends_grants_and_loses_no_event() {
    let gate = Gate::start("").await;
    let (token, client) = (gate.tokens("alice").await.access, gate.register().await);
    gate.call(&token, "before").await.result();
    gate.events("--tool before", 1).await;
    assert!(gate.run("backup saved").await.contains("1 user, 1 client"));

    let browser = Browser::signed_in(&gate, "alice").await;
    let bob = gate.newcomer("bob", "").await;
    gate.call(&bob, "after").await.result();
    gate.events("--tool after", 1).await;
    gate.run(&format!("client remove {client}")).await;
    assert!(gate.exits(1, "restore saved").await.contains("--yes"));
    gate.call(&bob, "plain").await.result();

    gate.run("restore saved --yes").await;
    gate.call_turns(&token, 401).await;
    gate.call_turns(&bob, 401).await;
    browser.open("/account").await.says("<h1>Sign in</h1>");
    assert_eq!(names(&gate.json("user list").await.into(), "name"), ["alice"]);
    gate.call(&gate.tokens_with("alice", &[("client_id", &client)]).await.access, "plain")
        .await
        .result();
    let calls = gate.json("audit --kind call --limit 0").await;
    let tools: Vec<_> = calls
        .iter()
        .filter_map(|call| call["name"].as_str())
        .filter(|name| *name != "plain")
        .collect();
    assert_eq!(tools, ["before", "after"]);
}

#[tokio::test]
async fn on_another_machine_it_says_which_key_is_missing() {
    let gate = Gate::start("auth = { type = 'user_secret' }").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    browser
        .submit(&browser.open("/account/connections/a").await, &[("secret", "api-key")])
        .await
        .is(303);
    gate.run("backup saved").await;
    assert!(!gate.read("saved").contains("api-key"));

    let home = Home::new();
    home.write("saved", gate.read("saved"));
    assert!(
        home.run("restore saved --yes")
            .await
            .contains("a key that is not here sealed 1 stored secret")
    );
    assert_eq!(home.json("audit --kind admin --user alice").await[0]["method"], "user add");
    let key =
        Some(gate.read("mcpgate-data/key")).filter(|key| !key.is_empty()).unwrap_or("k".repeat(32));
    home.write("mcpgate-data/key", home.read("mcpgate-data/key") + &key);
    assert_eq!(home.json("key list").await[1]["stored_secrets"], 1);
}

#[tokio::test]
async fn a_damaged_backup_changes_nothing_and_a_backup_overwrites_nothing_else() {
    let gate = Gate::start("").await;
    gate.run("backup saved").await;
    gate.run("backup saved").await;
    gate.add_user("bob", "").await;
    let saved = gate.read("saved");
    let (header, rest) = saved.split_once('\n').unwrap();
    for (damaged, cause) in [
        (saved.trim_end().rsplit_once('\n').unwrap().0.to_owned(), "incomplete"),
        (saved.replace(r#"["users""#, r#"["grants""#), "line 2 of the backup is damaged"),
        (saved.replace(r#""admin""#, r#""admin) --""#), "unknown column"),
        (format!("{}\n{rest}", header.replacen(':', ":99", 1)), "newer mcpgate"),
        (gate.read("mcpgate.toml"), "not a backup"),
    ] {
        gate.write("damaged", damaged);
        let said = gate.exits(1, "restore damaged --yes").await;
        assert!(said.contains(cause), "{said}");
        assert_eq!(gate.json("user list").await.len(), 2);
    }
    assert!(gate.exits(1, "backup mcpgate.toml").await.contains("not an earlier backup"));
    assert!(Home::new().exits(1, "backup saved").await.contains("there is no database"));
}
