//! The core, put together from a config: what every face and command works with.
//!
//! An [`App`] never changes. A reload builds the next one from the last, and each request stays
//! with the one that it began under.

mod checkup;
mod prepared;

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::Context;
use tokio::sync::watch;

pub use checkup::{Checkup, Offer, Tool};
pub use prepared::{Prepared, Route};

use crate::{
    access::{Access, Clients},
    audit::{Redactor, Trail},
    config::Config,
    credentials::Vault,
    identity::{Identity, Providers},
    keys::Keys,
    limits::{Meters, Quotas, Redis},
    model::{Principal, TargetKind, User},
    outbound::Outbound,
    store::{Store, StoreError},
    telemetry::Telemetry,
};

/// The app that new requests get.
pub type Current = watch::Receiver<Arc<App>>;

pub struct App {
    pub config: Arc<Config>,
    pub keys: Arc<Keys>,
    pub outbound: Arc<Outbound>,
    pub identity: Identity,
    pub providers: Providers,
    pub access: Access,
    pub vault: Vault,
    pub routes: Vec<Arc<Route>>,
    pub meters: Meters,
    pub redactor: Redactor,
    // These outlast a reload.
    pub store: Store,
    pub quotas: Quotas,
    pub trail: Arc<Trail>,
    pub redis: Option<Arc<Redis>>,
    pub telemetry: Arc<Telemetry>,
    /// True from the start of a shutdown.
    pub is_draining: Arc<AtomicBool>,
}

impl App {
    /// Changes nothing about `previous` unless it succeeds.
    pub async fn open(config: Config, previous: Option<&Self>) -> anyhow::Result<Self> {
        let Prepared { outbound, routes, meters, redactor, keys, providers, redis, telemetry } =
            Prepared::new(&config, previous)?;
        for route in &routes {
            let name = &route.server.name;
            let warnings =
                route.backend.prepare().with_context(|| format!("cannot run the server {name}"))?;
            warnings.iter().for_each(|warning| tracing::warn!(server = name, "{warning}"));
        }
        let config = Arc::new(config);
        let store = match previous {
            Some(previous) => previous.store.clone(),
            None => open_store(&config).await?,
        };
        let keys = Arc::new(matching_keys(&config, &store, keys).await?);
        let clients = Clients::new(config.clone(), store.clone(), outbound.clone())?;
        let access = Access::new(config.clone(), store.clone(), keys.clone(), clients);
        access.catch_up().await?;
        for route in &routes {
            let was_pinned = previous.and_then(|app| app.route(&route.server.name)?.pins.as_ref());
            if was_pinned.is_some() && route.pins.is_none() {
                tracing::warn!(server = route.server.name, "the server is no longer pinned");
            }
            for kind in [TargetKind::Tool, TargetKind::Prompt] {
                route.backend.catalogue(kind).set_pinned(route.pins.is_some());
            }
        }
        let (quotas, trail, is_draining) = match previous {
            Some(app) => (app.quotas.clone(), app.trail.clone(), app.is_draining.clone()),
            None => (
                Quotas::new(store.clone()),
                Arc::new(Trail::new(config.audit.max_size.get())),
                Arc::default(),
            ),
        };
        Ok(Self {
            identity: Identity::new(store.clone(), keys.clone(), previous.map(|app| &app.identity)),
            providers: Providers::new(config.clone(), store.clone(), keys.clone(), providers),
            vault: Vault {
                config: config.clone(),
                store: store.clone(),
                keys: keys.clone(),
                outbound: outbound.clone(),
            },
            config,
            keys,
            outbound,
            access,
            routes,
            meters,
            redactor,
            store,
            quotas,
            trail,
            redis,
            telemetry,
            is_draining,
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

pub async fn open_store(config: &Config) -> anyhow::Result<Store> {
    match &config.database {
        Some(url) => Store::open_postgres(&config.source.secret(url, 1)?, config.ca_file()).await,
        None => Store::open_sqlite(&config.data_dir).await,
    }
}

/// For commands, which need none of the config's other secrets.
pub async fn open_keys(config: &Config, store: &Store) -> anyhow::Result<Keys> {
    matching_keys(config, store, prepared::configured_keys(config)?).await
}

/// Starting with the wrong key would sign everyone out without a word, so it is an error.
async fn matching_keys(
    config: &Config,
    store: &Store,
    configured: Option<Keys>,
) -> anyhow::Result<Keys> {
    let known = store.key_fingerprints().await?;
    let keys = match config.key_file() {
        Some(file) => Keys::from_file(&file, known.is_empty())?,
        None => configured.context("there is no key")?,
    };
    anyhow::ensure!(
        known.is_empty() || keys.fingerprints().any(|ours| known.contains(ours)),
        "this database belongs to another key; put that key in `secret_keys`, after the new one"
    );
    store.add_key_fingerprint(keys.fingerprints().next().context("there is no key")?).await?;
    Ok(keys)
}
