//! Behind us all users look alike to a server, so its handles are bound to their owner here. The
//! binding is to user, client and server, not to the token, and so outlasts a refresh.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Exchange, Gateway, Refusal, parse::Parsed};
use crate::{
    access::Caller,
    config::Isolate,
    keys::Purpose,
    model::{Digest, Id, Time},
};

pub const REQUEST_STATE_LIFETIME: Duration = Duration::from_hours(1);
const CURSOR_LIFETIME: Duration = Duration::from_hours(24);
pub const TASK_LIFETIME: Duration = Duration::from_hours(24 * 30);

/// What a client holds between the round trips of one call.
#[derive(Serialize, Deserialize)]
pub struct RequestState {
    /// The server's own state, if it had any.
    pub server_state: Option<String>,
    /// Present if the call has paid its quota. It pays for the next round trip, once.
    receipt: Option<Id>,
}

impl RequestState {
    pub fn receipt(&self) -> Option<Digest> {
        self.receipt.map(|id| Digest::of(format!("round trip {id}")))
    }
}

impl Gateway {
    pub(super) fn seal_session(&self, caller: &Caller, session: &[u8]) -> String {
        self.app.keys.seal_repeatably(Purpose::McpSession, &self.session_owner(caller), session)
    }

    /// The session that a request names, unsealed.
    pub(super) fn session_of(
        &self,
        caller: &Caller,
        parsed: &Parsed<'_>,
    ) -> Result<Option<Vec<u8>>, Box<Refusal>> {
        let Some(sealed) = parsed.head.session else { return Ok(None) };
        let opened =
            self.app.keys.open(Purpose::McpSession, &self.session_owner(caller), sealed.as_bytes());
        Ok(Some(opened.ok_or(Refusal::UnknownSession)?))
    }

    /// Within what a task's id is unique. Each user's process may count from one.
    pub(super) fn task_scope(&self, caller: &Caller) -> String {
        let server = &self.route.server;
        match server.program().is_some_and(|program| program.isolate != Isolate::Shared) {
            true => format!("{} {}", server.name, caller.actor().principal.key()),
            false => server.name.clone(),
        }
    }

    /// Where each member's list goes on.
    pub(super) fn seal_cursors(
        &self,
        caller: &Caller,
        exchange: &Exchange,
        cursors: &BTreeMap<String, String>,
    ) -> String {
        self.app.keys.seal_value(
            Purpose::Cursor,
            &self.call_owner(caller, exchange),
            Time::now() + CURSOR_LIFETIME,
            cursors,
        )
    }

    pub(super) fn open_cursors(
        &self,
        caller: &Caller,
        exchange: &Exchange,
        sealed: &str,
    ) -> Option<BTreeMap<String, String>> {
        self.app.keys.open_value(
            Purpose::Cursor,
            &self.call_owner(caller, exchange),
            Time::now(),
            sealed,
        )
    }

    pub(super) fn seal_request_state(
        &self,
        caller: &Caller,
        exchange: &Exchange,
        server_state: Option<&str>,
    ) -> String {
        let state = RequestState {
            server_state: server_state.map(str::to_owned),
            receipt: exchange.has_quota.then(Id::random),
        };
        let expires_at = Time::now() + REQUEST_STATE_LIFETIME;
        self.app.keys.seal_value(
            Purpose::RequestState,
            &self.call_owner(caller, exchange),
            expires_at,
            &state,
        )
    }

    pub(super) fn open_request_state(
        &self,
        caller: &Caller,
        exchange: &Exchange,
        sealed: &str,
    ) -> Option<RequestState> {
        self.app.keys.open_value(
            Purpose::RequestState,
            &self.call_owner(caller, exchange),
            exchange.id.time(),
            sealed,
        )
    }

    fn call_owner(&self, caller: &Caller, exchange: &Exchange) -> Vec<u8> {
        let name = exchange.target.as_ref().map_or("", |(_, name)| name);
        owner(
            caller,
            &[&self.route.server.name, exchange.method.as_deref().unwrap_or_default(), name],
        )
    }

    /// A bundle's session is the same for all its members.
    fn session_owner(&self, caller: &Caller) -> Vec<u8> {
        owner(caller, &[&self.via.as_ref().map_or(&self.route, |via| &via.bundle).server.name])
    }
}

/// Each part follows its length, so no two owners have the same bytes.
fn owner(caller: &Caller, more: &[&str]) -> Vec<u8> {
    let actor = caller.actor();
    let mut owner = Vec::with_capacity(128);
    for part in [actor.principal.key(), &actor.client_id].iter().chain(more) {
        owner.extend_from_slice(&(part.len() as u32).to_be_bytes());
        owner.extend_from_slice(part.as_bytes());
    }
    owner
}
