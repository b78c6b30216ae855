//! The authorization code flow by which a person connects their account at a server.

use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, basic::BasicClient,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    CredentialError, Credentials, Vault,
    discovery::{Client, unavailable},
    personal::Connection,
};
use crate::{
    config::{AuthKind, Upstream},
    model::{Secret, Time, User},
    outbound::tokens::{TokenError, classify},
};

/// What the gateway keeps while the browser is away.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    verifier: String,
    client: Client,
    issuer: Option<String>,
    sends_issuer: bool,
}

impl Credentials {
    fn upstream(&self) -> Option<&Upstream> {
        match &self.server.auth.as_ref()?.kind {
            AuthKind::Oauth(upstream) => Some(upstream),
            _ => None,
        }
    }

    /// Each server has its own, so that one's answer cannot pass for another's.
    pub fn redirect_uri(&self, vault: &Vault) -> Option<String> {
        self.upstream().map(|_| {
            vault.config.site.url(&format!("/account/connections/{}/callback", self.server.name))
        })
    }

    pub fn client_document(&self, vault: &Vault) -> Option<Value> {
        let site = &vault.config.site;
        Some(json!({
            "client_id": site.url(&format!("/account/connections/{}/client.json", self.server.name)),
            "client_name": "mcpgate",
            "redirect_uris": [self.redirect_uri(vault)?],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "application_type": if site.is_loopback { "native" } else { "web" },
            "token_endpoint_auth_method": "none",
        }))
    }

    /// Where to send the browser, and what to keep until it is back.
    pub async fn begin(&self, vault: &Vault) -> Result<(url::Url, Attempt), CredentialError> {
        let upstream = self.upstream().ok_or(CredentialError::NotConnected)?;
        let authority = self.authority(vault, upstream).await?;
        let url = authority
            .authorize_url
            .clone()
            .ok_or_else(|| unavailable("it has no authorization endpoint"))?;
        let client = BasicClient::new(ClientId::new(authority.client.id.clone()))
            .set_auth_uri(AuthUrl::new(url).map_err(unavailable)?)
            .set_redirect_uri(self.redirect_url(vault)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut request = client
            .authorize_url(|| CsrfToken::new(Secret::generate("").expose().to_owned()))
            .add_scopes(authority.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge);
        for (name, value) in authority.params(upstream) {
            request = request.add_extra_param(name, value);
        }
        let (url, state) = request.url();
        let attempt = Attempt {
            state: state.into_secret(),
            verifier: verifier.into_secret(),
            client: authority.client.clone(),
            issuer: authority.issuer.clone(),
            sends_issuer: authority.sends_issuer,
        };
        Ok((url, attempt))
    }

    /// `code` is the authorization code, or what the redirect said instead.
    pub async fn finish(
        &self,
        vault: &Vault,
        user: &User,
        attempt: Attempt,
        issuer: Option<&str>,
        code: Result<&str, String>,
    ) -> Result<(), CredentialError> {
        // RFC 9207 §2.4: a code from one server must not be redeemed at another.
        if attempt.issuer.is_some()
            && (issuer.is_some() || attempt.sends_issuer)
            && issuer != attempt.issuer.as_deref()
        {
            return Err(unavailable("the redirect came from another issuer"));
        }
        let code = AuthorizationCode::new(code.map_err(CredentialError::Refused)?.to_owned());
        let (client, now) = (
            attempt
                .client
                .at_token_endpoint(self.client_secret.as_ref())?
                .set_redirect_uri(self.redirect_url(vault)?),
            Time::now(),
        );
        let mut request =
            client.exchange_code(code).set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier));
        if let Some(resource) = &attempt.client.resource {
            request = request.add_extra_param("resource", resource);
        }
        let tokens = request
            .request_async(&|request| vault.outbound.oauth(request, attempt.client.trust))
            .await
            .map_err(classify);
        if matches!(tokens, Err(TokenError::UnknownClient(_))) {
            *self.authority.lock().await = None;
        }
        let sealed = vault.seal(
            user.id,
            &self.server,
            &Connection::of_tokens(&tokens?, attempt.client.clone(), now),
        );
        Ok(vault.store.set_connection(user.id, &self.server.name, Some(&sealed), now).await?)
    }

    fn redirect_url(&self, vault: &Vault) -> Result<RedirectUrl, CredentialError> {
        RedirectUrl::new(self.redirect_uri(vault).unwrap_or_default()).map_err(unavailable)
    }
}
