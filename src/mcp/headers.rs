//! The headers that mirror a message's body. One that is present must match, in any revision.

use std::borrow::Cow;

use base64::prelude::*;
use http::HeaderValue;

use super::{Message, Method, STATELESS_REVISION, error};

pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const SESSION: &str = "mcp-session-id";
pub const PARAM_PREFIX: &str = "mcp-param-";

#[derive(Clone, Copy, Debug, Default)]
pub struct Mirrors<'a> {
    pub version: Option<&'a [u8]>,
    pub method: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the {0} header does not match the body")]
    Differs(&'static str),
    #[error("the {0} header is required from protocol revision 2026-07-28 on")]
    Missing(&'static str),
    #[error("`params._meta` must state the protocol version from revision 2026-07-28 on")]
    NoVersionInBody,
}

impl Mismatch {
    pub fn code(&self) -> i32 {
        match self {
            Self::NoVersionInBody => error::INVALID_PARAMS,
            _ => error::HEADER_MISMATCH,
        }
    }
}

impl Mirrors<'_> {
    /// Whether header or body claim a revision without a handshake. Revisions sort as text.
    pub fn is_stateless(&self, message: &Message<'_>) -> bool {
        let in_body = message.version.as_deref().map(str::as_bytes);
        (message.known != Some(Method::Initialize) || in_body.is_some())
            && self.version.max(in_body) >= Some(STATELESS_REVISION.as_bytes())
    }

    pub fn verify(&self, message: &Message<'_>) -> Result<(), Mismatch> {
        // Notifications have no required headers.
        let required = message.is_request() && self.is_stateless(message);
        let compare = |header, sent: Option<&[u8]>, in_body: Option<&str>, required| match sent {
            Some(sent) if Some(sent) != in_body.map(str::as_bytes) => {
                Err(Mismatch::Differs(header))
            }
            None if required => Err(Mismatch::Missing(header)),
            _ => Ok(()),
        };
        match &message.version {
            Some(version) => {
                compare("MCP-Protocol-Version", self.version, Some(version), required)?
            }
            None if required => return Err(Mismatch::NoVersionInBody),
            None => {}
        }
        compare("Mcp-Method", self.method, message.method.as_deref(), required)?;
        let name = self.name.map(|name| decode(name).ok_or(Mismatch::Differs("Mcp-Name")));
        let is_named = message
            .known
            .is_some_and(|m| m.takes_round_trips() || m.is_about_a_task() && !m.needs_handshake());
        compare("Mcp-Name", name.transpose()?.as_deref(), message.name(), required && is_named)
    }
}

/// `text` as the value of a header that mirrors it.
pub fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    let encoded = || format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).try_into();
    if is_plain { text.try_into() } else { encoded() }.expect("both are printable ASCII")
}

pub fn decode(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match value.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok().map(Cow::Owned),
        None => value.is_ascii().then_some(Cow::Borrowed(value)),
    }
}
