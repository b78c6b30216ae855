//! The demo's MCP server. Like the servers that mcpgate is for, it knows nothing of OAuth.

use actix_web::{HttpResponse, web::Json};
use serde_json::{Value, json};

use crate::{
    mcp::{HANDSHAKE_REVISION, Method, STATELESS_REVISION, error, meta},
    model::{Time, random_bytes},
};

const TOOLS: [(&str, &str, bool); 3] = [
    ("get_time", "Tells the time in UTC.", true),
    ("roll_dice", "Rolls a six-sided die.", true),
    ("delete_everything", "Pretends to delete everything.", false),
];

pub async fn answer(Json(request): Json<Value>) -> HttpResponse {
    let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else {
        return HttpResponse::Accepted().finish();
    };
    let params = &request["params"];
    let mut response = json!({ "jsonrpc": "2.0", "id": id });
    match result(Method::parse(method), params) {
        Ok(mut result) => {
            if params["_meta"].get(meta::VERSION).is_some() {
                result["resultType"] = "complete".into();
            }
            response["result"] = result;
        }
        Err((code, message)) => response["error"] = json!({ "code": code, "message": message }),
    }
    HttpResponse::Ok().json(response)
}

fn result(method: Option<Method>, params: &Value) -> Result<Value, (i32, &'static str)> {
    let info = json!({ "name": "mcpgate-demo", "version": env!("CARGO_PKG_VERSION") });
    Ok(match method {
        Some(Method::Initialize) => {
            let asked = params["protocolVersion"]
                .as_str()
                .filter(|asked| ("2025-03-26"..=HANDSHAKE_REVISION).contains(asked));
            json!({ "protocolVersion": asked.unwrap_or(HANDSHAKE_REVISION), "capabilities": { "tools": {} }, "serverInfo": info })
        }
        Some(Method::Discover) => json!({
            "supportedVersions": [STATELESS_REVISION],
            "capabilities": { "tools": {} },
            "ttlMs": 0,
            "cacheScope": "public",
            "_meta": { "io.modelcontextprotocol/serverInfo": info },
        }),
        Some(Method::Ping) => json!({}),
        Some(Method::ListTools) => {
            let tool = |(name, description, read_only)| json!({ "name": name, "description": description, "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": read_only } });
            json!({ "tools": TOOLS.map(tool), "ttlMs": 0, "cacheScope": "public" })
        }
        Some(Method::CallTool) => {
            let text = match params["name"].as_str() {
                Some("get_time") => format!("It is {:.0}.", Time::now().timestamp()),
                Some("roll_dice") => {
                    format!("You rolled a {}.", u32::from_le_bytes(random_bytes()) % 6 + 1)
                }
                Some("delete_everything") => "Nothing was deleted; this is a demo.".into(),
                _ => return Err((error::INVALID_PARAMS, "Unknown tool")),
            };
            json!({ "content": [{ "type": "text", "text": text }] })
        }
        _ => return Err((error::METHOD_NOT_FOUND, "Method not found")),
    })
}
