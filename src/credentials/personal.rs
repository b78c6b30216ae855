//! What each person has connected: sealed in the store, and refreshed once however many calls and
//! replicas race, since a second use of a refresh token may end the whole connection.

use std::{sync::Arc, time::Duration};

use oauth2::RefreshToken;
use serde::{Deserialize, Serialize};

use super::{
    COOLDOWN, CredentialError, Credentials, Lease, NEVER, Vault,
    discovery::{Client, unavailable},
    lifespan,
};
use crate::{
    backend::Credential,
    config::{AuthKind, Server},
    keys::Purpose,
    model::{Id, Secret, Time, User},
    outbound::tokens::{TokenError, Tokens, classify},
    store::StoreError,
};

pub const MAX_SECRET: usize = 8192;
/// Longer than a request for a token may take.
const TURN: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(10);

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Connection {
    secret: String,
    /// In milliseconds since the Unix epoch.
    renew_at: i64,
    expires_at: i64,
    /// The refresh token, and the client that it was issued to.
    renewal: Option<(String, Client)>,
}

impl Connection {
    pub(super) fn of_tokens(tokens: &Tokens, client: Client, now: Time) -> Self {
        let (renew_at, expires_at) = lifespan(tokens, now);
        let renewal = tokens.refresh_token.as_ref().map(|token| (token.secret().clone(), client));
        let renew_at = if renewal.is_some() { renew_at } else { expires_at };
        Self {
            secret: tokens.access_token.secret().clone(),
            renew_at: renew_at.0,
            expires_at: expires_at.0,
            renewal,
        }
    }

    fn lapsed() -> Self {
        Self { secret: String::new(), renew_at: 0, expires_at: 0, renewal: None }
    }
}

impl Vault {
    /// When the user connected, if their connection can still be used.
    pub async fn connected_at(
        &self,
        user: &User,
        server: &Server,
    ) -> Result<Option<Time>, StoreError> {
        let row = self.store.connection(user.id, &server.name).await?;
        let is_alive = |connection: Connection| {
            connection.renewal.is_some() || Time::now().0 < connection.expires_at
        };
        Ok(row
            .filter(|(sealed, _)| self.open(user.id, server, sealed).is_some_and(is_alive))
            .map(|(_, at)| at))
    }

    pub async fn save_secret(
        &self,
        user: &User,
        server: &Server,
        secret: &str,
    ) -> Result<(), StoreError> {
        let connection = Connection {
            secret: secret.to_owned(),
            renew_at: NEVER.0,
            expires_at: NEVER.0,
            renewal: None,
        };
        let sealed = self.seal(user.id, server, &connection);
        self.store.set_connection(user.id, &server.name, Some(&sealed), Time::now()).await
    }

    /// A link at which `user` can connect. It grants nothing: they must be signed in to use it.
    pub fn invitation(&self, user: &User, server: &Server) -> String {
        let token = self.keys.seal_repeatably(Purpose::Invitation, &binding(user.id, server), b"");
        self.config.site.url(&format!("/account/connections/{}?for={token}", server.name))
    }

    pub fn invites(&self, token: &str, user: &User, server: &Server) -> bool {
        self.keys.open(Purpose::Invitation, &binding(user.id, server), token.as_bytes()).is_some()
    }

    pub(super) fn seal(&self, user: Id, server: &Server, connection: &Connection) -> String {
        self.keys.seal_value(Purpose::Connection, &binding(user, server), NEVER, connection)
    }

    fn open(&self, user: Id, server: &Server, sealed: &str) -> Option<Connection> {
        self.keys.open_value(Purpose::Connection, &binding(user, server), Time(0), sealed)
    }
}

/// A credential opens only for the host and port that it was given for, whatever the config says later.
pub fn binding(user: Id, server: &Server) -> Vec<u8> {
    let host =
        server.remote().and_then(|remote| remote.url.authority()).map_or("", |host| host.as_str());
    let is_account =
        matches!(server.auth.as_ref().map(|auth| &auth.kind), Some(AuthKind::Oauth(_)));
    format!("{user} {} {is_account} {host}", server.name).into()
}

impl Credentials {
    pub(super) async fn personal(
        &self,
        vault: &Vault,
        user: Id,
        refused: Option<&Credential>,
    ) -> Result<Lease, CredentialError> {
        let (server, give_up_at) = (&self.server, Time::now() + PATIENCE);
        let mut renewed = None;
        loop {
            let (sealed, _) = vault
                .store
                .connection(user, &server.name)
                .await?
                .ok_or(CredentialError::NotConnected)?;
            let connection =
                vault.open(user, server, &sealed).ok_or(CredentialError::NotConnected)?;
            let (lease, now) = (
                self.lease(
                    &connection.secret,
                    (Time(connection.renew_at), Time(connection.expires_at)),
                )?,
                Time::now(),
            );
            let is_usable = now < lease.expires_at && refused != Some(&lease.credential);
            if lease.serves(now, refused) {
                return Ok(lease);
            }
            let Some(renewal) = connection.renewal else {
                return Err(CredentialError::NotConnected);
            };
            match renewed {
                None if vault
                    .store
                    .claim_renewal(user, &server.name, &sealed, now, now + TURN)
                    .await? =>
                {
                    let secret = self.client_secret.clone();
                    // In a task of its own: a client that hangs up must not lose the new refresh token.
                    let task = tokio::task::spawn_local(renew(
                        vault.clone(),
                        user,
                        server.clone(),
                        secret,
                        renewal,
                        sealed,
                    ));
                    renewed = Some(task.await.map_err(unavailable)?);
                }
                // Another call is renewing it, or that has failed, and it still has some time left.
                _ if is_usable => {
                    return Ok(Lease { renew_at: lease.expires_at.min(now + COOLDOWN), ..lease });
                }
                Some(Ok(())) => return Ok(lease),
                Some(Err(error)) => return Err(error),
                None if now > give_up_at => {
                    return Err(unavailable("the connection could not be refreshed in time"));
                }
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }
}

async fn renew(
    vault: Vault,
    user: Id,
    server: Arc<Server>,
    client_secret: Option<Secret>,
    (token, client): (String, Client),
    old: String,
) -> Result<(), CredentialError> {
    let (endpoint, token, now) =
        (client.at_token_endpoint(client_secret.as_ref())?, RefreshToken::new(token), Time::now());
    let mut request = endpoint.exchange_refresh_token(&token);
    if let Some(resource) = &client.resource {
        request = request.add_extra_param("resource", resource);
    }
    let renewed = match request
        .request_async(&|request| vault.outbound.oauth(request, client.trust))
        .await
        .map_err(classify)
    {
        Ok(mut tokens) => {
            tokens.refresh_token.get_or_insert_with(|| token.clone());
            Connection::of_tokens(&tokens, client.clone(), now)
        }
        Err(TokenError::Refused(_)) => Connection::lapsed(),
        // A configured client's secret can be put right, but a lost registration cannot.
        Err(TokenError::UnknownClient(_)) if !client.is_configured => Connection::lapsed(),
        Err(error) => {
            vault
                .store
                .finish_renewal(user, &server.name, [&old, &old], Time::now() + COOLDOWN)
                .await?;
            return Err(error.into());
        }
    };
    Ok(vault
        .store
        .finish_renewal(user, &server.name, [&old, &vault.seal(user, &server, &renewed)], Time(0))
        .await?)
}
