//! Identity providers. A request to one is built from the config alone, with our own state, nonce
//! and PKCE, and its tokens go nowhere but, sealed, into the store.

mod claims;
mod examine;
mod github;
mod id_jag;
mod oidc;
mod recheck;
mod token_endpoint;

use std::{collections::BTreeSet, sync::Arc};

use oauth2::{CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl};
use serde::{Deserialize, Serialize};

pub use id_jag::Asserted;

use crate::{
    config::{self, Barrier, Config, ConfigError, ProviderKind},
    keys::{
        Keys, Purpose,
        jwt::{JwtError, KeySets},
    },
    model::{Digest, Profile, Secret, Time, User, Who},
    outbound::Outbound,
    store::{Store, StoreError, Vouching},
};

const MIN_SCIM_TOKEN: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    /// The provider says that this person, or their token, is no longer good.
    #[error("the provider refused: {0}")]
    Refused(String),
    /// Which says nothing about the person.
    #[error("the provider is unreachable or misconfigured: {0}")]
    Unavailable(String),
    #[error("the provider's answer is not valid: {0}")]
    Invalid(String),
    /// The provider vouches for them, but the config does not let them in.
    #[error("{1}")]
    Unwelcome(Box<User>, String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<JwtError> for ProviderError {
    fn from(error: JwtError) -> Self {
        match error {
            JwtError::Invalid(_) => Self::Invalid(error.to_string()),
            JwtError::KeysUnavailable(_) => Self::Unavailable(error.to_string()),
        }
    }
}

/// What the gateway keeps of a sign-in while the browser is at the provider.
#[derive(Serialize, Deserialize)]
pub struct Login {
    pub state: String,
    nonce: String,
    verifier: String,
}

/// What `recheck` asks the provider with.
#[derive(Serialize, Deserialize)]
struct Renewal {
    token: String,
    /// False for a GitHub token that does not expire, which is used as it is.
    is_refresh_token: bool,
    /// Whether groups came in the ID token, so that an answer without one says nothing of them.
    groups_in_id_token: bool,
}

pub struct Provider {
    pub config: Arc<config::Provider>,
    secret: Option<Secret>,
    pub scim_token: Option<Digest>,
    redirect_url: RedirectUrl,
    outbound: Arc<Outbound>,
    discovery: oidc::Discovery,
    key_sets: KeySets,
}

impl Provider {
    /// Asks the provider nothing, so the gateway starts while it is down.
    pub fn new(
        config: &Config,
        provider: &Arc<config::Provider>,
        outbound: Arc<Outbound>,
    ) -> Result<Self, ConfigError> {
        let read = |source: &Option<_>, length| {
            source.as_ref().map(|source| config.source.secret(source, length)).transpose()
        };
        let callback = config.site.url(&format!("/signin/{}/callback", provider.name));
        Ok(Self {
            secret: read(&provider.client_secret, 1)?,
            scim_token: read(&provider.scim_token, MIN_SCIM_TOKEN)?.map(|token| token.digest()),
            redirect_url: RedirectUrl::new(callback)
                .map_err(|error| config.source.whole().error(error))?,
            config: provider.clone(),
            discovery: oidc::Discovery::default(),
            key_sets: KeySets::default(),
            outbound,
        })
    }

    fn is_github(&self) -> bool {
        self.config.kind == ProviderKind::Github
    }

    /// Where to send the browser, and what to keep until it is back.
    pub async fn begin(&self, switches_account: bool) -> Result<(url::Url, Login), ProviderError> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let [state, nonce] = [(); 2].map(|()| Secret::generate("").expose().to_owned());
        let login = Login { state, nonce, verifier: verifier.into_secret() };
        let state = CsrfToken::new(login.state.clone());
        let (mut url, needs_consent) = match self.is_github() {
            true => (self.github_authorize_url(state, challenge)?, false),
            false => self.oidc_authorize_url(state, &login.nonce, challenge).await?,
        };
        let mut params = self.config.params.clone();
        let usual_prompt = params.remove("prompt").or(needs_consent.then(|| "consent".into()));
        let prompts: BTreeSet<_> = usual_prompt
            .as_deref()
            .into_iter()
            .chain(switches_account.then_some(self.config.preset.switch_prompt))
            .collect();
        params.extend(
            (!prompts.is_empty()).then(|| ("prompt".into(), Vec::from_iter(prompts).join(" "))),
        );
        url.query_pairs_mut().extend_pairs(params);
        Ok((url, login))
    }

    /// RFC 9207 §2.4, for errors too.
    pub async fn check_callback_issuer(&self, sent: Option<&str>) -> Result<(), ProviderError> {
        let is_right = match (sent, self.is_github()) {
            (None, true) => true,
            (None, false) => !self.discovered().await?.sends_issuer,
            (Some(sent), true) => sent == self.github_oauth_url(""),
            (Some(sent), false) => self.config.has_issuer(sent),
        };
        is_right.then_some(()).ok_or_else(|| {
            ProviderError::Invalid(
                "`iss` is missing from the callback, or is another issuer".into(),
            )
        })
    }

    async fn identify(
        &self,
        login: Login,
        code: &str,
        now: Time,
    ) -> Result<(Profile, Option<Renewal>), ProviderError> {
        let tokens = self.exchange_code(code, PkceCodeVerifier::new(login.verifier)).await?;
        if self.is_github() {
            return Ok((self.github_profile(&tokens).await?, Some(tokens.renewal(false))));
        }
        let id_token = tokens
            .id_token
            .as_deref()
            .ok_or_else(|| ProviderError::Invalid("it has no ID token".into()))?;
        let claims = self.verify_id_token(id_token, Some(&login.nonce), now).await?;
        let groups_in_id_token = claims::has_groups(&self.config, &claims);
        let profile = claims::profile(&self.config, self.complete(claims, &tokens).await?)?;
        Ok((profile, tokens.refresh_token.is_some().then(|| tokens.renewal(groups_in_id_token))))
    }
}

