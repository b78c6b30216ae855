//! The credentials with which the gateway reaches servers, other than fixed ones: tokens that it
//! signs, tokens that it fetches for itself, and what each person has connected.

mod connecting;
mod discovery;
mod personal;

use std::{sync::Arc, time::Duration};

use oauth2::{Scope, TokenResponse};
use quick_cache::sync::Cache;
use serde_json::json;
use tokio::sync::Mutex;

pub use connecting::Attempt;
pub use personal::{MAX_SECRET, binding};

use crate::{
    backend::Credential,
    config::{AuthKind, Config, ConfigError, Server, Upstream},
    keys::Keys,
    model::{Actor, Id, Patterns, Secret, Time},
    outbound::{
        Outbound,
        tokens::{TokenError, Tokens, classify},
    },
    store::{Store, StoreError},
};

const JWT_LIFETIME: Duration = Duration::from_mins(5);
/// A token is renewed this long before its end, or at half its life if that is later.
const MARGIN: Duration = Duration::from_secs(60);
/// How long a failed request for a token is not repeated.
const COOLDOWN: Duration = Duration::from_secs(1);
const WARM_CREDENTIALS: usize = 16_384;
const NEVER: Time = Time(i64::MAX);

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("the user has not connected, or their connection has lapsed")]
    NotConnected,
    #[error("the server's `auth` needs a person")]
    NoPerson,
    #[error("its authorization server refused: {0}")]
    Refused(String),
    #[error("its authorization server is unreachable or misconfigured: {0}")]
    Unavailable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<TokenError> for CredentialError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Refused(said) => Self::Refused(said),
            TokenError::UnknownClient(said) | TokenError::Unavailable(said) => {
                Self::Unavailable(said)
            }
        }
    }
}

/// What credentials are made and kept with.
#[derive(Clone)]
pub struct Vault {
    pub config: Arc<Config>,
    pub store: Store,
    pub keys: Arc<Keys>,
    pub outbound: Arc<Outbound>,
}

/// Whom a credential is for.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub actor: &'a Actor,
    /// Stands for the actor and their connections as they are now. Without one nothing is remembered.
    pub serial: Option<u64>,
}

/// One server's credentials.
pub struct Credentials {
    server: Arc<Server>,
    client_secret: Option<Secret>,
    /// By the holder's serial.
    warm: Cache<u64, Lease>,
    /// The gateway's own token, or why there is none and since when.
    own: Mutex<Option<Result<Lease, (String, Time)>>>,
    authority: discovery::Remembered,
}

#[derive(Clone)]
struct Lease {
    credential: Credential,
    renew_at: Time,
    expires_at: Time,
}

impl Lease {
    fn serves(&self, now: Time, refused: Option<&Credential>) -> bool {
        now < self.renew_at && refused != Some(&self.credential)
    }
}

/// When to renew tokens that were asked for at `now`, and when they end.
fn lifespan(tokens: &Tokens, now: Time) -> (Time, Time) {
    tokens
        .expires_in()
        .map_or((NEVER, NEVER), |life| (now + (life - MARGIN.min(life / 2)), now + life))
}

impl Credentials {
    pub fn new(config: &Config, server: &Arc<Server>) -> Result<Option<Self>, ConfigError> {
        let secret = match server.auth.as_ref().map(|auth| &auth.kind) {
            None | Some(AuthKind::Bearer(_)) => return Ok(None),
            Some(AuthKind::ClientCredentials(upstream) | AuthKind::Oauth(upstream)) => {
                upstream.client_secret.as_ref()
            }
            Some(AuthKind::Jwt { .. } | AuthKind::UserSecret { .. }) => None,
        };
        Ok(Some(Self {
            client_secret: secret.map(|source| config.source.secret(source, 1)).transpose()?,
            warm: Cache::new(WARM_CREDENTIALS),
            own: Mutex::default(),
            authority: discovery::Remembered::default(),
            server: server.clone(),
        }))
    }

