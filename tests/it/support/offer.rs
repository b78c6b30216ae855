//! A server of both eras whose results the test writes down, and may change while it runs.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Answer, Peer};

#[derive(Clone)]
pub struct Offer {
    pub peer: Peer,
    /// The result of each method, or of `"METHOD CURSOR"` or `"METHOD URI"`.
    results: Arc<Mutex<Value>>,
}

/// The `key` of each entry of a list.
pub fn names<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap()).collect()
}

impl Offer {
    pub async fn start(results: Value) -> Self {
        Self::on(Peer::start(None).await, results)
    }

    /// A call that has no result here is answered with its own `params`.
    pub fn on(peer: Peer, results: Value) -> Self {
        let offer = Self { peer, results: Arc::new(Mutex::new(results)) };
        let results = offer.results.clone();
        offer.peer.answers(move |seen| {
            let (results, params) = (results.lock(), &seen.json["params"]);
            let Some(method) = seen.json["method"].as_str().filter(|_| !seen.json["id"].is_null()) else {
                return Answer::status(if seen.method == "GET" { 405 } else { 202 });
            };
            let detail = params["cursor"].as_str().or(params["uri"].as_str());
            let result = match (method, &results[detail.map_or(method.to_owned(), |detail| format!("{method} {detail}"))]) {
                ("initialize" | "server/discover", _) => json!({
                    "protocolVersion": "2025-11-25",
                    "supportedVersions": ["2026-07-28"],
                    "capabilities": { "tools": {}, "prompts": {}, "resources": {}, "extensions": { "io.modelcontextprotocol/ui": {} } },
                    "instructions": results["instructions"],
                }),
                (_, Value::Null) if method.ends_with("/list") => {
                    let key = method.trim_end_matches("/list").replace("s/templates", "Templates");
                    json!({ key: [] })
                }
                (_, Value::Null) => json!({ "got": params.to_string() }),
                (_, result) => result.clone(),
            };
            Answer::result(seen, result)
        });
        offer
    }

    pub fn url(&self) -> String {
        format!("url = '{}/mcp'", self.peer.origin)
    }

    pub fn change(&self, pointer: &str, value: Value) {
        *self.results.lock().pointer_mut(pointer).unwrap() = value;
    }

    /// The `params` of the requests with this method since the last look.
    pub fn asked(&self, method: &str) -> Vec<Value> {
        let seen = self.peer.take_seen().into_iter().filter(|seen| seen.json["method"] == method);
        seen.map(|mut seen| seen.json["params"].take()).collect()
    }
}
