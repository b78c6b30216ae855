//! The binary, with a directory of its own.

use std::{
    fs,
    ops::Deref,
    path::PathBuf,
    process::{Output, Stdio},
};

use nix::sys::signal::Signal;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use super::{Browser, Got, Peer, REDIRECT, Sending, VERIFIER, client, eventually, message, soon};

pub const PASSWORD: &str = "correct horse battery";

/// The URL of a new database, if the tests run on PostgreSQL.
pub async fn new_database() -> Option<String> {
    let mut url = url::Url::parse(&std::env::var("MCPGATE_TEST_POSTGRES").ok()?).unwrap();
    let name = format!("mcpgate_{}", mcpgate::model::Id::random());
    let mut server = sqlx::PgConnection::connect(url.as_str()).await.unwrap();
    sqlx::query(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut server)
        .await
        .unwrap();
    url.set_path(&name);
    Some(url.into())
}

/// A directory in which to run commands.
pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcpgate"));
        // The tests trust their own certificates alone.
        command.env("SSL_CERT_FILE", self.path("none")).env("SSL_CERT_DIR", self.path("none"));
        command.env_remove("MCPGATE_CONFIG").env("MCPGATE_LOG", "debug");
        command.args(arguments).current_dir(self.0.path()).kill_on_drop(true);
        command
    }

    pub async fn output(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.command(arguments);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that needs no input may be gone already.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
        soon(child.wait_with_output()).await.unwrap()
    }

    /// Runs a command line that must exit with `code`, and returns all that it printed.
    pub async fn exits(&self, code: i32, line: &str) -> String {
        let output =
            self.output(&line.split(' ').collect::<Vec<_>>(), &format!("{PASSWORD}\r\n")).await;
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {printed}");
        printed
    }

    pub async fn run(&self, line: &str) -> String {
        self.exits(0, line).await
    }

    /// The JSON values that a command prints.
    pub async fn json(&self, line: &str) -> Vec<Value> {
        let output = self.output(&line.split(' ').chain(["--json"]).collect::<Vec<_>>(), "").await;
        assert!(output.status.success(), "{output:?}");
        let values =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap);
        values.flat_map(|value: Value| value.as_array().cloned().unwrap_or(vec![value])).collect()
    }

    /// `options` may be empty.
    pub async fn add_user(&self, name: &str, options: &str) {
        self.run(format!("user add {name} --password-stdin {options}").trim_end()).await;
    }
}

pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

impl From<Got> for Tokens {
    #[track_caller]
    fn from(got: Got) -> Self {
        Self { access: got.string("access_token"), refresh: got.string("refresh_token") }
    }
}

/// A running gateway, with the MCP server behind it.
pub struct Gate {
    home: Home,
    child: Option<Child>,
    pub server: Peer,
    /// `host:port`, and the same after `http://`.
    pub address: String,
    pub origin: String,
    pub http: reqwest::Client,
}

impl Deref for Gate {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Gate {
    /// The server `a`, which `config` continues, with the public client `app` and the user `alice`.
    pub async fn start(config: &str) -> Self {
        Self::start_with("", config).await
    }

    /// `top` goes before all tables.
    pub async fn start_with(top: &str, config: &str) -> Self {
        let mut gate = Self::new().await;
        gate.configure(top, config).await;
        gate.serve().await;
        gate.add_user("alice", "--email Alice@example.com --group eng").await;
        gate
    }

    pub async fn new() -> Self {
        let (server, http) = (Peer::start(None).await, client().build().unwrap());
        Self {
            home: Home::new(),
            child: None,
            server,
            address: String::new(),
            origin: String::new(),
            http,
        }
    }

    /// Writes the config, in which `$SERVER` is the MCP server's origin. That is the `url` of the
    /// server `a`, unless `config` begins with another, a `command` or a `bundle`.
    pub async fn configure(&self, top: &str, config: &str) {
        if !self.path("database").exists() {
            let setting = |url| format!("database = '{url}'\nsecret_keys = ['{}']", "k".repeat(32));
            let redis = std::env::var("MCPGATE_TEST_REDIS").map(|url| format!("\nredis = '{url}'"));
            self.write(
                "database",
                new_database().await.map(setting).unwrap_or_default() + &redis.unwrap_or_default(),
            );
        }
        let url = if ["command", "url", "bundle"].iter().any(|key| config.starts_with(key)) {
            ""
        } else {
            "url = '$SERVER/mcp'"
        };
        let config = format!(
            "{}\nlisten = '127.0.0.1:0'\nworkers = 2\n{top}\n[clients.app]\nredirect_uris = ['{REDIRECT}']\n\
             [servers.a]\n{url}\n{config}",
            self.read("database")
        );
        self.write("mcpgate.toml", config.replace("$SERVER", &self.server.origin));
    }

    pub async fn serve(&mut self) {
        self.spawn(&["serve"]).await;
    }

