//! Asks each provider, in the background, whether the people who have access still should. Its
//! refusal ends their access; its outage changes nothing.

use std::time::Duration;

use futures_util::future::join_all;

use super::{Provider, ProviderError, Providers, Renewal, claims};
use crate::{
    audit::Trail,
    keys::Purpose,
    model::{Claims, Event, Kind, Outcome, Profile, RequestId, Time, User},
    store::{StoreError, UserChange},
};

const TICK: Duration = Duration::from_secs(1);
const AT_ONCE: i64 = 8;
/// Longer than one recheck can take, and how soon one that failed is tried again.
const CLAIM_FOR: Duration = Duration::from_secs(120);

impl Providers {
    /// Stops only between rounds, since a recheck that is cut short can lose a rotated token.
    pub async fn keep_rechecking(&self, trail: &Trail, goes_on: impl Fn() -> bool) {
        let rechecked =
            self.all.iter().filter_map(|provider| Some((provider, provider.config.recheck?)));
        join_all(rechecked.map(async |(provider, interval)| {
            while goes_on() {
                let now = Time::now();
                let due = self
                    .store
                    .claim_rechecks(&provider.config.name, now, now + CLAIM_FOR, AT_ONCE)
                    .await
                    .unwrap_or_default();
                let reached =
                    join_all(due.iter().map(|(user, sealed)| {
                        self.recheck(provider, interval, user, sealed, trail)
                    }))
                    .await;
                if reached.len() < AT_ONCE as usize || reached.contains(&false) {
                    tokio::time::sleep(TICK).await;
                }
            }
        }))
        .await;
    }

    /// Returns whether the provider gave an answer.
    async fn recheck(
        &self,
        provider: &Provider,
        interval: Duration,
        user: &User,
        sealed: &str,
        trail: &Trail,
    ) -> bool {
        let now = Time::now();
        let mut event = Event {
            method: Some("recheck".into()),
            ..Event::new(RequestId::new(now), Kind::Signin)
        };
        event.set_user(user);
        let mut sealed = sealed.to_owned();
        let (error, outcome) = match self
            .renew_profile(provider, user, &mut sealed, now + interval)
            .await
        {
            Ok(renewed) if renewed.as_ref().is_none_or(|renewed| renewed == user) => return true,
            Ok(_) => {
                event.reason = Some("the provider changed their address, groups or claims".into());
                trail.record(&event).await;
                return true;
            }
            Err(error @ (ProviderError::Refused(_) | ProviderError::Unwelcome(..))) => {
                (error, Outcome::Denied)
            }
            Err(error) => (error, Outcome::Failed),
        };
        if let Err(error) = self.settle(user, &sealed, &error, now + interval.min(CLAIM_FOR)).await
        {
            tracing::error!(%error, user = user.name, "cannot store the outcome of a recheck");
        }
        tracing::warn!(user = user.name, "recheck: {error}");
        event.refuse(outcome, error.to_string());
        trail.record(&event).await;
        outcome == Outcome::Denied
    }

    async fn settle(
        &self,
        user: &User,
        sealed: &str,
        error: &ProviderError,
        retry_at: Time,
    ) -> Result<(), StoreError> {
        // If they have signed in again meanwhile, the refusal was of a token that no longer matters.
        let is_current =
            self.store.replace_provider_token(user.id, sealed, sealed, retry_at).await?;
        if is_current && matches!(error, ProviderError::Refused(_)) {
            self.store.change_user(user.id, UserChange::RefusedByProvider).await?;
        }
        Ok(())
    }

    /// `None` if the provider confirms the user and says no more. `sealed` follows a rotation.
    async fn renew_profile(
        &self,
        provider: &Provider,
        user: &User,
        sealed: &mut String,
        next: Time,
    ) -> Result<Option<User>, ProviderError> {
        let now = Time::now();
        let renewal: Option<Renewal> =
            self.keys.open_value(Purpose::ProviderToken, user.name.as_bytes(), now, sealed);
        // A token of an earlier issuer must not be shown to the present one.
        let renewal = renewal.filter(|_| user.issuer.as_ref() == Some(&provider.config.issuer));
        let renewal = renewal.ok_or_else(|| {
            ProviderError::Refused("the stored token is for another key or issuer".into())
        })?;
        let tokens = provider.renew(&renewal).await?;
        // The old token may be dead already, so the new one is kept whatever happens next.
        let rotated = self.seal(&user.name, &tokens.renewal(renewal.groups_in_id_token));
        if !self.store.replace_provider_token(user.id, sealed, &rotated, now + CLAIM_FOR).await? {
            return Ok(None);
        }
        *sealed = rotated;

        let subject = user.name.split_once('/').map_or("", |(_, subject)| subject);
        let profile: Option<Profile> = match &tokens.id_token {
            _ if provider.is_github() => Some(provider.github_profile(&tokens).await?),
            Some(id_token) => {
                let claims = provider.verify_id_token(id_token, None, now).await?;
                Some(claims::profile(&provider.config, provider.complete(claims, &tokens).await?)?)
            }
            None => {
                let claims = provider
                    .complete(Claims::from([("sub".into(), subject.into())]), &tokens)
                    .await?;
                let is_informative = claims.len() > 1
                    && (claims::has_groups(&provider.config, &claims)
                        || !renewal.groups_in_id_token);
                if !is_informative && renewal.groups_in_id_token {
                    tracing::warn!(
                        user = user.name,
                        "recheck: neither an ID token nor UserInfo has groups, so they stay as they were"
                    );
                }
                is_informative.then(|| claims::profile(&provider.config, claims)).transpose()?
            }
        };
        if profile.as_ref().is_some_and(|profile| profile.subject != subject) {
            return Err(ProviderError::Refused("the token now stands for another subject".into()));
        }
        let is_current = self.store.replace_provider_token(user.id, sealed, sealed, next).await?;
        match profile.filter(|_| is_current) {
            Some(profile) => self.admit(&provider.config, &profile, None, now).await.map(Some),
            None => Ok(None),
        }
    }
}
