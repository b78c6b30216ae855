//! GitHub, which is OAuth without ID tokens: its API says who someone is. Organisations are the
//! groups `ORG`, and teams `ORG/TEAM`.

use http::StatusCode;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, Scope, basic::BasicClient};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Provider, ProviderError, claims::is_name};
use crate::model::Profile;
use crate::outbound::tokens::Tokens;

const MAX_PAGES: usize = 50;

#[derive(Deserialize)]
struct Account {
    /// A login can be changed and then taken by another; this cannot.
    id: u64,
    login: String,
}

#[derive(Deserialize)]
struct Email {
    email: String,
    primary: bool,
    verified: bool,
}

#[derive(Deserialize)]
struct Organization {
    login: String,
}

#[derive(Deserialize)]
struct Team {
    slug: String,
    organization: Organization,
}

impl Provider {
    pub(super) fn github_oauth_url(&self, path: &str) -> String {
        format!("{}/login/oauth{path}", self.config.issuer.trim_end_matches('/'))
    }

    pub(super) fn github_authorize_url(
        &self,
        state: CsrfToken,
        challenge: PkceCodeChallenge,
    ) -> Result<url::Url, ProviderError> {
        let url = AuthUrl::new(self.github_oauth_url("/authorize"))
            .map_err(|error| ProviderError::Unavailable(error.to_string()))?;
        let client = BasicClient::new(ClientId::new(self.config.client_id.clone()))
            .set_auth_uri(url)
            .set_redirect_uri(self.redirect_url.clone());
        let scopes = self.config.scopes.iter().cloned().map(Scope::new);
        Ok(client.authorize_url(|| state).add_scopes(scopes).set_pkce_challenge(challenge).url().0)
    }

    pub(super) async fn github_profile(&self, tokens: &Tokens) -> Result<Profile, ProviderError> {
        let (account, _): (Account, _) = self.github_get("/user", tokens).await?;
        let ((emails, _), (organizations, all_organizations), (teams, all_teams)) = tokio::try_join!(
            self.github_list::<Email>("/user/emails", tokens),
            self.github_list::<Organization>("/user/orgs", tokens),
            self.github_list::<Team>("/user/teams", tokens),
        )?;
        let teams =
            teams.into_iter().map(|team| format!("{}/{}", team.organization.login, team.slug));
        let groups = organizations.into_iter().map(|organization| organization.login).chain(teams);
        // People often have a private address as their primary one, and a work address besides.
        let verified = emails.into_iter().filter(|email| email.verified && is_name(&email.email));
        let email = verified
            .max_by_key(|email| (self.config.allow.has_address(&email.email), email.primary));
        Ok(Profile {
            subject: account.id.to_string(),
            external_id: account.id.to_string(),
            email: email.map(|email| email.email.to_ascii_lowercase()),
            // GitHub ignores case in names, so the config may use its spelling or lower case.
            groups: groups
                .filter(|group| is_name(group))
                .flat_map(|group| [group.to_ascii_lowercase(), group])
                .collect(),
            groups_unknown: !(all_organizations && all_teams),
            login: Some(account.login.to_ascii_lowercase()).filter(|login| is_name(login)),
            claims: [("login".into(), account.login.into())].into(),
        })
    }

    /// The items, and whether they are all. Pages are counted, so the token follows no link.
    async fn github_list<T: DeserializeOwned>(
        &self,
        path: &str,
        tokens: &Tokens,
    ) -> Result<(Vec<T>, bool), ProviderError> {
        let (mut items, mut is_whole) = (Vec::new(), true);
        for page in 1..=MAX_PAGES {
            let (more, headers): (Vec<T>, _) =
                self.github_get(&format!("{path}?per_page=100&page={page}"), tokens).await?;
            let says = |name, wanted| {
                headers
                    .get(name)
                    .is_some_and(|value| value.to_str().is_ok_and(|value| value.contains(wanted)))
            };
            items.extend(more);
            is_whole &= !says("x-github-sso", "partial-results");
            if !says("link", r#"rel="next""#) {
                return Ok((items, is_whole));
            }
        }
        Ok((items, false))
    }

    async fn github_get<T: DeserializeOwned>(
        &self,
        path: &str,
        tokens: &Tokens,
    ) -> Result<(T, http::HeaderMap), ProviderError> {
        let url = match self.config.issuer.trim_end_matches('/').split_once("://") {
            Some((scheme, host)) if host == "github.com" || host.ends_with(".ghe.com") => {
                format!("{scheme}://api.{host}{path}")
            }
            _ => format!("{}/api/v3{path}", self.config.issuer.trim_end_matches('/')),
        };
        let (head, body) = self.get_with(&url, tokens).await?.into_parts();
        let is_suspended = || String::from_utf8_lossy(&body).contains("suspended");
        match (head.status, serde_json::from_slice(&body)) {
            (StatusCode::OK, Ok(value)) => Ok((value, head.headers)),
            (StatusCode::UNAUTHORIZED, _) => {
                Err(ProviderError::Refused("the token was revoked".into()))
            }
            (StatusCode::FORBIDDEN, _) if is_suspended() => {
                Err(ProviderError::Refused("the account is suspended".into()))
            }
            // Any other 403 is a rate limit.
            (status, _) => Err(ProviderError::Unavailable(format!("{url} answered {status}"))),
        }
    }
}
