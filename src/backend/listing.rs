//! The gateway as an MCP client: asks a server of either era what it offers.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use serde_json::{Value, json};

use super::{Backend, BackendError, Body};
use crate::{
    mcp::{
        HANDSHAKE_REVISION, Method, STATELESS_REVISION, VERSION_KEY,
        answer::{Answer, Hints},
        headers,
    },
    outbound::Pool,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGES: usize = 1000;

impl Backend {
    /// Every page of one of the server's lists: each name, with its annotations.
    pub async fn list(
        &self,
        pool: &Pool,
        method: Method,
    ) -> Result<Vec<(String, Hints)>, BackendError> {
        let mut conversation = Conversation { backend: self, pool, handshake: None };
        let listing = async {
            match conversation.list(method).await {
                Err(BackendError::Unreadable(_)) => conversation.list_after_handshake(method).await,
                result => result,
            }
        };
        let timeout = TIMEOUT.min(self.server.timeout);
        tokio::time::timeout(timeout, listing).await.map_err(|_| BackendError::Timeout(timeout))?
    }
}

struct Conversation<'a> {
    backend: &'a Backend,
    pool: &'a Pool,
    /// What the handshake settled; `None` while we speak the stateless revision.
    handshake: Option<HeaderMap>,
}

impl Conversation<'_> {
    async fn list_after_handshake(
        &mut self,
        method: Method,
    ) -> Result<Vec<(String, Hints)>, BackendError> {
        self.handshake = Some(HeaderMap::new());
        let params = json!({ "protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": client_info() });
        let (reply_headers, answer) = self.post(Method::Initialize, Some(params)).await?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let version = answer["result"]["protocolVersion"]
            .as_str()
            .and_then(|v| HeaderValue::from_str(v).ok());
        let mut settled = HeaderMap::new();
        settled.insert(
            headers::VERSION,
            version.ok_or(BackendError::Unreadable("it speaks no known revision of MCP"))?,
        );
        let session = reply_headers.get(headers::SESSION);
        if let Some(session) = session {
            settled.insert(headers::SESSION, session.clone());
        }
        self.handshake = Some(settled.clone());

        self.post(Method::Initialized, None).await?;
        let listed = self.list(method).await;
        if session.is_some() {
            // The server ends the session by itself if this fails.
            _ = self
                .backend
                .send(self.pool, http::Method::DELETE, || settled.clone(), &Bytes::new())
                .await;
        }
        listed
    }

    async fn list(&self, method: Method) -> Result<Vec<(String, Hints)>, BackendError> {
        let mut listed = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let (_, page) = self.post(method, Some(params)).await?;
            let page = Answer::scan(&page).ok().filter(|page| !page.lists.is_empty());
            let page = page.ok_or(BackendError::Unreadable("it did not answer with a list"))?;
            let items = page.lists.into_iter().flat_map(|list| list.items);
            listed.extend(items.filter_map(|item| Some((item.name?.into_owned(), item.hints))));
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) if listed.len() <= super::catalogue::MAX_TOOLS => {
                    params = json!({ "cursor": cursor })
                }
                Some(_) => break,
                None => return Ok(listed),
            }
        }
        Err(BackendError::TooLarge)
    }

    /// Sends a request, or without `params` a notification, and returns the response to it.
    async fn post(
        &self,
        method: Method,
        params: Option<Value>,
    ) -> Result<(HeaderMap, Bytes), BackendError> {
        let mut sent = self.handshake.clone().unwrap_or_default();
        sent.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        sent.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        let mut message = json!({ "jsonrpc": "2.0", "method": method.name() });
        if let Some(params) = params {
            message["id"] = "mcpgate".into();
            message["params"] = params;
        }
        if self.handshake.is_none() {
            sent.insert(headers::VERSION, HeaderValue::from_static(STATELESS_REVISION));
            sent.insert(headers::METHOD, HeaderValue::from_static(method.name()));
            message["params"]["_meta"] = json!({
                VERSION_KEY: STATELESS_REVISION,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client_info(),
            });
        }
        let body = Bytes::from(message.to_string());
        let reply =
            self.backend.send(self.pool, http::Method::POST, || sent.clone(), &body).await?;
        let mut events = match reply.body {
            Body::Whole(body) => return Ok((reply.headers, body)),
            Body::Events(events) => events,
        };
        while let Some(event) = events.next().await? {
            let data = event.data();
            if Answer::scan(&data).is_ok_and(|answer| answer.is_response()) {
                return Ok((reply.headers, Bytes::from(data.into_owned())));
            }
        }
        Ok((reply.headers, Bytes::new()))
    }
}

fn client_info() -> Value {
    json!({ "name": "mcpgate", "version": env!("CARGO_PKG_VERSION") })
}
