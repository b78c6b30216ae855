//! Changing the config, and the files that it names, under a running gateway.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

const DENY: &str = "[[rules]]\ntools = ['plain']\ndeny = ['*']";

#[tokio::test]
async fn a_reload_drops_no_call_and_resets_no_budget() {
    let limits = |rate| {
        format!(
            "[[limits]]\nname = 'r'\ntools = ['search_a']\nrate = '{rate}'\n[[limits]]\ntools = ['stream']\nconcurrent = 1\n\
             [[limits]]\ntools = ['search_b']\nquota = '1/month'\n"
        )
    };
    let gate = Gate::start(&limits("2/day")).await;
    let token = gate.tokens("alice").await.access;
    for tool in ["search_a", "search_a", "search_b", "plain"] {
        gate.call(&token, tool).await.result();
    }
    let mut call =
        Tap::of(gate.mcp(&token).json(&message("tools/call", json!({ "name": "stream" }))));
    let server = gate.server.stream().await;

    gate.reload_with("", &format!("{}{DENY}\n[servers.b]\nurl = '$SERVER/mcp'", limits("2/day")))
        .await;
    gate.call(&token, "plain").await.rpc_error(200, -32602);
    gate.post("/b/mcp").got().await.is(401);
    for tool in ["search_a", "search_b", "stream"] {
        gate.call(&token, tool).await.is(429);
    }
    // What was spent counts against the new amount.
    gate.reload_with("", &limits("3/day")).await;
    for status in [200, 429] {
        gate.call(&token, "search_a").await.is(status);
    }
    gate.post("/b/mcp").got().await.is(404);
    server
        .send(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": {} })))
        .await
        .unwrap();
    assert_eq!(call.next().await["result"], json!({}));
}

#[tokio::test]
async fn failed_sign_ins_still_count_after_a_reload() {
    let gate = Gate::start("").await;
    let browser = Browser::new(&gate);
    while browser.try_sign_in("alice", "wrong password").await.status == 401 {}
    gate.logs("reloaded the config", async { gate.signal(Signal::SIGHUP) }).await;
    browser.try_sign_in("alice", "wrong password").await.is(429);
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_a_setting_that_needs_a_restart_says_so() {
    let gate = Gate::start(DENY).await;
    let token = gate.tokens("alice").await.access;
    gate.logs("unknown key `alow`", gate.configure("", "alow = []")).await;
    gate.logs("cannot read later", gate.configure("", "headers = { X-Key = { file = 'later' } }"))
        .await;
    gate.call(&token, "plain").await.rpc_error(200, -32602);
    assert_eq!(gate.events("--kind admin --outcome invalid", 2).await[0]["method"], "reload");

    gate.logs("reloaded the config", async { gate.write("later", "one") }).await;
    gate.logs("reloaded the config", async { gate.write("later", "two") }).await;
    gate.call(&token, "plain").await.result();
    assert_eq!(gate.server.last_seen().header("x-key"), Some("two"));

    let moved = gate.configure("public_url = 'https://gw.example'\ndata_dir = 'elsewhere'", DENY);
    gate.logs("a change of `public_url`, `data_dir` needs a restart", moved).await;
    gate.call(&token, "plain").await.rpc_error(200, -32602);
    assert!(!gate.path("elsewhere").exists());
}

#[tokio::test]
async fn a_listener_lasts_until_its_terms_change_or_its_grant_ends() {
    let gate = Gate::start("").await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    let listen =
        async |token| (Tap::of(gate.get("/a/mcp").bearer_auth(token)), gate.server.stream().await);
    let ((mut first, server), (second, _open)) = (listen(&alice).await, listen(&bob).await);
    gate.reload_with("", "title = 'A'\n[servers.b]\nurl = '$SERVER/mcp'").await;
    gate.run("user disable bob").await;
    second.ends().await;
    server
        .send(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "method": "news" })))
        .await
        .unwrap();
    assert_eq!(first.next().await["method"], "news");

    gate.reload_with("", "allow = ['group:others']").await;
    first.ends().await;
    gate.call(&alice, "plain").await.is(403);
}

#[tokio::test]
async fn a_process_is_kept_unless_its_settings_change_and_then_finishes_its_call() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&program.command()).await;
    let alice = Talk::stateless(&gate, &gate.tokens("alice").await.access, json!({}));
    let (mut call, mut process) = (alice.work(json!({})), program.process().await);
    let request = process.receive().await;
    gate.reload_with("", &format!("{}{DENY}", program.command())).await;
    assert_eq!(alice.pid().await, process.pid);

    gate.reload_with("", &format!("{}env = {{ A = 'b' }}", program.command())).await;
    assert_ne!(alice.pid().await, process.pid);
    process.answer(&request, json!({ "done": true }));
    assert_eq!(call.next().await["result"]["done"], true);
    process.ends().await;

    let successor = program.process().await;
    gate.reload_with("", "").await;
    successor.ends().await;
}

#[tokio::test]
async fn a_certificate_behind_swapped_links_is_taken_up() {
    let mut gate = Gate::new().await;
    let (old, new) = (Certificate::generate(), Certificate::generate());
    // As Kubernetes mounts a Secret.
    let mount = |gate: &Gate, version: &str, certificate: &Certificate, key: &Certificate| {
        fs::create_dir(gate.path(version)).unwrap();
        gate.write(&format!("{version}/cert.pem"), &certificate.pem);
        gate.write(&format!("{version}/key.pem"), &key.key_pem);
        symlink(version, gate.path("..next")).unwrap();
        fs::rename(gate.path("..next"), gate.path("..data")).unwrap();
    };
    mount(&gate, "..1", &old, &old);
    for file in ["cert.pem", "key.pem"] {
        symlink(format!("..data/{file}"), gate.path(file)).unwrap();
    }
    gate.configure("", "[tls]\ncert = 'cert.pem'\nkey = 'key.pem'").await;
    gate.serve().await;
    let shows = async |certificate: &Certificate| {
        let trusting = client()
            .tls_certs_only([reqwest::Certificate::from_pem(certificate.pem.as_bytes()).unwrap()]);
        trusting
            .build()
            .unwrap()
            .get(format!("https://{}/healthz", gate.address))
            .send()
            .await
            .is_ok()
    };
    gate.logs("do not work together", async { mount(&gate, "..2", &new, &old) }).await;
    assert_eq!((shows(&old).await, shows(&new).await), (true, false));
    gate.logs("reloaded the config", async { mount(&gate, "..3", &new, &new) }).await;
    assert_eq!((shows(&old).await, shows(&new).await), (false, true));
}
