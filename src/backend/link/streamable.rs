//! A link over Streamable HTTP, of either era.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use tokio::sync::oneshot;

use super::{Link, Setup, wire::Wire};
use crate::{
    backend::{
        BackendError, Body, Reply,
        http::{Endpoint, Sending},
        reply::EventReader,
    },
    mcp::{self, Draft, STATELESS_REVISION, error, headers, meta},
    model::text,
    outbound::Pool,
};

const VERSION: HeaderName = HeaderName::from_static(headers::VERSION);
const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");
/// For what the gateway waits for only out of courtesy.
const BRIEFLY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);

/// The codes with which the SDKs' transports turn a request away.
const OF_TRANSPORTS: [i32; 6] = [
    -32000,
    -32001,
    error::PARSE_ERROR,
    error::INVALID_REQUEST,
    error::HEADER_MISMATCH,
    error::UNSUPPORTED_VERSION,
];

pub struct Streamable {
    endpoint: Arc<Endpoint>,
    session: OnceLock<Bytes>,
}

/// A stream that a server with a handshake may close, and expect to be resumed.
pub struct Stream {
    events: Option<EventReader>,
    last_event: Option<HeaderValue>,
    retry: Duration,
}

/// Whether a server has turned a request away without running it: it has lost the session, or is of
/// another era. Some say so with 400 and some with 404, and a few with 200.
pub fn was_declined(status: StatusCode, body: &Bytes) -> bool {
    if status.is_success() && body.len() > 512
        || status.is_success() && memchr::memmem::find(body, b"\"error\"").is_none()
    {
        return false;
    }
    let mut answer = Draft::parse(body).unwrap_or(Draft::literal("{}"));
    let code = answer.number::<i32>(&["error", "code"]);
    let said = answer.text(&["error", "message"]).unwrap_or_default().to_lowercase();
    // A tool's own error must not pass for one of these, or its call would run twice.
    match (status.as_u16(), code) {
        (200, _) => ["server not initialized", "received request before initializ"]
            .iter()
            .any(|words| said.trim_start_matches("bad request: ").starts_with(words)),
        (400, Some(error::INVALID_PARAMS)) => {
            said.contains("_meta") || said.contains("mcp-session-id")
        }
        (400 | 404 | 405 | 406 | 415, code) => {
            code.is_none_or(|code| OF_TRANSPORTS.contains(&code))
        }
        (422, None) => memchr::memmem::find(body, b"initialize").is_some(),
        _ => false,
    }
}

impl Link {
    pub fn over_http(setup: Setup, endpoint: &Arc<Endpoint>) -> Arc<Self> {
        let wire = Streamable { endpoint: endpoint.clone(), session: OnceLock::new() };
        Self::new(setup, Wire::Streamable(wire))
    }

    /// Opens the stream for what belongs to no call, and ends the session when the link closes.
    pub async fn stand_by(self: &Arc<Self>) {
        if !matches!(self.wire, Wire::Streamable(_)) || self.era() == mcp::Era::Stateless {
            return;
        }
        let (link, (opened, opening)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            tokio::select! {
                () = link.closed() => {}
                _ = async { link.follow(opened).await; link.closed().await } => {}
            }
            link.end_session().await;
        });
        // What the server sends before then is lost, but some hold the headers until they do.
        _ = tokio::time::timeout(BRIEFLY / 10, opening).await;
    }

    /// The server ends the session by itself if this fails.
    pub async fn end_session(&self) {
        if let Wire::Streamable(wire) = &self.wire
            && wire.session.get().is_some()
        {
            _ = tokio::time::timeout(BRIEFLY, wire.fetch(self, Method::DELETE, None)).await;
        }
    }

    async fn follow(self: &Arc<Self>, opened: oneshot::Sender<()>) {
        let Wire::Streamable(wire) = &self.wire else { return };
        let (mut stream, mut opened) = (Stream::new(None), Some(opened));
        loop {
            let (reply, is_first) = (
                wire.fetch(self, Method::GET, stream.last_event.clone()).await,
                opened.take().is_some(),
            );
            match reply.map(|reply| reply.body) {
                Ok(Body::Events(events)) => stream.events = Some(events),
                // It has no such stream.
                _ if is_first => return,
                _ => return self.retire(),
            }
            while let Ok(true) = stream.read_event(self, None).await {}
            tokio::time::sleep(stream.retry).await;
        }
    }

    /// Nothing ran, and the link is of no more use.
    pub(super) fn declined(&self, status: StatusCode, body: &[u8]) -> BackendError {
        if self.greeting.get().is_some() {
            self.retire();
        }
        let said = text::printable(text::clip(&String::from_utf8_lossy(body), 200));
        BackendError::Declined(format!("{status} {said}"))
    }
}

