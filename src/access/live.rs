//! Authenticating calls from memory, and forgetting in time what the store says has changed.

use std::{
    collections::HashSet,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicI64, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use quick_cache::sync::Cache;
use tokio::{sync::watch, time::Instant};

use super::{Access, tokens::AccessToken};
use crate::{
    config::Server,
    model::{Actor, Client, ClientKind, Grant, GrantType, Id, Principal, Time},
    policy::Standing,
    store::{self, StoreError, Subject},
};

const WARM_GRANTS: usize = 131_072;
/// In a storm of changes, the last load serves its own call without being kept.
const LOAD_ATTEMPTS: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
const USE_PRECISION: Duration = Duration::from_mins(5);
/// After this long without the store, what is in memory is no longer trusted.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// For the whole process, so that a serial from before a reload stands for nobody after it.
static LOADS: AtomicU64 = AtomicU64::new(1);

/// Someone whose token is good for this server. Only [`Access::authenticate`] makes one, and the
/// token is not in it.
pub struct Caller {
    live: Arc<Live>,
    scope: String,
    expires_at: Time,
}

struct Live {
    serial: u64,
    /// When its use was last passed on to the store, in milliseconds.
    noted_at: AtomicI64,
    grant: Id,
    server: String,
    actor: Actor,
    /// With the server, and then with each of its members.
    standings: Box<[OnceLock<Standing>]>,
}

impl Caller {
    pub fn actor(&self) -> &Actor {
        &self.live.actor
    }

    pub fn grant(&self) -> Id {
        self.live.grant
    }

    /// Changes whenever anything about the grant or its user does, so it can key what follows from them.
    pub fn serial(&self) -> u64 {
        self.live.serial
    }

    /// With spaces between.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    pub fn expires_at(&self) -> Time {
        self.expires_at
    }

    /// The caller's standing, which is kept with the grant until something about it changes.
    /// `member` is a position in the grant's bundle.
    pub fn standing(
        &self,
        member: Option<usize>,
        work_out: impl FnOnce(&Actor) -> Standing,
    ) -> &Standing {
        self.live.standings[member.map_or(0, |position| position + 1)]
            .get_or_init(|| work_out(&self.live.actor))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the token is not one of ours")]
    Unknown,
    #[error("the token has expired")]
    Expired(Id),
    #[error("the token's grant has ended")]
    Ended(Id),
    #[error("the token is for another server")]
    OtherServer(Id),
    #[error("the store has been unreachable for too long")]
    StoreLost,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a call in progress must stop.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Ending {
    #[error("the caller's access was revoked or changed")]
    Revoked,
    #[error("the store has been unreachable for too long")]
    StoreLost,
}

pub(super) struct Warm {
    /// `None` for a grant that does not work. A change to any user forgets those, as it may revive one.
    grants: Cache<Id, Option<Arc<Live>>>,
    /// The number of the last change that was applied.
    seen: tokio::sync::Mutex<i64>,
    /// Goes up before and after each eviction.
    epoch: watch::Sender<u64>,
    /// The grants whose use the store has yet to hear of.
    used: parking_lot::Mutex<Vec<Id>>,
    store_lost: AtomicBool,
    last_poll_failed: AtomicBool,
}

impl Default for Warm {
    fn default() -> Self {
        Self {
            grants: Cache::new(WARM_GRANTS),
            seen: tokio::sync::Mutex::new(0),
            epoch: watch::Sender::new(0),
            used: parking_lot::Mutex::default(),
            store_lost: AtomicBool::new(false),
            last_poll_failed: AtomicBool::new(false),
        }
    }
}

impl Access {
    pub async fn authenticate(
        &self,
        token: &[u8],
        server: &Server,
        now: Time,
    ) -> Result<Caller, Rejection> {
        let token = AccessToken::open(&self.keys, token).ok_or(Rejection::Unknown)?;
        if token.expires_at <= now {
            return Err(Rejection::Expired(token.grant));
        }
        let live = self.live(token.grant, now).await?.ok_or(Rejection::Ended(token.grant))?;
        if live.server != server.name {
            return Err(Rejection::OtherServer(token.grant));
        }
        if now.since(Time(live.noted_at.load(Relaxed))) > USE_PRECISION {
            live.noted_at.store(now.0, Relaxed);
            self.warm.used.lock().push(live.grant);
        }
        Ok(Caller { live, scope: token.scope, expires_at: token.expires_at })
    }

    /// Resolves once the caller is no longer who they were when they were let in.
    pub async fn ending(&self, caller: &Caller) -> Ending {
        let mut epoch = self.warm.epoch.subscribe();
        loop {
            match self.live(caller.grant(), Time::now()).await {
                Ok(Some(live)) if live.actor == *caller.actor() => {}
                Ok(_) => return Ending::Revoked,
                Err(_) => return Ending::StoreLost,
            }
            _ = epoch.changed().await;
        }
    }

    pub fn has_store(&self) -> bool {
        !self.warm.store_lost.load(SeqCst)
    }

    pub fn is_store_answering(&self) -> bool {
        !self.warm.last_poll_failed.load(SeqCst)
    }

    /// Applies the changes that this or any other process has made.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let warm = &self.warm;
        let mut seen = warm.seen.lock().await;
        let changes = self.store.changes_after(*seen).await?;
        if changes.subjects.is_empty() {
            return Ok(());
        }
        warm.epoch.send_if_modified(|epoch| {
            *epoch += 1;
            false
        });
        let (mut users, mut clients) = (HashSet::new(), HashSet::new());
        for subject in &changes.subjects {
            match subject {
                Subject::Grant(id) => _ = warm.grants.remove(id),
                Subject::User(id) => _ = users.insert(id),
                Subject::Client(id) => _ = clients.insert(id),
                Subject::Everything => warm.grants.clear(),
            }
        }
        let is_changed = |actor: &Actor| {
            clients.contains(&actor.client_id)
                || actor.principal.user().is_some_and(|user| users.contains(&user.id))
        };
        if !(users.is_empty() && clients.is_empty()) {
            warm.grants
                .retain(|_, live| live.as_ref().is_some_and(|live| !is_changed(&live.actor)));
        }
        warm.epoch.send_modify(|epoch| *epoch += 1);
        *seen = changes.latest;
        Ok(())
    }

    /// Tells the store which grants have been used. If that fails, their next use will.
    pub async fn note_uses(&self) {
        let used = std::mem::take(&mut *self.warm.used.lock());
        _ = self.store.mark_grants_used(&used, Time::now()).await;
    }

    /// Keeps catching up, for as long as the gateway runs.
    pub async fn watch_store(&self) {
        let mut last_contact = Instant::now();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let has_answered =
                matches!(tokio::time::timeout(POLL_TIMEOUT, self.catch_up()).await, Ok(Ok(())));
            self.warm.last_poll_failed.store(!has_answered, SeqCst);
            if has_answered {
                last_contact = Instant::now();
            }
            let is_lost = last_contact.elapsed() >= MAX_SILENCE;
            if self.warm.store_lost.swap(is_lost, SeqCst) != is_lost {
                self.warm.epoch.send_modify(|epoch| *epoch += 1);
                match is_lost {
                    true => {
                        tracing::error!("the store is unreachable; refusing calls until it is back")
                    }
                    false => tracing::info!("the store is back"),
                }
            }
        }
    }

    /// A grant and who acts under it, if the grant, the user and the client are all still good.
    pub(super) async fn load(
        &self,
        id: Id,
        now: Time,
    ) -> Result<Option<(Grant, Actor)>, StoreError> {
        let Some(grant) = self.store.grant(id).await?.filter(|grant| self.is_live(grant, now))
        else {
            return Ok(None);
        };
        let (client_kind, credential) = match self.clients.known(&grant.client_id).await? {
            Some(client) => (
                client.kind,
                client.may_use(GrantType::ClientCredentials).then(|| client.credential()),
            ),
            None if grant.client_id == Client::PERSONAL => (ClientKind::Personal, None),
            None => return Ok(None),
        };
        let principal = match self.user_of(&grant).await? {
            Some(mut user) if self.config.lets_in(&user).is_ok() => {
                // A change to a claim that nothing reads must not cut the user's streams.
                user.claims.retain(|name, _| self.config.reads_claim(name));
                Principal::person(user)
            }
            None if credential.is_some() && grant.credential == credential => {
                Principal::machine(&grant.client_id)
            }
            _ => return Ok(None),
        };
        let actor = Actor { principal, client_id: grant.client_id.clone(), client_kind };
        Ok(Some((grant, actor)))
    }

    /// Whether a grant has ended, or no longer lets its user in to `server`. In doubt it has not.
    pub async fn has_lapsed(&self, id: Id, server: &Server) -> bool {
        let is_open = |live: Arc<Live>| {
            let (Actor { principal, client_id, .. }, granted) =
                (&live.actor, self.config.server(&live.server));
            server.admits(principal)
                && granted.is_some_and(|granted| self.config.opens(granted, principal, client_id))
        };
        self.live(id, Time::now()).await.is_ok_and(|live| !live.is_some_and(is_open))
    }

    /// Whether a grant works, from memory if it can.
    pub(super) async fn works(&self, id: Id, now: Time) -> bool {
        matches!(self.live(id, now).await, Ok(Some(_)))
    }

    async fn live(&self, id: Id, now: Time) -> Result<Option<Arc<Live>>, Rejection> {
        if !self.has_store() {
            return Err(Rejection::StoreLost);
        }
        match self.warm.grants.get(&id) {
            Some(live) => Ok(live),
            None => Ok(Box::pin(store::in_time(self.warm_up(id, now))).await?),
        }
    }

    async fn warm_up(&self, id: Id, now: Time) -> Result<Option<Arc<Live>>, StoreError> {
        let mut live = None;
        for _ in 0..LOAD_ATTEMPTS {
            let epoch = *self.warm.epoch.borrow();
            let loading = async {
                let loaded = self.load(id, now).await?;
                Ok::<_, StoreError>(loaded.map(|(grant, actor)| {
                    Arc::new(Live {
                        serial: LOADS.fetch_add(1, SeqCst),
                        noted_at: AtomicI64::new(grant.used_at.unwrap_or_default().0),
                        grant: id,
                        standings: (0..=self
                            .config
                            .server(&grant.server)
                            .map_or(0, |server| server.members().len()))
                            .map(|_| OnceLock::new())
                            .collect(),
                        server: grant.server,
                        actor,
                    })
                }))
            };
            live = self.warm.grants.get_or_insert_async(&id, loading).await?;
            if *self.warm.epoch.borrow() == epoch {
                break;
            }
            // The load may have read what a change has replaced since, and missed its eviction.
            self.warm.grants.remove(&id);
        }
        Ok(live)
    }
}
