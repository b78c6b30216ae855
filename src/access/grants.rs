//! The life of a grant: consent, redeeming the code, refreshing, revoking.

use std::{sync::Arc, time::Duration};

use super::{
    Access,
    tokens::{AccessToken, Code, RefreshToken},
};
use crate::{
    config::Server,
    keys::Purpose,
    model::{
        BASE_SCOPE, Client, Digest, Event, Grant, GrantType, Id, Principal, Scopes, Secret, Time,
        User,
    },
    store::StoreError,
};

const CODE_LIFETIME: Duration = Duration::from_mins(5);
const MAX_GRANTS_PER_USER: i64 = 1000;
/// How many generations can be within `refresh_grace` at once.
const REMEMBERED_ROTATIONS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error("{0}")]
    Invalid(&'static str),
    /// A code or an old refresh token came again, so someone else has a copy.
    #[error("{0}, so the grant was ended")]
    Reused(&'static str),
    #[error("this user or client may not use this server")]
    NotAdmitted,
    #[error("the grant is for another resource")]
    OtherResource,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What a person agreed to.
pub struct Consent<'a> {
    pub user: &'a User,
    pub client: &'a Client,
    pub server: &'a Server,
    pub scope: Scopes,
    pub asked: Scopes,
    pub challenge: Digest,
    pub redirect_uri: &'a str,
}

/// What a client shows to redeem a code.
pub struct CodeProof<'a> {
    pub code: &'a str,
    pub verifier: &'a str,
    pub redirect_uri: Option<&'a str>,
}

pub struct Issued {
    pub grant: Id,
    pub access_token: Secret,
    pub refresh_token: Option<Secret>,
    pub expires_in: Duration,
    pub scope: String,
}

/// A token that works.
pub struct TokenInfo {
    pub grant: Grant,
    pub principal: Principal,
    pub server: Arc<Server>,
    pub scope: String,
    pub expires_at: Time,
    pub is_access_token: bool,
}

impl Access {
    /// Makes a grant and returns its id and authorization code.
    pub async fn grant(&self, consent: Consent<'_>, now: Time) -> Result<(Id, Secret), GrantError> {
        let (user, lifetime) = (Some(consent.user.id), now..now + CODE_LIFETIME);
        let grant =
            Grant::new(user, &consent.client.id, &consent.server.name, consent.scope, lifetime);
        let grant = Grant { generation: 0, asked: consent.asked, ..grant };
        self.clients.remember_use(consent.client, now).await?;
        self.add(&grant).await?;
        let code = Code {
            grant: grant.id,
            challenge: consent.challenge,
            redirect: Digest::of(consent.redirect_uri),
        };
        Ok((grant.id, self.keys.seal_value(Purpose::Code, b"", grant.expires_at, &code).into()))
    }

    /// OAuth 2.1 §4.1.3. `event` learns whose grant it is, also if it is refused.
    pub async fn redeem(
        &self,
        client: &Client,
        proof: CodeProof<'_>,
        resource: Option<&Server>,
        event: &mut Event<'_>,
    ) -> Result<Issued, GrantError> {
        let now = event.time;
        let code: Code = (self.keys.open_value(Purpose::Code, b"", now, proof.code))
            .ok_or(GrantError::Invalid("the code is not valid, or has expired"))?;
        if !code.challenge.is_of(proof.verifier) {
            return Err(GrantError::Invalid("code_verifier does not match the challenge"));
        }
        if proof.redirect_uri.is_some_and(|uri| !code.redirect.is_of(uri)) {
            return Err(GrantError::Invalid(
                "redirect_uri is not that of the authorization request",
            ));
        }
        let grant = self.grant_of(client, code.grant, resource, event).await?;
        let first = self.next_generation(&grant, client, now);
        if grant.generation == 0 && self.store.advance_grant(&first).await? {
            return Ok(self.issue(&first, client, &grant.scope, now));
        }
        // Only a replay that is right in every other way gets here, so a stranger can end nothing.
        self.end(grant.id).await?;
        Err(GrantError::Reused("the code was used before"))
    }

