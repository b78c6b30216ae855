use futures_util::future::join_all;

use crate::support::*;

/// How many of `count` simultaneous calls pass.
async fn passing(gate: &Gate, token: &str, tool: &str, count: usize) -> usize {
    let answers = join_all((0..count).map(|_| gate.call(token, tool))).await;
    assert!(answers.iter().all(|got| [200, 429].contains(&got.status)), "{answers:?}");
    answers.iter().filter(|got| got.status == 200).count()
}

#[tokio::test]
async fn both_eras_and_every_token_draw_on_one_budget() {
    let gate = Gate::start("[[limits]]\nname = 'search'\ntools = ['search_*']\nrate = '2/hour'\nmessage = 'Ask for more.'").await;
    let token = gate.tokens("alice").await.access;
    let first = gate.call(&token, "search_a").await;
    assert_eq!(
        (first.header("ratelimit-policy"), first.header("ratelimit")),
        (r#""search";q=2;w=3600"#, r#""search";r=1;t=1800"#)
    );
    stateless(gate.mcp(&token), "tools/call", json!({ "name": "search_b" })).got().await.result();
    gate.server.take_seen();

    let renewed = gate.tokens_with("alice", &[("client_id", &gate.register().await)]).await.access;
    let refused = gate.call(&renewed, "SEARCH_A").await.rpc_error(429, -31429);
    let wait: u64 = refused.header("retry-after").parse().unwrap();
    assert_eq!(refused.header("ratelimit"), format!(r#""search";r=0;t={wait}"#));
    assert!(
        refused.json["id"] == 7
            && (1..=1800).contains(&wait)
            && refused.json["error"]["data"]["retryAfterMs"].is_u64()
    );
    refused.says(r#"Rate limit 'search' reached: it allows 2 calls per hour for each user. Retry in 30 minutes. Ask for more."#);
    gate.server.saw_nothing();
    gate.call(&token, "plain").await.result();
    gate.call(&gate.newcomer("bob", "").await, "search_a").await.result();
}

#[tokio::test]
async fn there_is_a_default_and_housekeeping_has_its_own_budget() {
    let mut gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    assert_eq!(
        gate.call(&token, "plain").await.header("ratelimit-policy"),
        r#""default";q=600;w=60"#
    );
    gate.restart_with("", "[[limits]]\nrate = '100/day'\nburst = 1\n[[limits]]\nmethods = ['prompts/list']\nrate = '1/day'").await;
    assert_eq!(passing(&gate, &token, "plain", 3).await, 1);
    for method in ["initialize", "ping", "tools/list", "tools/list"] {
        assert!(
            gate.rpc(&token, method, json!({}))
                .await
                .is(200)
                .header("ratelimit")
                .starts_with("\"housekeeping\"")
        );
    }
    for status in [200, 429] {
        gate.rpc(&token, "prompts/list", json!({})).await.is(status);
    }
}

#[tokio::test]
async fn tiers_and_every_per_have_their_own_budgets() {
    let limits = ["[]", "['client']", "['ip']", "['claim:team']", "['server']"];
    let limits = limits
        .iter()
        .enumerate()
        .map(|(n, per)| format!("[[limits]]\ntools = ['t{n}']\nper = {per}\nrate = '1/day'\n"));
    let tiers = "[[limits]]\ntools = ['tier']\nunless = ['group:pro']\nrate = '1/day'\n[[limits]]\ntools = ['tier']\nwho = ['group:pro']\nrate = '3/day'";
    let config = format!("[servers.b]\nurl = '$SERVER/mcp'\n{}{tiers}", limits.collect::<String>());
    let gate =
        Gate::start_with("trusted_proxies = ['127.0.0.1']\ndefault_server = 'a'", &config).await;
    let (alice, red, also_red) = (
        gate.tokens("alice").await.access,
        gate.newcomer("b", "--claim team=red --group pro").await,
        gate.newcomer("c", "--claim team=red").await,
    );
    let registered =
        async || gate.tokens_with("alice", &[("client_id", &gate.register().await)]).await.access;
    let (registered, registered_again) = (registered().await, registered().await);
    let at_b = gate.tokens_with("alice", &[("resource", &gate.url("/b/mcp"))]).await.access;
    for (tool, token, server, address, status) in [
        ("t0", &alice, "a", "::1", 200),
        ("t0", &red, "a", "::1", 429),
        ("t0", &at_b, "b", "::1", 429),
        ("t1", &alice, "a", "::1", 200),
        ("t1", &red, "a", "::1", 429),
        ("t1", &registered, "a", "::1", 200),
        ("t1", &registered_again, "a", "::1", 429),
        ("t2", &alice, "a", "2001:db8::1", 200),
        ("t2", &red, "a", "2001:db8::2", 429),
        ("t2", &alice, "a", "2001:db8:1::1", 200),
        ("t3", &red, "a", "::1", 200),
        ("t3", &also_red, "a", "::1", 429),
        ("t3", &alice, "a", "::1", 200),
        ("t4", &alice, "a", "::1", 200),
        ("t4", &red, "a", "::1", 429),
        ("t4", &at_b, "b", "::1", 200),
    ] {
        let request = gate
            .post(&format!("/{server}/mcp"))
            .bearer_auth(token)
            .header("x-forwarded-for", address);
        assert_eq!(
            request.json(&message("tools/call", json!({ "name": tool }))).got().await.status,
            status,
            "{tool}"
        );
    }
    assert_eq!(
        (passing(&gate, &alice, "tier", 5).await, passing(&gate, &red, "tier", 5).await),
        (1, 3)
    );
}

#[tokio::test]
async fn an_invented_tool_name_gains_nothing() {
    let gate = Gate::start("[[limits]]\nper = ['user', 'tool']\nrate = '1/day'").await;
    let token = gate.tokens("alice").await.access;
    for (tool, status) in [
        ("search_a", 200),
        ("search_a", 429),
        ("search_b", 200),
        ("invented_1", 200),
        ("invented_2", 429),
        ("Search_A", 429),
    ] {
        gate.call(&token, tool).await.is(status);
    }
}

#[tokio::test]
async fn a_throttled_caller_drains_no_shared_budget_and_a_refusal_spends_no_quota() {
    let limits = "[[limits]]\nper = []\nrate = '5/day'\n[[limits]]\nname = 'own'\nquota = '3/month'\n[[limits]]\ntools = ['search_a']\nrate = '1/day'";
    let gate = Gate::start(limits).await;
    let (alice, bob) = (gate.tokens("alice").await.access, gate.newcomer("bob", "").await);
    for status in [200, 429, 429, 429, 429] {
        gate.call(&alice, "search_a").await.is(status);
    }
    assert_eq!(passing(&gate, &alice, "plain", 20).await, 2);
    gate.call(&alice, "plain")
        .await
        .is(429)
        .says(r#"Quota 'own' reached: it allows 3 calls per UTC month"#);
    assert_eq!(passing(&gate, &bob, "plain", 20).await, 2);
}

#[tokio::test]
async fn a_quota_survives_restarts_and_is_never_overspent() {
    let quota = |count| format!("[[limits]]\nquota = '{count}/month'");
    let mut gate = Gate::start(&quota(100)).await;
    let token = gate.tokens("alice").await.access;
    assert_eq!(passing(&gate, &token, "plain", 1).await, 1);
    gate.stop().await;
    gate.serve().await;
    assert!(gate.call(&token, "plain").await.header("ratelimit").contains(";r=98;"));
    // A crash wastes the rest of a block: here 2 of 3 calls. Moving the limit changes nothing.
    gate.restart_with("\n\n", &quota(100)).await;
    assert_eq!(passing(&gate, &token, "plain", 120).await, 96);
    gate.restart_with("", &quota(110)).await;
    assert_eq!(passing(&gate, &token, "plain", 20).await, 10);
}

#[tokio::test]
async fn a_call_pays_its_quota_once_for_all_its_round_trips_and_its_task() {
    let gate = Gate::start("[[limits]]\nquota = '2/month'").await;
    let token = gate.tokens("alice").await.access;
    let asking = json!({ "result": { "resultType": "input_required", "inputRequests": {} } });
    let state = gate.call_with(&token, "ask", asking).await.result()["requestState"].clone();
    let resumed = json!({ "requestState": state, "name": "ask", "arguments": { "result": { "resultType": "task", "taskId": "t" } } });
    gate.rpc(&token, "tools/call", resumed.clone()).await.result();
    assert!(
        gate.server.last_seen().json["params"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["arguments", "name"])
    );
    // Sending the same state again is another call.
    for status in [200, 429] {
        gate.rpc(&token, "tools/call", resumed.clone()).await.is(status);
    }
    gate.rpc(&token, "tasks/get", json!({ "taskId": "t" })).await.result();
}

#[tokio::test]
async fn a_slot_is_freed_however_the_call_ends() {
    let gate = Gate::start("timeout = '2s'\n[[limits]]\nname = 'one'\nconcurrent = 1").await;
    let token = gate.tokens("alice").await.access;
    let is_freed = async || {
        eventually(async || (gate.call(&token, "plain").await.status == 200).then_some(())).await
    };
    for client_leaves in [true, false] {
        let response = gate
            .mcp(&token)
            .json(&message("tools/call", json!({ "name": "stream" })))
            .send()
            .await
            .unwrap();
        let server = gate.server.stream().await;
        let refused = gate.call(&token, "plain").await.is(429).says("1 call at a time");
        assert_eq!(refused.header("ratelimit-policy"), r#""one";q=1;qu="concurrent-requests""#);
        let (mut response, mut server) = (Some(response), Some(server));
        if client_leaves {
            drop(response.take())
        } else {
            drop(server.take())
        }
        is_freed().await;
    }
    gate.call(&token, "slow").await.is(504);
    is_freed().await;
    gate.server.always(Answer::status(401));
    gate.call(&token, "plain").await.is(502);
    gate.server.answers(Answer::mcp);
    gate.call(&token, "plain").await.result();
}

#[tokio::test]
async fn a_limit_on_resources_cannot_be_walked_around_and_leaves_the_default_for_the_rest() {
    let gate = Gate::start("[[limits]]\nresources = ['file:///big/*']\nquota = '1/month'").await;
    let token = gate.tokens("alice").await.access;
    let read = |uri| gate.rpc(&token, "resources/read", json!({ "uri": uri }));
    read("file:///big/a").await.result();
    read("file://localhost/big/a").await.is(429);
    read("file:///x/../big/a").await.rpc_error(200, -32602);
    assert!(read("file:///small").await.header("ratelimit").starts_with("\"default\""));
}
