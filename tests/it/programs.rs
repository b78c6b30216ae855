//! Servers that the gateway runs: who shares a process, and when one starts and ends.

use reqwest::Method;

use crate::support::*;

async fn start(before: &str, config: &str) -> (Program, Gate, Talk) {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&(program.command_after(before) + config)).await;
    let alice = Talk::handshake(&gate, &gate.tokens("alice").await.access, json!({})).await;
    (program, gate, alice)
}

async fn newcomer(gate: &Gate, name: &str) -> Talk {
    Talk::handshake(gate, &gate.newcomer(name, "").await, json!({})).await
}

/// Starts a process that ignores SIGTERM and leaves the process group, and notes its id.
const STRAY: &str =
    "trap '' TERM; setsid sleep 600 </dev/null >/dev/null 2>&1 & echo stray $! >&2; disown";

async fn strays_end(gate: &Gate) {
    let log = gate.read("log");
    let pids =
        log.split("\"stray ").skip(1).map(|rest| rest.split('"').next().unwrap().parse().unwrap());
    let pids: Vec<u32> = pids.collect();
    assert!(!pids.is_empty(), "{log}");
    eventually(async || (!pids.iter().any(|pid| is_running(*pid))).then_some(())).await;
}

#[tokio::test]
async fn a_process_serves_one_user_one_session_or_everyone() {
    for (isolate, processes) in [("user", 2), ("session", 4), ("shared", 1)] {
        let (_program, gate, alice) = start("", &format!("isolate = '{isolate}'")).await;
        let [again, stateless] = Talk::both(&gate, &alice.token, json!({})).await;
        let mut pids = std::collections::BTreeSet::new();
        for talk in [&alice, &again, &stateless, &newcomer(&gate, "bob").await, &alice, &stateless]
        {
            pids.insert(talk.pid().await);
        }
        assert_eq!(pids.len(), processes, "{isolate}");
    }
}

#[tokio::test]
async fn users_who_share_a_process_and_send_equal_ids_get_only_their_own_messages() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&(program.command() + "isolate = 'shared'")).await;
    let all = json!({ "elicitation": {}, "sampling": {}, "roots": {} });
    let alice = Talk::handshake(&gate, &gate.tokens("alice").await.access, all.clone()).await;
    let bob = Talk::stateless(&gate, &gate.newcomer("bob", "").await, all);
    let mut process = program.process().await;
    assert!(
        process.was_asked("initialize")[0]["capabilities"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["extensions"])
    );
    assert!(alice.greeting["capabilities"]["logging"].is_null());

    let mut hers = alice.work(json!({ "for": "alice" }));
    let first = process.receive().await;
    let mut his = bob.work(json!({ "for": "bob" }));
    let second = process.receive().await;
    assert_ne!(first["id"], second["id"]);

    process.notify("notifications/message", json!({ "level": "error", "data": "whose?" }));
    process.send(json!({ "id": 7, "method": "elicitation/create", "params": {} }));
    assert_eq!(process.receive().await["error"]["code"], -32601);
    // The number that the process knows his call by is of no use to her.
    alice
        .tell(
            json!({ "method": "notifications/cancelled", "params": { "requestId": second["id"] } }),
        )
        .await;
    for request in [&second, &first] {
        let whom = &request["params"]["arguments"]["for"];
        process.notify("notifications/progress", json!({ "progressToken": request["params"]["_meta"]["progressToken"], "message": whom }));
        process.answer(request, json!({ "for": whom }));
    }
    for (tap, name) in [(&mut hers, "alice"), (&mut his, "bob")] {
        assert_eq!(tap.next().await["params"], json!({ "progressToken": "mine", "message": name }));
        let answer = tap.next().await;
        assert_eq!((&answer["id"], &answer["result"]["for"]), (&json!(7), &json!(name)));
    }
    assert!(process.has_nothing());
}

#[tokio::test]
async fn a_child_has_a_clean_environment_and_its_output_is_logged_without_secrets() {
    let before = r#"echo "Welcome!"; echo '{"level":30}'; echo "[$MCPGATE_LOG] $KEY $FILE in $PWD" >&2; sleep 1"#;
    let config = "env = { KEY = 'hunter2-hunter2', FILE = '{user_dir}/a b;$(id)' }";
    let (_program, gate, alice) = start(before, config).await;
    alice.pid().await;
    let directory = std::fs::read_dir(gate.path("mcpgate-data/servers/a")).unwrap().flatten();
    let own = directory.map(|entry| entry.path()).find(|path| !path.ends_with("shared")).unwrap();
    let (log, own) = (gate.read("log"), own.display());
    assert!(log.contains(&format!("[] [secret] {own}/a b;$(id) in {own}")), "{log}");
    assert!(log.contains("Welcome!") && !log.contains("hunter2"));
}

