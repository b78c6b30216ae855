//! What a client has said of itself, and how much of that a server is told.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    config::{Apps, Isolate, Server},
    mcp::{
        Draft, HANDSHAKE_REVISION, apps,
        era::{self, HANDSHAKE_REVISIONS},
    },
    model::{Id, text},
};

/// They travel in the session id, and proxies allow a header 8 KiB.
pub const MAX_CAPABILITIES: usize = 4096;
const LONGEST_NAME: usize = 128;
/// No server's session id begins like this, since a header cannot hold it.
const MARK: u8 = 0;

/// A session that the gateway holds with a client. This is also its id, so any replica can serve it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    #[serde(skip, default = "Id::random")]
    pub(super) id: Id,
    /// The run of the gateway that has its processes.
    #[serde(rename = "r", skip_serializing_if = "Option::is_none")]
    pub(super) instance: Option<Id>,
    #[serde(rename = "v")]
    pub revision: String,
    #[serde(rename = "c")]
    pub(super) capabilities: Value,
    #[serde(rename = "i")]
    pub(super) info: Value,
}

impl Profile {
    /// From the `params` of `initialize`; `None` if the capabilities are too large.
    pub fn read(params: &Value) -> Option<Self> {
        let asked =
            HANDSHAKE_REVISIONS.into_iter().find(|known| params["protocolVersion"] == *known);
        let said =
            |key| text::clip(params["clientInfo"][key].as_str().unwrap_or("unknown"), LONGEST_NAME);
        (params["capabilities"].to_string().len() <= MAX_CAPABILITIES).then(|| Self {
            id: Id::random(),
            instance: None,
            revision: asked.unwrap_or(HANDSHAKE_REVISION).to_owned(),
            capabilities: params["capabilities"].clone(),
            info: json!({ "name": said("name"), "version": said("version") }),
        })
    }

    /// For a client that skips the handshake, as people do with curl.
    pub(super) fn unstated(id: Id) -> Self {
        Self {
            id,
            instance: None,
            revision: HANDSHAKE_REVISION.into(),
            capabilities: json!({}),
            info: era::own_info(),
        }
    }

    pub fn is_one(session: &[u8]) -> bool {
        session.first() == Some(&MARK)
    }

    pub fn to_session(&self) -> Bytes {
        [&[MARK], &self.id.0[..], &serde_json::to_vec(self).unwrap_or_default()].concat().into()
    }

    pub(super) fn id_in(session: &[u8]) -> Option<Id> {
        session.strip_prefix(&[MARK])?.first_chunk().copied().map(Id)
    }

    pub(super) fn of_session(session: &[u8]) -> Option<Self> {
        let rest = serde_json::from_slice(session.get(1 + size_of::<Id>()..)?).ok()?;
        Some(Self { id: Self::id_in(session)?, ..rest })
    }
}

/// The capabilities of a client that reach a server.
#[derive(Debug)]
pub struct Crossing {
    /// For a server with a handshake. Clients that agree in these can share a process.
    pub for_handshake: Value,
    pub for_stateless: Draft,
    /// What the client can be asked when a stateless server needs input.
    pub askable: Value,
}

pub struct Crossings {
    relays_roots: bool,
    shows_apps: bool,
    is_shared: bool,
    has_user_files: bool,
    /// By the JSON of a stateless request, which a client repeats in each.
    known: Cache<String, Arc<Crossing>>,
}

impl Crossings {
    pub fn new(server: &Server) -> Self {
        Self {
            relays_roots: server.program().is_none_or(|program| program.roots),
            is_shared: server.program().is_some_and(|program| program.isolate == Isolate::Shared),
            has_user_files: server.program().is_some_and(|program| {
                program.isolate == Isolate::User && program.has_user_files()
            }),
            shows_apps: !matches!(server.apps, Apps::Off),
            known: Cache::new(256),
        }
    }

    /// For a client with a handshake.
    pub fn of_stated(&self, capabilities: &Value) -> Arc<Crossing> {
        let stated = self.relayed(capabilities);
        self.crossing(stated.clone(), &without_tasks(stated))
    }

    /// `None` unless `json` is an object within the limit.
    pub fn of_request(&self, json: &str) -> Option<Arc<Crossing>> {
        let work_out = || {
            let stated = serde_json::from_str(json).ok().filter(Value::is_object);
            let stated =
                self.relayed(&stated.filter(|_| json.len() <= MAX_CAPABILITIES).ok_or(())?);
            Ok::<_, ()>(self.crossing(without_tasks(stated.clone()), &stated))
        };
        self.known.get_or_insert_with(json, work_out).ok()
    }

    fn relayed(&self, stated: &Value) -> Value {
        let mut kept = stated.as_object().cloned().unwrap_or_default();
        // A client's roots replace the directories that the operator gave the program.
        kept.retain(|name, value| value.is_object() && (self.relays_roots || name != "roots"));
        if let Some(modes) = kept.get_mut("elicitation").filter(|modes| **modes == json!({})) {
            *modes = json!({ "form": {} });
        }
        if let Some(Value::Object(extensions)) =
            kept.get_mut("extensions").filter(|_| !self.shows_apps)
        {
            extensions.remove(apps::EXTENSION);
        }
        kept.into()
    }

    fn crossing(&self, mut for_handshake: Value, for_stateless: &Value) -> Arc<Crossing> {
        // Nothing in a request from such a server says which call, and so which user, it is for.
        if self.is_shared {
            // Everyone is shown the same, and a client that cannot show an App ignores it.
            let apps = json!({ "extensions": { apps::EXTENSION: apps::capability() } });
            for_handshake = if self.shows_apps { apps } else { json!({}) };
        }
        // Two processes would overwrite each other's files, so one is told all that any client can do.
        if self.has_user_files {
            for_handshake = without_tasks(self.relayed(&era::ablest_client()));
        }
        Arc::new(Crossing {
            for_handshake,
            for_stateless: for_stateless.into(),
            askable: for_stateless.clone(),
        })
    }
}

fn without_tasks(mut capabilities: Value) -> Value {
    era::without_tasks(&mut capabilities);
    capabilities
}

/// The capability that a client needs in order to be asked `request`, if it lacks it.
pub fn lacking_for(capabilities: &Value, request: &mut Draft) -> Option<&'static str> {
    let mode = request.text(&["params", "mode"]).map_or("form".into(), String::from);
    let (name, has) = match request.text(&["method"]).as_deref() {
        Some("elicitation/create") => ("elicitation", &capabilities["elicitation"][mode]),
        Some("sampling/createMessage") => ("sampling", &capabilities["sampling"]),
        Some("roots/list") => ("roots", &capabilities["roots"]),
        _ => return None,
    };
    has.is_null().then_some(name)
}
