//! The core, put together from a config: what every face and command works with.

use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwapOption;

use crate::{
    access::{Access, Clients},
    audit::{Redactor, Trail},
    backend::Backend,
    config::{Config, Server},
    credentials::{Credentials, Vault},
    identity::{Identity, Provider, Providers},
    keys::{self, Keys},
    limits::{Meter, Meters, Quotas, Slots},
    model::{Principal, TargetKind, User},
    outbound::Outbound,
    pins::{Lock, Pins},
    policy::Policy,
    store::{Store, StoreError},
};

pub struct App {
    pub config: Arc<Config>,
    pub store: Store,
    pub keys: Arc<Keys>,
    pub outbound: Arc<Outbound>,
    pub identity: Identity,
    pub providers: Providers,
    pub access: Access,
    pub vault: Vault,
    pub routes: Vec<Arc<Route>>,
    pub meters: Meters,
    pub quotas: Quotas,
    pub trail: Arc<Trail>,
    pub redactor: Redactor,
}

/// Everything about one server.
pub struct Route {
    pub server: Arc<Server>,
    pub policy: Policy,
    /// One for each of the policy's limits, in their order.
    pub meters: Vec<Arc<Meter>>,
    pub backend: Arc<Backend>,
    /// Present if the server's credential is not a fixed one.
    pub credentials: Option<Credentials>,
    pub pins: ArcSwapOption<Pins>,
    /// The JSON-RPC ids that are waiting for an answer in each session.
    pub ids_in_flight: Slots,
}

/// The part of an [`App`] that needs no store. Building it reads every secret and file that the
/// config names, so `check` and `serve` find the same faults.
pub struct Prepared {
    pub outbound: Arc<Outbound>,
    pub routes: Vec<Arc<Route>>,
    meters: Meters,
    redactor: Redactor,
    keys: Option<Keys>,
    providers: Vec<Provider>,
}

impl Prepared {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut meters = Meters::default();
        let mut routes = Vec::new();
        for server in &config.servers {
            let policy = Policy::new(config, server)?;
            routes.push(Arc::new(Route {
                meters: policy.limits().iter().map(|limit| meters.meter(limit)).collect(),
                backend: Arc::new(Backend::new(config, server)?),
                credentials: Credentials::new(config, server)?,
                ids_in_flight: Slots::default(),
                pins: ArcSwapOption::empty(),
                server: server.clone(),
                policy,
            }));
        }
        load_pins(config, &routes)?;
        Clients::configured(config)?;
        config.database.as_ref().map(|url| config.source.secret(url, 1)).transpose()?;
        let secrets =
            config.secret_keys.iter().map(|key| config.source.secret(key, keys::MIN_KEY_LENGTH));
        let secrets: Vec<_> = secrets.collect::<Result<_, _>>()?;
        let ca_file = config.outbound.ca_file.as_ref().map(|file| config.source.path(file));
        let networks: Vec<_> =
            config.outbound.cimd_networks.iter().map(|network| network.0.0).collect();
        let redactor = Redactor::new(&config.audit.redact);
        let outbound = Arc::new(Outbound::new(ca_file.as_deref(), &networks)?);
        let providers = config
            .providers
            .iter()
            .map(|provider| Provider::new(config, provider, outbound.clone()));
        Ok(Self {
            providers: providers.collect::<Result<_, _>>()?,
            outbound,
            redactor: redactor
                .map_err(|error| config.source.whole().error(format!("`audit.redact`: {error}")))?,
            keys: secrets.split_first().map(|(first, older)| Keys::new(first, older)),
            routes,
            meters,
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

impl App {
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let Prepared { outbound, routes, meters, redactor, keys, providers } =
            Prepared::new(&config)?;
        let config = Arc::new(config);
        let store = open_store(&config).await?;
        let keys = Arc::new(matching_keys(&config, &store, keys).await?);
        let clients = Clients::new(config.clone(), store.clone(), outbound.clone())?;
        let access = Access::new(config.clone(), store.clone(), keys.clone(), clients);
        access.catch_up().await?;
        Ok(Self {
            identity: Identity::new(store.clone(), keys.clone()),
            providers: Providers::new(config.clone(), store.clone(), keys.clone(), providers),
            vault: Vault {
                config: config.clone(),
                store: store.clone(),
                keys: keys.clone(),
                outbound: outbound.clone(),
            },
            quotas: Quotas::new(store.clone()),
            trail: Arc::new(Trail::new(config.audit.max_size.get())),
            config,
            store,
            keys,
            outbound,
            access,
            routes,
            meters,
            redactor,
        })
    }

    /// The servers at which `user` must connect an account before they can use all of `route`.
    pub async fn unconnected<'a>(
        &'a self,
        route: &'a Route,
        user: &User,
    ) -> Result<Vec<&'a str>, StoreError> {
        let (principal, mut unconnected) = (Principal::person(user.clone()), Vec::new());
        for server in [&route.server].into_iter().chain(self.config.members_of(&route.server)) {
            if server.needs_connection()
                && server.admits(&principal)
                && self.vault.connected_at(user, server).await?.is_none()
            {
                unconnected.push(server.name.as_str());
            }
        }
        Ok(unconnected)
    }

    pub fn route(&self, server: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.server.name == server)
    }
}

/// Holds each server to what the lock file says now.
pub fn load_pins(config: &Config, routes: &[Arc<Route>]) -> anyhow::Result<()> {
    let lock = config.lock_file().map(|path| Lock::read(&path)).transpose()?.unwrap_or_default();
    for name in lock.servers.keys().filter(|name| config.server(name).is_none()) {
        tracing::warn!(
            "mcpgate.lock has pins for `{name}`, which is not in the config; if it was renamed, it is not pinned"
        );
    }
    for route in routes {
        let pins = lock.servers.get(&route.server.name).map(|pinned| Arc::new(Pins::new(pinned)));
        if pins.is_some() != route.pins.load().is_some() {
            [TargetKind::Tool, TargetKind::Prompt]
                .iter()
                .for_each(|kind| route.backend.catalogue(*kind).reset(pins.is_some()));
        }
        route.pins.store(pins);
    }
    Ok(())
}

pub async fn open_store(config: &Config) -> anyhow::Result<Store> {
    match &config.database {
        Some(url) => Store::open_postgres(&config.source.secret(url, 1)?).await,
        None => Store::open_sqlite(&config.data_dir).await,
    }
}

/// Starting with the wrong key would sign everyone out without a word, so it is an error.
async fn matching_keys(
    config: &Config,
    store: &Store,
    configured: Option<Keys>,
) -> anyhow::Result<Keys> {
    let known = store.key_fingerprints().await?;
    let keys = match configured {
        Some(keys) => keys,
        None => Keys::from_file(&config.data_dir.join("key"), known.is_empty())?,
    };
    anyhow::ensure!(
        known.is_empty() || keys.fingerprints().any(|ours| known.contains(ours)),
        "this database belongs to another key; put that key in `secret_keys`, after the new one"
    );
    store.add_key_fingerprint(keys.fingerprints().next().context("there is no key")?).await?;
    Ok(keys)
}
