//! The wire format of MCP, for every revision. No I/O.

pub mod answer;
pub mod apps;
mod draft;
pub mod era;
pub mod error;
mod fingerprint;
pub mod headers;
pub mod json;
mod message;
mod method;
mod params;
pub mod sse;

pub use draft::Draft;
pub use era::{Era, Greeting, HANDSHAKE_REVISION, LogLevel, STATELESS_REVISION, meta};
pub use fingerprint::{Fingerprint, sole_reading};
pub use message::{Malformed, Message, Span, is_variant_of};
pub use method::Method;
pub use params::Param;

mod strings;
#[cfg(test)]
mod tests;