    /// The credential for a call. `refused` is one that the server has just answered with 401.
    pub async fn get(
        &self,
        vault: &Vault,
        holder: Holder<'_>,
        refused: Option<&Credential>,
    ) -> Result<Credential, CredentialError> {
        let now = Time::now();
        if let Some(lease) = holder
            .serial
            .and_then(|serial| self.warm.get(&serial))
            .filter(|lease| lease.serves(now, refused))
        {
            return Ok(lease.credential);
        }
        let lease =
            match (self.server.auth.as_ref().map(|auth| &auth.kind), holder.actor.principal.user())
            {
                (Some(AuthKind::Jwt { audience, groups }), _) => {
                    self.sign(vault, holder.actor, audience, groups.as_ref(), now)
                }
                (Some(AuthKind::ClientCredentials(upstream)), _) => {
                    Box::pin(self.own(vault, upstream, refused)).await
                }
                (_, Some(user)) => Box::pin(self.personal(vault, user.id, refused)).await,
                (_, None) => Err(CredentialError::NoPerson),
            };
        match (holder.serial, &lease) {
            (Some(serial), Ok(lease)) => self.warm.insert(serial, lease.clone()),
            (Some(serial), Err(_)) => _ = self.warm.remove(&serial),
            (None, _) => {}
        }
        Ok(lease?.credential)
    }

    fn lease(
        &self,
        secret: &str,
        (renew_at, expires_at): (Time, Time),
    ) -> Result<Lease, CredentialError> {
        let prefix = self.server.auth.as_ref().map_or("", |auth| &auth.prefix);
        let credential = Credential::new(prefix, secret);
        let credential = credential.ok_or_else(|| {
            CredentialError::Unavailable("its token has a control character".into())
        })?;
        Ok(Lease { credential, renew_at, expires_at })
    }

    fn sign(
        &self,
        vault: &Vault,
        actor: &Actor,
        audience: &str,
        groups: Option<&Patterns>,
        now: Time,
    ) -> Result<Lease, CredentialError> {
        let mut claims = json!({
            "iss": vault.config.site.issuer(),
            "aud": audience,
            "sub": actor.principal.label(),
            "client_id": actor.client_id,
            "iat": now.seconds(),
            "exp": (now + JWT_LIFETIME).seconds(),
            "jti": Id::random(),
            "groups": [],
        });
        if let Some(user) = actor.principal.user() {
            let is_named = |group: &&String| groups.is_none_or(|globs| globs.matches(group));
            claims["groups"] = user.groups.iter().filter(is_named).cloned().collect();
            // A name can be given to someone else after its user is removed.
            claims["uid"] = json!(user.id);
            let optional = [
                ("email", json!(user.email)),
                ("preferred_username", json!(user.login)),
                ("groups_unknown", json!(user.groups_unknown.then_some(true))),
            ];
            for (name, value) in optional.into_iter().filter(|(_, value)| !value.is_null()) {
                claims[name] = value;
            }
        }
        let jwt = vault
            .keys
            .sign(&claims)
            .map_err(|error| CredentialError::Unavailable(error.to_string()))?;
        self.lease(&jwt, (now + JWT_LIFETIME / 2, now + JWT_LIFETIME))
    }

    /// The client credentials grant (OAuth 2.1 §4.2), made once however many calls wait for it.
    async fn own(
        &self,
        vault: &Vault,
        upstream: &Upstream,
        refused: Option<&Credential>,
    ) -> Result<Lease, CredentialError> {
        let (mut own, now) = (self.own.lock().await, Time::now());
        match &*own {
            Some(Ok(lease)) if lease.serves(now, refused) => return Ok(lease.clone()),
            Some(Err((cause, at))) if now < *at + COOLDOWN => {
                return Err(CredentialError::Unavailable(cause.clone()));
            }
            _ => {}
        }
        let fetching = async {
            let authority = self.authority(vault, upstream).await?;
            let client = authority.client.at_token_endpoint(self.client_secret.as_ref())?;
            let mut request = client
                .exchange_client_credentials()
                .add_scopes(authority.scopes.iter().cloned().map(Scope::new));
            for (name, value) in authority.params(upstream) {
                request = request.add_extra_param(name, value);
            }
            let tokens = request
                .request_async(&|request| vault.outbound.oauth(request, authority.client.trust))
                .await
                .map_err(classify)?;
            self.lease(tokens.access_token.secret(), lifespan(&tokens, now))
        };
        let fetched = match (fetching.await, own.take()) {
            (Ok(lease), _) => Ok(lease),
            // The old token still has some time left.
            (Err(_), Some(Ok(old))) if now < old.expires_at && refused != Some(&old.credential) => {
                Ok(Lease { renew_at: old.expires_at.min(Time::now() + COOLDOWN), ..old })
            }
            (Err(CredentialError::Refused(cause) | CredentialError::Unavailable(cause)), _) => {
                Err((cause, Time::now()))
            }
            (Err(error), _) => return Err(error),
        };
        own.insert(fetched).clone().map_err(|(cause, _)| CredentialError::Unavailable(cause))
    }
}