impl Streamable {
    pub(super) async fn post(
        &self,
        link: &Arc<Link>,
        pool: &Pool,
        message: &mut Draft,
        mut headers: HeaderMap,
        number: Option<u64>,
    ) -> Result<Option<Box<Stream>>, BackendError> {
        headers.reserve(10);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.add_own(link, &mut headers);
        if message.has(&["params", "_meta", meta::VERSION]) {
            add_mirrors(message, &mut headers);
        }
        let credential = link.state.lock().credential.clone();
        let sending = Sending {
            pool,
            credential: credential.as_ref(),
            method: &Method::POST,
            body: &message.bytes(),
            session: self.session(link),
        };
        let reply = self.endpoint.send(sending, || headers.clone()).await?;
        if let (None, Some(session)) = (link.greeting.get(), reply.session) {
            _ = self.session.set(session);
        }
        match reply.body {
            Body::Whole(body) if was_declined(reply.status, &body) => {
                Err(link.declined(reply.status, &body))
            }
            _ if number.is_none() => Ok(None),
            Body::Events(events) => Ok(Some(Box::new(Stream::new(Some(events))))),
            Body::Whole(body) if link.receive(&body, number) => Ok(None),
            // The answer is to come on the other stream.
            Body::Whole(_) if reply.status == StatusCode::ACCEPTED => Ok(None),
            Body::Whole(_) => Err(BackendError::Interrupted(format!(
                "it answered {} without a JSON-RPC message",
                reply.status
            ))),
        }
    }

    async fn fetch(
        &self,
        link: &Link,
        method: Method,
        last_event: Option<HeaderValue>,
    ) -> Result<Reply<EventReader>, BackendError> {
        let mut headers = HeaderMap::from_iter(last_event.map(|id| (LAST_EVENT, id)));
        self.add_own(link, &mut headers);
        let credential = link.state.lock().credential.clone();
        let sending = Sending {
            pool: &link.pool,
            credential: credential.as_ref(),
            method: &method,
            body: &Bytes::new(),
            session: self.session(link),
        };
        self.endpoint.send(sending, || headers.clone()).await
    }

    fn add_own(&self, link: &Link, headers: &mut HeaderMap) {
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        if let Some(greeting) =
            link.greeting.get().filter(|greeting| greeting.era == mcp::Era::Handshake)
        {
            headers.insert(VERSION, headers::encode(&greeting.revision));
        }
    }

    fn session(&self, link: &Link) -> Option<&[u8]> {
        let has_one =
            link.greeting.get().is_some_and(|greeting| greeting.era == mcp::Era::Handshake);
        self.session.get().filter(|_| has_one).map(|id| &id[..])
    }
}

fn add_mirrors(request: &mut Draft, headers: &mut HeaderMap) {
    let method = request.text(&["method"]).unwrap_or_default().into_owned();
    let key = match mcp::Method::parse(&method) {
        Some(mcp::Method::ReadResource) => Some("uri"),
        Some(known) if known.is_about_a_task() => Some("taskId"),
        known => known.filter(|known| known.takes_round_trips()).map(|_| "name"),
    };
    if let Some(name) = key.and_then(|key| request.text(&["params", key])) {
        headers.insert(const { HeaderName::from_static(headers::NAME) }, headers::encode(&name));
    }
    headers.insert(const { HeaderName::from_static(headers::METHOD) }, headers::encode(&method));
    headers.insert(VERSION, HeaderValue::from_static(STATELESS_REVISION));
}

impl Stream {
    fn new(events: Option<EventReader>) -> Self {
        Self { events, last_event: None, retry: BRIEFLY }
    }

    /// Passes the next event of a call on to the link, resuming the stream if need be.
    pub(super) async fn read(&mut self, link: &Arc<Link>, number: u64) -> Result<(), BackendError> {
        let cause = match self.read_event(link, Some(number)).await {
            Ok(true) => return Ok(()),
            Ok(false) => BackendError::Interrupted("it closed the stream before the answer".into()),
            Err(cause) => cause,
        };
        let (Wire::Streamable(wire), Some(_), BackendError::Interrupted(_)) =
            (&link.wire, &self.last_event, &cause)
        else {
            return Err(cause);
        };
        self.events = None;
        tokio::time::sleep(self.retry).await;
        let reply = Box::pin(wire.fetch(link, Method::GET, self.last_event.clone())).await;
        let Ok(Body::Events(events)) = reply.map(|reply| reply.body) else { return Err(cause) };
        self.events = Some(events);
        Ok(())
    }

    /// Returns false at the end.
    async fn read_event(
        &mut self,
        link: &Arc<Link>,
        origin: Option<u64>,
    ) -> Result<bool, BackendError> {
        let Some(events) = &mut self.events else { return Ok(false) };
        let Some(event) = events.next().await? else { return Ok(false) };
        if let Some(id) = event.field("id") {
            self.last_event = HeaderValue::from_bytes(id).ok();
        }
        if let Some(millis) =
            event.field("retry").and_then(|text| str::from_utf8(text).ok()?.parse().ok())
        {
            self.retry = Duration::from_millis(millis).clamp(SHORTEST_RETRY, LONGEST_RETRY);
        }
        link.receive(&event.shared_data(), origin);
        Ok(true)
    }

    /// Reads to the end after the answer, so that the connection can be used again.
    pub(super) fn drain(self, link: &Arc<Link>) {
        let Some(mut events) = self.events else { return };
        if !matches!(futures_util::FutureExt::now_or_never(events.next()), Some(Ok(None))) {
            link.spawn(async move { _ = tokio::time::timeout(BRIEFLY, events.next()).await });
        }
    }
}
