//! The wire format of MCP, for every revision from 2025-03-26 on. No I/O.

pub mod answer;
pub mod error;
pub mod headers;
pub mod json;
mod message;
mod method;
pub mod sse;

pub use message::{Malformed, Message, Span, is_variant_of};
pub use method::Method;

/// The first revision without a handshake, in which each request mirrors its body in headers.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// The last revision with a handshake.
pub const HANDSHAKE_REVISION: &str = "2025-11-25";
/// Where a stateless request states its revision, in `params._meta`.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

#[cfg(test)]
mod tests;