pub struct Providers {
    config: Arc<Config>,
    store: Store,
    keys: Arc<Keys>,
    all: Vec<Provider>,
}

impl Providers {
    pub fn new(config: Arc<Config>, store: Store, keys: Arc<Keys>, all: Vec<Provider>) -> Self {
        Self { config, store, keys, all }
    }

    pub fn named(&self, name: &str) -> Option<&Provider> {
        self.all.iter().find(|provider| provider.config.name == name)
    }

    /// Redeems the code that the browser came back with, and returns whom it stands for.
    pub async fn finish(
        &self,
        provider: &Provider,
        login: Login,
        code: &str,
        now: Time,
    ) -> Result<User, ProviderError> {
        let (profile, renewal) = provider.identify(login, code, now).await?;
        if renewal.is_none() && provider.config.recheck.is_some() {
            tracing::warn!(
                provider = provider.config.name,
                "no refresh token came with a sign-in, so `recheck` cannot follow this user"
            );
        }
        let name = format!("{}/{}", provider.config.name, profile.subject);
        let recheck = renewal
            .zip(provider.config.recheck)
            .map(|(renewal, wait)| (self.seal(&name, &renewal), now + wait));
        self.admit(&provider.config, &profile, recheck, now).await
    }

    /// Stores what a provider says of a person, and returns them if the config lets them in.
    async fn admit(
        &self,
        provider: &config::Provider,
        profile: &Profile,
        recheck: Option<(String, Time)>,
        said_at: Time,
    ) -> Result<User, ProviderError> {
        let vouching = Vouching {
            provider: &provider.name,
            issuer: &provider.issuer,
            profile,
            recheck,
            said_at,
        };
        let user =
            self.store.save_profile(vouching, |user| self.config.lets_in(user).is_ok()).await?;
        self.welcome(provider, user.ok_or_else(outdated)?)
    }

    fn welcome(&self, provider: &config::Provider, user: User) -> Result<User, ProviderError> {
        let lists = |wanted: fn(&Who) -> bool| provider.allow.0.iter().any(wanted);
        let reason = match self.config.lets_in(&user) {
            Ok(()) => return Ok(user),
            Err(Barrier::NoProvider) => "an account of that name belongs to this provider's earlier issuer, and must be removed first".into(),
            Err(Barrier::NotAllowed) if user.groups_unknown && lists(|who| matches!(who, Who::Group(_))) => {
                "the provider did not say which groups the account is in, as happens when they are too many; it should send only the groups or roles assigned to this application".into()
            }
            Err(Barrier::NotAllowed) if user.email.is_none() && lists(|who| matches!(who, Who::Email(_))) => {
                "the provider vouches for no email address of the account; it must be verified there, or the gateway be told to `trust_email`".into()
            }
            Err(barrier) => barrier.to_string(),
        };
        Err(ProviderError::Unwelcome(user.into(), reason))
    }

    fn seal(&self, user_name: &str, renewal: &Renewal) -> String {
        self.keys.seal_value(Purpose::ProviderToken, user_name.as_bytes(), Time(i64::MAX), renewal)
    }
}

fn outdated() -> ProviderError {
    ProviderError::Invalid("the user's access has changed since the provider said this".into())
}
