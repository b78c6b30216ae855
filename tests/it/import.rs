//! `init --from`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

async fn convert(home: &Home, file: &str, json: &str) -> (Value, String) {
    std::fs::create_dir_all(home.path(file).parent().unwrap()).unwrap();
    home.write(file, json);
    let printed = home.run(&format!("init --from {file}")).await;
    (toml::from_str::<Value>(&home.read("mcpgate.toml")).unwrap()["servers"].take(), printed)
}

#[tokio::test]
async fn claudes_file_becomes_a_config_that_passes_check() {
    let json = json!({
        "mcpServers": {
            "My Files!": { "command": "npx", "args": ["-y", "files", "C:\\a \"b\""], "env": { "KEY": "k", "PORT": 80, "EMPTY": "" } },
            "admin": { "type": "sse", "url": "${BASE:-https://a.example}/sse", "headers": {} },
            "off": { "command": "x", "disabled": true },
            "broken": { "url": "nowhere" },
        },
        "projects": { "/p": { "mcpServers": { "admin": { "command": "uvx thing --flag 'a b'", "autoApprove": ["x"] } } } },
    });
    let home = Home::new();
    let (servers, printed) =
        convert(&home, "claude.json", &format!("\u{feff}{json:#}").replace('\n', "\r\n")).await;
    let expected = json!({
        "My-Files": { "title": "My Files!", "command": ["npx", "-y", "files", "C:\\a \"b\""], "env": { "KEY": "k", "PORT": "80", "EMPTY": "" } },
        "admin": { "url": "https://a.example/sse", "path": "/servers/admin/mcp" },
        "admin-2": { "title": "admin", "command": ["uvx", "thing", "--flag", "a b"] },
    });
    assert_eq!(servers, expected);
    for note in [
        "off: left out: it is disabled",
        "broken: left out",
        "admin-2: `autoApprove` has no counterpart",
    ] {
        assert!(printed.contains(note), "{printed}");
    }
    assert_eq!(home.path("mcpgate.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    home.run("check").await;
    assert!(home.exits(1, "init --from claude.json").await.contains("cannot create"));
}

#[tokio::test]
async fn vs_codes_comments_and_placeholders_are_understood() {
    let json = r#"{
        // Asked for at the first start.
        "inputs": [{ "id": "api-key", "type": "promptString" }],
        "servers": {
            "local": { "command": "node", "args": ["${workspaceFolder}/s.js", "${input:db}"], "env": { "A": "${env:B}", "K": "${input:api-key}" }, },
            "remote": { "type": "http", "url": "https://a.example/mcp", /* ours */ "headers": { "Authorization": "Bearer ${TOKEN}" } },
        },
    }"#;
    let home = Home::new();
    let (servers, printed) = convert(&home, ".vscode/mcp.json", json).await;
    let local = json!({ "command": ["node", home.path("s.js"), "${input:db}"], "env": { "A": { "env": "B" }, "K": { "env": "API_KEY" } } });
    assert_eq!(servers["local"], local);
    assert_eq!(servers["remote"]["auth"], json!({ "type": "bearer", "token": { "env": "TOKEN" } }));
    assert!(
        printed.contains("replace `${input:db}`") && printed.contains("variable API_KEY"),
        "{printed}"
    );
}

#[tokio::test]
async fn a_file_without_servers_writes_nothing() {
    let home = Home::new();
    for (json, error) in [
        ("{\n\"mcpServers\": [", "line 2"),
        ("{}", "no server under `mcpServers`"),
        ("", "no server"),
    ] {
        home.write("in.json", json);
        let printed = home.exits(1, "init --from in.json").await;
        assert!(printed.contains(error) && !home.path("mcpgate.toml").exists(), "{printed}");
    }
}
