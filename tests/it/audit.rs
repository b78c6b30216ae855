use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
async fn the_trail_says_who_did_what_and_can_be_filtered() {
    let gate = Gate::start("[[rules]]\nname = 'no-delete'\ntools = ['delete_*']\nallow = []").await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    let served = gate.call_with(&alice, "search_a", json!({ "q": "private words" })).await;
    gate.call(&bob, "delete_\u{202e}a").await;
    gate.call_with(&bob, "plain", json!({ "result": { "isError": true } })).await;

    let event = gate.event_of(&served).await;
    let fields = ["user", "client", "server", "method", "name", "outcome", "address"]
        .map(|field| event[field].as_str().unwrap());
    assert_eq!(fields, ["alice", "app", "a", "tools/call", "search_a", "ok", "127.0.0.1"]);
    assert!(event["duration_us"].is_u64() && event.get("arguments").is_none());
    let story = gate.events("--user alice@example.com", 5).await;
    let acts: Vec<_> = story.iter().map(|event| event["method"].as_str().unwrap()).collect();
    assert_eq!(acts, ["user add", "password", "consent", "authorization_code", "tools/call"]);

    gate.events("--outcome error --tool plain", 1).await;
    for (filters, count) in [
        ("--kind call", 3),
        ("--kind call --limit 2", 2),
        ("--kind call --user bob --server a --since 1h", 2),
        ("--rule no-delete --outcome denied", 1),
        ("--tool search", 0),
        ("--server b", 0),
        ("--until 2020-01-01", 0),
    ] {
        assert_eq!(gate.json(&format!("audit {filters}")).await.len(), count, "{filters}");
    }
    assert_eq!(gate.json("audit --limit 1").await[0]["name"], "plain");
    let table = gate.run("audit --outcome denied").await;
    assert!(
        table.contains("no-delete: the caller is not in `allow` (mcpgate.toml:")
            && !table.contains('\u{202e}')
    );
}

#[tokio::test]
async fn arguments_are_kept_only_where_asked_without_secrets_and_bounded() {
    let gate = Gate::start("[audit]\nredact = ['ssn']\n[[rules]]\ntools = ['plain']\naudit = 'arguments'\nredact = ['card*']").await;
    let token = gate.tokens("alice").await.access;
    let arguments = json!({ "q": "kept", "n": [1, null], "Password": "x", "deep": [{ "cardNumber": 1, "SSN": {}, "api_key": "x" }] });
    let event = gate.event_of(&gate.call_with(&token, "plain", arguments).await).await;
    let hidden = "[redacted]";
    assert_eq!(
        event["arguments"],
        json!({ "q": "kept", "n": [1, null], "Password": hidden, "deep": [{ "cardNumber": hidden, "SSN": hidden, "api_key": hidden }] })
    );
    let huge = json!({ "a": "x".repeat(1 << 20), "b": vec![0; 100_000], "c": vec!["x".repeat(4000); 20], "z": "last" });
    let recorded =
        gate.event_of(&gate.call_with(&token, "plain", huge).await).await["arguments"].to_string();
    assert!(
        recorded.len() < 40_000
            && recorded.contains("[cut]")
            && recorded.ends_with(r#""z":"last"}"#)
    );
}

#[tokio::test]
async fn following_prints_events_as_they_happen() {
    let gate = Gate::start("").await;
    let mut command = gate.command(&["audit", "--follow", "--json", "--kind", "admin"]);
    let mut follower = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(soon(lines.next_line()).await.unwrap().unwrap().contains("user add"));
    gate.run("user disable alice").await;
    assert!(soon(lines.next_line()).await.unwrap().unwrap().contains("user disable"));
}

#[tokio::test]
async fn a_clean_shutdown_loses_nothing_in_the_store_or_the_output() {
    for (output, file) in [("stdout", "stdout"), ("siem.jsonl", "siem.jsonl")] {
        let mut gate = Gate::start(&format!("[audit]\noutput = '{output}'")).await;
        let token = gate.tokens("alice").await.access;
        let _listener = gate.get("/a/mcp").bearer_auth(&token).send().await.unwrap();
        join_all((0..200).map(|_| gate.call(&token, "plain"))).await;
        gate.stop().await;
        let lines: Vec<Value> =
            gate.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines.iter().filter(|event| event["kind"] == "call").count(), 201);
        assert_eq!(lines[0]["method"], "user add");
        assert_eq!(gate.json("audit --limit 0").await.len(), lines.len());
    }
}

#[tokio::test]
async fn retention_is_bounded_and_a_flood_pushes_out_only_its_own_kind() {
    let mut gate = Gate::start("[audit]\nmax_size = '100KiB'").await;
    let served = gate.call(&gate.tokens("alice").await.access, "plain").await;
    for _ in 0..20 {
        join_all((0..50).map(|_| gate.call("forged", "plain"))).await;
    }
    gate.event_of(&gate.call("forged", "plain").await).await;
    eventually(async || {
        (gate.json("audit --limit 0 --outcome unauthenticated").await.len() < 60).then_some(())
    })
    .await;
    assert_eq!(gate.event_of(&served).await["user"], "alice");

    gate.restart_with("", "[audit]\nmax_age = '1s'").await;
    eventually(async || gate.json("audit").await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn secrets_reach_no_log_trail_or_store() {
    let gate = Gate::start(
        "auth = { type = 'bearer', token = 'canary-of-the-server' }\n[audit]\noutput = 'trail'",
    )
    .await;
    let browser = Browser::signed_in(&gate, "alice").await;
    browser.try_sign_in("canary-typed-as-a-name", "canary-password").await;
    let registered =
        gate.post("/register").json(&json!({ "redirect_uris": [REDIRECT] })).got().await;
    let code = browser.code(&[]).await;
    let tokens = Tokens::from(gate.redeem(&code, &[]).await);
    gate.call(&tokens.access, "plain").await.result();
    gate.server.always(Answer::status(401));
    let last = gate.call(&tokens.access, "plain").await;
    eventually(async || gate.read("trail").contains(last.header("x-request-id")).then_some(()))
        .await;

    let written = ["log", "trail", "mcpgate-data/mcpgate.db", "mcpgate-data/mcpgate.db-wal"]
        .map(|file| gate.read(file))
        .concat();
    let issued = ["client_secret", "registration_access_token"].map(|key| registered.string(key));
    for secret in
        ["canary", PASSWORD, &code, &tokens.access, &tokens.refresh, &issued[0], &issued[1]]
    {
        assert!(!written.contains(secret) && !last.text.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn hanging_up_does_not_erase_a_failed_sign_in() {
    let gate = Gate::start("").await;
    let browser = Browser::new(&gate);
    let page = browser.open("/signin").await;
    for milliseconds in 1..=7 {
        let attempt = browser.form(&page, &[("username", "alice"), ("password", "wrong password")]);
        _ = attempt.timeout(std::time::Duration::from_millis(2 * milliseconds)).send().await;
    }
    // Each attempt that arrived has spent one of eight tries.
    while browser.try_sign_in("alice", "wrong password").await.status == 401 {}
    gate.events("--kind signin --outcome unauthenticated", 8).await;
}
