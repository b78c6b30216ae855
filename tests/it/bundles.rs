//! Several servers at one URL.

use reqwest::Method;

use crate::support::*;

fn usual(owner: &str) -> Value {
    json!({
        "instructions": format!("Ask {owner}."),
        "tools/list": { "tools": [{ "name": "search" }], "nextCursor": "2" },
        "tools/list 2": { "tools": [{ "name": "delete__all" }] },
        "prompts/list": { "prompts": [{ "name": "plan" }] },
        "resources/list": { "resources": [{ "uri": "file:///same" }, { "uri": format!("file:///{owner}") }] },
        "resources/templates/list": { "resourceTemplates": [{ "uriTemplate": "db://{id}" }] },
        "resources/read file:///same": { "contents": [{ "uri": "file:///same", "text": owner }] },
    })
}

/// The bundle `a` of `x` and `y`. Each of the three texts goes on with its server's table.
async fn start(bundle: &str, of_x: &str, of_y: &str) -> (Gate, [Offer; 2], [Talk; 2]) {
    let (x, y) = (Offer::start(usual("x")).await, Offer::start(usual("y")).await);
    let gate = Gate::start(&format!(
        "bundle = ['y', 'x']\n{bundle}\n[servers.x]\n{}\n{of_x}\n[servers.y]\n{}\n{of_y}",
        x.url(),
        y.url()
    ))
    .await;
    let talks = Talk::both(&gate, &gate.tokens("alice").await.access, json!({})).await;
    (gate, [x, y], talks)
}