    pub async fn spawn(&mut self, arguments: &[&str]) {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let output = fs::File::create(self.path("stdout")).unwrap();
        self.write("log", "");
        let mut child = self.command(arguments).stdout(output).stderr(log).spawn().unwrap();
        self.address = eventually(async || {
            assert!(child.try_wait().unwrap().is_none(), "{}", self.read("log"));
            let printed = self.read("stdout") + &self.read("log");
            let (_, rest) =
                printed.split_once("listening on ").or(printed.split_once("server at http://"))?;
            Some(rest.split_once(['\n', '/'])?.0.trim_end_matches('.').to_owned())
        })
        .await;
        self.origin = format!("http://{}", self.address);
        self.child = Some(child);
    }

    pub async fn kill(&mut self) {
        self.child.take().unwrap().kill().await.unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.child.as_ref().unwrap().id().unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal).unwrap();
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.exits_cleanly().await;
    }

    pub async fn exits_cleanly(&mut self) {
        let mut child = self.child.take().unwrap();
        assert!(soon(child.wait()).await.unwrap().success(), "{}", self.read("log"));
    }

    /// Does something that makes the gateway log `text` once more.
    pub async fn logs(&self, text: &str, cause: impl Future<Output = ()>) {
        let before = self.read("log").matches(text).count();
        cause.await;
        eventually(async || (self.read("log").matches(text).count() > before).then_some(())).await;
    }

    pub async fn reload_with(&self, top: &str, config: &str) {
        self.logs("reloaded the config", self.configure(top, config)).await;
    }

    /// `kill -9`, then a start with another config.
    pub async fn restart_with(&mut self, top: &str, config: &str) {
        self.kill().await;
        self.configure(top, config).await;
        self.serve().await;
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(self.url(path))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(self.url(path))
    }

    pub async fn form(&self, path: &str, fields: &[(&str, &str)]) -> Got {
        self.post(path).form(fields).got().await
    }

    pub fn redemption(&self, code: &str, more: &[(&str, &str)]) -> RequestBuilder {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("client_id", "app"),
        ];
        let kept = usual.iter().filter(|(name, _)| more.iter().all(|(given, _)| given != name));
        self.post("/token").form(&kept.chain(more).collect::<Vec<_>>())
    }

    pub async fn redeem(&self, code: &str, more: &[(&str, &str)]) -> Got {
        self.redemption(code, more).got().await
    }

    pub async fn refresh(&self, token: &str, more: &[(&str, &str)]) -> Got {
        self.redeem(
            "",
            &[&[("grant_type", "refresh_token"), ("refresh_token", token)], more].concat(),
        )
        .await
    }

    /// The whole flow, with `changes` to the authorization request.
    pub async fn tokens_with(&self, user: &str, changes: &[(&str, &str)]) -> Tokens {
        let code = Browser::signed_in(self, user).await.code(changes).await;
        let client: Vec<_> =
            changes.iter().copied().filter(|(name, _)| *name == "client_id").collect();
        self.redeem(&code, &client).await.into()
    }

    pub async fn tokens(&self, user: &str) -> Tokens {
        self.tokens_with(user, &[("resource", &self.url("/a/mcp"))]).await
    }

    /// An access token for a new user.
    pub async fn newcomer(&self, name: &str, options: &str) -> String {
        self.add_user(name, options).await;
        self.tokens(name).await.access
    }

    /// Registers a public client, and returns its id.
    pub async fn register(&self) -> String {
        let metadata = json!({
            "redirect_uris": [REDIRECT],
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code", "refresh_token"],
        });
        self.post("/register").json(&metadata).got().await.string("client_id")
    }

    pub fn mcp(&self, token: &str) -> RequestBuilder {
        self.post("/a/mcp").bearer_auth(token)
    }

    pub async fn rpc(&self, token: &str, method: &str, params: Value) -> Got {
        self.mcp(token).json(&message(method, params)).got().await
    }

    pub async fn call(&self, token: &str, tool: &str) -> Got {
        self.call_with(token, tool, json!({})).await
    }

    pub async fn call_with(&self, token: &str, tool: &str, arguments: Value) -> Got {
        self.rpc(token, "tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// Waits for a change made by another process to take effect.
    pub async fn call_turns(&self, token: &str, status: u16) {
        eventually(async || {
            (self.rpc(token, "ping", json!({})).await.status == status).then_some(())
        })
        .await;
    }

    /// The events that fit `filters`, once there are `count` of them.
    pub async fn events(&self, filters: &str, count: usize) -> Vec<Value> {
        eventually(async || {
            Some(self.json(&format!("audit --limit 0 {filters}")).await)
                .filter(|e| e.len() >= count)
        })
        .await
    }

    /// The event of the request that got this response.
    pub async fn event_of(&self, got: &Got) -> Value {
        self.events(&format!("--request-id {}", got.header("x-request-id")), 1).await.remove(0)
    }
}
