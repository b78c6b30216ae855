//! A loopback server that records what it is sent: an MCP server, or a client's host.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use super::eventually;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: http::Method,
    pub uri: http::Uri,
    pub headers: http::HeaderMap,
    pub body: String,
    pub json: Value,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

#[derive(Clone, Default)]
pub struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    /// `None` for a body that the test writes through [`Peer::stream`].
    body: Option<String>,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self { status, body: Some(String::new()), ..Self::default() }
    }

    pub fn text(media_type: &str, body: impl ToString) -> Self {
        Self { body: Some(body.to_string()), ..Self::status(200) }
            .header("content-type", media_type)
    }

    pub fn json(body: impl ToString) -> Self {
        Self::text("application/json", body)
    }

    pub fn result(seen: &Seen, result: Value) -> Self {
        Self::json(json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": result }))
    }

    pub fn open(media_type: &str) -> Self {
        Self { body: None, ..Self::text(media_type, "") }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// A plain MCP server. The tool `stream` and any GET open a stream, the tool `slow` never
    /// finishes its JSON, and other calls return their argument `result`.
    pub fn mcp(seen: &Seen) -> Self {
        let params = &seen.json["params"];
        let tool =
            |name, read_only| json!({ "name": name, "annotations": { "readOnlyHint": read_only } });
        match (seen.json["method"].as_str(), params["name"].as_str()) {
            _ if seen.method == "GET" => Self::open("text/event-stream"),
            (Some("subscriptions/listen"), _) | (_, Some("stream")) => {
                Self::open("text/event-stream")
            }
            (_, Some("slow")) => Self::open("application/json"),
            (None, _) => Self::status(202),
            _ if seen.json["id"].is_null() => Self::status(202),
            (Some("tools/list"), _) => {
                let tools = [
                    tool("search_a", true),
                    tool("delete_a", false),
                    tool("search_b", true),
                    json!({ "name": "plain" }),
                ];
                Self::result(seen, json!({ "tools": tools, "cacheScope": "public", "extra": 1 }))
            }
            _ => Self::result(
                seen,
                params["arguments"].get("result").cloned().unwrap_or(json!({ "content": [] })),
            ),
        }
    }
}

/// Self-signed, for `localhost` and `127.0.0.1`.
pub struct Certificate {
    pub pem: String,
    pub key_pem: String,
    config: Arc<rustls::ServerConfig>,
}

impl Certificate {
    pub fn generate() -> Self {
        Self::demanding(None)
    }

    /// A server with this one takes only the client that shows `client`.
    pub fn demanding(client: Option<&Self>) -> Self {
        let names = ["localhost", "127.0.0.1", "gw.example"].map(String::from);
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(names).unwrap();
        let key = PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap();
        let mut trusted = rustls::RootCertStore::empty();
        let provider = mcpgate::outbound::certificates::provider();
        let builder = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap();
        let builder = match client {
            Some(client) => {
                trusted
                    .add(CertificateDer::from_pem_slice(client.pem.as_bytes()).unwrap())
                    .unwrap();
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(trusted.into(), provider)
                        .build()
                        .unwrap(),
                )
            }
            None => builder.with_no_client_auth(),
        };
        let config = builder.with_single_cert(vec![cert.der().clone()], key).unwrap();
        Self { pem: cert.pem(), key_pem: signing_key.serialize_pem(), config: Arc::new(config) }
    }
}

type Handler = Arc<dyn Fn(&Seen) -> Answer + Send + Sync>;

#[derive(Clone)]
pub struct Peer {
    /// Without a trailing slash.
    pub origin: String,
    state: Arc<Mutex<State>>,
}

struct State {
    handler: Handler,
    seen: Vec<Seen>,
    connections: usize,
    streams: Vec<mpsc::Sender<String>>,
}

impl Peer {
    /// Answers as [`Answer::mcp`] until told otherwise.
    pub async fn start(certificate: Option<&Certificate>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tls = certificate
            .map(|certificate| tokio_rustls::TlsAcceptor::from(certificate.config.clone()));
        let origin = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let state = State {
            handler: Arc::new(Answer::mcp),
            seen: Vec::new(),
            connections: 0,
            streams: Vec::new(),
        };
        let peer = Self { origin, state: Arc::new(Mutex::new(state)) };
        let serving = peer.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                serving.state.lock().connections += 1;
                socket.set_nodelay(true).unwrap();
                let (peer, tls) = (serving.clone(), tls.clone());
                tokio::spawn(async move {
                    let (http, service) =
                        (http1::Builder::new(), service_fn(|request| peer.respond(request)));
                    match tls {
                        Some(tls) => http
                            .serve_connection(TokioIo::new(tls.accept(socket).await.ok()?), service)
                            .await
                            .ok(),
                        None => http.serve_connection(TokioIo::new(socket), service).await.ok(),
                    }
                });
            }
        });
        peer
    }

    pub fn answers(&self, handler: impl Fn(&Seen) -> Answer + Send + Sync + 'static) {
        self.state.lock().handler = Arc::new(handler);
    }

    pub fn always(&self, answer: Answer) {
        self.answers(move |_| answer.clone());
    }

    /// What came since the last look.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.lock().seen)
    }

    #[track_caller]
    pub fn last_seen(&self) -> Seen {
        self.take_seen().pop().expect("the peer was sent nothing")
    }

    /// Nothing came, apart from the gateway's own requests for the list of tools.
    #[track_caller]
    pub fn saw_nothing(&self) {
        let seen: Vec<_> = self
            .take_seen()
            .into_iter()
            .filter(|seen| !seen.body.contains(r#""name":"mcpgate""#))
            .collect();
        assert!(seen.is_empty(), "{seen:?}");
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// The body of the next open answer. Dropping it ends the body, and it closes with the connection.
    pub async fn stream(&self) -> mpsc::Sender<String> {
        eventually(async || self.state.lock().streams.pop()).await
    }

    async fn respond(
        &self,
        request: http::Request<hyper::body::Incoming>,
    ) -> Result<
        http::Response<http_body_util::combinators::UnsyncBoxBody<Bytes, Infallible>>,
        hyper::Error,
    > {
        let (head, body) = request.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        let json = serde_json::from_str(&body).unwrap_or_default();
        let seen = Seen { method: head.method, uri: head.uri, headers: head.headers, body, json };
        let handler = self.state.lock().handler.clone();
        let answer = handler(&seen);
        self.state.lock().seen.push(seen);

        let body = match answer.body {
            Some(body) => Full::from(body).boxed_unsync(),
            None => {
                let (sender, mut chunks) = mpsc::channel::<String>(16);
                self.state.lock().streams.push(sender);
                let frame = |chunk: String| Ok(Frame::data(chunk.into()));
                let frames = futures_util::stream::poll_fn(move |cx| {
                    chunks.poll_recv(cx).map(|chunk| chunk.map(frame))
                });
                StreamBody::new(frames).boxed_unsync()
            }
        };
        let response = answer
            .headers
            .iter()
            .fold(http::Response::builder(), |response, (n, v)| response.header(n, v));
        Ok(response.status(answer.status).body(body).unwrap())
    }
}
