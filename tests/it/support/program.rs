//! A stdio server that the test plays. The gateway's child only relays its input and output.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use super::{eventually, soon};

pub struct Program {
    port: u16,
    started: Arc<Mutex<Vec<Process>>>,
}

/// One run of it.
pub struct Process {
    pub pid: u32,
    /// The requests that it answered by itself.
    pub answered: Arc<Mutex<Vec<Value>>>,
    received: mpsc::UnboundedReceiver<Value>,
    /// `None` makes it exit with code 3.
    output: mpsc::UnboundedSender<Option<String>>,
}

pub fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Program {
    /// It answers by itself the opening of the eras in `speaks`, housekeeping, and the tool `pid`.
    /// With `"silent"` or `"fragile"` it ignores `server/discover`, or dies of it.
    pub async fn start(speaks: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let program = Self { port: listener.local_addr().unwrap().port(), started: Arc::default() };
        let started = program.started.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(play(socket, speaks, started.clone()));
            }
        });
        program
    }

    /// The `command` line of a config. `before` is shell that runs first.
    pub fn command_after(&self, before: &str) -> String {
        let relay = format!(
            "exec 3<>/dev/tcp/127.0.0.1/{}; echo $$ >&3; cat <&0 >&3 & cat <&3 & wait -n $! $(jobs -p | tail -n 2); exit 3",
            self.port
        );
        format!(
            "command = {}\n",
            toml::Value::from(vec!["bash", "-c", &format!("{before}\n{relay}")])
        )
    }

    pub fn command(&self) -> String {
        self.command_after("")
    }

    /// The earliest run that the test has not taken yet.
    pub async fn process(&self) -> Process {
        eventually(async || self.started.lock().extract_if(.., |_| true).next()).await
    }

    pub fn untaken(&self) -> usize {
        self.started.lock().len()
    }
}

impl Process {
    pub async fn receive(&mut self) -> Value {
        soon(self.received.recv()).await.unwrap()
    }

    pub fn has_nothing(&self) -> bool {
        self.received.is_empty()
    }

    pub fn print(&self, line: impl ToString) {
        self.output.send(Some(line.to_string())).unwrap();
    }

    pub fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.print(message);
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({ "method": method, "params": params }));
    }

    pub fn answer(&self, request: &Value, result: Value) {
        self.send(json!({ "id": request["id"], "result": result }));
    }

    /// The `params` of each request with this method that it has answered by itself.
    pub fn was_asked(&self, method: &str) -> Vec<Value> {
        let answered = self.answered.lock();
        answered
            .iter()
            .filter(|request| request["method"] == method)
            .map(|request| request["params"].clone())
            .collect()
    }

    pub fn crash(&self) {
        self.output.send(None).unwrap();
    }

    pub async fn ends(&self) {
        eventually(async || (!is_running(self.pid)).then_some(())).await;
    }
}

async fn play(socket: TcpStream, speaks: &[&str], started: Arc<Mutex<Vec<Process>>>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let (input, mut writer) = socket.into_split();
    let mut lines = BufReader::new(input).lines();
    let pid = lines.next_line().await.ok()??.parse().ok()?;
    let ((receive, received), (output, mut unwritten)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let answered = Arc::<Mutex<Vec<Value>>>::default();
    started.lock().push(Process {
        pid,
        answered: answered.clone(),
        received,
        output: output.clone(),
    });
    loop {
        let message: Value = tokio::select! {
            line = unwritten.recv() => {
                writer.write_all((line?? + "\n").as_bytes()).await.ok()?;
                continue;
            }
            line = lines.next_line() => serde_json::from_str(&line.ok()??).unwrap(),
        };
        let capabilities = json!({
            "tools": { "listChanged": true }, "resources": { "subscribe": true }, "logging": {}, "tasks": { "list": {} },
        });
        let (key, value) = match message["method"].as_str().unwrap_or_default() {
            "initialize" if speaks.contains(&"handshake") => (
                "result",
                json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": { "name": "played" }, "instructions": "Play." }),
            ),
            "server/discover" if speaks.contains(&"stateless") => (
                "result",
                json!({ "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": capabilities }),
            ),
            "server/discover" if speaks.contains(&"fragile") => return None,
            "server/discover" if speaks.contains(&"silent") => continue,
            "notifications/initialized" => continue,
            "initialize" | "server/discover" => {
                ("error", json!({ "code": -32601, "message": "Method not found" }))
            }
            "tools/list" => ("result", json!({ "tools": [{ "name": "pid" }, { "name": "work" }] })),
            "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
                ("result", json!({}))
            }
            "tools/call" if message["params"]["name"] == "pid" => ("result", json!({ "pid": pid })),
            _ => {
                _ = receive.send(message);
                continue;
            }
        };
        answered.lock().push(message.clone());
        output
            .send(Some(json!({ "jsonrpc": "2.0", "id": message["id"], key: value }).to_string()))
            .ok()?;
    }
}
