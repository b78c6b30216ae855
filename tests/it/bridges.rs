//! Clients of each era against servers of each era.

use crate::support::*;

const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

async fn start(speaks: &'static [&'static str], config: &str) -> (Program, Gate, String) {
    let program = Program::start(speaks).await;
    let gate = Gate::start(&(program.command() + config)).await;
    let token = gate.tokens("alice").await.access;
    (program, gate, token)
}

fn question(message: &str) -> Value {
    json!({ "method": "elicitation/create", "params": { "message": message } })
}

#[tokio::test]
async fn the_era_is_found_however_a_program_takes_discovery() {
    for (speaks, starts) in
        [(&["handshake"][..], 1), (&["handshake", "silent"], 1), (&["handshake", "fragile"], 2)]
    {
        let (program, gate, token) = start(speaks, "").await;
        let alice = Talk::stateless(&gate, &token, json!({}));
        let found = alice.rpc("server/discover", json!({})).await.result();
        assert_eq!(
            (&found["supportedVersions"], &found["instructions"]),
            (&json!(["2026-07-28"]), &json!("Play."))
        );
        assert_eq!(
            found["capabilities"],
            json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true }, "logging": {} })
        );
        let listed = alice.rpc("tools/list", json!({})).await.result();
        assert_eq!(
            [&listed["resultType"], &listed["ttlMs"], &listed["cacheScope"]],
            [&json!("complete"), &json!(0), &json!("private")]
        );
        assert_eq!(program.untaken(), starts, "{speaks:?}");
    }
}

#[tokio::test]
async fn a_server_of_both_eras_is_opened_in_its_first_clients_unless_the_config_says() {
    for (config, openings) in [
        ("", ["initialize"].as_slice()),
        ("era = 'both'", &["initialize", "server/discover"]),
        ("era = 'stateless'", &["server/discover"]),
        ("era = 'handshake'", &["initialize"]),
    ] {
        let (program, gate, token) = start(&["handshake", "stateless"], config).await;
        for talk in Talk::both(&gate, &token, json!({})).await {
            talk.pid().await;
        }
        assert_eq!(program.untaken(), openings.len());
        for opening in openings {
            assert_eq!(program.process().await.answered.lock()[0]["method"], *opening);
        }
    }
}

