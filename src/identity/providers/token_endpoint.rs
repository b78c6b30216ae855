//! A provider's token endpoint.

use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, PkceCodeVerifier,
    RefreshToken, TokenUrl,
};

use super::{Provider, ProviderError, Renewal};
use crate::outbound::{
    Trust,
    tokens::{Client, TokenError, Tokens, classify},
};

impl From<TokenError> for ProviderError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Refused(said) => Self::Refused(said),
            TokenError::UnknownClient(said) | TokenError::Unavailable(said) => {
                Self::Unavailable(said)
            }
        }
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
        Ok(request
            .request_async(&|request| self.outbound.oauth(request, Trust::Operator))
            .await
            .map_err(classify)?)
    }

    /// A provider that does not rotate sends no refresh token, and the old one goes on.
    pub(super) async fn renew(&self, renewal: &Renewal) -> Result<Tokens, ProviderError> {
        if !renewal.is_refresh_token {
            return Ok(Tokens::only(AccessToken::new(renewal.token.clone())));
        }
        let (client, token) =
            (self.token_client().await?, RefreshToken::new(renewal.token.clone()));
        let request = client.exchange_refresh_token(&token);
        let mut tokens = request
            .request_async(&|request| self.outbound.oauth(request, Trust::Operator))
            .await
            .map_err(classify)?;
        tokens.refresh_token.get_or_insert(token);
        Ok(tokens)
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
