//! The two eras of MCP, and the words in which each says the same things.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Draft;

/// The first revision without a handshake, in which each request mirrors its body in headers.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// The last revision with a handshake.
pub const HANDSHAKE_REVISION: &str = "2025-11-25";
pub const HANDSHAKE_REVISIONS: [&str; 4] =
    ["2024-11-05", "2025-03-26", "2025-06-18", HANDSHAKE_REVISION];

/// The keys of `_meta` that stand in for the handshake.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// Up to 2025-11-25: `initialize` opens a session, in which either side may send requests.
    Handshake,
    /// From 2026-07-28 on: each request stands alone.
    Stateless,
}

impl Era {
    pub fn other(self) -> Self {
        match self {
            Self::Handshake => Self::Stateless,
            Self::Stateless => Self::Handshake,
        }
    }
}

/// The severities of RFC 5424, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl LogLevel {
    pub fn parse(text: &str) -> Option<Self> {
        serde_plain::from_str(text).ok()
    }

    pub fn name(self) -> &'static str {
        serde_variant::to_variant_name(&self).unwrap_or_default()
    }

    /// Whether `notice` is a log message that a client at the level `wanted` is not to get.
    pub fn mutes(wanted: Option<Self>, notice: &mut Draft) -> bool {
        if notice.text(&["method"]).as_deref() != Some("notifications/message") {
            return false;
        }
        let level = notice.text(&["params", "level"]).and_then(|level| Self::parse(&level));
        wanted.is_none_or(|wanted| level.is_some_and(|level| level < wanted))
    }
}

/// The lists that can change: each one's capability, its notification, and its name in a filter.
pub const CHANGING_LISTS: [(&str, &str, &str); 3] = [
    ("tools", "notifications/tools/list_changed", "toolsListChanged"),
    ("prompts", "notifications/prompts/list_changed", "promptsListChanged"),
    ("resources", "notifications/resources/list_changed", "resourcesListChanged"),
];

/// How the gateway names itself, as a client and as a server.
pub fn own_info() -> Value {
    json!({ "name": "mcpgate", "version": env!("CARGO_PKG_VERSION") })
}

/// What a server says of itself, in either era.
#[derive(Clone, Debug)]
pub struct Greeting {
    pub era: Era,
    pub revision: String,
    pub capabilities: Value,
    pub info: Value,
    pub instructions: Option<String>,
}

impl Greeting {
    /// From the result of `initialize` or of `server/discover`.
    pub fn read(era: Era, mut result: Value) -> Option<Self> {
        let (revision, info) = match era {
            Era::Handshake => {
                (result["protocolVersion"].as_str()?.to_owned(), result["serverInfo"].clone())
            }
            Era::Stateless => {
                result["supportedVersions"]
                    .as_array()?
                    .iter()
                    .find(|v| *v == STATELESS_REVISION)?;
                (STATELESS_REVISION.to_owned(), result["_meta"][meta::SERVER].clone())
            }
        };
        let object_or = |value: Value, other| if value.is_object() { value } else { other };
        Some(Self {
            info: object_or(info, own_info()),
            capabilities: object_or(result["capabilities"].take(), json!({})),
            instructions: result["instructions"].as_str().map(str::to_owned),
            era,
            revision,
        })
    }

    pub fn offers(&self, capability: &str, feature: &str) -> bool {
        self.capabilities[capability][feature] == true
    }

    /// The result of `initialize`, for a client that asked for `revision`.
    pub fn initialize_result(&self, revision: &str) -> Value {
        self.result(
            Era::Handshake,
            json!({
                "protocolVersion": revision.min(&self.revision),
                "serverInfo": self.info,
            }),
        )
    }

    pub fn discover_result(&self) -> Value {
        self.result(
            Era::Stateless,
            json!({
                "resultType": "complete",
                "supportedVersions": [STATELESS_REVISION],
                "ttlMs": 0,
                "cacheScope": "private",
                "_meta": { meta::SERVER: self.info },
            }),
        )
    }

    fn result(&self, era: Era, mut result: Value) -> Value {
        result["capabilities"] = self.capabilities.clone();
        if era != self.era {
            without_tasks(&mut result["capabilities"]);
        }
        if let Some(instructions) = &self.instructions {
            result["instructions"] = instructions.as_str().into();
        }
        result
    }
}

/// Each era has tasks of its own kind, which the other cannot follow.
pub fn without_tasks(capabilities: &mut Value) {
    let Some(capabilities) = capabilities.as_object_mut() else { return };
    capabilities.remove("tasks");
    if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
        extensions.remove(TASKS_EXTENSION);
        if extensions.is_empty() {
            capabilities.remove("extensions");
        }
    }
}

/// The capabilities of a client that can do everything, in the words of both eras.
pub fn ablest_client() -> Value {
    json!({
        "elicitation": { "form": {}, "url": {} },
        "sampling": { "context": {}, "tools": {} },
        "roots": { "listChanged": true },
        "tasks": { "list": {}, "cancel": {}, "requests": { "sampling": { "createMessage": {} }, "elicitation": { "create": {} } } },
        "extensions": { super::apps::EXTENSION: super::apps::capability(), TASKS_EXTENSION: {} },
    })
}
