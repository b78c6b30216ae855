//! Which tools or prompts a server has: what `tool.*` in a rule reads, what tells a real name from
//! an invented one, and what pins, Apps and bundles go by. It learns from its own requests and from
//! the lists that pass by.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::{Backend, BackendError, Behalf};
use crate::{
    mcp::{
        Fingerprint, Method, Param,
        answer::{Hints, Item},
        apps::ToolUi,
    },
    model::{Target, TargetKind},
};

pub const MAX_ENTRIES: usize = 50_000;
const LONGEST_NAME: usize = 256;
const FRESH_FOR: Duration = Duration::from_secs(30);
const FRESH_WHEN_PINNED_FOR: Duration = Duration::from_secs(5);
/// How often an unknown name, or a failure, may cause a new request.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub hints: Hints,
    pub ui: ToolUi,
    /// Only taken of a server that is pinned.
    pub fingerprint: Option<Fingerprint>,
    pub(super) params: Vec<Param>,
}

#[derive(Default)]
pub struct Catalogue {
    state: RwLock<State>,
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    entries: HashMap<String, Arc<Entry>>,
    /// `None` if the server was never asked, or has announced a change since.
    asked_at: Option<Instant>,
    failure: Option<BackendError>,
    is_pinned: bool,
}

impl State {
    fn is_fresh(&self) -> bool {
        let lifetime = if self.is_pinned { FRESH_WHEN_PINNED_FOR } else { FRESH_FOR };
        self.asked_at.is_some_and(|time| time.elapsed() < lifetime)
    }
}

impl Catalogue {
    /// `listed` are the entries in `message`.
    pub fn learn(&self, message: &[u8], listed: &[Item<'_>]) {
        let state = self.state.read();
        let news = listed.iter().filter_map(|item| {
            let name = item.name.as_deref().filter(|name| name.len() <= LONGEST_NAME)?;
            let (definition, known) = (&message[item.range.clone()], state.entries.get(name));
            // A server may tell only the clients that show Apps, and the link must hold for all.
            let ui = item
                .meta
                .clone()
                .map(|meta| ToolUi::read(&message[meta]))
                .filter(|ui| *ui != ToolUi::default());
            let entry = Entry {
                hints: item.hints,
                ui: ui.or_else(|| Some(known?.ui.clone())).unwrap_or_default(),
                fingerprint: state.is_pinned.then(|| Fingerprint::of_json(definition)).flatten(),
                params: Param::of_tool(definition),
            };
            known.is_none_or(|known| **known != entry).then(|| (name.to_owned(), Arc::new(entry)))
        });
        let news: Vec<_> = news.collect();
        drop(state);
        if !news.is_empty() {
            // The others are kept: some servers show a tool only within a session.
            let mut state = self.state.write();
            if state.entries.len() > MAX_ENTRIES {
                *state = State { is_pinned: state.is_pinned, ..State::default() };
            }
            state.entries.extend(news);
        }
    }

    /// For when the server says that its list has changed.
    pub fn expire(&self) {
        self.state.write().asked_at = None;
    }

    /// Starts afresh if the pins are new or gone.
    pub fn set_pinned(&self, is_pinned: bool) {
        let mut state = self.state.write();
        if state.is_pinned != is_pinned {
            *state = State { is_pinned, ..State::default() };
        }
    }

    pub fn known(&self, name: &str) -> Option<Arc<Entry>> {
        self.state.read().entries.get(name).cloned()
    }

    /// The entry, if the server need not be asked again yet.
    pub fn fresh(&self, name: &str) -> Option<Arc<Entry>> {
        let state = self.state.read();
        state.entries.get(name).filter(|_| state.is_fresh()).cloned()
    }

    pub fn is_fresh(&self) -> bool {
        let state = self.state.read();
        state.is_fresh() && state.failure.is_none()
    }

    /// The tools whose template a server might take `uri` for.
    pub fn linking_to(&self, uri: Target<'_>) -> Vec<(String, Arc<Entry>)> {
        let links =
            |entry: &Entry| entry.ui.templates.iter().any(|template| uri.may_mean(template));
        let state = self.state.read();
        state
            .entries
            .iter()
            .filter(|(_, entry)| links(entry))
            .map(|(name, entry)| (name.clone(), entry.clone()))
            .collect()
    }

    pub fn has_apps(&self) -> bool {
        self.state.read().entries.values().any(|entry| !entry.ui.templates.is_empty())
    }
}

impl Backend {
    /// Of prompts, or otherwise of tools.
    pub fn catalogue(&self, kind: TargetKind) -> &Catalogue {
        &self.catalogues[usize::from(kind == TargetKind::Prompt)]
    }

    /// A tool or a prompt, or `None` if the server does not list it. While the server cannot be
    /// asked, what it said last stands.
    pub async fn entry(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        Target { kind, name }: Target<'_>,
    ) -> Result<Option<Arc<Entry>>, BackendError> {
        let catalogue = self.catalogue(kind);
        if let Some(entry) = catalogue.fresh(name) {
            return Ok(Some(entry));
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
            let method =
                if kind == TargetKind::Prompt { Method::ListPrompts } else { Method::ListTools };
            let failure = Box::pin(self.list(behalf, method)).await.err();
            if let Some(failure) = failure.clone().filter(|_| is_personal) {
                return catalogue.known(name).map(Some).ok_or(failure);
            }
            let mut state = catalogue.state.write();
            (state.failure, state.asked_at) = (failure, Some(Instant::now()));
        }
        let state = catalogue.state.read();
        match (state.entries.get(name), &state.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (known, _) => Ok(known.cloned()),
        }
    }
}