async fn tools(talk: &Talk) -> Vec<String> {
    let listed = talk.rpc("tools/list", json!({})).await.result();
    names(&listed["tools"], "name").into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn each_name_leads_to_its_member_which_sees_its_own() {
    let (gate, [x, y], talks) = start("", "era = 'stateless'", "era = 'handshake'").await;
    let instructions = talks[0].greeting["instructions"].as_str().unwrap();
    assert!(instructions.starts_with("## y") && instructions.contains("Ask x."));
    for talk in &talks {
        assert_eq!(
            tools(talk).await,
            ["y__search", "y__delete__all", "x__search", "x__delete__all"]
        );
        assert_eq!(
            names(&talk.rpc("prompts/list", json!({})).await.result()["prompts"], "name"),
            ["y__plan", "x__plan"]
        );
        for (name, member, other) in [("x", &x, &y), ("y", &y, &x)] {
            talk.call(&format!("{name}__delete__all")).await.result();
            assert_eq!(
                (&member.asked("tools/call")[0]["name"], other.asked("tools/call").len()),
                (&json!("delete__all"), 0)
            );

            let uri = format!("mcpgate://{name}/file:///same");
            assert!(
                names(&talk.rpc("resources/list", json!({})).await.result()["resources"], "uri")
                    .contains(&&*uri)
            );
            let read = talk.rpc("resources/read", json!({ "uri": uri })).await.result();
            assert_eq!(read["contents"], json!([{ "uri": uri, "text": name }]));
            talk.rpc("resources/read", json!({ "uri": format!("file:///{name}") })).await.result();
            assert_eq!(
                member.asked("resources/read").pop().unwrap()["uri"],
                format!("file:///{name}")
            );

            let template = format!("mcpgate://{name}/db://{{id}}");
            talk.rpc("resources/templates/list", json!({})).await.says(&template);
            talk.rpc(
                "completion/complete",
                json!({ "ref": { "type": "ref/resource", "uri": template } }),
            )
            .await
            .result();
            assert_eq!(member.asked("completion/complete")[0]["ref"]["uri"], "db://{id}");
        }
        talk.rpc("resources/read", json!({ "uri": "file:///same" }))
            .await
            .says("More than one server");
        for unknown in ["search", "z__search", "__", ""] {
            talk.call(unknown)
                .await
                .rpc_error(200, -32602)
                .says(&format!("Unknown tool: {unknown}"));
        }
    }
    let events = gate.events("--server x --tool delete__all", 2).await;
    assert_eq!((events.len(), &events[0]["bundle"]), (2, &json!("a")));

    talks[0].http(Method::DELETE).got().await.is(200);
    talks[0].rpc("tools/list", json!({})).await.is(404);
}

#[tokio::test]
async fn a_members_policy_holds_as_at_its_own_url_and_the_bundles_too() {
    let bundle = "[[servers.a.rules]]\ntools = ['plan', 'y__search']\nprompts = ['plan']\ndeny = ['user:alice']\nexcept = ['x__plan']";
    let of_x = "[[servers.x.rules]]\ntools = ['delete_*']\nallow = ['group:leads']\n[[rules]]\nprompts = ['plan']\nscope = 'plans'\n[[limits]]\ntools = ['search']\nrate = '3/day'";
    let (gate, [x, y], talks) = start(bundle, of_x, "allow = ['group:eng']").await;
    for talk in &talks {
        assert_eq!(tools(talk).await, ["y__delete__all", "x__search"]);
        for hidden in ["x__delete__all", "y__search"] {
            talk.call(hidden).await.rpc_error(200, -32602).says(&format!("Unknown tool: {hidden}"));
        }
        talk.rpc("prompts/get", json!({ "name": "y__plan" })).await.says("Unknown prompt: y__plan");
        talk.rpc("prompts/get", json!({ "name": "x__plan" })).await.is(403);
        talk.call("x__search").await.result();
    }
    assert_eq!((x.asked("tools/call").len(), y.asked("tools/call").len()), (2, 0));
    // One budget, charged once for each call, by whichever URL.
    let direct = gate.tokens_with("alice", &[("resource", &gate.url("/x/mcp"))]).await.access;
    let call = |token| {
        gate.post("/x/mcp")
            .bearer_auth(token)
            .json(&message("tools/call", json!({ "name": "search" })))
    };
    call(&direct).got().await.result();
    talks[0].call("x__search").await.is(429);
    call(&talks[0].token).got().await.is(401);
    gate.call(&direct, "x__search").await.is(401);

    let wider = gate
        .tokens_with("alice", &[("resource", &gate.url("/a/mcp")), ("scope", "plans")])
        .await
        .access;
    gate.rpc(&wider, "prompts/get", json!({ "name": "x__plan" })).await.result();
    y.peer.take_seen();
    let bob = Talk::handshake(&gate, &gate.newcomer("bob", "").await, json!({})).await;
    assert_eq!(tools(&bob).await, ["x__search"]);
    assert!(!bob.greeting.to_string().contains("Ask y"));
    bob.call("y__search").await.says("Unknown tool: y__search");
    assert!(y.peer.take_seen().is_empty());

    assert!(
        gate.exits(1, "explain --user alice --server a --tool x__delete__all")
            .await
            .contains("\nx ")
    );
    gate.run("explain --user alice --server a --tool x__search").await;
}

#[tokio::test]
async fn a_member_without_a_path_is_reached_only_through_its_bundle() {
    let (gate, _members, [alice, _]) =
        start("", "path = false\nauth = { type = 'bearer', token = 'own' }", "").await;
    alice.call("x__search").await.result();
    gate.post("/x/mcp").bearer_auth(&alice.token).got().await.is(404);
    gate.get("/.well-known/oauth-protected-resource/x/mcp").got().await.is(404);
    let browser = Browser::signed_in(&gate, "alice").await;
    for resource in ["/x/mcp", "/"] {
        assert_eq!(
            browser
                .authorize(&[("resource", &gate.url(resource))])
                .await
                .redirected("error")
                .unwrap(),
            "invalid_target"
        );
    }
    let page = browser.open("/account").await;
    assert!(!page.text.contains("/x/mcp") && page.text.contains("/y/mcp"));
    browser
        .form_to(&page, "/account/tokens", &[("name", "n"), ("server", "x"), ("lifetime", "60")])
        .got()
        .await
        .is(403);
}

#[tokio::test]
async fn a_dead_slow_or_unconnected_member_hides_nothing_else() {
    let (good, slow) = (Offer::start(usual("good")).await, Peer::start(None).await);
    slow.always(Answer::open("application/json"));
    let gate = Gate::start(&format!(
        "bundle = ['dead', 'slow', 'own', 'good']\ntimeout = '1s'\n[servers.dead]\ncommand = ['false']\n[servers.slow]\nurl = '{}'\n\
         [servers.own]\n{1}\nauth = {{ type = 'user_secret' }}\n[servers.good]\n{1}",
        slow.origin,
        good.url()
    ))
    .await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let consent = browser.authorize(&[("resource", &gate.url("/a/mcp"))]).await;
    let page = browser.follow(browser.allow(&consent).await).await.says("Connect own");
    let onward =
        page.text.split_once(r#"class="button" href=""#).unwrap().1.split('"').next().unwrap();
    let token = gate
        .redeem(&browser.open(onward).await.redirected("code").unwrap(), &[])
        .await
        .string("access_token");
    for talk in Talk::both(&gate, &token, json!({})).await {
        let got = talk.rpc("tools/list", json!({})).await;
        let reason = gate.event_of(&got).await["reason"].to_string();
        assert!(
            ["dead", "slow", "own"].iter().all(|name| reason.contains(&format!("without {name}"))),
            "{reason}"
        );
        assert_eq!(names(&got.result()["tools"], "name"), ["good__search", "good__delete__all"]);
        talk.call("own__search").await.says("/account/connections/own");
        talk.call("dead__search").await.is(502);
    }
}

#[tokio::test]
async fn a_long_list_goes_on_at_a_cursor_that_is_its_callers_own() {
    let (gate, [x, _y], talks) = start("", "", "").await;
    let long = "n".repeat(62);
    x.change(
        "/tools~1list/tools",
        (0..2500)
            .map(|number| json!({ "name": format!("t{number}") }))
            .chain([json!({ "name": long })])
            .collect(),
    );
    let bob = Talk::stateless(&gate, &gate.newcomer("bob", "").await, json!({}));
    for talk in &talks {
        let first = talk.rpc("tools/list", json!({})).await.result();
        let onward = json!({ "cursor": first["nextCursor"] });
        let last = talk.rpc("tools/list", onward.clone()).await.result();
        assert_eq!(
            (names(&first["tools"], "name").len(), names(&last["tools"], "name")),
            (2503, vec!["x__delete__all"])
        );
        assert!(last["nextCursor"].is_null());
        bob.rpc("tools/list", onward).await.rpc_error(200, -32602);
    }
    assert!(gate.read("log").contains(&format!("x__{long}")));
    assert!(gate.exits(1, "check --live").await.contains("longer than the 64 characters"));
}

#[tokio::test]
async fn questions_changes_and_tasks_find_their_member() {
    let programs = [Program::start(&["handshake"]).await, Program::start(&["handshake"]).await];
    let gate = Gate::start(&format!(
        "bundle = ['x', 'y']\n[servers.x]\n{}[servers.y]\n{}",
        programs[0].command(),
        programs[1].command()
    ))
    .await;
    let [old, new] =
        Talk::both(&gate, &gate.tokens("alice").await.access, json!({ "elicitation": {} })).await;
    let (x, mut y) = (programs[0].process().await, programs[1].process().await);
    for talk in [&old, &new] {
        let mut stream = talk.listen(&["mcpgate://y/file:///same"]).await;
        for process in [&x, &y] {
            process.notify("notifications/resources/updated", json!({ "uri": "file:///same" }));
        }
        assert_eq!(stream.next().await["params"]["uri"], "mcpgate://y/file:///same");
        x.notify("notifications/tools/list_changed", json!({}));
        assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");

        let mut call = talk.begin("tools/call", json!({ "name": "y__work" }));
        let request = y.receive().await;
        y.send(json!({ "id": 1, "method": "elicitation/create", "params": {} }));
        let asked = call.next().await;
        if let Some(wanted) = asked["result"]["inputRequests"].as_object() {
            let responses = json!({ wanted.keys().next().unwrap(): { "action": "accept" } });
            let mut retry = json!({ "name": "x__work", "requestState": asked["result"]["requestState"], "inputResponses": responses });
            talk.rpc("tools/call", retry.clone()).await.rpc_error(200, -32602);
            retry["name"] = "y__work".into();
            call = talk.begin("tools/call", retry);
        } else {
            talk.tell(json!({ "id": asked["id"], "result": { "action": "accept" } })).await;
        }
        assert_eq!(y.receive().await["result"]["action"], "accept");
        y.answer(
            &request,
            json!({ "content": [{ "uri": "file:///made" }, { "uri": "https://a.example/" }] }),
        );
        assert_eq!(
            names(&call.next().await["result"]["content"], "uri"),
            ["mcpgate://y/file:///made", "https://a.example/"]
        );
    }

    let mut call = old.begin("tools/call", json!({ "name": "y__work", "task": {} }));
    let request = y.receive().await;
    y.answer(&request, json!({ "task": { "taskId": "1" } }));
    assert_eq!(call.next().await["result"]["task"]["taskId"], "y__1");
    old.rpc("tasks/get", json!({ "taskId": "x__1" })).await.says("Task not found");
    let _poll = old.begin("tasks/get", json!({ "taskId": "y__1" }));
    assert_eq!(y.receive().await["params"]["taskId"], "1");
    assert!(x.has_nothing());
}

#[tokio::test]
async fn a_member_that_starts_late_is_announced() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&format!(
        "bundle = ['x']\ntimeout = '1s'\n[servers.x]\n{}",
        program.command_after("until [ -e go ]; do sleep 0.1; done")
    ))
    .await;
    let alice = Talk::handshake(&gate, &gate.tokens("alice").await.access, json!({})).await;
    assert_eq!(alice.greeting["capabilities"]["tools"]["listChanged"], true);
    let mut stream = alice.listen(&[]).await;
    assert!(tools(&alice).await.is_empty());
    for directory in std::fs::read_dir(gate.path("mcpgate-data/servers/x")).unwrap() {
        std::fs::write(directory.unwrap().path().join("go"), "").unwrap();
    }
    assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
    assert_eq!(tools(&alice).await, ["x__pid", "x__work"]);
}

#[tokio::test]
async fn a_bundle_that_cannot_work_is_refused() {
    let home = Home::new();
    for (keys, error) in [
        ("bundle = ['x', 'trackr']", "there is no server `trackr`"),
        ("bundle = ['x', 'x']", "listed twice"),
        ("bundle = ['x', 'a']", "a bundle itself"),
        ("bundle = ['x', 'b__c']", "without `__`"),
        ("bundle = ['x']\nauth = { type = 'jwt' }", "`auth` has no effect"),
        ("bundle = []", "1 to 256 members"),
        ("command = ['a']", "nothing can reach this server"),
    ] {
        home.write("mcpgate.toml", format!("[servers.a]\n{keys}\n[servers.x]\ncommand = ['x']\npath = false\n[servers.b__c]\ncommand = ['x']"));
        let printed = home.exits(1, "check").await;
        assert!(printed.contains(error), "{printed}");
    }
}
