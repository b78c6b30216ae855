//! `mcpgate doctor`. The broken proxies are real ones, in `tests/e2e`.

use crate::support::*;

async fn doctor(gate: &Gate, code: i32) -> String {
    gate.exits(code, &format!("doctor --public-url {}", gate.origin)).await
}

#[tokio::test]
async fn it_passes_a_sound_gateway_and_names_a_sick_server_or_a_stopped_gateway() {
    let mut gate = Gate::start("").await;
    Offer::on(gate.server.clone(), json!({ "tools/list": { "tools": [{ "name": "t" }] } }));
    let said = doctor(&gate, 0).await;
    assert!(
        said.contains("events as they come")
            && said.contains("has 1 tool")
            && !said.contains('\u{1b}'),
        "{said}"
    );
    gate.post("/a/mcp?doctor=forged").got().await.is(401);

    gate.server.always(Answer::status(421));
    assert!(doctor(&gate, 1).await.contains("set `Host` in `headers`"));
    gate.stop().await;
    // Its port is no longer ours, so a peer that answers like a proxy stands in.
    gate.server.always(Answer::status(502));
    assert!(
        gate.exits(1, &format!("doctor --public-url {}", gate.server.origin))
            .await
            .contains("a proxy answers 502")
    );
}

#[tokio::test]
async fn it_says_how_far_a_person_got() {
    let gate = Gate::start("[[rules]]\ntools = ['delete_a']\ndeny = ['*']").await;
    let comes_to_say = async |code, text: &str| {
        eventually(async || {
            let output = gate.output(&["doctor", "--user", "alice@example.com"], "").await;
            String::from_utf8_lossy(&output.stdout)
                .contains(text)
                .then(|| assert_eq!(output.status.code(), Some(code)))
        })
        .await
    };
    comes_to_say(1, "they have not signed in").await;
    let browser = Browser::new(&gate);
    browser.try_sign_in("alice", "not the password").await.is(401);
    comes_to_say(1, "the sign-in failed").await;
    browser.try_sign_in("alice", PASSWORD).await.is(303);
    comes_to_say(1, "no application was allowed").await;
    let code = browser.code(&[]).await;
    comes_to_say(1, "never exchanged").await;
    let token = gate.redeem(&code, &[]).await.string("access_token");
    comes_to_say(1, "token issued, never used").await;
    gate.call(&token, "delete_a").await;
    comes_to_say(1, "tools/call was refused").await;
    gate.call(&token, "plain").await.result();
    comes_to_say(0, "went through").await;
}

#[tokio::test]
async fn every_command_has_an_example_and_completions() {
    let home = Home::new();
    let (help, script) = (home.run("--help").await, home.run("completions bash").await);
    let commands =
        help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let names: Vec<_> = commands
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(names.contains(&"doctor"));
    for name in names {
        assert!(
            home.run(&format!("{name} --help")).await.contains(&format!("\n  mcpgate {name}"))
                && script.contains(name),
            "{name}"
        );
    }
}
