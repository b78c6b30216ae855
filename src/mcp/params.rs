//! `x-mcp-header`: the arguments of a tool that are mirrored in `Mcp-Param-*` headers.

use http::HeaderName;
use serde_json::Value;

use super::{Draft, headers};

const MARK: &str = "x-mcp-header";
const MAX_PARAMS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub header: HeaderName,
    /// The keys that lead to it from `arguments`.
    path: Vec<String>,
}

impl Param {
    /// Those of a tool, from the JSON of its definition.
    pub fn of_tool(definition: &[u8]) -> Vec<Self> {
        let mut found = Vec::new();
        if memchr::memmem::find(definition, MARK.as_bytes()).is_some() {
            let tool: Value = serde_json::from_slice(definition).unwrap_or_default();
            collect(&tool["inputSchema"], &[], &mut found);
        }
        found
    }

    /// The argument as text, if the request has it.
    pub fn text(&self, request: &mut Draft) -> Option<String> {
        let keys = self.path.iter().map(String::as_str);
        match request.value(&["params", "arguments"].into_iter().chain(keys).collect::<Vec<_>>()) {
            Value::String(text) => Some(text),
            Value::Bool(flag) => Some(flag.to_string()),
            // 42.0 is the integer 42.
            Value::Number(number) => number.as_f64().map(|number| number.to_string()),
            _ => None,
        }
    }
}

fn collect(schema: &Value, path: &[String], found: &mut Vec<Param>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(key)].concat();
        collect(property, &path, found);
        let header = property[MARK].as_str().map(|name| format!("{}{name}", headers::PARAM_PREFIX));
        if let Some(Ok(header)) = header.map(HeaderName::try_from)
            && found.len() < MAX_PARAMS
        {
            found.push(Param { header, path });
        }
    }
}
