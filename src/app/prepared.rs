//! The part of an app that needs no store. Building it reads every secret and file that the config
//! names, so `check`, `serve` and a reload find the same faults.

use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::sync::watch;

use super::{App, checkup::Checkups, matching_keys, open_store};
use crate::{
    access::Clients,
    audit::Redactor,
    backend::Backend,
    config::{Config, ConfigError, Server},
    credentials::{Credentials, Vault},
    identity::Provider,
    keys::{self, Keys},
    limits::{Meter, Meters, Redis, Slots},
    model::{Digest, Id},
    outbound::{Connector, Outbound},
    pins::{Lock, Pins},
    policy::Policy,
    telemetry::Telemetry,
};

pub struct Prepared {
    pub outbound: Arc<Outbound>,
    pub routes: Vec<Arc<Route>>,
    pub redis: Option<Arc<Redis>>,
    pub(super) meters: Meters,
    pub(super) redactor: Redactor,
    pub(super) keys: Option<Keys>,
    pub providers: Vec<Provider>,
    pub(super) telemetry: Arc<Telemetry>,
}

/// Everything about one server.
pub struct Route {
    pub server: Arc<Server>,
    pub policy: Policy,
    /// One for each of the policy's limits, in their order.
    pub meters: Vec<Arc<Meter>>,
    pub backend: Arc<Backend>,
    pub connector: Connector,
    /// Present if the server's credential is not a fixed one.
    pub credentials: Option<Credentials>,
    pub pins: Option<Pins>,
    /// The JSON-RPC ids that are waiting for an answer in each session.
    pub ids_in_flight: Slots,
    /// Turns true when a reload may have changed who can use the server, or how it is reached.
    pub is_superseded: watch::Sender<bool>,
    /// By user, where each has an account of their own at the server.
    pub(super) checkups: Cache<Option<Id>, Checkups>,
    reach: Digest,
    terms: Digest,
}

impl Prepared {
    /// Takes over from `previous` the budgets, and the backends whose settings are the same.
    pub fn new(config: &Config, previous: Option<&App>) -> anyhow::Result<Self> {
        let outbound = Arc::new(Outbound::new(config)?);
        let (lock, mut meters, mut routes) = (read_lock(config)?, Meters::default(), Vec::new());
        for (server, terms) in config.servers.iter().zip(config.digests_of_terms()) {
            let (policy, reach) = (Policy::new(config, server)?, config.digest_of_reach(server));
            let earlier = previous.and_then(|app| app.route(&server.name));
            let spent = previous.map(|app| &app.meters);
            routes.push(Arc::new(Route {
                meters: policy.limits().iter().map(|limit| meters.meter(limit, spent)).collect(),
                backend: match earlier.filter(|route| route.reach == reach) {
                    Some(route) => route.backend.clone(),
                    None => Arc::new(Backend::new(config, server)?),
                },
                connector: outbound.connector(config, server)?,
                credentials: Credentials::new(config, server)?,
                pins: lock.servers.get(&server.name).map(Pins::new),
                ids_in_flight: earlier.map(|route| route.ids_in_flight.clone()).unwrap_or_default(),
                is_superseded: earlier
                    .filter(|route| route.terms == terms)
                    .map_or_else(watch::Sender::default, |route| route.is_superseded.clone()),
                checkups: Cache::new(if server.needs_connection() { 512 } else { 4 }),
                server: server.clone(),
                policy,
                reach,
                terms,
            }));
        }
        Clients::configured(config)?;
        let (redis, telemetry) = match previous {
            Some(app) => (app.redis.clone(), app.telemetry.clone()),
            None => {
                config.database.as_ref().map(|url| config.source.secret(url, 1)).transpose()?;
                (Redis::new(config)?.map(Arc::new), Arc::new(Telemetry::new(config)?))
            }
        };
        let provider = |provider| Provider::new(config, provider, outbound.clone());
        Ok(Self {
            providers: config.providers.iter().map(provider).collect::<Result<_, _>>()?,
            redactor: Redactor::new(&config.audit.redact)
                .map_err(|error| config.source.whole().error(format!("`audit.redact`: {error}")))?,
            keys: configured_keys(config)?,
            outbound,
            routes,
            meters,
            redis,
            telemetry,
        })
    }

    /// For commands that reach servers as the gateway would.
    pub async fn open_vault(&mut self, config: &Arc<Config>) -> anyhow::Result<Vault> {
        let store = open_store(config).await?;
        let keys = Arc::new(matching_keys(config, &store, self.keys.take()).await?);
        Ok(Vault { config: config.clone(), outbound: self.outbound.clone(), store, keys })
    }

    pub fn route(&self, server: &Server) -> &Route {
        let route = self.routes.iter().find(|route| route.server.name == server.name);
        route.expect("each server of the config has a route")
    }
}

pub(super) fn configured_keys(config: &Config) -> Result<Option<Keys>, ConfigError> {
    let read = |key| config.source.secret(key, keys::MIN_KEY_LENGTH);
    let secrets: Vec<_> = config.secret_keys.iter().map(read).collect::<Result<_, _>>()?;
    Ok(secrets.split_first().map(|(first, older)| Keys::new(first, older)))
}

fn read_lock(config: &Config) -> anyhow::Result<Lock> {
    let lock = config.lock_file().map(|path| Lock::read(&path)).transpose()?.unwrap_or_default();
    for name in lock.servers.keys().filter(|name| config.server(name).is_none()) {
        tracing::warn!(
            "mcpgate.lock has pins for `{name}`, which is not in the config; if it was renamed, it is not pinned"
        );
    }
    Ok(lock)
}
