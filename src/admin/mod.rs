//! What an administrator does, in the console or on the command line. Each act records itself.

pub mod explain;
mod users;

use std::{net::IpAddr, sync::Arc};

use serde::Serialize;

pub use users::Attributes;

use crate::{
    audit::{Trail, Writer},
    config::Config,
    model::{ClientKind, Event, Grant, Kind, RequestId, Time},
    store::{GrantFilter, Store, StoreError, StoredClient},
};

pub struct Admin {
    pub config: Arc<Config>,
    pub store: Store,
    /// Who acts and where, for the trail.
    pub signature: String,
    pub address: Option<IpAddr>,
}

#[derive(Serialize)]
pub struct ListedClient {
    pub id: String,
    pub name: String,
    pub kind: ClientKind,
    pub redirect_uris: Vec<String>,
    pub created_at: Option<Time>,
    pub used_at: Option<Time>,
}

impl From<StoredClient> for ListedClient {
    fn from(StoredClient { client, created_at, used_at, .. }: StoredClient) -> Self {
        Self {
            id: client.id,
            name: client.name,
            kind: client.kind,
            redirect_uris: client.redirect_uris,
            created_at: Some(created_at),
            used_at,
        }
    }
}

impl Admin {
    /// Ends the live grants that fit, and says how many there were.
    pub async fn revoke(&self, filter: &GrantFilter<'_>) -> Result<usize, StoreError> {
        let doomed = self.store.live_grants(filter, Time::now()).await?;
        let ids: Vec<_> = doomed.iter().map(|(grant, _)| grant.id).collect();
        let ended = self.store.end_grants(&ids).await?;
        let event = |(grant, user): (Grant, String)| Event {
            user: Some(user.into()),
            client: Some(grant.client_id.into()),
            server: Some(grant.server.into()),
            grant: Some(grant.id),
            ..self.event("grant revoke")
        };
        self.record(doomed.into_iter().map(event)).await.map(|()| ended)
    }

    pub fn configured_clients(&self) -> impl Iterator<Item = ListedClient> {
        self.config.clients.iter().map(|(id, client)| ListedClient {
            id: id.clone(),
            name: client.name.as_ref().unwrap_or(id).clone(),
            kind: ClientKind::Configured,
            redirect_uris: client.redirect_uris.clone(),
            created_at: None,
            used_at: None,
        })
    }

    /// Also ends its grants.
    pub async fn remove_client(&self, id: &str) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.config.clients.contains_key(id),
            "{id} is in the config file; remove it there"
        );
        anyhow::ensure!(
            self.store.remove_client(id).await?,
            "there is no client {id}; see `mcpgate client list`"
        );
        Ok(self.record([Event { client: Some(id.into()), ..self.event("client remove") }]).await?)
    }

    pub fn event(&self, act: &'static str) -> Event<'static> {
        Event {
            method: Some(act.into()),
            reason: Some(self.signature.clone().into()),
            address: self.address,
            ..Event::new(RequestId::new(Time::now()), Kind::Admin)
        }
    }

    /// They are in the store when this returns.
    pub async fn record(
        &self,
        events: impl IntoIterator<Item = Event<'_>>,
    ) -> Result<(), StoreError> {
        let trail = Arc::new(Trail::new(self.config.audit.max_size.get()));
        events.into_iter().for_each(|event| trail.push(&event));
        Writer::new(self.config.clone(), self.store.clone(), trail).write().await
    }
}
