use reqwest::{RequestBuilder, header::HeaderMap, redirect::Policy};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::soon;

pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([])
}

/// A whole response.
#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `Null` if the text is not JSON.
    pub json: Value,
}

impl Got {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// A string of the JSON body.
    #[track_caller]
    pub fn string(&self, key: &str) -> String {
        self.json[key].as_str().unwrap_or_else(|| panic!("no {key} in {self:?}")).to_owned()
    }

    /// A parameter of the URL that it redirects to.
    pub fn redirected(&self, name: &str) -> Option<String> {
        let url = url::Url::parse(self.header("location")).ok()?;
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub fn oauth_error(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, &self.json["error"]), (status, &json!(code)), "{self:?}");
        self
    }

    #[track_caller]
    pub fn rpc_error(self, status: u16, code: i64) -> Self {
        assert_eq!((self.status, &self.json["error"]["code"]), (status, &json!(code)), "{self:?}");
        self
    }

    /// The JSON-RPC result, which there must be.
    #[track_caller]
    pub fn result(self) -> Value {
        assert!(self.status == 200 && self.json["result"].is_object(), "{self:?}");
        self.json["result"].clone()
    }
}

pub trait Sending {
    async fn got(self) -> Got;
}

impl Sending for RequestBuilder {
    async fn got(self) -> Got {
        let response = soon(self.send()).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = soon(response.text()).await.unwrap();
        Got { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }
}

pub fn message(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
}

/// Makes `request` one of revision 2026-07-28, with its headers.
pub fn stateless(request: RequestBuilder, method: &str, mut params: Value) -> RequestBuilder {
    params["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } } });
    let mut request =
        request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
    if let Some(name) = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()) {
        request = request.header("mcp-name", name);
    }
    request.json(&message(method, params))
}

/// Sends what no HTTP library would, and returns the status.
pub async fn raw(address: &str, request: &str) -> u16 {
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; 12];
    soon(socket.read_exact(&mut start)).await.unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
