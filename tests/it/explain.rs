//! Trying a policy without making a call.

use crate::support::*;

const POLICY: &str = r#"
[[servers.a.rules]]
name = "leads"
tools = ["delete_*"]
allow = ["group:leads"]
scope = "write"

[[rules]]
name = "projects"
tools = ["plain"]
require = 'args.project == "ENG"'

[[rules]]
tools = ["search_*"]
require = "tool.read_only"

[[limits]]
name = "daily"
quota = "5000/day"
"#;

#[tokio::test]
async fn explain_names_each_rule_and_limit_with_its_line() {
    let gate = Gate::start(POLICY).await;
    gate.add_user("lead", "--group leads").await;
    let line =
        gate.read("mcpgate.toml").lines().position(|line| line == "[[servers.a.rules]]").unwrap()
            + 1;
    let denied = gate.exits(1, "explain --user alice --server a --tool delete_a").await;
    assert!(
        denied.contains(&format!("Denied: leads (mcpgate.toml:{line})"))
            && denied.contains("5000 calls per UTC day"),
        "{denied}"
    );
    for (code, question, answer) in [
        (0, "lead --tool delete_a", "holds with the scope write"),
        (1, "lead --tool delete_a --scope mcp", "needs the scope write"),
        (0, r#"alice --tool plain --args {"project":"ENG"}"#, "Allowed."),
        (1, "alice --tool plain", "a key that it reads is missing"),
        (0, "alice --tool search_a", "Its annotations: read_only = true"),
        (1, "alice --tool search_c", "does not list the tool"),
        (1, "alice --method vendor/x", "extra_methods"),
        (1, "nobody --tool plain", "there is no user nobody"),
        (1, "alice --server b --tool plain", "did you mean `a`"),
        (2, "alice --tool plain --args [1]", "JSON object"),
    ] {
        let printed = gate.exits(code, &format!("explain --user {question}")).await;
        assert!(printed.contains(answer), "{question}: {printed}");
    }
}

#[tokio::test]
async fn check_runs_the_configs_tests() {
    let gate = Gate::new().await;
    let tests = r#"
        [[tests]]
        user = "lead"
        groups = ["leads"]
        tool = "delete_a"
        expect = "allow"
        [[tests]]
        user = "alice"
        tool = "search_a"
        read_only = true
        expect = "allow"
        [[tests]]
        name = "other projects"
        user = "alice"
        tool = "plain"
        args = { project = "OPS" }
        expect = "deny""#;
    gate.configure("", &format!("{POLICY}{tests}")).await;
    assert!(gate.run("check").await.contains("3 tests passed"));
    gate.configure("", &format!("{POLICY}{}", tests.replace("OPS", "ENG"))).await;
    assert!(
        gate.exits(1, "check").await.contains("the test \"other projects\" failed: expected deny")
    );
    gate.server.saw_nothing();
    assert!(!gate.path("mcpgate-data").exists());
}

#[tokio::test]
async fn a_live_check_finds_patterns_that_select_nothing_on_any_page() {
    let gate = Gate::new().await;
    gate.server.answers(|seen| match seen.json["params"]["cursor"].as_str() {
        Some(_) => {
            Answer::result(seen, json!({ "tools": [{ "name": "delete_a" }, { "name": "plain" }] }))
        }
        None if seen.json["method"] == "tools/list" => {
            Answer::result(seen, json!({ "tools": [{ "name": "search_a" }], "nextCursor": "2" }))
        }
        None => Answer::status(404),
    });
    gate.configure("", POLICY).await;
    assert!(gate.run("check --live").await.contains("a offers 3 tools, 0 prompts"));
    gate.configure("", &POLICY.replace("delete_*", "remove_*")).await;
    assert!(gate.exits(1, "check --live").await.contains("leads selects nothing with `remove_*`"));
    gate.server.always(Answer::status(401));
    assert!(gate.exits(1, "check --live").await.contains("check its `auth`"));
}
