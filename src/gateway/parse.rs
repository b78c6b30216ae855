//! Parse: one strict reading of the body, with which the headers must agree.

use std::time::Duration;

use actix_web::{
    HttpRequest,
    dev::Payload,
    http::{Method, header},
};
use bytes::Bytes;

use super::{Exchange, Gateway, Refusal, route::Head};
use crate::{
    mcp::{Era, Message},
    policy::Verb,
    web,
};

const DISCARD_TIMEOUT: Duration = Duration::from_millis(20);

/// A request whose headers and body say the same.
pub struct Parsed<'r> {
    pub head: &'r Head<'r>,
    pub body: &'r Bytes,
    /// Empty for GET and DELETE.
    pub message: Message<'r>,
    _checked: (),
}

impl Parsed<'_> {
    pub fn era(&self) -> Era {
        if self.head.mirrors.is_stateless(&self.message) { Era::Stateless } else { Era::Handshake }
    }

    pub fn verb(&self) -> Verb<'_> {
        match (self.message.known, self.message.method.as_deref(), self.head.method) {
            (Some(method), ..) => Verb::Known(method),
            (None, Some(method), _) => Verb::Unknown(method),
            (.., &Method::GET) => Verb::OpenStream,
            (.., &Method::DELETE) => Verb::EndSession,
            _ => Verb::Response,
        }
    }
}

pub async fn read(
    gateway: &Gateway,
    head: &Head<'_>,
    payload: &mut Payload,
) -> Result<Bytes, Box<Refusal>> {
    match *head.method {
        Method::POST => {}
        Method::GET | Method::DELETE => return Ok(Bytes::new()),
        _ => return Err(Refusal::WrongHttpMethod.into()),
    }
    // The server must not get to decode anything that we did not.
    if head.is_encoded || !head.content_type.is_some_and(|value| is_utf8_json(value.as_bytes())) {
        return Err(Refusal::WrongMediaType.into());
    }
    Ok(web::read_body(payload, head.content_length, gateway.route.server.max_request)
        .await
        .map_err(Refusal::Body)?)
}

/// A connection on which a body goes unread is closed, and a new one costs more than a call.
pub async fn discard(request: &HttpRequest, payload: &mut Payload) {
    let length = request.headers().get(header::CONTENT_LENGTH);
    let reading = web::read_body(payload, length, web::SmallBody::LIMIT);
    _ = tokio::time::timeout(DISCARD_TIMEOUT, reading).await;
}

pub fn parse<'r>(
    head: &'r Head<'r>,
    body: &'r Bytes,
    exchange: &mut Exchange,
) -> Result<Parsed<'r>, Box<Refusal>> {
    let message = match *head.method {
        Method::POST => Message::parse(body).map_err(Refusal::Malformed)?,
        _ => Message::default(),
    };
    let parsed = Parsed { head, body, message, _checked: () };
    exchange.describe(&parsed);
    head.mirrors.verify(&parsed.message).map_err(Refusal::Mismatch)?;
    Ok(parsed)
}

fn is_utf8_json(content_type: &[u8]) -> bool {
    let is_json = |media: mime::Mime| {
        let is_utf8 = |(name, value): (mime::Name<'_>, mime::Name<'_>)| {
            name != mime::CHARSET || value == mime::UTF_8
        };
        media.essence_str() == mime::APPLICATION_JSON.essence_str() && media.params().all(is_utf8)
    };
    content_type == b"application/json"
        || str::from_utf8(content_type).is_ok_and(|text| text.parse().is_ok_and(is_json))
}
