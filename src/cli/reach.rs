//! Reaching servers from the command line, as the gateway would.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use futures_util::future::join_all;

use super::admin::Admin;
use crate::{
    app::{Prepared, Route},
    backend::Behalf,
    config::Config,
    credentials::{Holder, Vault},
    model::{Actor, ClientKind, Principal},
    outbound::Pool,
};

pub struct Reach {
    pub prepared: Prepared,
    pools: HashMap<String, Pool>,
    /// Only if a server's credential needs it, so that otherwise no database is made.
    vault: Option<Vault>,
    actor: Actor,
}

impl Reach {
    /// `user` is whose connections to use, where a server needs one.
    pub async fn open(config: &Arc<Config>, user: Option<&str>) -> anyhow::Result<Self> {
        let mut prepared = Prepared::new(config, None)?;
        let vault = match prepared.routes.iter().any(|route| route.credentials.is_some()) {
            true => Some(prepared.open_vault(config).await?),
            false => None,
        };
        let principal = match user.zip(vault.as_ref()) {
            Some((who, vault)) => Principal::person(
                Admin { config: config.clone(), store: vault.store.clone() }.user(who).await?,
            ),
            None => Principal::machine("mcpgate"),
        };
        let actor =
            Actor { principal, client_id: "mcpgate".into(), client_kind: ClientKind::Configured };
        let pools =
            prepared.routes.iter().map(|route| (route.server.name.clone(), route.connector.pool()));
        Ok(Self { pools: pools.collect(), prepared, vault, actor })
    }

    pub async fn behalf(&self, route: &Route) -> anyhow::Result<Behalf<'_>> {
        let has_user = self.actor.principal.user().is_some();
        anyhow::ensure!(
            has_user || !route.server.needs_connection(),
            "it takes each person's own account; name one with --user"
        );
        let credential = match route.credentials.as_ref().zip(self.vault.as_ref()) {
            Some((credentials, vault)) => {
                let holder = Holder { actor: &self.actor, serial: 0 };
                Some(
                    credentials
                        .get(vault, holder, None)
                        .await
                        .context("there is no credential for it")?,
                )
            }
            None => None,
        };
        Ok(Behalf::of_operator(&self.pools[&route.server.name], credential))
    }

    /// Waits for the programs that were started to end.
    pub async fn close(&self) {
        join_all(self.prepared.routes.iter().map(|route| route.backend.stop())).await;
    }
}
