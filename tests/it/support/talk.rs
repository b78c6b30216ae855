//! A client of either era that leaves every message in the test's hands.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinHandle};

use super::{Gate, Got, Sending, message, soon};

#[derive(Clone)]
pub struct Talk {
    http: reqwest::Client,
    url: String,
    pub token: String,
    capabilities: Value,
    pub session: Option<String>,
    is_stateless: bool,
    /// The result of `initialize`.
    pub greeting: Value,
}

/// The messages of a response, as they come. Dropping it hangs up.
pub struct Tap {
    messages: mpsc::UnboundedReceiver<Value>,
    reader: JoinHandle<()>,
}

impl Talk {
    pub fn stateless(gate: &Gate, token: &str, capabilities: Value) -> Self {
        let (http, url, token) = (gate.http.clone(), gate.url("/a/mcp"), token.to_owned());
        Self {
            http,
            url,
            token,
            capabilities,
            session: None,
            is_stateless: true,
            greeting: Value::Null,
        }
    }

    pub async fn handshake(gate: &Gate, token: &str, capabilities: Value) -> Self {
        Self::stateless(gate, token, capabilities).shake_hands().await
    }

    /// One client of each era.
    pub async fn both(gate: &Gate, token: &str, capabilities: Value) -> [Self; 2] {
        [
            Self::handshake(gate, token, capabilities.clone()).await,
            Self::stateless(gate, token, capabilities),
        ]
    }

    pub async fn shake_hands(mut self) -> Self {
        (self.is_stateless, self.session) = (false, None);
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": { "name": "talk", "version": "1" } });
        let got = self.rpc("initialize", params).await;
        self.session = Some(got.header("mcp-session-id").to_owned()).filter(|id| !id.is_empty());
        self.greeting = got.result();
        self.tell(json!({ "method": "notifications/initialized" })).await;
        self
    }

    pub fn http(&self, method: Method) -> RequestBuilder {
        let request = self.http.request(method, &self.url).bearer_auth(&self.token);
        let request =
            self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id));
        request.header("accept", "application/json, text/event-stream")
    }

    /// A request with the id 7.
    pub fn request(&self, method: &str, mut params: Value) -> RequestBuilder {
        let mut request = self.http(Method::POST);
        if self.is_stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            request =
                request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
            if let Some(name) =
                ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str())
            {
                request = request.header("mcp-name", name);
            }
        }
        request.json(&message(method, params))
    }

    pub async fn rpc(&self, method: &str, params: Value) -> Got {
        self.request(method, params).got().await
    }

    pub async fn call(&self, tool: &str) -> Got {
        self.rpc("tools/call", json!({ "name": tool })).await
    }

    pub async fn pid(&self) -> u32 {
        self.call("pid").await.result()["pid"].as_u64().unwrap() as u32
    }

    pub fn begin(&self, method: &str, params: Value) -> Tap {
        Tap::of(self.request(method, params))
    }

    /// Calls the tool `work`, with the progress token "mine".
    pub fn work(&self, arguments: Value) -> Tap {
        self.begin(
            "tools/call",
            json!({ "name": "work", "arguments": arguments, "_meta": { "progressToken": "mine" } }),
        )
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.http(Method::POST).json(&message).got().await.is(202);
    }

    /// Hears of changes to the tools and to `uris`, from when this returns.
    pub async fn listen(&self, uris: &[&str]) -> Tap {
        if self.is_stateless {
            let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": uris });
            let mut tap = self.begin("subscriptions/listen", json!({ "notifications": filter }));
            assert_eq!(tap.next().await["method"], "notifications/subscriptions/acknowledged");
            return tap;
        }
        let response = soon(self.http(Method::GET).send()).await.unwrap();
        assert_eq!(response.status(), 200);
        for uri in uris {
            self.rpc("resources/subscribe", json!({ "uri": uri })).await.result();
        }
        Tap::reading(async { response })
    }
}

impl Tap {
    pub fn of(request: RequestBuilder) -> Self {
        Self::reading(async { request.send().await.unwrap() })
    }

    fn reading(response: impl Future<Output = reqwest::Response> + Send + 'static) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let reader = tokio::spawn(async move {
            let (mut response, mut text) = (response.await, Vec::new());
            while let Ok(Some(chunk)) = response.chunk().await {
                text.extend_from_slice(&chunk);
                while let Some(end) = text.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<_> = text.drain(..=end).collect();
                    if let Some(data) = line.strip_prefix(b"data: ") {
                        _ = sender.send(serde_json::from_slice(data).unwrap());
                    }
                }
            }
            _ = serde_json::from_slice(&text).map(|whole| sender.send(whole));
        });
        Self { messages, reader }
    }

    pub async fn next(&mut self) -> Value {
        soon(self.messages.recv()).await.expect("the response has ended")
    }

    /// Waits for the end, before which nothing more may come.
    pub async fn ends(mut self) {
        assert_eq!(soon(self.messages.recv()).await, None);
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
