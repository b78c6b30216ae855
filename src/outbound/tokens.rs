//! Another authorization server's token endpoint, through the oauth2 crate.

use std::time::Duration;

use oauth2::{
    AccessToken, EndpointNotSet, EndpointSet, RefreshToken, RequestTokenError, Scope,
    StandardRevocableToken, TokenResponse,
    basic::{
        BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
        BasicTokenType,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::FetchError;
use crate::model::text;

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

pub type Client = oauth2::Client<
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
    expires_in: Option<Value>,
}

impl Tokens {
    pub fn only(access_token: AccessToken) -> Self {
        Self { access_token, refresh_token: None, id_token: None, expires_in: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The person, or their token, is no longer good.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    UnknownClient(String),
    #[error("{0}")]
    Unavailable(String),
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
        let given = self.expires_in.as_ref()?;
        let seconds = given.as_f64().or_else(|| given.as_str()?.parse().ok())?;
        // Some servers say 0 of a token that does not expire.
        Duration::try_from_secs_f64(seconds).ok().filter(|lifetime| !lifetime.is_zero())
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        self.refresh_token.as_ref()
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// The body decides, not the status: Auth0 refuses with 403, and GitHub with 200.
pub fn classify(error: RequestTokenError<FetchError, BasicErrorResponse>) -> TokenError {
    let answer = match error {
        RequestTokenError::ServerResponse(answer) => answer,
        RequestTokenError::Request(error) => return TokenError::Unavailable(error.to_string()),
        RequestTokenError::Other(cause) => return TokenError::Unavailable(cause),
        RequestTokenError::Parse(_, body) => {
            match serde_json::from_slice::<BasicErrorResponse>(&body) {
                Ok(answer) => answer,
                Err(_) => {
                    return TokenError::Unavailable(
                        "its token endpoint sent neither tokens nor an error".into(),
                    );
                }
            }
        }
    };
    let said = text::printable(text::clip(&answer.to_string(), 300));
    match answer.error().as_ref() {
        code if REFUSALS.contains(&code) => TokenError::Refused(said),
        "invalid_client" => TokenError::UnknownClient(said),
        _ => TokenError::Unavailable(said),
    }
}
