//! Route: is this request for us, and which of its headers exist for the later stages?

use actix_web::{
    HttpRequest,
    http::{Method, header::HeaderValue},
};

use super::{Exchange, Gateway, Refusal};
use crate::{
    config::{Config, is_loopback},
    mcp::headers::{self, Mirrors},
};

/// The client's `Authorization` header.
pub struct Token<'r>(Option<&'r HeaderValue>);

impl<'r> Token<'r> {
    pub fn into_header(self) -> Option<&'r [u8]> {
        self.0.map(HeaderValue::as_bytes)
    }
}

/// The allowlist: a header that is not here can reach no server.
pub struct Head<'r> {
    pub method: &'r Method,
    pub content_type: Option<&'r HeaderValue>,
    pub content_length: Option<&'r HeaderValue>,
    pub is_encoded: bool,
    pub session: Option<&'r HeaderValue>,
    pub mirrors: Mirrors<'r>,
    /// Those that go on as they are.
    pub passed: Vec<(&'r str, &'r [u8])>,
}

pub fn route<'r>(
    gateway: &Gateway,
    request: &'r HttpRequest,
    exchange: &mut Exchange,
) -> Result<(Token<'r>, Head<'r>), Box<Refusal>> {
    let config = &gateway.app.config;
    let (mut host, mut origin, mut token) = (None, None, None);
    let (mut content_type, mut content_length, mut session) = (None, None, None);
    let (mut version, mut method, mut name) = (None, None, None);
    let (mut is_encoded, mut passed) = (false, Vec::with_capacity(4));
    for (header, value) in request.headers() {
        let slot = match header.as_str() {
            "host" => &mut host,
            "origin" => &mut origin,
            "authorization" => &mut token,
            "content-type" => &mut content_type,
            "content-length" => &mut content_length,
            headers::SESSION => &mut session,
            headers::VERSION => &mut version,
            headers::METHOD => &mut method,
            headers::NAME => &mut name,
            "content-encoding" => {
                is_encoded |= !value.as_bytes().eq_ignore_ascii_case(b"identity");
                continue;
            }
            "accept" | "last-event-id" | "traceparent" | "tracestate" => {
                passed.push((header.as_str(), value.as_bytes()));
                continue;
            }
            other if other.starts_with(headers::PARAM_PREFIX) => {
                if passed.iter().any(|(seen, _)| *seen == other) {
                    return Err(Refusal::RepeatedHeader(other.to_owned()).into());
                }
                passed.push((header.as_str(), value.as_bytes()));
                continue;
            }
            _ => continue,
        };
        if slot.replace(value).is_some() {
            return Err(Refusal::RepeatedHeader(header.to_string()).into());
        }
    }

    host.and_then(|host| config.site.origin_for_host(host.to_str().ok()?))
        .ok_or(Refusal::WrongHost)?;
    if let Some(origin) = origin {
        if !origin.to_str().is_ok_and(|origin| allows_origin(config, origin)) {
            return Err(Refusal::WrongOrigin(
                String::from_utf8_lossy(origin.as_bytes()).into_owned(),
            )
            .into());
        }
        exchange.origin = Some(origin.clone());
    }
    let [version, method, name] =
        [version, method, name].map(|value| value.map(HeaderValue::as_bytes));
    let mirrors = Mirrors { version, method, name };
    let head = Head {
        method: request.method(),
        content_type,
        content_length,
        is_encoded,
        session,
        mirrors,
        passed,
    };
    Ok((Token(token), head))
}

fn allows_origin(config: &Config, origin: &str) -> bool {
    config.site.is_own_origin(origin)
        || config.allowed_origins.iter().any(|allowed| allowed == origin)
        || config.site.is_loopback && url::Url::parse(origin).is_ok_and(|url| is_loopback(&url))
}