#[tokio::test]
async fn a_message_of_several_lines_reaches_the_child_as_one() {
    let (program, _gate, alice) = start("", "").await;
    let pretty = format!(
        "{:#}",
        message("tools/call", json!({ "name": "work", "arguments": { "a": ["x\ny"] } }))
    );
    let _tap = Tap::of(
        alice
            .http(Method::POST)
            .header("content-type", "application/json")
            .body(pretty.replace('\n', "\r\n")),
    );
    assert_eq!(
        program.process().await.receive().await["params"]["arguments"],
        json!({ "a": ["x\ny"] })
    );
}

#[tokio::test]
async fn a_crash_fails_only_its_own_calls_and_the_next_call_starts_a_new_process() {
    let (program, gate, alice) = start("", "").await;
    let (mut hers, bob) = (program.process().await, newcomer(&gate, "bob").await);
    let mut his = program.process().await;
    let (mut doomed, mut spared) = (alice.work(json!({})), bob.work(json!({})));
    let request = tokio::join!(hers.receive(), his.receive()).1;
    hers.crash();
    assert_eq!(doomed.next().await["error"]["message"], "The server a exited before it answered");
    assert!(
        gate.events("--outcome failed", 1).await[0]["reason"]
            .as_str()
            .unwrap()
            .contains("exit status: 3")
    );
    his.answer(&request, json!({ "done": true }));
    assert_eq!(spared.next().await["result"]["done"], true);

    assert_ne!(alice.pid().await, hers.pid);
    assert!(program.process().await.has_nothing(), "the call must not run again");
}

#[tokio::test]
async fn a_program_that_cannot_start_is_tried_less_and_less_often() {
    let gate = Gate::start("command = ['no-such-program']").await;
    let token = gate.tokens("alice").await.access;
    for _ in 0..12 {
        gate.call(&token, "pid").await.rpc_error(502, -31502).says("could not be started");
    }
    let reason = gate.events("--outcome failed", 12).await[11]["reason"].to_string();
    assert!(reason.contains("cannot run no-such-program: No such file"), "{reason}");
    assert!(gate.read("log").matches("started the program").count() < 8);
}

#[tokio::test]
async fn processes_are_capped_and_idle_ones_end_although_a_stream_is_open() {
    let (program, gate, alice) = start("", "max_processes = 1\nidle = '1s'").await;
    let (mut process, bob) = (program.process().await, gate.newcomer("bob", "").await);
    let (_stream, mut busy) = (alice.listen(&[]).await, alice.work(json!({})));
    let request = process.receive().await;
    gate.call(&bob, "pid").await.rpc_error(503, -31503).says("as many processes as it may");
    process.answer(&request, json!({}));
    busy.next().await;
    process.ends().await;
    gate.call(&bob, "pid").await.result();
}

#[tokio::test]
async fn an_answer_past_the_limit_fails_its_call_and_no_other() {
    let (program, _gate, alice) = start("", "max_response = '64KiB'").await;
    let mut process = program.process().await;
    for shape in [
        r#"{"jsonrpc":"2.0","id":ID,"result":{"x":"X"}}"#,
        r#"{"result":{"x":"X"},"jsonrpc":"2.0","id":ID}"#,
    ] {
        for (size, key) in [(200_000, "error"), (60_000, "result")] {
            let mut tap = alice.work(json!({}));
            let id = process.receive().await["id"].to_string();
            process.print(shape.replace("ID", &id).replace('X', &"x".repeat(size)));
            assert!(tap.next().await[key].is_object());
        }
    }
    assert_eq!(alice.pid().await, process.pid);
}

#[tokio::test]
async fn roots_reach_a_program_only_if_the_operator_asks() {
    for is_relayed in [false, true] {
        let program = Program::start(&["handshake"]).await;
        let gate = Gate::start(&format!("{}roots = {is_relayed}", program.command())).await;
        let alice =
            Talk::handshake(&gate, &gate.tokens("alice").await.access, json!({ "roots": {} }))
                .await;
        let mut process = program.process().await;
        assert_eq!(
            process.was_asked("initialize")[0]["capabilities"]["roots"].is_object(),
            is_relayed
        );
        process.send(json!({ "id": "r", "method": "roots/list" }));
        if is_relayed {
            let asked = alice.listen(&[]).await.next().await;
            alice.tell(json!({ "id": asked["id"], "result": { "roots": [] } })).await;
        }
        let answer = process.receive().await;
        assert_eq!((&answer["id"], answer["result"].is_object()), (&json!("r"), is_relayed));
    }
}

#[tokio::test]
async fn ending_a_session_ends_its_own_process() {
    let (program, mut gate, alice) = start("", "isolate = 'session'").await;
    let other = alice.clone().shake_hands().await;
    alice.http(Method::DELETE).got().await.is(200);
    program.process().await.ends().await;
    alice.call("pid").await.is(404);
    other.pid().await;

    // After a restart its state is gone, and the client must be told.
    gate.restart_with("", &program.command()).await;
    let session = other.session.as_ref().unwrap();
    gate.mcp(&other.token)
        .header("mcp-session-id", session)
        .json(&message("ping", json!({})))
        .got()
        .await
        .is(404);
}