    /// OAuth 2.1 §4.3, with rotation.
    pub async fn refresh(
        &self,
        client: &Client,
        token: &str,
        resource: Option<&Server>,
        wanted: Option<Scopes>,
        event: &mut Event<'_>,
    ) -> Result<Issued, GrantError> {
        let now = event.time;
        let token = RefreshToken::open(&self.keys, token)
            .ok_or(GrantError::Invalid("the refresh token is not valid"))?;
        let mut grant = self.grant_of(client, token.grant, resource, event).await?;
        let scope = self.narrowed(&grant, wanted);
        if token.generation == grant.generation {
            let next = self.next_generation(&grant, client, now);
            if self.store.advance_grant(&next).await? {
                return Ok(self.issue(&next, client, &scope, now));
            }
            grant = self.grant_of(client, token.grant, resource, event).await?;
        }
        let rotations_since = usize::try_from(grant.generation - token.generation - 1).ok();
        let superseded_at = rotations_since.and_then(|count| grant.superseded.get(count));
        if superseded_at
            .is_some_and(|time| now.distance(*time) < self.config.tokens.refresh_grace.get())
        {
            return Ok(self.issue(&grant, client, &scope, now));
        }
        self.end(grant.id).await?;
        Err(GrantError::Reused("the refresh token was used again after `refresh_grace`"))
    }

    /// RFC 7009 §2.1: ends the grant of either kind of token, if it is the client's own.
    pub async fn revoke(
        &self,
        client: &Client,
        token: &str,
        event: &mut Event<'_>,
    ) -> Result<(), GrantError> {
        let id = AccessToken::open(&self.keys, token.as_bytes()).map(|token| token.grant);
        let id = id.or_else(|| RefreshToken::open(&self.keys, token).map(|token| token.grant));
        let id = id.ok_or(GrantError::Invalid("the token is not valid"))?;
        let grant = self
            .store
            .grant(id)
            .await?
            .filter(|grant| grant.client_id == client.id && !grant.ended);
        let grant =
            grant.ok_or(GrantError::Invalid("the grant has ended, or is another client's"))?;
        self.describe(&grant, event).await?;
        Ok(self.end(id).await?)
    }

    /// RFC 7662 §2.2: what a token stands for, if it would work now.
    pub async fn inspect(&self, token: &str, now: Time) -> Result<Option<TokenInfo>, StoreError> {
        let access = AccessToken::open(&self.keys, token.as_bytes());
        let refresh = RefreshToken::open(&self.keys, token);
        let Some(id) = access.as_ref().map(|t| t.grant).or(refresh.as_ref().map(|t| t.grant))
        else {
            return Ok(None);
        };
        let Some((grant, actor)) = self.load(id, now).await? else { return Ok(None) };
        let Some(server) = self.server_open_to(&grant, &actor.principal) else { return Ok(None) };
        let (scope, expires_at, is_access_token) = match access {
            Some(token) => (token.scope, token.expires_at, true),
            None => (grant.scope.to_string(), grant.expires_at, false),
        };
        let is_current =
            now < expires_at && refresh.is_none_or(|token| token.generation == grant.generation);
        let principal = actor.principal;
        Ok(is_current.then(|| TokenInfo {
            server: server.clone(),
            grant,
            principal,
            scope,
            expires_at,
            is_access_token,
        }))
    }

    pub(super) async fn add(&self, grant: &Grant) -> Result<(), GrantError> {
        let is_added = self.store.add_grant(grant, MAX_GRANTS_PER_USER).await?;
        is_added.then_some(()).ok_or(GrantError::Invalid(
            "the user is disabled, or has 1000 grants already and must revoke some at /account",
        ))
    }

    /// Whether a grant is within its lifetimes, `max_age` as it is configured now.
    pub(super) fn is_live(&self, grant: &Grant, now: Time) -> bool {
        grant.is_live(now) && now < grant.created_at + self.config.tokens.max_age.get()
    }

