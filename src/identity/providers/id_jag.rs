//! Enterprise-managed authorization: an identity assertion grant (ID-JAG), in which a provider says
//! that a client may act for a user here.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{ProviderError, Providers, claims};
use crate::{
    keys::jwt,
    model::{Claims, Scopes, Time, User},
};

const LONGEST_LIFETIME: Duration = Duration::from_hours(1);

pub struct Asserted {
    pub user: User,
    /// Empty if the provider leaves the choice to the client.
    pub resources: Vec<String>,
    pub scope: Scopes,
}

#[derive(Deserialize)]
struct Grant {
    #[serde(flatten)]
    assertion: jwt::Claims,
    client_id: String,
    resource: Option<Resources>,
    scope: Option<String>,
    tenant: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Resources {
    One(String),
    Several(Vec<String>),
}

impl Providers {
    /// Checks an ID-JAG that `client_id` presents. A client may present one again until it expires.
    pub async fn accept_id_jag(
        &self,
        assertion: &str,
        client_id: &str,
        is_confidential: bool,
        now: Time,
    ) -> Result<Asserted, ProviderError> {
        let invalid = |reason: &str| ProviderError::Invalid(reason.to_owned());
        let issuer = jwt::unverified::<Value>(assertion).unwrap_or_default();
        let issuer = issuer["iss"].as_str().unwrap_or_default();
        let provider = self
            .all
            .iter()
            .find(|provider| !provider.is_github() && provider.config.has_issuer(issuer));
        let provider = provider
            .ok_or_else(|| invalid("the assertion is not from a provider of this gateway"))?;
        if !(is_confidential || provider.config.id_jag_public_clients) {
            return Err(invalid(
                "only a client with a secret or key may redeem this provider's assertions",
            ));
        }
        let (header, claims): (_, Claims) = provider.signed(assertion, now).await?;
        if header.typ.as_deref().map(|typ| typ.trim_start_matches("application/"))
            != Some("oauth-id-jag+jwt")
        {
            return Err(invalid("the assertion's typ is not oauth-id-jag+jwt"));
        }
        let grant = Grant::deserialize(serde_json::json!(claims)).ok();
        let (issued_at, grant) = grant
            .and_then(|grant| Some((grant.assertion.issued_at()?, grant)))
            .ok_or_else(|| invalid("a claim is missing or of the wrong type"))?;
        grant.assertion.check_times(now, LONGEST_LIFETIME)?;
        if grant.assertion.audience() != self.config.site.issuer() || grant.client_id != client_id {
            return Err(invalid("the assertion is for another server or another client"));
        }
        // Ignoring either would grant more than the provider meant to.
        if claims.contains_key("cnf") || claims.contains_key("authorization_details") {
            return Err(invalid("cnf and authorization_details are not supported"));
        }
        // Subjects are unique only within a tenant.
        let is_ours = |tenant: &String| {
            provider.config.tenants.contains(&tenant.to_ascii_lowercase())
                || issuer.split('/').any(|part| part == tenant)
        };
        if !grant.tenant.iter().all(is_ours) {
            return Err(invalid("the assertion's tenant is not in the provider's `tenants`"));
        }
        // `iat` counts whole seconds, and may stand for the last moment of one.
        let said_at = now.min(issued_at + Duration::from_millis(999));
        Ok(Asserted {
            user: self.asserted_user(&provider.config, claims, said_at).await?,
            resources: match grant.resource {
                Some(Resources::One(resource)) => vec![resource],
                Some(Resources::Several(resources)) => resources,
                None => Vec::new(),
            },
            scope: Scopes::parse(&grant.scope.unwrap_or_default()),
        })
    }

    /// An ID-JAG says little about the person. What a sign-in said stands while it is no older
    /// than `max_age`; without that, groups that the assertion does not list are unknown.
    async fn asserted_user(
        &self,
        provider: &crate::config::Provider,
        claims: Claims,
        said_at: Time,
    ) -> Result<User, ProviderError> {
        let has_groups = claims::has_groups(provider, &claims);
        let mut profile = claims::profile(provider, claims)?;
        let name = format!("{}/{}", provider.name, profile.subject);
        let known = self
            .store
            .user_vouched_since(&name, said_at - self.config.tokens.max_age.get())
            .await?;
        match known {
            Some(user) if said_at < user.withdrawn_at => return Err(super::outdated()),
            Some(user) if !has_groups => return self.welcome(provider, user),
            Some(user) => {
                (profile.email, profile.login) =
                    (profile.email.or(user.email), user.login.or(profile.login));
                profile.claims = user.claims.into_iter().chain(profile.claims).collect();
            }
            None => profile.groups_unknown |= !has_groups && !provider.groups_claim.is_empty(),
        }
        self.admit(provider, &profile, None, said_at).await
    }
}
