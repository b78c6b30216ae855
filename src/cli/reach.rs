//! Reaching servers from the command line, as the gateway would.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;

use super::admin::signed;
use crate::{
    app::{Prepared, Route},
    backend::Behalf,
    config::Config,
    credentials::Vault,
    model::User,
    outbound::Pool,
};

pub struct Reach {
    pub prepared: Prepared,
    pools: HashMap<String, Pool>,
    /// Only if a server's credential needs it, so that otherwise no database is made.
    pub vault: Option<Vault>,
    user: Option<User>,
}

impl Reach {
    /// `user` is whose connections to use, where a server needs one.
    pub async fn open(config: &Arc<Config>, user: Option<&str>) -> anyhow::Result<Self> {
        let mut prepared = Prepared::new(config, None)?;
        let vault = match prepared.routes.iter().any(|route| route.credentials.is_some()) {
            true => Some(prepared.open_vault(config).await?),
            false => None,
        };
        let user = match user.zip(vault.as_ref()) {
            Some((who, vault)) => {
                Some(signed(config.clone(), vault.store.clone()).user(who).await?)
            }
            None => None,
        };
        let pools =
            prepared.routes.iter().map(|route| (route.server.name.clone(), route.connector.pool()));
        Ok(Self { pools: pools.collect(), prepared, vault, user })
    }

    pub async fn behalf(&self, route: &Route) -> anyhow::Result<Behalf<'_>> {
        route.behalf(&self.pools[&route.server.name], self.vault.as_ref(), self.user.as_ref()).await
    }

    /// Waits for the programs that were started to end.
    pub async fn close(&self) {
        join_all(self.prepared.routes.iter().map(|route| route.backend.stop())).await;
    }
}
