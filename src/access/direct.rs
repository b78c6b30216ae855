//! Grants that need no consent page: a machine's, one that a provider asserts, and a personal token.

use std::{collections::HashMap, time::Duration};

use parking_lot::RwLock;

use super::{Access, GrantError, Issued, tokens::AccessToken};
use crate::{
    config::Server,
    model::{Client, Grant, Id, Principal, Scopes, Secret, Time, User},
    store::GrantFilter,
};

/// The grant that each machine reuses for each server, and when it ends.
#[derive(Default)]
pub(super) struct Machines {
    grants: RwLock<HashMap<(String, String), (Id, Time)>>,
    renewing: tokio::sync::Mutex<()>,
}

impl Access {
    /// The client credentials grant (OAuth 2.1 §4.2). While the grant is warm it touches no store.
    pub async fn issue_to_machine(
        &self,
        client: &Client,
        server: &Server,
        scope: &Scopes,
        now: Time,
    ) -> Result<Issued, GrantError> {
        self.check_admitted(&Principal::machine(&client.id), &client.id, server)?;
        let tokens = &self.config.tokens;
        let needed_until = now + tokens.access_ttl.get().min(tokens.max_age.get() / 2);
        let key = (client.id.clone(), server.name.clone());
        let known = self.machines.grants.read().get(&key).copied();
        if let Some(grant @ (id, end)) = known
            && end >= needed_until
            && self.works(id, now).await
        {
            return Ok(self.issue_access(grant, scope, now));
        }

        let _turn = self.machines.renewing.lock().await;
        let filter = GrantFilter {
            client_id: Some(&client.id),
            server: Some(&server.name),
            ..GrantFilter::default()
        };
        let credential = Some(client.credential());
        let stored = self
            .store
            .live_grants(&filter, needed_until)
            .await?
            .into_iter()
            .map(|(grant, _)| grant);
        let grant = match stored
            .rev()
            .find(|grant| grant.credential == credential && self.is_live(grant, needed_until))
        {
            Some(grant) => grant,
            None => {
                let new = Grant::new(
                    None,
                    &client.id,
                    &server.name,
                    scope.clone(),
                    now..now + tokens.max_age.get(),
                );
                let new = Grant { credential, ..new };
                self.add(&new).await.map(|()| new)?
            }
        };
        let grant = (grant.id, grant.expires_at.min(grant.created_at + tokens.max_age.get()));
        self.machines.grants.write().insert(key, grant);
        Ok(self.issue_access(grant, scope, now))
    }

    /// One access token for a user whose provider has agreed in their place. The client gets no
    /// refresh token: it goes back to the provider, which so keeps its say.
    pub async fn issue_asserted(
        &self,
        user: &User,
        client: &Client,
        server: &Server,
        scope: Scopes,
        now: Time,
    ) -> Result<Issued, GrantError> {
        self.check_admitted(&Principal::person(user.clone()), &client.id, server)?;
        let lifetime = self.config.tokens.access_ttl.get().min(self.config.tokens.max_age.get());
        let grant = Grant::new(Some(user.id), &client.id, &server.name, scope, now..now + lifetime);
        self.clients.remember_use(client, now).await?;
        self.add(&grant).await?;
        Ok(self.issue_access((grant.id, grant.expires_at), &grant.scope, now))
    }

    /// A token that a person pastes into a client. Like any grant it ends at `max_age` at the latest.
    pub async fn issue_personal(
        &self,
        user: &User,
        server: &Server,
        label: &str,
        scope: Scopes,
        lifetime: Duration,
        now: Time,
    ) -> Result<(Grant, Secret), GrantError> {
        self.check_admitted(&Principal::person(user.clone()), Client::PERSONAL, server)?;
        let lifetime = now..now + lifetime.min(self.config.tokens.max_age.get());
        let grant = Grant::new(Some(user.id), Client::PERSONAL, &server.name, scope, lifetime);
        let grant = Grant { label: Some(label.to_owned()), ..grant };
        self.add(&grant).await?;
        let token = AccessToken {
            grant: grant.id,
            expires_at: grant.expires_at,
            scope: grant.scope.to_string(),
        };
        Ok((grant, token.seal_as_personal(&self.keys)))
    }

    fn check_admitted(
        &self,
        principal: &Principal,
        client_id: &str,
        server: &Server,
    ) -> Result<(), GrantError> {
        self.config.opens(server, principal, client_id).then_some(()).ok_or(GrantError::NotAdmitted)
    }
}
