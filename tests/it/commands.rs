use std::fs;

use crate::support::*;

#[tokio::test]
async fn users_grants_and_clients_are_managed_while_the_gateway_runs() {
    let gate = Gate::start("").await;
    assert!(gate.exits(1, "user add ALICE --password-stdin").await.contains("exists already"));
    assert!(gate.exits(1, "user add bob").await.contains("--password-stdin"));
    gate.exits(1, "user add okta/bob --password-stdin").await;
    gate.exits(1, "user add bob --password-stdin --group okta/eng").await;
    assert!(gate.run("user list").await.contains("alice  alice@example.com  eng"));

    let client = gate.register().await;
    let (first, second) = (gate.tokens("alice").await, gate.tokens("alice").await);
    let registered = gate.tokens_with("alice", &[("client_id", &client)]).await;
    let grants = gate.json("grant list --client app").await;
    assert!(grants.len() == 2 && grants[0]["user"] == "alice");
    gate.exits(2, "grant revoke").await;
    gate.call_turns(&first.access, 200).await;
    gate.run(&format!("grant revoke {}", grants[0]["id"].as_str().unwrap())).await;
    gate.call_turns(&first.access, 401).await;

    assert_eq!(gate.json("client list").await.len(), 2);
    gate.exits(1, "client remove app").await;
    gate.call_turns(&registered.access, 200).await;
    gate.run(&format!("client remove {client}")).await;
    gate.call_turns(&registered.access, 401).await;

    gate.call_turns(&second.access, 200).await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let code = browser.code(&[]).await;
    gate.run("user disable alice").await;
    gate.run("user enable alice").await;
    gate.call_turns(&second.access, 401).await;
    gate.redeem(&code, &[]).await.oauth_error(400, "invalid_grant");
    browser.open("/").await.says("Sign in");

    let token = gate.tokens("alice").await.access;
    gate.call_turns(&token, 200).await;
    gate.run("user remove alice").await;
    gate.add_user("alice", "").await;
    gate.call_turns(&token, 401).await;
}

#[tokio::test]
async fn init_writes_a_config_whose_every_example_is_valid() {
    let home = Home::new();
    assert!(home.exits(1, "serve").await.contains("mcpgate init"));
    home.run("init --url http://127.0.0.1:1/mcp").await;
    home.exits(1, "init").await;
    home.run("check").await;
    home.exits(2, "serve --url http://127.0.0.1:1/mcp").await;

    let certificate = Certificate::generate();
    home.write("cert.pem", certificate.pem);
    home.write("key.pem", certificate.key_pem);
    let uncommented = |line: &str| {
        let is_setting = |rest: &&str| rest.starts_with('[') || rest.split(' ').nth(1) == Some("=");
        format!("{}\r\n", line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
    };
    home.write(
        "mcpgate.toml",
        format!(
            "\u{feff}{}",
            home.read("mcpgate.toml").lines().map(uncommented).collect::<String>()
        ),
    );
    assert!(home.exits(1, "check").await.contains("EXAMPLE_TOKEN is not set"));
    let checked = home
        .command(&["check"])
        .env("EXAMPLE_TOKEN", "x")
        .env("EXAMPLE_SECRET", "x")
        .output()
        .await
        .unwrap();
    assert!(String::from_utf8_lossy(&checked.stdout).contains("1 test passed"), "{checked:?}");
}

#[tokio::test]
async fn the_example_configs_pass_check() {
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .collect();
    assert!(examples.len() > 2);
    for path in examples {
        let (text, mut check) = (
            fs::read_to_string(&path).unwrap(),
            Home::new().command(&["check", "--config", path.to_str().unwrap()]),
        );
        for name in text.split("env = \"").skip(1).filter_map(|rest| rest.split('"').next()) {
            check.env(
                name,
                if name.contains("REDIS") {
                    "redis://127.0.0.1:9"
                } else {
                    "0123456789abcdef0123456789abcdef"
                },
            );
        }
        let output = check.current_dir(std::env::temp_dir()).output().await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn the_demo_shows_calls_that_pass_and_calls_that_are_refused() {
    let mut gate = Gate::new().await;
    gate.spawn(&["demo", "--listen", "127.0.0.1:0", "--data-dir", "demo"]).await;
    let banner =
        eventually(async || Some(gate.read("stdout")).filter(|text| text.contains("Ctrl-C"))).await;
    let after = |label: &str| {
        banner
            .split_once(label)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .trim_end_matches('\'')
    };
    let browser = Browser::new(&gate);
    let sign_in = browser.open(browser.open(after("Open")).await.header("location")).await;
    let signed_in = browser
        .submit(&sign_in, &[("username", after("Username")), ("password", after("Password"))])
        .await;
    let allowed = browser.allow(&browser.follow(signed_in).await).await;
    let tour = browser
        .open(allowed.header("location"))
        .await
        .says("You rolled")
        .says("HTTP 401")
        .says("HTTP 429");
    assert_eq!((tour.text.matches("Passed").count(), tour.text.matches("Refused").count()), (4, 3));
    gate.post("/mcp")
        .bearer_auth(after("Bearer"))
        .json(&message("tools/call", json!({ "name": "get_time" })))
        .got()
        .await
        .result();
}

#[tokio::test]
async fn the_key_is_private_and_a_wrong_one_is_refused() {
    let mut gate = Gate::new().await;
    let serve = "serve --url http://127.0.0.1:1/mcp --listen 127.0.0.1:0";
    gate.spawn(&serve.split(' ').collect::<Vec<_>>()).await;
    for (path, mode) in
        [("mcpgate-data", 0o700), ("mcpgate-data/key", 0o600), ("mcpgate-data/mcpgate.db", 0o600)]
    {
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&fs::metadata(gate.path(path)).unwrap()) & 0o777,
            mode
        );
    }
    assert!(
        gate.exits(1, &serve.replace("127.0.0.1:0", &gate.address)).await.contains("cannot listen")
    );
    gate.kill().await;
    gate.write("mcpgate-data/key", "x".repeat(43));
    assert!(gate.exits(1, serve).await.contains("belongs to another key"));
    fs::remove_file(gate.path("mcpgate-data/key")).unwrap();
    assert!(gate.exits(1, serve).await.contains("the key that belongs to this database"));
}

#[tokio::test]
async fn check_warns_of_settings_that_probably_mislead() {
    let home = Home::new();
    for (config, warning) in [
        ("[providers.g]\ntype = 'google'\nclient_id = 'x'\nallow = ['*']", "lets in anyone"),
        ("[tokens]\naccess_ttl = '5m'", "under 10 minutes"),
        (
            "[providers.g]\ntype = 'github'\nclient_id = 'x'\nclient_secret = 'y'\nallow = ['email:*@example.com']",
            "stays verified",
        ),
        ("trusted_proxies = ['0.0.0.0/0']", "choose its own"),
        (
            "database = 'postgres://db.example/x'\nsecret_keys = ['kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk']",
            "verify-full",
        ),
        ("cimd.enabled = false\nregistration.enabled = false", "personal_tokens"),
        ("public_url = 'https://gw.example'", "trusted_proxies"),
    ] {
        home.write(
            "mcpgate.toml",
            format!("{config}\n[servers.a]\nurl = 'http://127.0.0.1:9/mcp'"),
        );
        assert!(home.run("check").await.contains(warning), "{config}");
    }
}
