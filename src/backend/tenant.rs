//! What one user has open with one server: links, sessions, and calls that wait for their input.
//! Nothing here is reached without the user's key, so nothing can cross to another user.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{task::AbortHandle, time::Instant};

use super::{
    Backend, BackendError, Behalf, Reach,
    bridge::{Parked, Session},
    link::{ASK_LIFETIME, Link, Setup},
    opening::{Held, Opening},
    profile::Crossing,
};
use crate::{
    child::SHARED,
    config::{Eras, Isolate},
    mcp::{Era, HANDSHAKE_REVISION, era},
    model::Id,
};

const MAX_PROCESSES_EACH: usize = 16;
const MAX_CONNECTIONS_EACH: usize = 256;
const MAX_SESSIONS_EACH: usize = 256;
const MAX_GRANTS_EACH: usize = 64;
const SESSION_IDLE: Duration = Duration::from_hours(24);
/// A process that was used more recently than this never gives way to another.
const EVICTABLE_AFTER: Duration = Duration::from_secs(30);
/// A process that lasts this long has not failed to start.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A caller waits out a back-off that is shorter than this, and is otherwise told of the failure.
const PATIENCE: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Tenant(Mutex<Holdings>);

#[derive(Default)]
struct Holdings {
    lines: Vec<Line>,
    /// The one that was used last comes last.
    sessions: Vec<(Arc<Session>, Instant)>,
    parked: Vec<Parked>,
    /// Those under which the user has come, so that their end can end the rest.
    grants: Vec<Id>,
    /// How many processes in a row died young, and when and how the last did.
    faults: Option<(u32, Instant, BackendError)>,
}

/// A link, or why there is none and since when.
type Opened = Result<Arc<Held>, (BackendError, Instant)>;

/// A link that is open, or being opened.
struct Line {
    /// The session or client that it is for, unless it is for all of the user's.
    scope: Option<Id>,
    era: Era,
    crossing: Arc<Crossing>,
    link: Shared<BoxFuture<'static, Opened>>,
    /// The opening goes on when its first caller gives up, so that a retry finds it further along.
    opener: AbortHandle,
    began: Instant,
}

/// The client that needs a link.
pub struct Need<'a> {
    pub behalf: &'a Behalf<'a>,
    pub session: Option<Id>,
    pub crossing: &'a Arc<Crossing>,
    /// Its revision and its `clientInfo`.
    pub introduce: &'a dyn Fn() -> (String, Value),
}

impl Backend {
    pub(super) fn tenant(&self, behalf: &Behalf<'_>) -> Arc<Tenant> {
        let tenant = self.tenant_called(behalf.owner);
        if let Some(grant) = behalf.grant {
            let grants = &mut tenant.0.lock().grants;
            if !grants.contains(&grant) {
                grants.drain(..grants.len().saturating_sub(MAX_GRANTS_EACH - 1));
                grants.push(grant);
            }
        }
        tenant
    }

    fn tenant_called(&self, owner: &str) -> Arc<Tenant> {
        let known = self.tenants.get(owner).map(|tenant| tenant.clone());
        known.unwrap_or_else(|| self.tenants.entry(owner.into()).or_default().clone())
    }

    /// The link that serves this client, which is opened if there is none.
    pub(super) async fn link(self: &Arc<Self>, need: &Need<'_>) -> Result<Arc<Link>, BackendError> {
        let (owner, scope) = self.placing(need);
        let tenant = self.tenant_called(owner);
        let opening = {
            let mut holdings = tenant.0.lock();
            let at = match holdings.find(self, need, scope) {
                Some(at) => at,
                None => holdings.open(self, need, (owner, scope))?,
            };
            match holdings.lines[at].open_link() {
                Some(link) => return Ok(link.clone()),
                None => holdings.lines[at].link.clone(),
            }
        };
        opening.await.map(|held| Arc::<Link>::clone(&held)).map_err(|(error, _)| error)
    }

    /// The same, if it is open already.
    pub(super) fn open_link(&self, need: &Need<'_>) -> Option<Arc<Link>> {
        let (owner, scope) = self.placing(need);
        let tenant = self.tenant_called(owner);
        let mut holdings = tenant.0.lock();
        holdings.find(self, need, scope).and_then(|at| holdings.lines[at].open_link().cloned())
    }

    /// Whether it is open or on its way.
    pub(super) fn has_link(&self, need: &Need<'_>) -> bool {
        let (owner, scope) = self.placing(need);
        self.tenant_called(owner).0.lock().find(self, need, scope).is_some()
    }

