use crate::support::*;

const LEADS_DELETE: &str =
    "[[servers.a.rules]]\nname = 'leads'\ntools = ['delete_*']\nallow = ['group:leads']\n";

fn names(result: &Value, list: &str, key: &str) -> Vec<String> {
    result[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_str().unwrap().to_owned())
        .collect()
}

async fn tools(gate: &Gate, token: &str) -> Vec<String> {
    names(&gate.rpc(token, "tools/list", json!({})).await.result(), "tools", "name")
}

#[tokio::test]
async fn a_tool_that_one_may_not_use_is_unlisted_and_unknown() {
    let gate = Gate::start(LEADS_DELETE).await;
    let (alice, lead) =
        (gate.tokens("alice").await.access, gate.newcomer("lead", "--group leads").await);
    let list = stateless(gate.mcp(&alice), "tools/list", json!({})).got().await;
    assert_eq!(list.header("cache-control"), "no-store");
    let list = list.result();
    assert_eq!(names(&list, "tools", "name"), ["search_a", "search_b", "plain"]);
    assert_eq!((&list["cacheScope"], &list["extra"]), (&json!("private"), &json!(1)));
    assert_eq!(tools(&gate, &lead).await.len(), 4);
    gate.server.take_seen();

    let refused =
        gate.call(&alice, "delete_a").await.rpc_error(200, -32602).says("Unknown tool: delete_a");
    assert!(!refused.text.contains("leads") && gate.event_of(&refused).await["rule"] == "leads");
    stateless(gate.mcp(&alice), "tools/call", json!({ "name": "delete_a" }))
        .got()
        .await
        .rpc_error(200, -32602);
    for variant in ["DELETE_a", " delete_a", "delete%5Fa", "\u{0}delete_a"] {
        gate.call(&alice, variant).await.rpc_error(200, -32602);
    }
    let without_id =
        json!({ "jsonrpc": "2.0", "method": "tools/call", "params": { "name": "delete_a" } });
    gate.mcp(&alice).json(&without_id).got().await.rpc_error(400, -32602);
    gate.server.saw_nothing();
    gate.call(&lead, "delete_a").await.result();

    gate.run("user edit alice --group leads").await;
    eventually(async || (tools(&gate, &alice).await.len() == 4).then_some(())).await;
}

#[tokio::test]
async fn lists_are_filtered_on_every_page_in_streams_and_in_replays() {
    let gate = Gate::start(LEADS_DELETE).await;
    let token = gate.tokens("alice").await.access;
    let page = r#"{"id":7,"result":{"resultType":"complete","nextCursor":"n","tools":[{"name":"delete_1"}, {"name":"kept","x":1.50},{"name":"d\u0065lete_2"}]}}"#;
    let filtered = r#"{"id":7,"result":{"cacheScope":"private","resultType":"complete","nextCursor":"n","tools":[{"name":"kept","x":1.50}]}}"#;
    gate.server.always(Answer::json(page));
    assert_eq!(gate.rpc(&token, "tools/list", json!({ "cursor": "c" })).await.text, filtered);
    // A server may hand this answer to another request that has the same id.
    assert_eq!(gate.call(&token, "plain").await.text, filtered);

    let split = page.replace(", ", ",\rdata:");
    gate.server.always(Answer::text(
        "Text/Event-Stream; charset=utf-8",
        format!("id: 0\ndata:\n\nid: 9\rdata:{split}\r\r"),
    ));
    let expected = format!("id: 0\ndata:\n\nid: 9\ndata: {filtered}\n\n");
    gate.rpc(&token, "tools/list", json!({})).await.says(&expected);
    gate.get("/a/mcp").bearer_auth(&token).header("last-event-id", "8").got().await.says(&expected);
    assert_eq!(gate.server.last_seen().header("last-event-id"), Some("8"));

    for answer in [
        Answer::json(format!("[{page}]")),
        Answer::text("text/event-stream", format!("data: [{page}]\n\n")),
    ] {
        gate.server.always(answer);
        assert!(
            !gate.rpc(&token, "tools/list", json!({})).await.says("-31502").text.contains("delete")
        );
    }
}

