//! Which tools a server has, and their annotations: what `tool.*` in a rule reads, and what tells a
//! real name from an invented one. It learns from its own requests and from the lists that pass by.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::{Backend, BackendError};
use crate::{
    mcp::{
        Method,
        answer::{Hints, Item},
    },
    outbound::Pool,
};

pub const MAX_TOOLS: usize = 50_000;
const LONGEST_NAME: usize = 256;
const FRESH_FOR: Duration = Duration::from_secs(30);
/// How often an unknown name, or a failure, may cause a new request.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Catalogue {
    state: RwLock<State>,
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    tools: HashMap<String, Hints>,
    /// `None` if the server was never asked, or has announced a change since.
    asked_at: Option<Instant>,
    failure: Option<BackendError>,
}

impl Catalogue {
    pub fn learn(&self, listed: &[Item<'_>]) {
        let tools = || listed.iter().filter_map(|item| Some((item.name.as_deref()?, item.hints)));
        let state = self.state.read();
        if tools().any(|(name, hints)| state.tools.get(name) != Some(&hints)) {
            drop(state);
            self.state.write().add(tools().map(|(name, hints)| (name.to_owned(), hints)));
        }
    }

    /// For when the server says that its tools have changed.
    pub fn expire(&self) {
        self.state.write().asked_at = None;
    }
}

impl State {
    /// Keeps the other tools: some servers show a tool only within a session.
    fn add(&mut self, tools: impl Iterator<Item = (String, Hints)>) {
        if self.tools.len() > MAX_TOOLS {
            self.tools.clear();
            self.asked_at = None;
        }
        self.tools.extend(tools.filter(|(name, _)| name.len() <= LONGEST_NAME));
    }
}

impl Backend {
    /// A tool's annotations, or `None` if the server does not list it. While the server cannot be
    /// asked, what it said last stands.
    pub async fn tool(&self, pool: &Pool, name: &str) -> Result<Option<Hints>, BackendError> {
        let catalogue = &self.catalogue;
        let (known, asked_at) = {
            let state = catalogue.state.read();
            (state.tools.get(name).copied(), state.asked_at)
        };
        let age = asked_at.map_or(Duration::MAX, |time| time.elapsed());
        let turn = match known {
            Some(_) if age < FRESH_FOR => return Ok(known),
            // One caller renews an aged catalogue, and the others go on with it.
            Some(_) if asked_at.is_some() => catalogue.asking.try_lock().ok(),
            None if age < COOLDOWN => None,
            _ => Some(catalogue.asking.lock().await),
        };
        if turn.is_some() && catalogue.state.read().asked_at == asked_at {
            let listed = Box::pin(self.list(pool, Method::ListTools)).await;
            let mut state = catalogue.state.write();
            state.failure = listed.map(|tools| state.add(tools.into_iter())).err();
            state.asked_at = Some(Instant::now());
        }
        let state = catalogue.state.read();
        match (state.tools.get(name), &state.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (known, _) => Ok(known.copied()),
        }
    }
}
