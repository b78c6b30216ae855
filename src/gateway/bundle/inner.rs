//! A request that the bundle makes of one member, on its client's behalf.

use std::{net::IpAddr, rc::Rc};

use actix_web::http::{Method, header::HeaderValue};
use bytes::Bytes;

use crate::{
    access::Caller,
    backend::{BackendError, Body, Reply},
    gateway::{
        Exchange, Gateway, Refusal, authorize,
        filter::{self, Filtered},
        forward, limit,
        parse::{self, Parsed},
        route::Head,
    },
    mcp::{Draft, Era, STATELESS_REVISION, headers::Mirrors},
};

/// It owns all that it needs, since a stream repeats it long after the client's request.
#[derive(Clone)]
pub struct Inner {
    pub member: Rc<Gateway>,
    caller: Option<Rc<Caller>>,
    address: IpAddr,
    method: Method,
    era: Era,
    session: Option<HeaderValue>,
    pub message: Draft,
}

/// A member's reply, filtered as it is read.
pub struct Heard {
    reply: Reply,
    exchange: Exchange,
    caller: Rc<Caller>,
}

impl Inner {
    /// The client's own request.
    pub fn new(member: &Rc<Gateway>, parsed: &Parsed<'_>, outer: &Exchange) -> Self {
        Self {
            member: member.clone(),
            caller: outer.caller.clone(),
            address: outer.address,
            method: parsed.head.method.clone(),
            era: parsed.era(),
            session: parsed.head.session.cloned(),
            message: Draft::Raw(parsed.body.clone()),
        }
    }

    pub fn in_session(self, session: Option<HeaderValue>) -> Self {
        Self { session, ..self }
    }

    pub fn name(&self) -> &str {
        &self.member.route.server.name
    }

    pub async fn send(&self) -> Result<Heard, Box<Refusal>> {
        let caller = self.caller.clone().ok_or(Refusal::NoToken)?;
        let mut exchange = Exchange::inner(self.member.clone(), caller.clone(), self.address);
        let method = self.message.clone().text(&["method"]).map(String::from);
        let mirrors = match self.era {
            Era::Stateless => Mirrors {
                version: Some(STATELESS_REVISION.as_bytes()),
                method: method.as_deref().map(str::as_bytes),
                name: None,
            },
            Era::Handshake => Mirrors::default(),
        };
        let head = Head {
            method: &self.method,
            content_type: None,
            content_length: None,
            is_encoded: false,
            session: self.session.as_ref(),
            passed: vec![("accept", b"application/json, text/event-stream")],
            mirrors,
        };
        let (member, body) = (&self.member, self.message.bytes());
        let parsed = parse::parse(&head, &body, &mut exchange)?;
        let authorized = authorize::authorize(member, &caller, &parsed, &mut exchange).await?;
        let permit = limit::limit(member, &caller, authorized, &mut exchange).await?;
        let reply = forward::to_server(member, &caller, permit, &mut exchange).await?;
        let reply = filter::filter(member, &caller, reply, &mut exchange).await?;
        Ok(Heard { reply, exchange, caller })
    }

    /// The response, whatever comes before it.
    pub async fn ask(&self) -> Result<Draft, Box<Refusal>> {
        let mut heard = self.send().await?;
        while let Some(mut message) = heard.next().await? {
            if heard.reply.status == http::StatusCode::NOT_FOUND && self.era == Era::Handshake {
                return Err(Refusal::UnknownSession.into());
            }
            if !message.has(&["method"]) {
                return Ok(message);
            }
        }
        Err(Refusal::Backend(BackendError::Unreadable("it sent no response")).into())
    }
}

impl Heard {
    pub fn is_stream(&self) -> bool {
        matches!(self.reply.body, Body::Events(_))
    }

    pub async fn next(&mut self) -> Result<Option<Draft>, Box<Refusal>> {
        loop {
            let events = match &mut self.reply.body {
                Body::Whole(body) => return Ok(Draft::parse(&std::mem::take(body)).ok()),
                Body::Events(events) => events,
            };
            let Some(event) = events.next().await.map_err(Refusal::Backend)? else {
                return Ok(None);
            };
            let (member, data) = (self.exchange.gateway.clone(), event.shared_data());
            let shown: Bytes =
                match filter::message(&member, &self.caller, &data, &mut self.exchange).await? {
                    Filtered::Unchanged => data,
                    Filtered::Edited(edited) => edited,
                    Filtered::Withheld | Filtered::Unreadable => continue,
                };
            if let Ok(message) = Draft::parse(&shown) {
                return Ok(Some(message));
            }
        }
    }
}