#[tokio::test]
async fn hidden_prompts_and_resources_cannot_be_reached_sideways() {
    let rules = "[[rules]]\nprompts = ['secret*']\nresources = ['file:///*']\nexcept = ['file:///public/*']\nallow = []";
    let gate = Gate::start(rules).await;
    let token = gate.tokens("alice").await.access;
    let requests = |prompt: &str, uri: &str| {
        [
            ("prompts/get", json!({ "name": prompt })),
            ("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": prompt } })),
            ("resources/read", json!({ "uri": uri })),
            ("resources/subscribe", json!({ "uri": uri })),
            ("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": uri } })),
            (
                "subscriptions/listen",
                json!({ "notifications": { "resourceSubscriptions": ["file:///public/a", uri] } }),
            ),
        ]
    };
    for uri in [
        "file:///etc/x",
        "FILE:///etc/x",
        "file:/etc/x",
        "file:///Public/x",
        "file:///public/../x",
        "file:///public/%2e%2e/x",
        "file:///public/..%2fx",
        "file:///public/..\\x",
    ] {
        for (method, params) in requests("secret_plan", uri) {
            gate.rpc(&token, method, params).await.rpc_error(200, -32602);
        }
    }
    gate.server.saw_nothing();

    let lists = json!({
        "prompts": [{ "name": "secret_plan" }, { "name": "open" }],
        "resources": [{ "uri": "file:///public/a" }, { "uri": "file:///etc/x" }],
        "resourceTemplates": [{ "uriTemplate": "file:///etc/{name}" }],
    });
    gate.server.answers(move |seen| Answer::result(seen, lists.clone()));
    for (method, params) in requests("open", "file:///public/b") {
        let result = gate.rpc(&token, method, params).await.result();
        assert_eq!(
            result,
            json!({ "prompts": [{ "name": "open" }], "resources": [{ "uri": "file:///public/a" }], "resourceTemplates": [] })
        );
    }
    let update = |uri| {
        format!(
            "data: {}\n\n",
            json!({ "method": "notifications/resources/updated", "params": { "uri": uri } })
        )
    };
    gate.server.always(Answer::text(
        "text/event-stream",
        update("file:///etc/x") + &update("file:///public/a"),
    ));
    assert!(
        !gate.get("/a/mcp").bearer_auth(&token).got().await.says("public/a").text.contains("etc")
    );
}