    fn placing<'a>(&self, need: &Need<'a>) -> (&'a str, Option<Id>) {
        match self.server.program().map(|program| program.isolate) {
            Some(Isolate::Shared) => (SHARED, None),
            Some(Isolate::User) => (need.behalf.owner, None),
            // A stateless client has no session, and its grant is the nearest thing to one.
            Some(Isolate::Session) | None => {
                (need.behalf.owner, need.session.or(need.behalf.grant))
            }
        }
    }

    /// Ends what has been idle, and all that belongs to those of whose grants none `works`.
    pub async fn sweep(&self, works: impl AsyncFn(Id) -> bool) {
        let tenants: Vec<_> =
            self.tenants.iter().map(|entry| (entry.key().clone(), entry.clone())).collect();
        for (owner, tenant) in tenants {
            let grants = tenant.0.lock().grants.clone();
            let mut has_access = grants.is_empty();
            for grant in grants.iter().rev() {
                has_access = has_access || works(*grant).await;
            }
            let mut holdings = tenant.0.lock();
            if !has_access && holdings.grants == grants {
                *holdings = Holdings::default();
            }
            holdings.sweep(self.server.idle);
            drop(holdings);
            drop(tenant);
            self.tenants.remove_if(&owner, |_, tenant| {
                Arc::strong_count(tenant) == 1 && tenant.0.lock().is_empty()
            });
        }
    }

    /// For when every process is taken: ends the one that has been idle longest, whosever it is.
    pub(super) fn end_idlest(&self) {
        let tenants: Vec<_> = self.tenants.iter().map(|tenant| tenant.clone()).collect();
        let links = tenants.iter().flat_map(|tenant| {
            Vec::from_iter(tenant.0.lock().lines.iter().filter_map(Line::open_link).cloned())
        });
        let idle = links.filter_map(|link| Some((link.idle_since()?, link)));
        if let Some((since, link)) = idle.min_by_key(|(since, _)| *since)
            && since.elapsed() >= EVICTABLE_AFTER
        {
            link.retire();
        }
    }

    /// Ends the links of one user, as when they take their credential back.
    pub fn dismiss(&self, owner: &str) {
        self.tenant_called(owner).0.lock().lines.clear();
    }

    /// Ends every link, and waits for the processes to go.
    pub async fn stop(&self) {
        self.tenants.iter().for_each(|tenant| *tenant.0.lock() = Holdings::default());
        if let (Reach::Program { slots, .. }, Some(program)) = (&self.reach, self.server.program())
        {
            let all = slots.acquire_many(program.max_processes.get().into());
            _ = tokio::time::timeout(STOP_TIMEOUT, all).await;
        }
    }
}

impl Tenant {
    /// The session with this id, which `make` brings back if it is not in memory.
    pub(super) fn session(
        &self,
        id: Id,
        make: impl FnOnce() -> Option<Session>,
    ) -> Option<Arc<Session>> {
        let sessions = &mut self.0.lock().sessions;
        let session = match sessions.iter().rposition(|(session, _)| session.profile.id == id) {
            Some(at) => sessions.remove(at).0,
            None => Arc::new(make()?),
        };
        if sessions.len() >= MAX_SESSIONS_EACH {
            sessions
                .remove(sessions.iter().position(|(session, _)| !session.is_in_use()).unwrap_or(0));
        }
        sessions.push((session.clone(), Instant::now()));
        Some(session)
    }

    /// Closes the link that served this session alone.
    pub(super) fn end_session(&self, id: Id) {
        self.0.lock().lines.retain(|line| line.scope != Some(id));
    }

    pub(super) fn with_parked<T>(&self, use_them: impl FnOnce(&mut Vec<Parked>) -> T) -> T {
        use_them(&mut self.0.lock().parked)
    }
}

impl Holdings {
    fn find(&mut self, backend: &Backend, need: &Need<'_>, scope: Option<Id>) -> Option<usize> {
        let era = backend.ways.era_for(need.behalf.era);
        // A second process would not have the first one's state, which is worse than translating.
        let any_era_will_do =
            backend.server.program().is_some() && backend.server.eras != Some(Eras::Both);
        self.lines.iter().position(|line| {
            let open = line.open_link();
            let agrees = || {
                Arc::ptr_eq(&line.crossing, need.crossing)
                    || line.crossing.for_handshake == need.crossing.for_handshake
            };
            line.scope == scope
                && (any_era_will_do || open.map_or(line.era, |link| link.era()) == era)
                && (open.is_some_and(|link| link.era() == Era::Stateless) || agrees())
                && open.map_or(line.link.peek().is_none(), |link| {
                    link.accepts(need.behalf.credential.as_ref())
                })
        })
    }

