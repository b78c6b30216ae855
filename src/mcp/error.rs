//! JSON-RPC errors. Ours lie outside -32768..-32000, which JSON-RPC and MCP reserve.

use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
/// Before 2026-07-28, which uses [`INVALID_PARAMS`].
pub const RESOURCE_NOT_FOUND: i32 = -32002;
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;
/// In 2025-11-25 alone.
pub const URL_ELICITATION_REQUIRED: i32 = -32042;

pub const UNAUTHENTICATED: i32 = -31401;
pub const DENIED: i32 = -31403;
pub const NOT_CONNECTED: i32 = -31424;
pub const OVER_LIMIT: i32 = -31429;
pub const BAD_BACKEND: i32 = -31502;
pub const UNAVAILABLE: i32 = -31503;
pub const BACKEND_TIMEOUT: i32 = -31504;

/// An error response. `id` is JSON as the request spelled it, so that no digit of it is lost.
pub fn response(id: Option<&str>, code: i32, message: &str, data: &Value) -> String {
    let error = json!({ "code": code, "message": message, "data": data });
    match id {
        Some(id) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#),
        None => format!(r#"{{"jsonrpc":"2.0","error":{error}}}"#),
    }
}
