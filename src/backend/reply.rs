//! What comes back, in the shape of Streamable HTTP, whatever the server speaks.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{StreamExt, stream::LocalBoxStream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;

use super::BackendError;
use crate::{
    mcp::{
        Draft,
        answer::Answer,
        sse::{self, Event, EventTooLarge, Splitter},
    },
    outbound,
};

/// How many events may come before the answer to a handshake.
const MAX_PEEKED: usize = 16;

pub struct Reply<E = Events> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// A session that the server or the gateway names. Unlike a header it may hold any bytes.
    pub session: Option<Bytes>,
    pub body: Body<E>,
}

pub enum Body<E = Events> {
    Whole(Bytes),
    Events(E),
}

pub enum Events {
    /// The server's own, byte for byte.
    Read(EventReader),
    Made(LocalBoxStream<'static, Result<Event, BackendError>>),
}

impl<E> Reply<E> {
    pub fn empty(status: StatusCode) -> Self {
        Self { status, headers: HeaderMap::new(), session: None, body: Body::Whole(Bytes::new()) }
    }
}

impl Reply {
    pub fn accepted() -> Self {
        Self::empty(StatusCode::ACCEPTED)
    }

    pub fn json(status: StatusCode, message: &Draft) -> Self {
        Self::of("application/json", status, Body::Whole(message.bytes()))
    }

    pub fn stream(events: LocalBoxStream<'static, Result<Event, BackendError>>) -> Self {
        Self::of(sse::MEDIA_TYPE, StatusCode::OK, Body::Events(Events::Made(events)))
    }

    fn of(media_type: &'static str, status: StatusCode, body: Body) -> Self {
        let mut reply = Self { body, ..Self::empty(status) };
        reply.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        reply
    }
}

impl Reply<EventReader> {
    /// The JSON-RPC response, or whatever else the body is. A stream keeps its events.
    pub(super) async fn peek(&mut self) -> Result<Bytes, BackendError> {
        let reader = match &mut self.body {
            Body::Whole(bytes) => return Ok(bytes.clone()),
            Body::Events(reader) => reader,
        };
        while reader.peeked.len() < MAX_PEEKED
            && let Some(event) = reader.read().await?
        {
            let data = event.shared_data();
            reader.peeked.push_back(event);
            if Answer::scan(&data).is_ok_and(|answer| answer.is_response()) {
                return Ok(data);
            }
        }
        Ok(Bytes::new())
    }
}

impl From<Reply<EventReader>> for Reply {
    fn from(Reply { status, headers, session, body }: Reply<EventReader>) -> Self {
        let body = match body {
            Body::Whole(bytes) => Body::Whole(bytes),
            Body::Events(reader) => Body::Events(Events::Read(reader)),
        };
        Self { status, headers, session, body }
    }
}

impl Events {
    /// The next whole event. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Event>, BackendError> {
        match self {
            Self::Read(reader) => reader.next().await,
            Self::Made(events) => events.next().await.transpose(),
        }
    }

    /// The next event, if it came whole with the last one. A fault is left for [`Self::next`].
    pub fn already_read(&mut self) -> Option<Event> {
        let Self::Read(reader) = self else { return None };
        reader.peeked.pop_front().or_else(|| reader.splitter.next_event().ok()?)
    }
}

pub struct EventReader {
    source: outbound::Answer,
    splitter: Splitter,
    peeked: VecDeque<Event>,
}

impl EventReader {
    pub(super) fn new(source: outbound::Answer, max_event: usize) -> Self {
        Self { source, splitter: Splitter::new(max_event), peeked: VecDeque::new() }
    }

    /// An unfinished event at the end is dropped, as a client would drop it.
    pub(super) async fn next(&mut self) -> Result<Option<Event>, BackendError> {
        match self.peeked.pop_front() {
            Some(event) => Ok(Some(event)),
            None => self.read().await,
        }
    }

    async fn read(&mut self) -> Result<Option<Event>, BackendError> {
        loop {
            if let Some(event) =
                self.splitter.next_event().map_err(|EventTooLarge| BackendError::TooLarge)?
            {
                return Ok(Some(event));
            }
            let Some(frame) = self.source.frame().await else { return Ok(None) };
            let frame =
                frame.map_err(|error| BackendError::Interrupted(outbound::root_cause(&error)))?;
            self.splitter.push(frame.into_data().unwrap_or_default());
        }
    }
}
