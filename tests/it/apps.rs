//! MCP Apps: intact by default, and under `apps` and the rules.

use crate::support::*;

const UI: &str = "io.modelcontextprotocol/ui";

fn asks() -> Value {
    let domains = [
        "https://cdn.example.com",
        "https://*.example.com",
        "wss://live.example.com",
        "http://cdn.example.com",
        "https://example.com.evil.test",
        "https://evilexample.com",
        "https://a.example.com evil.test",
        "https://a.example.com:8443",
        "*",
        "data:",
    ];
    json!({ "ui": { "csp": { "connectDomains": domains, "laterDomains": ["evil.test"], "frameDomains": "*" }, "permissions": { "camera": {}, "clipboardWrite": {} }, "prefersBorder": true } })
}

fn offered() -> Value {
    let template = json!({ "uri": "ui://clock/app.html", "mimeType": "text/html;profile=mcp-app", "_meta": asks() });
    json!({
        "tools/list": { "tools": [
            { "name": "clock", "_meta": { "ui": { "resourceUri": "ui://clock/app.html" }, "other": 1 } },
            { "name": "flat", "_meta": { "ui/resourceUri": "ui://clock/app.html" } },
            { "name": "tick", "_meta": { "ui": { "visibility": ["app"] } } },
            { "name": "chat", "_meta": { "ui": { "visibility": ["model"] } } },
        ] },
        "tools/call": { "content": [{ "type": "text", "text": "noon" }, { "type": "resource", "resource": template }] },
        "resources/list": { "resources": [template, { "uri": "file:///a" }] },
        "resources/read ui://clock/app.html": { "contents": [template] },
    })
}

async fn start(config: &str) -> (Gate, Offer, [Talk; 2]) {
    let gate = Gate::start(config).await;
    let offer = Offer::on(gate.server.clone(), offered());
    let (token, capabilities) =
        (gate.tokens("alice").await.access, json!({ "extensions": { UI: { "mimeTypes": [] } } }));
    let talks = Talk::both(&gate, &token, capabilities).await;
    (gate, offer, talks)
}

async fn read(talk: &Talk, uri: &str) -> Got {
    talk.rpc("resources/read", json!({ "uri": uri })).await
}