#[tokio::test]
async fn nothing_is_left_of_a_user_who_is_disabled() {
    let (program, gate, _alice) = start(STRAY, "").await;
    let hers = program.process().await;
    gate.run("user disable alice").await;
    hers.ends().await;
    strays_end(&gate).await;
}

#[tokio::test]
async fn nothing_is_left_after_shutdown_or_kill_9() {
    let (program, mut gate, alice) = start(STRAY, "").await;
    let process = program.process().await;
    gate.stop().await;
    assert!(!is_running(process.pid));
    strays_end(&gate).await;

    gate.serve().await;
    gate.call(&alice.token, "pid").await.result();
    gate.kill().await;
    program.process().await.ends().await;
    strays_end(&gate).await;
}

#[tokio::test]
async fn serve_takes_a_command_whose_file_is_in_the_current_directory() {
    let (program, mut gate) = (Program::start(&["handshake"]).await, Gate::new().await);
    let config: toml::Table =
        program.command_after("echo \"$GIVEN $MCPGATE_LOG\" >&2").parse().unwrap();
    gate.write("server.sh", config["command"][2].as_str().unwrap());
    gate.spawn(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--env",
        "GIVEN=a=b",
        "--env",
        "MCPGATE_LOG",
        "--",
        "bash",
        "server.sh",
    ])
    .await;
    gate.add_user("alice", "").await;
    let token = gate.tokens_with("alice", &[("client_id", &gate.register().await)]).await.access;
    gate.post("/mcp")
        .bearer_auth(token)
        .json(&message("tools/list", json!({})))
        .got()
        .await
        .says("work");
    assert!(gate.read("log").contains("a=b debug"));
}

#[tokio::test]
async fn settings_that_cannot_work_together_are_refused() {
    let home = Home::new();
    for (keys, error) in [
        ("", "one of `url`, `command` and `bundle`"),
        ("command = []", "a program and its arguments"),
        ("url = 'http://localhost/'\nisolate = 'user'", "`isolate` has no effect"),
        ("command = ['x']\nheaders = { A = 'b' }", "`headers` has no effect"),
        ("command = ['x', '{user_dir}']\nisolate = 'shared'", "one process serves everyone"),
        (
            "command = ['x']\nisolate = 'shared'\nauth = { type = 'user_secret', env = 'K' }",
            "one process serves everyone",
        ),
        ("command = ['x']\nauth = { type = 'jwt' }", "only of type `oauth` or `user_secret`"),
        ("command = ['x']\nrun_as = 'no-such-account'", "no account `no-such-account`"),
        (
            "url = 'http://localhost/'\nauth = { type = 'jwt', token = 't' }",
            "`auth.token` has no effect",
        ),
        (
            "url = 'http://localhost/'\nauth = { type = 'oauth', issuer = 'http://example.com' }",
            "must start with https://",
        ),
        ("url = 'http://localhost/'\ntransport = 'sse'\nera = 'stateless'", "only the `era`"),
    ] {
        home.write("mcpgate.toml", format!("[servers.a]\n{keys}"));
        let printed = home.exits(1, "check").await;
        assert!(printed.contains(error) && printed.contains("mcpgate.toml:"), "{printed}");
    }
    home.write("mcpgate.toml", "[servers.a]\ncommand = ['x', '{user_dir}']");
    home.run("check").await;
}

#[tokio::test]
async fn a_program_with_a_users_files_runs_once_and_asks_each_client_only_what_it_can_answer() {
    let program = Program::start(&["handshake"]).await;
    let gate =
        Gate::start(&format!("{}env = {{ FILE = '{{user_dir}}/notes' }}", program.command())).await;
    let token = gate.tokens("alice").await.access;
    let bare = Talk::both(&gate, &token, json!({})).await;
    let able = Talk::stateless(&gate, &token, json!({ "elicitation": {} }));
    let mut process = program.process().await;
    assert_eq!(able.pid().await, process.pid);
    let question =
        json!({ "id": "q", "method": "elicitation/create", "params": { "message": "Sure?" } });
    for talk in &bare {
        let mut call = talk.work(json!({}));
        let request = process.receive().await;
        process.send(question.clone());
        assert_eq!(process.receive().await["error"]["code"], -32601);
        process.answer(&request, json!({}));
        assert!(call.next().await["result"].is_object());
    }
    let mut call = able.work(json!({}));
    process.receive().await;
    process.send(question);
    assert_eq!(call.next().await["result"]["resultType"], "input_required");
}

#[tokio::test]
async fn one_user_cannot_take_every_process() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&format!("{}max_processes = 3", program.command())).await;
    let token = gate.tokens("alice").await.access;
    for (number, status) in [200, 200, 503].into_iter().enumerate() {
        let capabilities = json!({ "experimental": { number.to_string(): {} } });
        Talk::stateless(&gate, &token, capabilities).call("pid").await.is(status);
    }
    gate.call(&gate.newcomer("bob", "").await, "pid").await.result();
}
