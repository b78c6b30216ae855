//! A link: the gateway's own conversation with one server, which many calls share.
//!
//! Each request gets a number of ours as its id and progress token, so whatever ids clients choose,
//! a message can only ever come back to the call that it is about.

mod call;
mod dispatch;
mod listen;
mod mailbox;
mod streamable;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

pub use call::Call;
pub use listen::{Interest, Listening};
pub use mailbox::{Ask, Inbox, Incoming, Post, mailbox};
pub use streamable::was_declined;
use wire::Wire;

use super::{BackendError, Catalogue, Credential};
use crate::{
    config::{Isolate, Server},
    mcp::{Draft, Era, Greeting, LogLevel, Method, STATELESS_REVISION, era, meta},
    model::Id,
    outbound::Pool,
};

/// How long a server's question waits for a person's answer.
pub const ASK_LIFETIME: Duration = Duration::from_mins(15);

pub struct Link {
    server: Arc<Server>,
    /// Makes the ids of the server's requests unique among all links.
    id: Id,
    wire: Wire,
    /// For what no caller sends.
    pool: Pool,
    catalogues: Arc<[Catalogue; 2]>,
    /// What the server is told that its client can do, in a handshake and in our own requests.
    declared: Value,
    greeting: OnceLock<Greeting>,
    /// The `serverInfo` in it, as each stateless result repeats it.
    server_info: OnceLock<Draft>,
    state: Mutex<State>,
    /// The resources that the server has been asked to report on.
    subscribed: tokio::sync::Mutex<BTreeSet<String>>,
    is_closed: watch::Sender<bool>,
}

struct State {
    last_number: u64,
    calls: BTreeMap<u64, Pending>,
    listeners: BTreeMap<u64, (Post, Interest)>,
    /// Requests for roots, which servers send before any client is there to be asked.
    backlog: Vec<Ask>,
    open_asks: usize,
    /// The latest, since tokens expire.
    credential: Option<Credential>,
    log_level: Option<LogLevel>,
    used_at: Instant,
    /// It takes no new calls, and closes after its last.
    is_retired: bool,
    ending: Option<(BackendError, Instant)>,
}

struct Pending {
    post: Post,
    takes_asks: bool,
    /// How many of the server's requests its client has yet to answer.
    open_asks: usize,
}

/// What a link is made from, besides its wire.
#[derive(Clone)]
pub struct Setup {
    pub server: Arc<Server>,
    pub pool: Pool,
    pub credential: Option<Credential>,
    pub declared: Value,
    pub catalogues: Arc<[Catalogue; 2]>,
}

impl Link {
    fn new(setup: Setup, wire: Wire) -> Arc<Self> {
        let state = State {
            last_number: 0,
            calls: BTreeMap::new(),
            listeners: BTreeMap::new(),
            backlog: Vec::new(),
            open_asks: 0,
            credential: setup.credential,
            log_level: None,
            used_at: Instant::now(),
            is_retired: false,
            ending: None,
        };
        Arc::new(Self {
            server: setup.server,
            id: Id::random(),
            pool: setup.pool,
            declared: setup.declared,
            catalogues: setup.catalogues,
            greeting: OnceLock::new(),
            server_info: OnceLock::new(),
            state: Mutex::new(state),
            subscribed: tokio::sync::Mutex::default(),
            is_closed: watch::Sender::new(false),
            wire,
        })
    }

    /// Takes note of how the server has answered the handshake, or its discovery.
    pub async fn settle(self: &Arc<Self>, mut greeting: Greeting) -> Result<(), BackendError> {
        // Nothing says whose call a log message or a task of a shared process is about.
        if let (true, Some(capabilities)) =
            (self.is_shared(), greeting.capabilities.as_object_mut())
        {
            capabilities.remove("logging");
            capabilities.remove("tasks");
        }
        let era = greeting.era;
        _ = self.greeting.set(greeting);
        match era {
            Era::Handshake => {
                self.notify(Draft::message(Method::Initialized.name(), json!({}))).await
            }
            Era::Stateless => Ok(()),
        }
    }

    pub fn greeting(&self) -> &Greeting {
        self.greeting.get().expect("only a settled link leaves `opening`")
    }

    pub fn era(&self) -> Era {
        self.greeting().era
    }

    pub fn server_info(&self) -> Draft {
        self.server_info.get_or_init(|| Draft::from(&self.greeting().info)).clone()
    }