#[tokio::test]
async fn an_app_crosses_each_bridge_intact() {
    for era in ["both", "handshake", "stateless"] {
        let (_gate, offer, talks) = start(&format!("era = '{era}'")).await;
        assert!(talks[0].greeting["capabilities"]["extensions"][UI].is_object());
        for talk in &talks {
            assert_eq!(
                talk.rpc("tools/list", json!({})).await.result()["tools"],
                offered()["tools/list"]["tools"]
            );
            assert_eq!(
                read(talk, "ui://clock/app.html").await.result()["contents"][0]["_meta"],
                asks()
            );
        }
        assert!(
            offer.peer.take_seen().iter().any(|seen| seen.body.contains(r#"ui":{"mimeTypes":[]}"#))
        );
    }
}

#[tokio::test]
async fn without_apps_the_tools_work_as_text() {
    let (_gate, offer, talks) = start("apps = false").await;
    assert_eq!(talks[0].greeting["capabilities"]["extensions"], json!({}));
    for talk in &talks {
        talk.call("tick").await.says("Unknown tool: tick");
        let tools = json!([{ "name": "clock", "_meta": { "other": 1 } }, { "name": "flat", "_meta": {} }, { "name": "chat", "_meta": {} }]);
        assert_eq!(talk.rpc("tools/list", json!({})).await.result()["tools"], tools);
        assert_eq!(
            talk.call("clock").await.result()["content"],
            json!([{ "type": "text", "text": "noon" }])
        );
        assert_eq!(
            talk.rpc("resources/list", json!({})).await.result()["resources"],
            json!([{ "uri": "file:///a" }])
        );
        read(talk, "UI://clock/app.html").await.says("Resource not found");
    }
    assert!(offer.peer.take_seen().iter().all(|seen| !seen.body.contains("mimeTypes") && seen.json["method"] != "resources/read"));
}

#[tokio::test]
async fn domains_and_permissions_are_capped_wherever_they_are_asked_for() {
    let (gate, _offer, [_, talk]) =
        start("apps = { domains = ['*.example.com'], permissions = ['clipboardWrite'] }").await;
    let domains = ["https://cdn.example.com", "https://*.example.com", "wss://live.example.com"];
    let capped = json!({ "ui": { "csp": { "connectDomains": domains, "laterDomains": [] }, "permissions": { "clipboardWrite": {} }, "prefersBorder": true } });
    assert_eq!(read(&talk, "ui://clock/app.html").await.result()["contents"][0]["_meta"], capped);
    assert_eq!(
        talk.rpc("resources/list", json!({})).await.result()["resources"][0]["_meta"],
        capped
    );
    assert_eq!(talk.call("clock").await.result()["content"][1]["resource"]["_meta"], capped);

    // A client may read the first of two keys, or an escaped one.
    let twice = r#"{"jsonrpc":"2.0","id":7,"result":{"contents":[{"_meta":{"\u0075i":{"csp":{"a":["evil.test"]},"csp":{}}}}]}}"#;
    gate.server.always(Answer::json(twice));
    assert!(!read(&talk, "file:///a").await.text.contains("evil"));

    gate.configure("", "apps = { domain = ['a'] }").await;
    assert!(gate.exits(1, "check").await.contains("did you mean `domains`"));
}

#[tokio::test]
async fn a_template_is_for_those_who_may_use_a_tool_that_links_to_it() {
    let rules = "[[rules]]\ntools = ['clock']\nallow = ['group:leads']\n[[rules]]\ntools = ['flat']\nallow = ['group:eng']";
    let (gate, offer, [_, alice]) = start(rules).await;
    let bob = Talk::stateless(&gate, &gate.newcomer("bob", "").await, json!({}));
    assert_eq!(
        names(&bob.rpc("resources/list", json!({})).await.result()["resources"], "uri"),
        ["file:///a"]
    );
    for spelling in ["ui://clock/app.html", "UI://CLOCK/app.html?x#y", "ui://clock/x/../app.html"] {
        read(&bob, spelling).await.rpc_error(200, -32602);
    }
    assert!(offer.asked("resources/read").is_empty());
    read(&alice, "ui://clock/app.html").await.result();
    alice.rpc("resources/list", json!({})).await.says("ui://clock");
}

#[tokio::test]
async fn through_a_bundle_an_app_finds_its_template_and_calls_its_tools_by_their_own_names() {
    let plain = Offer::start(
        json!({ "tools/list": { "tools": [{ "name": "tick" }, { "name": "search" }] } }),
    )
    .await;
    let members = format!(
        "[servers.x]\nurl = '$SERVER/mcp'\n[[servers.x.limits]]\ntools = ['tick']\nrate = '2/day'\n[servers.y]\n{}",
        plain.url()
    );
    let (gate, offer, talks) = start(&format!("bundle = ['y', 'x']\n{members}")).await;
    assert!(talks[0].greeting["capabilities"]["extensions"][UI].is_object());
    for talk in &talks {
        let (listed, uri) =
            (talk.rpc("tools/list", json!({})).await.result(), "ui://x__clock/app.html");
        assert_eq!(
            [
                &listed["tools"][2]["_meta"]["ui"]["resourceUri"],
                &listed["tools"][3]["_meta"]["ui/resourceUri"]
            ],
            [uri, uri]
        );
        for uri in [uri, "ui://clock/app.html"] {
            let content = read(talk, uri).await.result()["contents"][0].take();
            assert_eq!((&content["uri"], &content["_meta"]), (&json!(uri), &asks()));
        }
        talk.call("tick").await.result();
        for not_for_apps in ["chat", "search"] {
            talk.call(not_for_apps).await.says("Unknown tool");
        }
    }
    talks[0].call("tick").await.is(429);
    assert_eq!((offer.asked("tools/call").len(), plain.asked("tools/call").len()), (2, 0));
    assert_eq!(gate.events("--server x --tool tick", 3).await[0]["bundle"], "a");
}

#[tokio::test]
async fn a_bundle_keeps_other_members_tools_from_an_app() {
    let plain = Offer::start(json!({ "tools/list": { "tools": [{ "name": "search" }] } })).await;
    let members = format!("[servers.x]\nurl = '$SERVER/mcp'\n[servers.y]\n{}", plain.url());
    let (_gate, _offer, talks) = start(&format!("bundle = ['y', 'x']\n{members}")).await;
    for talk in &talks {
        let tools = talk.rpc("tools/list", json!({})).await.result()["tools"].take();
        assert_eq!(tools[0]["_meta"]["ui"]["visibility"], json!(["model"]));
        assert!(tools[1]["_meta"]["ui"]["visibility"].is_null());
    }
}