    fn open(
        &mut self,
        backend: &Arc<Backend>,
        need: &Need<'_>,
        (owner, scope): (&str, Option<Id>),
    ) -> Result<usize, BackendError> {
        self.sweep(backend.server.idle);
        self.make_room(backend)?;
        let start_at = match &self.faults {
            Some((count, at, error)) => {
                let start_at =
                    *at + (FIRST_BACKOFF * (1 << (count - 1).min(16))).min(LONGEST_BACKOFF);
                if start_at > Instant::now() + PATIENCE {
                    return Err(BackendError::Unstartable(format!(
                        "{count} failures in a row; the last: {}",
                        error.detail()
                    )));
                }
                start_at
            }
            None => Instant::now(),
        };
        // What the first client says of itself must not hold for everybody.
        let neutral = || (HANDSHAKE_REVISION.to_owned(), era::own_info());
        let (revision, info) = if owner == SHARED { neutral() } else { (need.introduce)() };
        let behalf = need.behalf;
        let setup = Setup {
            server: backend.server.clone(),
            pool: behalf.pool.clone(),
            credential: behalf.credential.clone(),
            catalogues: backend.catalogues.clone(),
            declared: need.crossing.for_handshake.clone(),
        };
        let opening = Opening {
            backend: backend.clone(),
            setup,
            wanted: behalf.era,
            owner: owner.to_owned(),
            revision,
            info,
        };
        let link = async move {
            if start_at > Instant::now() {
                tokio::time::sleep_until(start_at).await;
            }
            let link = opening.open().await.map_err(|error| (error, Instant::now()))?;
            link.stand_by().await;
            Ok(Arc::new(link))
        };
        let link = link.boxed().shared();
        self.lines.push(Line {
            opener: tokio::spawn(link.clone().map(drop)).abort_handle(),
            era: backend.ways.era_for(behalf.era),
            crossing: need.crossing.clone(),
            began: start_at,
            scope,
            link,
        });
        Ok(self.lines.len() - 1)
    }

    /// Clients leave sessions behind without a word, so a user's own idle link gives way.
    fn make_room(&mut self, backend: &Backend) -> Result<(), BackendError> {
        let (limit, is_crowded, min_idle) = match &backend.reach {
            Reach::Program { slots, .. } => {
                // No one user can take them all.
                let all = backend.server.program().map_or(0, |program| program.max_processes.get());
                (
                    usize::from(all / 4).clamp(2, MAX_PROCESSES_EACH),
                    slots.available_permits() == 0,
                    EVICTABLE_AFTER,
                )
            }
            Reach::Remote(_) | Reach::Nowhere => (MAX_CONNECTIONS_EACH, false, Duration::ZERO),
        };
        if is_crowded || self.lines.len() >= limit {
            let idle = self
                .lines
                .iter()
                .enumerate()
                .filter_map(|(at, line)| Some((line.open_link()?.idle_since()?, at)));
            if let Some((_, at)) = idle.min().filter(|(since, _)| since.elapsed() >= min_idle) {
                self.lines.remove(at);
            }
        }
        if self.lines.len() >= limit {
            return Err(BackendError::Full(
                "one user may have a quarter of `max_processes` (2 to 16), or 256 sessions",
            ));
        }
        Ok(())
    }

    fn sweep(&mut self, idle: Duration) {
        self.parked.retain(|parked| parked.since.elapsed() < ASK_LIFETIME);
        self.sessions
            .retain(|(session, used_at)| used_at.elapsed() < SESSION_IDLE || session.is_in_use());
        self.faults.take_if(|(_, at, _)| at.elapsed() > LONGEST_BACKOFF * 2);
        self.lines.retain(|line| {
            let ending = match line.link.peek() {
                None => return true,
                Some(Err(failure)) => Some(failure.clone()),
                Some(Ok(link)) => link.ending(),
            };
            let Some((error, at)) = ending else {
                return line
                    .open_link()
                    .and_then(|link| link.idle_since())
                    .is_none_or(|since| since.elapsed() < idle);
            };
            if matches!(error, BackendError::Exited(_) | BackendError::Unstartable(_)) {
                let died_young =
                    at < line.began + STABLE_AFTER || matches!(error, BackendError::Unstartable(_));
                let earlier =
                    self.faults.take().filter(|_| died_young).map_or(0, |(count, ..)| count);
                self.faults = Some((earlier + 1, at, error));
            }
            false
        });
    }

    fn is_empty(&self) -> bool {
        self.lines.is_empty()
            && self.sessions.is_empty()
            && self.parked.is_empty()
            && self.faults.is_none()
    }
}

impl Line {
    fn open_link(&self) -> Option<&Arc<Link>> {
        self.link.peek()?.as_ref().ok().map(|held| &***held)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.opener.abort();
    }
}