    pub fn declares_url_elicitation(&self) -> bool {
        self.declared["elicitation"]["url"].is_object()
    }

    pub fn is_shared(&self) -> bool {
        self.server.program().is_some_and(|program| program.isolate == Isolate::Shared)
    }

    /// Sends a notification or a response.
    pub async fn notify(self: &Arc<Self>, mut message: Draft) -> Result<(), BackendError> {
        self.transmit(&self.pool, &mut message, HeaderMap::new(), None).await.map(drop)
    }

    /// Sends a request of the gateway's own in the words of `era`.
    pub async fn own_call(
        self: &Arc<Self>,
        era: Era,
        method: Method,
        params: Value,
    ) -> Result<Call, BackendError> {
        let mut request = Draft::message(method.name(), params);
        if era == Era::Stateless {
            let meta = json!({ meta::VERSION: STATELESS_REVISION, meta::CAPABILITIES: self.declared, meta::CLIENT: era::own_info() });
            request.set(&["params", "_meta"], meta);
        }
        self.call(&self.pool, request, HeaderMap::new(), false).await
    }

    /// The response to a request of the gateway's own.
    pub async fn ask(
        self: &Arc<Self>,
        method: Method,
        params: Value,
    ) -> Result<Draft, BackendError> {
        self.own_call(self.era(), method, params).await?.answer().await
    }

    /// Has a server with a handshake log at least this much. Each client's level is applied later.
    pub async fn hear(self: &Arc<Self>, level: Option<LogLevel>) -> Result<(), BackendError> {
        let is_news = |level: &LogLevel| self.state.lock().log_level.is_none_or(|set| *level < set);
        if let Some(level) = level.filter(is_news)
            && self.era() == Era::Handshake
            && self.greeting().capabilities["logging"].is_object()
        {
            Box::pin(self.ask(Method::SetLevel, json!({ "level": level }))).await?;
            self.state.lock().log_level = Some(level);
        }
        Ok(())
    }

    /// Whether it can take a call that has this credential, which it then goes on with.
    pub fn accepts(&self, credential: Option<&Credential>) -> bool {
        let mut state = self.state.lock();
        if state.ending.is_some() || state.is_retired {
            return false;
        }
        if state.credential.as_ref() != credential {
            // A process got its credential when it started.
            if self.server.program().is_some() {
                drop(state);
                self.retire();
                return false;
            }
            state.credential = credential.cloned();
        }
        true
    }

    /// Since when no call has been in flight. `None` also if a client waits for notifications.
    pub fn idle_since(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        if state.listeners.values().any(|(post, interest)| interest.holds_link && post.is_open()) {
            state.used_at = Instant::now();
            return None;
        }
        state.calls.is_empty().then_some(state.used_at)
    }

    pub fn retire(&self) {
        let mut state = self.state.lock();
        state.is_retired = true;
        if state.calls.is_empty() {
            drop(state);
            self.hang_up();
        }
    }

    /// Ends it without fault.
    pub fn hang_up(&self) {
        self.close(BackendError::Interrupted("the gateway closed its connection".into()));
    }

    /// Why and when it ended, if it has.
    pub fn ending(&self) -> Option<(BackendError, Instant)> {
        self.state.lock().ending.clone()
    }

    pub async fn closed(&self) {
        _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    fn close(&self, error: BackendError) {
        let mut state = self.state.lock();
        if state.ending.is_some() {
            return;
        }
        let (calls, listeners) =
            (std::mem::take(&mut state.calls), std::mem::take(&mut state.listeners));
        let holders = listeners.into_values().filter(|(_, interest)| interest.holds_link);
        for post in calls.into_values().map(|call| call.post).chain(holders.map(|(post, _)| post)) {
            post.send(Incoming::Failed(error.clone()));
        }
        state.backlog.clear();
        state.ending = Some((error, Instant::now()));
        drop(state);
        self.is_closed.send_replace(true);
    }

    /// Runs `work` for as long as the link is open.
    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let (link, Ok(runtime)) = (self.clone(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        runtime.spawn(async move {
            tokio::select! {
                biased;
                () = work => {}
                () = link.closed() => {}
            }
        });
    }
}

impl State {
    fn next_number(&mut self) -> Result<u64, BackendError> {
        if self.ending.is_some() {
            return Err(BackendError::Declined("its connection had ended".into()));
        }
        self.used_at = Instant::now();
        self.last_number += 1;
        Ok(self.last_number)
    }
}
