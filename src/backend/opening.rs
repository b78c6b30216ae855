//! Opening a link, and so finding out what a server speaks. The client's own era is tried first,
//! since a server that has both is then used without translation.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::{
    Backend, BackendError, Reach,
    link::{Link, Setup},
};
use crate::{
    config::{Eras, Flavour, Server},
    mcp::{Era, Greeting, Method, STATELESS_REVISION},
    model::text,
};

/// How long a program may ignore `server/discover` before it is offered a handshake as well.
const SILENCE: Duration = Duration::from_secs(3);
const DOUBT_INTERVAL: Duration = Duration::from_secs(1);
/// A process that is on its way out frees its slot within this time.
const SLOT_WAIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Handshake = 1,
    Stateless,
    Sse,
}

impl Way {
    const ALL: [Self; 3] = [Self::Handshake, Self::Stateless, Self::Sse];

    fn of(era: Era) -> Self {
        if era == Era::Stateless { Self::Stateless } else { Self::Handshake }
    }

    fn era(self) -> Era {
        if self == Self::Stateless { Era::Stateless } else { Era::Handshake }
    }
}

/// For the clients of each era: the ways that the config allows, and the one that last worked.
pub struct Ways {
    allowed: [Vec<Way>; 2],
    known: [AtomicU8; 2],
    doubted_at: [Mutex<Option<Instant>>; 2],
}

impl Ways {
    pub fn new(server: &Server) -> Self {
        let flavour = server.remote().map_or(Some(Flavour::Http), |remote| remote.flavour);
        let allowed = [Era::Handshake, Era::Stateless].map(|era| {
            let is_allowed = |way: &Way| {
                let speaks = match server.eras {
                    Some(Eras::Handshake) => way.era() == Era::Handshake,
                    Some(Eras::Stateless) => way.era() == Era::Stateless,
                    Some(Eras::Both) => *way == Way::of(era),
                    None => true,
                };
                speaks
                    && flavour.is_none_or(|flavour| (flavour == Flavour::Sse) == (*way == Way::Sse))
            };
            [Way::of(era), Way::of(era.other()), Way::Sse].into_iter().filter(is_allowed).collect()
        });
        Self { allowed, known: Default::default(), doubted_at: Default::default() }
    }

    fn known(&self, era: Era) -> Option<Way> {
        Way::ALL.into_iter().find(|way| *way as u8 == self.known[era as usize].load(Relaxed))
    }

    fn in_order(&self, era: Era) -> Vec<Way> {
        let mut ways = self.allowed[era as usize].clone();
        ways.sort_by_key(|way| Some(*way) != self.known(era));
        ways
    }

    fn likeliest(&self, era: Era) -> Option<Way> {
        self.known(era).or(self.allowed[era as usize].first().copied())
    }

    /// The era in which a client of `era` is served, as far as is known.
    pub fn era_for(&self, era: Era) -> Era {
        self.likeliest(era).map_or(era, Way::era)
    }

    pub fn is_direct(&self, era: Era) -> bool {
        self.likeliest(era) == Some(Way::of(era))
    }

    pub fn are_open_to_doubt(&self, era: Era) -> bool {
        self.allowed[era as usize].len() > 1
    }

    /// The turn to find out anew, unless that was just done. Bad requests must not each cause it.
    pub async fn doubt(&self, era: Era) -> Option<MutexGuard<'_, Option<Instant>>> {
        let mut doubted_at = self.doubted_at[era as usize].lock().await;
        let is_due =
            doubted_at.is_none_or(|time| time.elapsed() >= DOUBT_INTERVAL) && self.is_direct(era);
        is_due.then(|| {
            *doubted_at = Some(Instant::now());
            doubted_at
        })
    }

    fn remember(&self, wanted: Era, way: Way) {
        self.known[wanted as usize].store(way as u8, Relaxed);
        // It has refused the one era, so the other's clients will end up here too.
        if way != Way::of(wanted) {
            self.known[wanted.other() as usize].store(way as u8, Relaxed);
        }
    }
}

/// A link that closes when it is dropped.
pub struct Held(Arc<Link>);

impl Deref for Held {
    type Target = Arc<Link>;

