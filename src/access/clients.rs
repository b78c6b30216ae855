//! Finding a client by its id, wherever it is described, and checking its assertions.

use std::{collections::HashMap, fs, net::IpAddr, sync::Arc, time::Duration};

use super::documents::{self, DocumentError, Documents};
use crate::{
    config::{self, Config, ConfigError},
    keys::jwt::{self, Claims, JwtError, KeySets},
    model::{AuthMethod, Client, ClientKeys, ClientKind, Digest, Time},
    outbound::{Outbound, Trust},
    store::{GrantFilter, Store, StoreError, StoredClient},
};

/// An assertion's `jti` is stored until it expires, so it must expire.
const LONGEST_ASSERTION: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the client is not registered here")]
    Unknown,
    #[error("{0}")]
    Refused(String),
    /// What the client publishes cannot be had just now. The cause is for the operator alone: it
    /// would tell a stranger which names resolve to what.
    #[error("what the client publishes about itself could not be fetched")]
    Unavailable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<JwtError> for ClientError {
    fn from(error: JwtError) -> Self {
        match error {
            JwtError::Invalid(reason) => {
                Self::Refused(format!("the client assertion is not valid: {reason}"))
            }
            JwtError::KeysUnavailable(_) => Self::Unavailable(error.to_string()),
        }
    }
}

pub struct Clients {
    config: Arc<Config>,
    store: Store,
    outbound: Arc<Outbound>,
    configured: HashMap<String, Arc<Client>>,
    documents: Documents,
    key_sets: KeySets,
}

impl Clients {
    pub const ASSERTION_ALGORITHMS: &[jsonwebtoken::Algorithm] = &jwt::ALGORITHMS;

    pub fn new(
        config: Arc<Config>,
        store: Store,
        outbound: Arc<Outbound>,
    ) -> Result<Self, ConfigError> {
        let configured =
            Self::configured(&config)?.into_iter().map(|c| (c.id.clone(), Arc::new(c))).collect();
        Ok(Self {
            config,
            store,
            outbound,
            configured,
            documents: Documents::default(),
            key_sets: KeySets::default(),
        })
    }

    /// The clients of `[clients.*]`, with their secrets and keys read.
    pub fn configured(config: &Config) -> Result<Vec<Client>, ConfigError> {
        config.clients.iter().map(|(id, client)| configured_client(config, id, client)).collect()
    }

