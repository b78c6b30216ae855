//! Which tools a server has: what `tool.*` in a rule reads, what tells a real name from an invented
//! one, and which arguments go into headers. It learns from its own requests and from the lists
//! that pass by.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::{Backend, BackendError, Behalf};
use crate::mcp::{
    Method, Param,
    answer::{Hints, Item},
};

pub const MAX_TOOLS: usize = 50_000;
const LONGEST_NAME: usize = 256;
const FRESH_FOR: Duration = Duration::from_secs(30);
/// How often an unknown name, or a failure, may cause a new request.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub hints: Hints,
    pub(super) params: Vec<Param>,
}

#[derive(Default)]
pub struct Catalogue {
    state: RwLock<State>,
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    tools: HashMap<String, Tool>,
    /// `None` if the server was never asked, or has announced a change since.
    asked_at: Option<Instant>,
    failure: Option<BackendError>,
}

impl Catalogue {
    /// `listed` are the tools in `message`.
    pub fn learn(&self, message: &[u8], listed: &[Item<'_>]) {
        let state = self.state.read();
        let news = listed.iter().filter_map(|item| {
            let name = item.name.as_deref().filter(|name| name.len() <= LONGEST_NAME)?;
            let tool =
                Tool { hints: item.hints, params: Param::of_tool(&message[item.range.clone()]) };
            (state.tools.get(name) != Some(&tool)).then(|| (name.to_owned(), tool))
        });
        let news: Vec<_> = news.collect();
        drop(state);
        if !news.is_empty() {
            // The other tools are kept: some servers show a tool only within a session.
            let mut state = self.state.write();
            if state.tools.len() > MAX_TOOLS {
                *state = State::default();
            }
            state.tools.extend(news);
        }
    }

    /// For when the server says that its tools have changed.
    pub fn expire(&self) {
        self.state.write().asked_at = None;
    }

    pub(super) fn known(&self, name: &str) -> Option<Tool> {
        self.state.read().tools.get(name).cloned()
    }

    /// The tool, if the server need not be asked again yet.
    pub fn fresh(&self, name: &str) -> Option<Tool> {
        let state = self.state.read();
        state
            .tools
            .get(name)
            .filter(|_| state.asked_at.is_some_and(|time| time.elapsed() < FRESH_FOR))
            .cloned()
    }
}

impl Backend {
    /// A tool, or `None` if the server does not list it. While the server cannot be asked, what it
    /// said last stands.
    pub async fn tool(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        name: &str,
    ) -> Result<Option<Tool>, BackendError> {
        let catalogue = &self.catalogue;
        if let Some(tool) = catalogue.fresh(name) {
            return Ok(Some(tool));
        }
        let asked_at = catalogue.state.read().asked_at;
        // Where each user has a process or an account, one's failure says nothing of another's.
        let is_personal = self.server.program().is_some() || self.server.needs_connection();
        let turn = match catalogue.known(name) {
            // One caller renews an aged catalogue, and the others go on with it.
            Some(_) if asked_at.is_some() => catalogue.asking.try_lock().ok(),
            None if asked_at.is_some_and(|time| time.elapsed() < COOLDOWN) => None,
            _ => {
                if self.server.program().is_some() {
                    // A slow start is waited for here, where it holds up nobody else.
                    Box::pin(self.link_for(behalf)).await?;
                }
                Some(catalogue.asking.lock().await)
            }
        };
        if turn.is_some() && catalogue.state.read().asked_at == asked_at {
            let failure = Box::pin(self.list(behalf, Method::ListTools)).await.err();
            if let Some(failure) = failure.clone().filter(|_| is_personal) {
                return catalogue.known(name).map(Some).ok_or(failure);
            }
            let mut state = catalogue.state.write();
            (state.failure, state.asked_at) = (failure, Some(Instant::now()));
        }
        let state = catalogue.state.read();
        match (state.tools.get(name), &state.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (known, _) => Ok(known.cloned()),
        }
    }
}
