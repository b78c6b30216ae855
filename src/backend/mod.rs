//! Reaching a server, whatever its transport and era.
//!
//! When client and server share an era over Streamable HTTP, a request goes straight through.
//! Otherwise the gateway is itself the server's client, over a [`link`], and the client's server,
//! in a [`bridge`]. What each user has open is kept by their [`tenant`].

mod bridge;
mod catalogue;
mod error;
mod http;
mod link;
mod listing;
mod opening;
mod profile;
mod replicas;
mod reply;
mod tenant;

use std::sync::Arc;

use ::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::{Semaphore, watch};

pub use bridge::refuse_revision;
pub use catalogue::{Catalogue, Entry};
pub use error::BackendError;
pub use listing::{Inquiry, Listed};
pub use profile::Profile;
pub use reply::{Body, Events, Reply};

use self::{
    http::{Endpoint, Sending},
    opening::Ways,
    profile::Crossings,
    reply::EventReader,
    tenant::Tenant,
};
use crate::{
    child::{Launcher, Transcript},
    config::{Config, ConfigError, Server, Transport},
    mcp::{
        Era, Message, Method,
        answer::Answer,
        headers::{self, Mirrors},
    },
    model::Id,
    outbound::Pool,
};

pub struct Backend {
    server: Arc<Server>,
    reach: Reach,
    ways: Ways,
    crossings: Crossings,
    /// By the key of their principal.
    tenants: DashMap<Box<str>, Arc<Tenant>, foldhash::fast::RandomState>,
    /// Tells this run's sessions from those of an earlier one, or of another replica.
    instance: Id,
    /// Of tools, and of prompts.
    catalogues: Arc<[Catalogue; 2]>,
    users: watch::Sender<()>,
}

/// Keeps a backend that a reload has replaced from being stopped.
pub struct InUse {
    _receiver: watch::Receiver<()>,
}

enum Reach {
    Remote(Arc<Endpoint>),
    Program {
        launcher: Box<Launcher>,
        slots: Arc<Semaphore>,
    },
    /// A bundle, whose members have backends of their own.
    Nowhere,
}

/// What proves to a server that a request is the gateway's, or a user's. Never a client's token.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential(HeaderValue);

impl Credential {
    /// `None` if it has a control character.
    pub fn new(prefix: &str, secret: &str) -> Option<Self> {
        let mut value = HeaderValue::try_from(format!("{prefix}{secret}")).ok()?;
        value.set_sensitive(true);
        Some(Self(value))
    }
}

/// On whose behalf a server is reached.
#[derive(Clone)]
pub struct Behalf<'a> {
    pub pool: &'a Pool,
    /// The key of their principal.
    pub owner: &'a str,
    pub grant: Option<Id>,
    pub credential: Option<Credential>,
    pub era: Era,
    /// The session that the client named, unsealed.
    pub session: Option<&'a [u8]>,
    /// The capabilities that a stateless request states, as JSON.
    pub capabilities: Option<&'a str>,
    /// Whether it comes through a bundle, whose session this then is.
    pub is_member: bool,
}

impl<'a> Behalf<'a> {
    /// For the command line and the console.
    pub fn of_operator(pool: &'a Pool, credential: Option<Credential>) -> Self {
        let (owner, era) = ("operator", Era::Handshake);
        Self {
            pool,
            owner,
            grant: None,
            credential,
            era,
            session: None,
            capabilities: None,
            is_member: false,
        }
    }
}

/// A client's request, after every check.
pub struct Request<'a> {
    pub method: ::http::Method,
    pub mirrors: Mirrors<'a>,
    /// The other headers that may go on.
    pub passed: &'a [(&'a str, &'a [u8])],
    pub body: Bytes,
    pub message: &'a Message<'a>,
}

impl Request<'_> {
    /// Built from nothing, so that only what is named here can reach a server.
    fn headers(&self) -> HeaderMap {
        const MIRRORS: [HeaderName; 3] = [
            HeaderName::from_static(headers::VERSION),
            HeaderName::from_static(headers::METHOD),
            HeaderName::from_static(headers::NAME),
        ];
        let mut outgoing = header_map(self.passed.iter().copied(), self.passed.len() + 10);
        if !self.body.is_empty() {
            outgoing.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let Mirrors { version, method, name } = self.mirrors;
        for (name, value) in MIRRORS.into_iter().zip([version, method, name]) {
            if let Some(Ok(value)) = value.map(HeaderValue::from_bytes) {
                outgoing.insert(name, value);
            }
        }
        outgoing
    }
}