    /// The grant, if `client` may get tokens from it now.
    async fn grant_of(
        &self,
        client: &Client,
        id: Id,
        resource: Option<&Server>,
        event: &mut Event<'_>,
    ) -> Result<Grant, GrantError> {
        let grant =
            self.store.grant(id).await?.ok_or(GrantError::Invalid("the grant has ended"))?;
        let user = self.describe(&grant, event).await?;
        if grant.client_id != client.id {
            return Err(GrantError::Invalid("the grant is another client's"));
        }
        let user = user
            .filter(|user| self.config.lets_in(user).is_ok() && self.is_live(&grant, event.time));
        let principal = Principal::person(user.ok_or(GrantError::Invalid("the grant has ended"))?);
        if self.server_open_to(&grant, &principal).is_none() {
            return Err(GrantError::Invalid(
                "the user or the client may no longer use this server",
            ));
        }
        if resource.is_some_and(|server| server.name != grant.server) {
            return Err(GrantError::OtherResource);
        }
        Ok(grant)
    }

    async fn describe(
        &self,
        grant: &Grant,
        event: &mut Event<'_>,
    ) -> Result<Option<User>, StoreError> {
        let user = self.user_of(grant).await?;
        user.iter().for_each(|user| event.set_user(user));
        event.server = Some(grant.server.clone().into());
        event.grant = Some(grant.id);
        Ok(user)
    }

    pub(super) async fn user_of(&self, grant: &Grant) -> Result<Option<User>, StoreError> {
        match grant.user_id {
            Some(id) => self.store.user(id).await,
            None => Ok(None),
        }
    }

    fn server_open_to(&self, grant: &Grant, principal: &Principal) -> Option<&Arc<Server>> {
        let server = self.config.server(&grant.server)?;
        self.config.opens(server, principal, &grant.client_id).then_some(server)
    }

    /// A refresh may narrow the scope and never widens it. A client that merely repeats what it
    /// first asked for keeps what the person added at consent.
    fn narrowed(&self, grant: &Grant, wanted: Option<Scopes>) -> Scopes {
        let is_narrower =
            |wanted: &Scopes| grant.asked.iter().any(|s| s != BASE_SCOPE && !wanted.contains(s));
        let Some(wanted) = wanted.filter(is_narrower) else { return grant.scope.clone() };
        let held = grant.scope.iter().flat_map(|scope| self.config.implied_by(scope));
        held.filter(|scope| wanted.contains(scope)).chain([BASE_SCOPE]).collect()
    }

    fn next_generation(&self, grant: &Grant, client: &Client, now: Time) -> Grant {
        let tokens = &self.config.tokens;
        let lifetime =
            if client.may_use(GrantType::RefreshToken) { tokens.idle } else { tokens.access_ttl };
        let recent = grant
            .superseded
            .iter()
            .copied()
            .filter(|time| now.distance(*time) < tokens.refresh_grace.get());
        Grant {
            generation: grant.generation + 1,
            superseded: [now].into_iter().chain(recent).take(REMEMBERED_ROTATIONS).collect(),
            refreshed_at: now,
            expires_at: (now + lifetime.get()).min(grant.created_at + tokens.max_age.get()),
            ..grant.clone()
        }
    }

    fn issue(&self, grant: &Grant, client: &Client, scope: &Scopes, now: Time) -> Issued {
        let refresh = RefreshToken { grant: grant.id, generation: grant.generation };
        let refresh_token =
            client.may_use(GrantType::RefreshToken).then(|| refresh.seal(&self.keys));
        Issued { refresh_token, ..self.issue_access((grant.id, grant.expires_at), scope, now) }
    }

    /// An access token alone, for a grant and the time at which that ends.
    pub(super) fn issue_access(
        &self,
        (grant, end): (Id, Time),
        scope: &Scopes,
        now: Time,
    ) -> Issued {
        let expires_at = (now + self.config.tokens.access_ttl.get()).min(end);
        let access = AccessToken { grant, expires_at, scope: scope.to_string() };
        Issued {
            access_token: access.seal(&self.keys),
            refresh_token: None,
            expires_in: expires_at.since(now),
            scope: access.scope,
            grant,
        }
    }

    /// Ends a grant, with effect in this process before it returns.
    pub async fn end(&self, id: Id) -> Result<(), StoreError> {
        self.store.end_grants(&[id]).await?;
        self.catch_up().await
    }
}
