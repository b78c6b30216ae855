//! Users: who they are, and how they prove it.

mod link;
mod passwords;
mod providers;
mod totp;

use std::{net::IpAddr, sync::Arc, time::Duration};

pub use link::PasswordLink;
pub use passwords::{MIN_LENGTH as MIN_PASSWORD_LENGTH, PasswordError, Passwords};

pub use providers::{Asserted, Login, Provider, ProviderError, Providers};
pub use totp::{Enrolment, TotpSecret};

use crate::{
    config::{Budget, Period},
    keys::{Keys, Purpose},
    limits::{Rate, network_of},
    model::{Digest, Id, Secret, Time, User},
    store::{Store, StoreError},
};

pub const SIGNIN_LIFETIME: Duration = Duration::from_hours(12);
pub const DEVICE_LIFETIME: Duration = Duration::from_hours(24 * 365);
pub const SETUP_LIFETIME: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    /// The user is given for the trail, and only if they exist: a stray name may be a password.
    #[error("wrong username or password")]
    Wrong(Option<String>),
    #[error("wrong or used code")]
    WrongCode,
    #[error("the user is disabled")]
    Disabled(String),
    #[error("too many failed sign-ins")]
    Throttled(Duration),
    #[error(transparent)]
    Password(#[from] PasswordError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Whose failures an attempt counts among. No budget belongs to a username alone, which a stranger
/// could spend to lock its owner out.
#[derive(Clone, Copy, Hash)]
enum Source {
    Address(IpAddr),
    /// A browser in which this user has signed in before, even if a stranger shares its address.
    Device(Id),
}

#[derive(Clone)]
pub struct Identity {
    store: Store,
    keys: Arc<Keys>,
    pub passwords: Arc<Passwords>,
    failures_by_name_and_source: Arc<Rate>,
    failures_by_source: Arc<Rate>,
    wrong_codes: Arc<Rate>,
}

impl Identity {
    /// The failures that `previous` has seen still count.
    pub fn new(store: Store, keys: Arc<Keys>, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous {
            return Self { store, keys, ..previous.clone() };
        }
        Self {
            store,
            keys,
            passwords: Arc::default(),
            wrong_codes: Rate::guard(Budget::new(12, Period::Hour), 8).into(),
            failures_by_name_and_source: Rate::guard(Budget::new(1, Period::Minute), 8).into(),
            failures_by_source: Rate::guard(Budget::new(20, Period::Minute), 60).into(),
        }
    }

    /// Checks a local user's password. `device` is what [`Self::device_mark`] once gave this browser.
    pub async fn check_password(
        &self,
        typed_name: &str,
        password: Secret,
        address: IpAddr,
        device: Option<&str>,
        now: Time,
    ) -> Result<User, SignInError> {
        let name = User::local_name(typed_name).unwrap_or_default();
        let device = device
            .and_then(|mark| self.keys.open_value(Purpose::Device, name.as_bytes(), now, mark));
        let source = device.map_or(Source::Address(network_of(address)), Source::Device);
        // Charged first and returned on success, so that parallel guesses all count.
        self.failures_by_name_and_source.take((&name, source)).map_err(SignInError::Throttled)?;
        if let Err(wait) = self.failures_by_source.take(source) {
            self.failures_by_name_and_source.give_back((&name, source));
            return Err(SignInError::Throttled(wait));
        }
        let result = self.verify(&name, password).await;
        if !matches!(result, Err(SignInError::Wrong(_))) {
            self.failures_by_name_and_source.give_back((&name, source));
            self.failures_by_source.give_back(source);
        }
        result
    }

    async fn verify(&self, name: &str, password: Secret) -> Result<User, SignInError> {
        let (user, hash) = self.store.credentials(name).await?.unzip();
        match (self.passwords.verify(password, hash).await?, user) {
            (true, Some(user)) if user.disabled => Err(SignInError::Disabled(user.name)),
            (true, Some(user)) => Ok(user),
            (_, user) => Err(SignInError::Wrong(user.map(|user| user.name))),
        }
    }

    pub fn device_mark(&self, user: &User, now: Time) -> String {
        self.keys.seal_value(
            Purpose::Device,
            user.name.as_bytes(),
            now + DEVICE_LIFETIME,
            &Id::random(),
        )
    }

    /// Signs a browser in, and returns the secret for its cookie.
    pub async fn begin_signin(&self, user: &User, now: Time) -> Result<Secret, StoreError> {
        let secret = Secret::generate("");
        self.store.add_signin(&secret.digest(), user.id, now + SIGNIN_LIFETIME).await?;
        Ok(secret)
    }

    /// The token of the link that creates the first administrator, if nobody can sign in yet.
    pub async fn setup_token(&self, now: Time) -> Result<Option<Secret>, StoreError> {
        let token = || self.keys.seal_value(Purpose::Setup, b"", now + SETUP_LIFETIME, &()).into();
        Ok((!self.store.has_local_users().await?).then(token))
    }

    pub async fn is_setup_token(&self, token: &Secret, now: Time) -> Result<bool, StoreError> {
        let is_ours =
            self.keys.open_value::<()>(Purpose::Setup, b"", now, token.expose()).is_some();
        Ok(is_ours && !self.store.has_local_users().await?)
    }

    /// Returns false if the link was used, or someone else came first.
    pub async fn set_up(
        &self,
        token: &Secret,
        admin: &User,
        hash: &Secret,
        now: Time,
    ) -> Result<bool, StoreError> {
        Ok(self.is_setup_token(token, now).await?
            && self.store.use_once(&Digest::of(token.expose()), now + SETUP_LIFETIME).await?
            && self.store.add_first_user(admin, hash).await?)
    }
}