#[tokio::test]
async fn a_stateless_client_is_answered_as_a_stateless_server_would() {
    let (_program, gate, token) = start(&["handshake"], "").await;
    let alice = Talk::stateless(&gate, &token, json!({}));
    for gone in ["ping", "logging/setLevel", "resources/subscribe"] {
        alice.rpc(gone, json!({})).await.rpc_error(404, -32601);
    }
    let later = json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": "2099-01-01" } });
    let request = gate
        .mcp(&token)
        .header("mcp-protocol-version", "2099-01-01")
        .header("mcp-method", "tools/list");
    request
        .json(&message("tools/list", later))
        .got()
        .await
        .rpc_error(400, -32022)
        .says(r#"["2026-07-28"]"#);
    let boastful =
        Talk::stateless(&gate, &token, json!({ "experimental": { "x": "x".repeat(4096) } }));
    boastful.call("pid").await.rpc_error(400, -32602).says("at most 4096 bytes");
    alice.pid().await;
}

#[tokio::test]
async fn progress_logs_and_cancellation_cross_in_every_pairing() {
    for speaks in [&["handshake"], &["stateless"]] {
        let (program, gate, token) = start(speaks, "").await;
        let talks = Talk::both(&gate, &token, json!({})).await;
        let mut process = program.process().await;
        talks[0].rpc("logging/setLevel", json!({ "level": "warning" })).await.result();
        talks[0].rpc("ping", json!({})).await.result();
        for talk in &talks {
            let mut meta = json!({ "progressToken": 1.5 });
            if talk.session.is_none() {
                meta[LOG_LEVEL] = "warning".into();
            }
            let mut tap = talk.begin("tools/call", json!({ "name": "work", "_meta": meta }));
            let request = process.receive().await;
            let meta = &request["params"]["_meta"];
            match speaks[0] {
                "stateless" => assert_eq!(meta[LOG_LEVEL], "warning"),
                _ => assert_eq!(
                    (meta.as_object().unwrap().len(), process.was_asked("logging/setLevel")),
                    (1, vec![json!({ "level": "warning" })])
                ),
            }
            for level in ["info", "error"] {
                process.notify("notifications/message", json!({ "level": level }));
            }
            process.notify(
                "notifications/progress",
                json!({ "progressToken": meta["progressToken"] }),
            );
            assert_eq!(tap.next().await["params"]["level"], "error");
            assert_eq!(tap.next().await["params"]["progressToken"], 1.5);

            if talk.session.is_some() {
                talk.tell(
                    json!({ "method": "notifications/cancelled", "params": { "requestId": 7 } }),
                )
                .await;
                tap.ends().await;
            } else {
                drop(tap);
            }
            let notice = process.receive().await;
            assert_eq!(
                (&notice["method"], &notice["params"]["requestId"]),
                (&json!("notifications/cancelled"), &request["id"])
            );
        }
    }
}

#[tokio::test]
async fn changes_of_a_server_with_a_handshake_reach_those_who_asked() {
    let (program, gate, token) = start(&["handshake"], "").await;
    let [old, new] = Talk::both(&gate, &token, json!({})).await;
    let (mut first, mut second) =
        (old.listen(&["file:///a"]).await, new.listen(&["file:///a", "file:///b"]).await);
    let mut process = program.process().await;
    assert_eq!(
        process.was_asked("resources/subscribe"),
        [json!({ "uri": "file:///a" }), json!({ "uri": "file:///b" })]
    );
    for uri in ["file:///ab", "file:///b/c", "file:///a"] {
        process.notify("notifications/resources/updated", json!({ "uri": uri }));
    }
    process.notify("notifications/tools/list_changed", json!({}));
    assert_eq!(
        second.next().await["params"],
        json!({ "uri": "file:///b/c", "_meta": { SUBSCRIPTION: 7 } })
    );
    for tap in [&mut first, &mut second] {
        assert_eq!(tap.next().await["params"]["uri"], "file:///a");
        assert_eq!(tap.next().await["method"], "notifications/tools/list_changed");
    }
    process.send(json!({ "id": 1, "method": "ping" }));
    assert_eq!(process.receive().await, json!({ "jsonrpc": "2.0", "id": 1, "result": {} }));

    drop(second);
    let gone = eventually(async || {
        Some(process.was_asked("resources/unsubscribe")).filter(|gone| !gone.is_empty())
    })
    .await;
    assert_eq!(gone, [json!({ "uri": "file:///b" })]);
    // The client opens its stream again, and the new process is told what the old one knew.
    process.crash();
    first.ends().await;
    let _stream = old.listen(&[]).await;
    assert_eq!(
        program.process().await.was_asked("resources/subscribe"),
        [json!({ "uri": "file:///a" })]
    );
}

#[tokio::test]
async fn changes_of_a_stateless_server_reach_a_client_with_a_handshake() {
    let (program, gate, token) = start(&["stateless"], "").await;
    let alice = Talk::handshake(&gate, &token, json!({})).await;
    let mut process = program.process().await;
    assert!(alice.greeting["capabilities"]["tasks"].is_null());
    let acknowledge = async {
        loop {
            let request = process.receive().await;
            let (filter, meta) =
                (&request["params"]["notifications"], json!({ SUBSCRIPTION: request["id"] }));
            process.notify(
                "notifications/subscriptions/acknowledged",
                json!({ "notifications": filter, "_meta": meta }),
            );
            if *filter
                == json!({ "toolsListChanged": true, "resourceSubscriptions": ["file:///a"] })
            {
                return meta;
            }
        }
    };
    let (mut stream, meta) = tokio::join!(alice.listen(&["file:///a"]), acknowledge);
    process.notify("notifications/resources/updated", json!({ "uri": "file:///a", "_meta": meta }));
    assert_eq!(stream.next().await["params"], json!({ "uri": "file:///a", "_meta": {} }));
}

#[tokio::test]
async fn a_servers_question_becomes_a_round_trip_of_a_call_that_runs_once() {
    let (program, gate, token) =
        start(&["handshake"], "[[limits]]\nquota = '1/month'\ntools = ['work']").await;
    let alice = Talk::stateless(&gate, &token, json!({ "elicitation": {} }));
    let mut tap = alice.work(json!({}));
    let mut process = program.process().await;
    let request = process.receive().await;
    process.send(json!({ "id": 0, "method": "sampling/createMessage", "params": {} }));
    assert_eq!(process.receive().await["error"]["code"], -32601, "she has not declared sampling");
    process
        .send(json!({ "id": 1, "method": "elicitation/create", "params": { "message": "Who?" } }));

    let asked = tap.next().await["result"].take();
    let (key, wanted) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!((&asked["resultType"], wanted), (&json!("input_required"), &question("Who?")));
    let retry = |asked: &Value, responses| json!({ "name": "work", "requestState": asked["requestState"], "inputResponses": responses });
    let bob = Talk::stateless(&gate, &gate.newcomer("bob", "").await, json!({ "elicitation": {} }));
    bob.rpc("tools/call", retry(&asked, json!({ key: {} }))).await.rpc_error(200, -32602);
    let again = alice.rpc("tools/call", retry(&asked, json!({}))).await.result();
    assert_eq!(again["inputRequests"], asked["inputRequests"]);

    let mut tap = alice.begin("tools/call", retry(&again, json!({ key: { "action": "accept" } })));
    assert_eq!(
        process.receive().await,
        json!({ "jsonrpc": "2.0", "id": 1, "result": { "action": "accept" } })
    );
    process.answer(&request, json!({ "content": [] }));
    assert_eq!(tap.next().await["result"]["resultType"], "complete");
    assert!(process.has_nothing());
}

#[tokio::test]
async fn a_retry_of_a_call_that_is_gone_runs_nothing() {
    let (program, mut gate, token) = start(&["handshake"], "").await;
    let mut tap = Talk::stateless(&gate, &token, json!({ "elicitation": {} })).work(json!({}));
    let mut process = program.process().await;
    process.receive().await;
    process.send(json!({ "id": 1, "method": "elicitation/create", "params": {} }));
    let state = tap.next().await["result"]["requestState"].take();
    gate.restart_with("", &program.command()).await;
    let retry = json!({ "name": "work", "requestState": state });
    Talk::stateless(&gate, &token, json!({}))
        .rpc("tools/call", retry)
        .await
        .says("no longer waiting");
    assert!(program.process().await.has_nothing());
}

#[tokio::test]
async fn a_round_trip_becomes_a_question_that_only_its_own_session_can_answer() {
    let (program, gate, token) = start(&["stateless"], "").await;
    let alice = Talk::handshake(&gate, &token, json!({ "elicitation": {}, "roots": {} })).await;
    let (mut process, mut tap) = (program.process().await, alice.work(json!({ "a": 1 })));
    let first = process.receive().await;
    assert_eq!(
        first["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        json!({ "elicitation": { "form": {} } })
    );
    process.answer(&first, json!({ "resultType": "input_required", "requestState": "s", "inputRequests": { "who": question("Who?") } }));
    let asked = tap.next().await;
    assert_eq!(asked["params"]["message"], "Who?");
    alice
        .clone()
        .shake_hands()
        .await
        .tell(json!({ "id": asked["id"], "result": { "action": "decline" } }))
        .await;
    alice.tell(json!({ "id": asked["id"], "result": { "action": "accept" } })).await;

    let second = process.receive().await;
    let sent =
        ["arguments", "requestState", "inputResponses"].map(|key| second["params"][key].clone());
    assert_eq!(sent, [json!({ "a": 1 }), json!("s"), json!({ "who": { "action": "accept" } })]);
    process.answer(&second, json!({ "resultType": "complete", "content": [] }));
    assert_eq!(tap.next().await, json!({ "jsonrpc": "2.0", "id": 7, "result": { "content": [] } }));

    let mut tap = alice.work(json!({}));
    let request = process.receive().await;
    process.answer(&request, json!({ "resultType": "input_required", "inputRequests": { "where": { "method": "roots/list" } } }));
    assert_eq!(
        tap.next().await["error"]["message"],
        "The server needs the client capability `roots`"
    );
}