fn header_map<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    capacity: usize,
) -> HeaderMap {
    let mut map = HeaderMap::with_capacity(capacity);
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value))
        {
            map.append(name, value);
        }
    }
    map
}

impl Backend {
    pub fn new(config: &Config, server: &Arc<Server>) -> Result<Self, ConfigError> {
        let reach = match &server.transport {
            Transport::Remote(remote) => {
                Reach::Remote(Arc::new(Endpoint::new(config, server, remote)?))
            }
            Transport::Program(program) => Reach::Program {
                launcher: Box::new(Launcher::new(config, server, program)?),
                slots: Arc::new(Semaphore::new(program.max_processes.get().into())),
            },
            Transport::Bundle(_) => Reach::Nowhere,
        };
        Ok(Self {
            ways: Ways::new(server),
            crossings: Crossings::new(server),
            tenants: DashMap::default(),
            instance: Id::random(),
            catalogues: Arc::default(),
            users: watch::Sender::default(),
            server: server.clone(),
            reach,
        })
    }

    /// Finds out whether a program can be run as configured. Returns warnings.
    pub fn prepare(&self) -> anyhow::Result<Vec<&'static str>> {
        match &self.reach {
            Reach::Program { launcher, .. } => launcher.prepare(),
            Reach::Remote(_) | Reach::Nowhere => Ok(Vec::new()),
        }
    }

    pub fn in_use(&self) -> InUse {
        InUse { _receiver: self.users.subscribe() }
    }

    pub async fn wait_until_unused(&self) {
        self.users.closed().await;
    }

    pub fn children(&self) -> Vec<Arc<Transcript>> {
        match &self.reach {
            Reach::Program { launcher, .. } => launcher.transcripts(),
            Reach::Remote(_) | Reach::Nowhere => Vec::new(),
        }
    }

    /// How many processes of a program are running.
    pub fn processes(&self) -> Option<usize> {
        let Reach::Program { slots, .. } = &self.reach else { return None };
        Some(usize::from(self.server.program()?.max_processes.get()) - slots.available_permits())
    }

    /// Runs a request at most once. Dropping the future or the reply cancels it.
    pub async fn send(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        request: &Request<'_>,
    ) -> Result<Reply, BackendError> {
        let endpoint = match &self.reach {
            Reach::Remote(endpoint) if self.is_direct(behalf) => endpoint,
            _ => return Box::pin(self.bridge(behalf, request)).await,
        };

        let (pool, credential) = (behalf.pool, behalf.credential.as_ref());
        let sending = Sending {
            pool,
            credential,
            method: &request.method,
            body: &request.body,
            session: behalf.session,
        };
        let mut reply = endpoint.send(sending, || request.headers()).await?;
        if behalf.session.is_none()
            && self.ways.are_open_to_doubt(behalf.era)
            && suggests_another_era(&mut reply, behalf.era, request.message).await?
            && Box::pin(self.finds_another_way(behalf)).await
        {
            return Box::pin(self.bridge(behalf, request)).await;
        }
        Ok(reply.into())
    }

    fn is_direct(&self, behalf: &Behalf<'_>) -> bool {
        match behalf.session {
            Some(session) => !Profile::is_one(session),
            // Through a bundle a client cannot have the server's own session.
            None => {
                self.ways.is_direct(behalf.era)
                    && !(behalf.is_member && behalf.era == Era::Handshake)
            }
        }
    }
}

/// Whether a request failed as one of the wrong era or transport would, and so was not run.
async fn suggests_another_era(
    reply: &mut Reply<EventReader>,
    era: Era,
    message: &Message<'_>,
) -> Result<bool, BackendError> {
    let opens = message.known
        == Some(if era == Era::Stateless { Method::Discover } else { Method::Initialize });
    if !message.is_request()
        || reply.status.is_server_error()
        || reply.status == StatusCode::TOO_MANY_REQUESTS
    {
        return Ok(false);
    }
    if opens {
        return Ok(
            Answer::scan(&reply.peek().await?).map_or(true, |answer| answer.result.is_none())
        );
    }
    Ok(matches!(&reply.body, Body::Whole(body) if link::was_declined(reply.status, body)))
}