    fn deref(&self) -> &Arc<Link> {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

pub struct Opening {
    pub backend: Arc<Backend>,
    pub setup: Setup,
    pub wanted: Era,
    /// Whose directory a program gets.
    pub owner: String,
    /// What a server with a handshake is told of its client.
    pub revision: String,
    pub info: Value,
}

impl Opening {
    pub async fn open(&self) -> Result<Held, BackendError> {
        let timeout = self.backend.server.timeout;
        match tokio::time::timeout(timeout, self.try_ways()).await {
            Ok(Err(BackendError::Exited(cause))) => Err(BackendError::Unstartable(cause)),
            Ok(opened) => opened,
            Err(_) => Err(BackendError::Timeout(timeout)),
        }
    }

    /// For a server at a URL that answers requests, but neither kind of greeting.
    pub async fn assume(&self) -> Option<Held> {
        let link = self.connect(Way::Stateless).await.ok()?;
        let greeting =
            Greeting::read(Era::Stateless, json!({ "supportedVersions": [STATELESS_REVISION] }))?;
        link.settle(greeting).await.ok().map(|()| link)
    }

    async fn try_ways(&self) -> Result<Held, BackendError> {
        let ways = &self.backend.ways;
        let (mut reasons, mut untried, mut spare) = (Vec::new(), ways.in_order(self.wanted), None);
        while let Some(&way) = untried.first() {
            let is_reused = spare.is_some();
            let greeted = async {
                let link = match spare.take() {
                    Some(link) => link,
                    None => self.connect(way).await?,
                };
                let is_a_guess =
                    way == Way::Stateless && untried.len() > 1 && ways.known(self.wanted).is_none();
                let greeting = match is_a_guess && self.is_program() {
                    true => self.probe(&link).await,
                    false => self.greet(&link, way.era()).await.map(Some),
                };
                match greeting {
                    Ok(Some(greeting)) => link.settle(greeting).await.map(|()| Some(link)),
                    Ok(None) => Ok(None),
                    Err(error) => {
                        // Starting a program is slow, so one that only said no is asked again.
                        spare = Some(link).filter(|link| {
                            self.is_program() && !is_reused && link.ending().is_none()
                        });
                        Err(error)
                    }
                }
            };
            match greeted.await {
                Ok(Some(link)) => {
                    let way = if way == Way::Sse { way } else { Way::of(link.era()) };
                    ways.remember(self.wanted, way);
                    return Ok(link);
                }
                Ok(None) => ways.remember(self.wanted, way),
                // The first attempt may have spoilt the process for the second.
                Err(BackendError::Declined(_) | BackendError::Exited(_)) if is_reused => {}
                Err(BackendError::Exited(_))
                    if way == Way::Stateless
                        && untried.len() > 1
                        && ways.known(self.wanted).is_none() =>
                {
                    untried.remove(0);
                }
                Err(BackendError::Declined(reason)) => {
                    reasons.push(format!(
                        "{}: {reason}",
                        ["", "initialize", "server/discover", "GET"][way as usize]
                    ));
                    untried.remove(0);
                }
                Err(error) => return Err(error),
            }
        }
        Err(BackendError::Declined(format!(
            "it speaks no known revision of MCP ({})",
            reasons.join("; ")
        )))
    }

    fn is_program(&self) -> bool {
        matches!(self.backend.reach, Reach::Program { .. })
    }

    async fn connect(&self, way: Way) -> Result<Held, BackendError> {
        let setup = self.setup.clone();
        Ok(Held(match &self.backend.reach {
            Reach::Remote(endpoint) if way == Way::Sse => Link::over_sse(setup, endpoint).await?,
            Reach::Remote(endpoint) => Link::over_http(setup, endpoint),
            Reach::Nowhere => return Err(BackendError::Unreadable("it is a bundle")),
            Reach::Program { launcher, slots } => {
                if slots.available_permits() == 0 {
                    self.backend.end_idlest();
                }
                let slot = tokio::time::timeout(SLOT_WAIT, slots.clone().acquire_owned()).await;
                let slot = slot
                    .ok()
                    .and_then(Result::ok)
                    .ok_or(BackendError::Full("see `max_processes` and `idle`"))?;
                let secret = setup.credential.as_ref().map(|credential| {
                    String::from_utf8_lossy(credential.0.as_bytes()).into_owned().into()
                });
                let child = launcher.spawn(&self.owner, secret, slot);
                Link::over_stdio(
                    setup,
                    child.map_err(|error| BackendError::Unstartable(format!("{error:#}")))?,
                )
            }
        }))
    }

    /// Silence may be a slow start, or a program that ignores what it does not know. `None` if it
    /// is stateless after all, but may have taken the handshake too.
    async fn probe(&self, link: &Arc<Link>) -> Result<Option<Greeting>, BackendError> {
        let mut discovery = std::pin::pin!(self.greet(link, Era::Stateless));
        if let Ok(greeting) = tokio::time::timeout(SILENCE, &mut discovery).await {
            return greeting.map(Some);
        }
        let mut handshake = std::pin::pin!(self.greet(link, Era::Handshake));
        tokio::select! {
            biased;
            discovered = &mut discovery => match discovered {
                Ok(_) => Ok(None),
                Err(_) => handshake.await.map(Some),
            },
            shaken = &mut handshake => match shaken {
                Ok(greeting) => Ok(Some(greeting)),
                Err(_) => discovery.await.map(Some),
            },
        }
    }

    async fn greet(&self, link: &Arc<Link>, era: Era) -> Result<Greeting, BackendError> {
        let (method, params) = match era {
            Era::Stateless => (Method::Discover, json!({})),
            Era::Handshake => (
                Method::Initialize,
                json!({ "protocolVersion": self.revision, "capabilities": self.setup.declared, "clientInfo": self.info }),
            ),
        };
        let call = link.own_call(era, method, params).await;
        let mut answer =
            call.map_err(|error| link.ending().map_or(error, |(cause, _)| cause))?.answer().await?;
        Greeting::read(era, answer.value(&["result"])).ok_or_else(|| {
            let said = answer
                .text(&["error", "message"])
                .unwrap_or("no revision that the gateway knows".into());
            BackendError::Declined(text::printable(text::clip(&said, 200)))
        })
    }
}
