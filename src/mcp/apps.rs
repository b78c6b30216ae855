//! MCP Apps: where a message speaks of a user interface.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Draft;

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
const MEDIA_TYPE: &str = "text/html;profile=mcp-app";
/// Where in a `_meta` a template is named: today, before that, and for ChatGPT.
pub const TEMPLATE_KEYS: [&[&str]; 3] =
    [&["ui", "resourceUri"], &["ui/resourceUri"], &["openai/outputTemplate"]];

/// What a client that can show Apps declares under [`EXTENSION`].
pub fn capability() -> Value {
    json!({ "mimeTypes": [MEDIA_TYPE] })
}

pub fn is_template(uri: &str) -> bool {
    uri.trim_start().get(..3).is_some_and(|scheme| scheme.eq_ignore_ascii_case("ui:"))
}

/// Whether a resource, or its content, is a user interface.
pub fn is_app(resource: &mut Draft) -> bool {
    let is_apps = |media: &str| {
        ["mcp-app", "skybridge"].iter().any(|mark| media.to_ascii_lowercase().contains(mark))
    };
    ["uri", "uriTemplate"]
        .iter()
        .any(|key| resource.text(&[key]).is_some_and(|uri| is_template(&uri)))
        || resource.text(&["mimeType"]).is_some_and(|media| is_apps(&media))
}

/// What a tool's `_meta` says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolUi {
    pub templates: Vec<Arc<str>>,
    pub hidden_from_model: bool,
    pub hidden_from_apps: bool,
}

impl ToolUi {
    pub fn read(meta: &[u8]) -> Self {
        let mut meta = Draft::Raw(Bytes::copy_from_slice(meta));
        let mut templates: Vec<_> =
            TEMPLATE_KEYS.iter().filter_map(|path| Some(Arc::from(meta.text(path)?))).collect();
        templates.dedup();
        let visibility = meta.value(&["ui", "visibility"]);
        let lacks =
            |whom: &str| visibility.as_array().is_some_and(|all| !all.contains(&whom.into()));
        Self { templates, hidden_from_model: lacks("model"), hidden_from_apps: lacks("app") }
    }
}

/// Puts each content block of a tool's or a prompt's result to `keep`, which may also edit it.
pub fn each_block(result: &mut Draft, mut keep: impl FnMut(&mut Draft) -> bool) {
    if let Some(blocks) = result.items(&["content"]) {
        blocks.retain_mut(&mut keep);
    }
    if let Some(messages) = result.items(&["messages"]) {
        messages.retain_mut(|message| message.get(&["content"]).is_none_or(&mut keep));
    }
    // A finished task holds its call's result.
    if let Some(inner) = result.get(&["result"]).and_then(|inner| inner.items(&["content"])) {
        inner.retain_mut(keep);
    }
}