    /// The client as it describes itself now. Someone at `address` asks.
    pub async fn find(
        &self,
        id: &str,
        address: IpAddr,
        now: Time,
    ) -> Result<Arc<Client>, ClientError> {
        if id.len() > Client::MAX_ID || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ClientError::Unknown);
        }
        if self.configured.contains_key(id) || !id.contains("://") {
            return self.known(id).await?.ok_or(ClientError::Unknown);
        }
        documents::check_url(&self.config, id)
            .map_err(|reason| ClientError::Refused(reason.to_owned()))?;
        if let Some(client) = self.documents.cached(id, now) {
            return Ok(client);
        }
        // A known client has a budget of its own, or a caller could spend theirs to keep an old copy.
        let (stored, withdrawn) = (self.known(id).await?, &self.documents.withdrawn);
        let address = stored.is_none().then_some(address);
        match self.documents.fetch(&self.config, &self.outbound, id, address, now).await {
            Ok(client) => {
                withdrawn.remove(id);
                Ok(self.store.update_client(&client).await.map(|()| client)?)
            }
            Err(error @ DocumentError::Unavailable(_)) => {
                tracing::warn!(client = id, "{error}");
                stored
                    .filter(|_| !withdrawn.contains_key(id))
                    .ok_or_else(|| ClientError::Unavailable(error.to_string()))
            }
            Err(error) => {
                if stored.is_some() {
                    withdrawn.insert(id.to_owned(), ());
                }
                if matches!(error, DocumentError::Disowned) {
                    let filter = GrantFilter { client_id: Some(id), ..GrantFilter::default() };
                    let grants = self.store.live_grants(&filter, now).await?;
                    self.store
                        .end_grants(&grants.iter().map(|(grant, _)| grant.id).collect::<Vec<_>>())
                        .await?;
                }
                Err(ClientError::Refused(error.to_string()))
            }
        }
    }

    /// The client as the config or the store has it, if the config still accepts it.
    pub async fn known(&self, id: &str) -> Result<Option<Arc<Client>>, StoreError> {
        if let Some(client) = self.configured.get(id) {
            return Ok(Some(client.clone()));
        }
        let Some(StoredClient { mut client, .. }) = self.store.client(id).await? else {
            return Ok(None);
        };
        if client.kind == ClientKind::Registered {
            client.redirect_uris.retain(|uri| self.config.registration.allows_redirect(uri));
        }
        let is_accepted = client.kind != ClientKind::Document || self.config.cimd.allows(id);
        Ok((is_accepted && !client.redirect_uris.is_empty()).then(|| Arc::new(client)))
    }

    /// Keeps a client that someone consented to from being pruned, and a copy of its document for
    /// when its host is down.
    pub(super) async fn remember_use(&self, client: &Client, now: Time) -> Result<(), StoreError> {
        match client.kind {
            ClientKind::Configured | ClientKind::Personal => Ok(()),
            ClientKind::Registered => self.store.mark_client_used(&client.id, now).await,
            ClientKind::Document => {
                let stored = StoredClient {
                    client: client.clone(),
                    management: None,
                    created_at: now,
                    used_at: Some(now),
                };
                self.store.save_client(&stored).await
            }
        }
    }

    /// `private_key_jwt` (RFC 7523 §3). `audiences` are the values that `aud` may have.
    pub async fn check_assertion(
        &self,
        client: &Client,
        jwt: &str,
        audiences: &[&str],
        now: Time,
    ) -> Result<(), ClientError> {
        let refuse = |reason: &str| Err(ClientError::Refused(reason.to_owned()));
        let Some(keys) = &client.keys else { return refuse("the client has no keys") };
        let trust =
            if client.kind == ClientKind::Configured { Trust::Operator } else { Trust::Stranger };
        let (header, claims): (_, Claims) =
            self.key_sets.verify(&self.outbound, jwt, (keys, trust), now).await?;
        let kind = header.typ.unwrap_or_default().to_ascii_lowercase();
        if !matches!(
            kind.trim_start_matches("application/"),
            "" | "jwt" | "client-authentication+jwt"
        ) {
            return refuse("the assertion is a JWT of another type");
        }
        if claims.iss != client.id || claims.sub != client.id {
            return refuse("the assertion's iss and sub must be the client_id");
        }
        if !audiences.contains(&claims.audience()) {
            return refuse("the assertion's aud must be this server's issuer");
        }
        let end = claims.check_times(now, LONGEST_ASSERTION)?;
        if !self
            .store
            .use_once(&Digest::of(format!("jti {} {}", client.id, claims.jti)), end)
            .await?
        {
            return refuse("the assertion was used before");
        }
        Ok(())
    }
}

fn configured_client(
    config: &Config,
    id: &str,
    client: &config::Client,
) -> Result<Client, ConfigError> {
    let secret = client
        .secret
        .as_ref()
        .map(|secret| config.source.secret(secret, config::Client::MIN_SECRET_LENGTH));
    let secret = secret.transpose()?.map(|secret| secret.digest());
    let keys = match (&client.jwks_uri, &client.jwks_file) {
        (Some(uri), _) => Some(ClientKeys::JwksUri(uri.0.0.to_string())),
        (None, Some(file)) => {
            let file = config.source.path(file);
            let fail =
                |cause: String| config.source.whole().error(format!("{}: {cause}", file.display()));
            let text = fs::read_to_string(&file).map_err(|error| fail(error.to_string()))?;
            let set = serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .ok()
                .filter(jwt::has_usable_key);
            Some(ClientKeys::Jwks(
                set.ok_or_else(|| fail("this is not a JWK set with a signing key".into()))?,
            ))
        }
        (None, None) => None,
    };
    let auth_method = match (&secret, &keys) {
        (Some(_), _) => AuthMethod::ClientSecretBasic,
        (_, Some(_)) => AuthMethod::PrivateKeyJwt,
        _ => AuthMethod::None,
    };
    Ok(Client {
        id: id.to_owned(),
        kind: ClientKind::Configured,
        name: client.name.clone().unwrap_or_else(|| id.to_owned()),
        redirect_uris: client.redirect_uris.clone(),
        grant_types: client.grants().to_vec(),
        auth_methods: vec![auth_method],
        secret,
        keys,
    })
}