#[tokio::test]
async fn a_condition_reads_arguments_in_the_one_way_that_the_server_will() {
    let rule = r#"[[rules]]
        tools = ["plain"]
        require = 'args.project.startsWith("ENG-") && !has(args.dry_run) && (!has(args.items) || args.items.all(i, i.size <= 10))'
        message = "Only ENG projects.""#;
    let gate = Gate::start(rule).await;
    let token = gate.tokens("alice").await.access;
    let call = |arguments: &str| {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"plain","arguments":{{{arguments}}}}}}}"#
        );
        gate.mcp(&token).header("content-type", "application/json").body(body).got()
    };
    let items = |count| {
        format!(r#""project":"ENG-1","items":[{}{{"size":1.5}}]"#, r#"{"size":10},"#.repeat(count))
    };
    for arguments in [
        r#""project":"OPS-1""#,
        r#""project":7"#,
        "",
        r#""project":"ENG-1","items":[{"size":11}]"#,
        &items(10_000),
    ] {
        call(arguments).await.rpc_error(200, -31403).says("Only ENG projects.");
    }
    for extra in [
        r#""project":"OPS-1""#,
        r#""Project":"OPS-1""#,
        r#""dryRun":true"#,
        r#""items":[{"size":1,"size":99}]"#,
    ] {
        call(&format!(r#""project":"ENG-1",{extra}"#)).await.rpc_error(400, -32600);
    }
    gate.server.saw_nothing();
    call(r#""project":"ENG-1","body":{"Project":1,"a":1,"a":2}"#).await.result();
    call(&items(1000)).await.result();
    assert!(tools(&gate, &token).await.contains(&"plain".into()));
}

#[tokio::test]
async fn conditions_read_the_servers_annotations_the_user_and_the_client() {
    let rules = r#"[[rules]]
        who = ["group:eng"]
        tools = ["*"]
        require = "tool.read_only && !tool.destructive"
        [[rules]]
        tools = ["search_b"]
        require = '"eng" in user.groups && user.email == "alice@example.com" && client.id == "app" && !has(args.x)'"#;
    let gate = Gate::start(rules).await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    gate.server.always(Answer::status(500));
    gate.call(&alice, "search_a").await.is(502);
    gate.server.answers(Answer::mcp);
    eventually(async || (gate.call(&alice, "search_a").await.status == 200).then_some(())).await;
    gate.server.take_seen();
    for (token, tool) in
        [(&alice, "delete_a"), (&alice, "plain"), (&alice, "invented"), (&bob, "search_b")]
    {
        gate.call(token, tool).await.rpc_error(200, -32602);
    }
    gate.server.saw_nothing();
    gate.call(&alice, "search_b").await.result();
    assert_eq!(tools(&gate, &alice).await, ["search_a", "search_b"]);
    assert_eq!(tools(&gate, &bob).await, ["search_a", "delete_a", "plain"]);

    // The server announces that a tool is no longer read-only.
    gate.server.answers(|seen| match seen.method.as_str() {
        "GET" => Answer::text(
            "text/event-stream",
            "data: {\"method\":\"notifications/tools/list_changed\"}\n\n",
        ),
        _ => Answer::result(seen, json!({ "tools": [{ "name": "search_a" }] })),
    });
    gate.get("/a/mcp").bearer_auth(&bob).got().await.says("list_changed");
    gate.call(&alice, "search_a").await.rpc_error(200, -32602);
}

#[tokio::test]
async fn a_bare_rule_spares_only_the_handshake_and_unknown_methods_need_listing() {
    let gate = Gate::start(
        "extra_methods = ['vendor/x']\n[[rules]]\nunless = ['group:eng']\ndeny = ['*']",
    )
    .await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    for method in ["tools/list", "vendor/x", "logging/setLevel"] {
        gate.rpc(&bob, method, json!({})).await.rpc_error(200, -31403);
    }
    gate.get("/a/mcp").bearer_auth(&bob).got().await.is(405);
    gate.rpc(&alice, "vendor/y", json!({})).await.rpc_error(200, -32601);
    stateless(gate.mcp(&alice), "vendor/y", json!({})).got().await.rpc_error(404, -32601);
    gate.server.saw_nothing();
    for (token, method) in
        [(&bob, "initialize"), (&bob, "server/discover"), (&bob, "ping"), (&alice, "vendor/x")]
    {
        gate.rpc(token, method, json!({})).await.result();
    }
}

#[tokio::test]
async fn observing_refuses_nothing_and_records_what_it_would_have() {
    let limit = "[[limits]]\nname = 'trial'\nrate = '1/hour'\nmode = 'observe'";
    let gate = Gate::start(&format!("{LEADS_DELETE}mode = 'observe'\n{limit}")).await;
    let token = gate.tokens("alice").await.access;
    assert_eq!(tools(&gate, &token).await.len(), 4);
    for _ in 0..2 {
        let got = gate.call(&token, "delete_a").await;
        assert!(
            got.header("ratelimit-policy").starts_with("\"default\"") && got.result().is_object()
        );
    }
    let events = gate.events("--rule leads --observed --outcome ok", 2).await;
    assert_eq!(
        (&events[0]["observed"], &events[1]["observed"]),
        (&json!(["leads"]), &json!(["leads", "trial"]))
    );
    gate.rpc(&token, "vendor/y", json!({})).await.result();
}

const SCOPES: &str = "[scopes.admin]\ndescription = 'Administer things'\nimplies = ['write']\n\
    [[rules]]\ntools = ['delete_*']\nscope = 'write'\n[[rules]]\ntools = ['delete_a']\nscope = 'a'\ndeny = ['user:bob']";

#[tokio::test]
async fn a_missing_scope_asks_for_all_that_is_held_and_needed() {
    let gate = Gate::start(SCOPES).await;
    let (alice, bob) = (gate.tokens("alice").await, gate.newcomer("bob", "").await);
    assert_eq!(tools(&gate, &alice.access).await.len(), 4);
    gate.server.take_seen();
    let refused = gate.call(&alice.access, "delete_a").await.is(403);
    let challenge = refused.header("www-authenticate");
    assert!(
        challenge.starts_with(r#"Bearer error="insufficient_scope", resource_metadata="#)
            && challenge.ends_with(r#"scope="a mcp write""#)
    );
    gate.call(&bob, "delete_a").await.rpc_error(200, -32602);
    let refreshed = gate.refresh(&alice.refresh, &[("scope", "mcp write a")]).await;
    assert_eq!(refreshed.string("scope"), "mcp");
    gate.call(&refreshed.string("access_token"), "delete_b").await.is(403);
    gate.server.saw_nothing();

    let wide = gate.tokens_with("alice", &[("scope", "admin a unknown")]).await;
    gate.call(&wide.access, "delete_a").await.result();
    let narrow = gate.refresh(&wide.refresh, &[("scope", "write")]).await;
    assert_eq!(narrow.string("scope"), "mcp write");
    gate.call(&narrow.string("access_token"), "delete_a").await.is(403);
    assert_eq!(
        gate.refresh(&narrow.string("refresh_token"), &[]).await.string("scope"),
        "a admin mcp"
    );
}

#[tokio::test]
async fn a_person_can_add_scopes_for_a_client_that_cannot_step_up() {
    let gate = Gate::start(SCOPES).await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let page = browser.authorize(&[("scope", "mcp")]).await.says("Administer things");
    let allowed = browser.submit(&page, &[("decision", "allow"), ("also", "write")]).await;
    let tokens = Tokens::from(gate.redeem(&allowed.redirected("code").unwrap(), &[]).await);
    let repeated = gate.refresh(&tokens.refresh, &[("scope", "mcp offline_access")]).await;
    gate.call(&repeated.string("access_token"), "delete_b").await.result();
}

#[tokio::test]
async fn a_resource_is_selected_however_a_url_parser_would_read_it() {
    let policy = "[[rules]]\nresources = ['file:///secret/*', 'file:///key']\nallow = []\n[[rules]]\nresources = ['docs:*']\nexcept = ['docs://public/*']\nallow = []";
    let gate = Gate::start(policy).await;
    let token = gate.tokens("alice").await.access;
    for uri in [
        "file://localhost/secret/x",
        "file:secret/x",
        "file:///key#a",
        "file:///key?a",
        "docs://public/a?/../../p",
    ] {
        gate.rpc(&token, "resources/read", json!({ "uri": uri })).await.rpc_error(200, -32602);
    }
    gate.server.saw_nothing();
    gate.rpc(&token, "resources/read", json!({ "uri": "file:///keys?a" })).await.result();
}

#[tokio::test]
async fn only_what_a_condition_looks_up_in_the_arguments_is_a_key() {
    let gate = Gate::start("[[rules]]\ntools = ['plain']\nrequire = 'args.kind == \"Issue\" && args.by == user.name && !(\"force\" in args)'").await;
    let token = gate.tokens("alice").await.access;
    gate.call_with(
        &token,
        "plain",
        json!({ "kind": "Issue", "by": "alice", "issue": 1, "Name": 1 }),
    )
    .await
    .result();
    gate.call_with(&token, "plain", json!({ "kind": "Issue", "by": "alice", "Force": true }))
        .await
        .is(400);
}
