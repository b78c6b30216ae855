//! A provider's token endpoint, through the oauth2 crate.

use std::time::Duration;

use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet,
    PkceCodeVerifier, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    TokenResponse, TokenUrl,
    basic::{
        BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
        BasicTokenType,
    },
};
use serde::{Deserialize, Serialize};

use super::{Provider, ProviderError, Renewal};
use crate::{model::text, outbound::FetchError};

/// The errors that are about the person. Any other, such as `invalid_client`, is our own problem.
const REFUSALS: [&str; 8] = [
    "invalid_grant",
    "access_denied",
    "unauthorized",
    "login_required",
    "interaction_required",
    "consent_required",
    "bad_refresh_token",
    "bad_verification_code",
];

type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// Only what we use, since providers get the types of the other fields wrong.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub access_token: AccessToken,
    pub refresh_token: Option<RefreshToken>,
    pub id_token: Option<String>,
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[tokens]")
    }
}

impl TokenResponse for Tokens {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        None
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        self.refresh_token.as_ref()
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

impl Tokens {
    /// What to ask with next time: the refresh token, or else the access token itself.
    pub(super) fn renewal(&self, groups_in_id_token: bool) -> Renewal {
        let token =
            self.refresh_token.as_ref().map_or(self.access_token.secret(), RefreshToken::secret);
        Renewal {
            token: token.clone(),
            is_refresh_token: self.refresh_token.is_some(),
            groups_in_id_token,
        }
    }
}

impl Provider {
    pub(super) async fn exchange_code(
        &self,
        code: &str,
        verifier: PkceCodeVerifier,
    ) -> Result<Tokens, ProviderError> {
        let client = self.token_client().await?;
        let request = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .set_pkce_verifier(verifier);
        request.request_async(&|request| self.outbound.oauth(request)).await.map_err(classify)
    }

    /// A provider that does not rotate sends no refresh token, and the old one goes on.
    pub(super) async fn renew(&self, renewal: &Renewal) -> Result<Tokens, ProviderError> {
        if !renewal.is_refresh_token {
            return Ok(Tokens {
                access_token: AccessToken::new(renewal.token.clone()),
                refresh_token: None,
                id_token: None,
            });
        }
        let (client, token) =
            (self.token_client().await?, RefreshToken::new(renewal.token.clone()));
        let request = client.exchange_refresh_token(&token);
        let tokens = request
            .request_async(&|request| self.outbound.oauth(request))
            .await
            .map_err(classify)?;
        Ok(Tokens { refresh_token: tokens.refresh_token.or(Some(token)), ..tokens })
    }

    async fn token_client(&self) -> Result<Client, ProviderError> {
        let (url, takes_basic) = match self.is_github() {
            true => (TokenUrl::new(self.github_oauth_url("/access_token")).ok(), false),
            false => self
                .discovered()
                .await
                .map(|found| (found.metadata.token_endpoint().cloned(), found.takes_basic))?,
        };
        let client = oauth2::Client::new(ClientId::new(self.config.client_id.clone()))
            .set_auth_type(if takes_basic && !self.config.preset.posts_secret {
                AuthType::BasicAuth
            } else {
                AuthType::RequestBody
            })
            .set_redirect_uri(self.redirect_url.clone())
            .set_token_uri(
                url.ok_or_else(|| ProviderError::Unavailable("it has no token endpoint".into()))?,
            );
        Ok(match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
            None => client,
        })
    }
}

/// The body decides, not the status: Auth0 refuses with 403, and GitHub with 200.
fn classify(error: RequestTokenError<FetchError, BasicErrorResponse>) -> ProviderError {
    let answer = match error {
        RequestTokenError::ServerResponse(answer) => answer,
        RequestTokenError::Request(error) => return ProviderError::Unavailable(error.to_string()),
        RequestTokenError::Other(cause) => return ProviderError::Unavailable(cause),
        RequestTokenError::Parse(_, body) => {
            match serde_json::from_slice::<BasicErrorResponse>(&body) {
                Ok(answer) => answer,
                Err(_) => {
                    return ProviderError::Unavailable(
                        "its token endpoint sent neither tokens nor an error".into(),
                    );
                }
            }
        }
    };
    let said = text::printable(text::clip(&answer.to_string(), 300));
    if REFUSALS.contains(&answer.error().as_ref()) {
        ProviderError::Refused(said)
    } else {
        ProviderError::Unavailable(said)
    }
}
