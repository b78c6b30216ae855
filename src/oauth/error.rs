//! Errors of the JSON endpoints. The code decides what a client throws away, so an outage is never
//! reported as a bad grant or a bad client.

use std::time::Duration;

use actix_web::{
    HttpResponse, HttpResponseBuilder,
    http::{StatusCode, header},
};
use serde_json::json;

use crate::{
    access::{ClientError, GrantError, MetadataError},
    identity::ProviderError,
    model::{Event, Outcome, text},
    store::StoreError,
    web::{BodyError, Params, Repeated, SmallBody, Visit},
};

#[derive(Debug, thiserror::Error)]
pub enum OAuthError {
    #[error("{0}")]
    InvalidRequest(String),
    #[error(transparent)]
    Repeated(#[from] Repeated),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Grant(#[from] GrantError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Assertion(#[from] ProviderError),
    #[error("the client may not use this grant type")]
    UnauthorizedClient,
    #[error("this grant type is not supported")]
    UnsupportedGrantType,
    #[error("{0}")]
    InvalidTarget(&'static str),
    #[error("the registration access token is not valid")]
    InvalidToken,
    #[error("too many requests; try again in {}", text::wait_in_words(*.0))]
    Throttled(Duration),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl OAuthError {
    pub fn invalid_request(reason: &str) -> Self {
        Self::InvalidRequest(reason.to_owned())
    }

    pub fn invalid_client(reason: &str) -> Self {
        Self::Client(ClientError::Refused(reason.to_owned()))
    }

    fn classify(&self) -> (u16, &'static str, Outcome) {
        match self {
            Self::Store(_)
            | Self::Assertion(ProviderError::Store(_) | ProviderError::Unavailable(_))
            | Self::Grant(GrantError::Store(_))
            | Self::Client(ClientError::Store(_) | ClientError::Unavailable(_)) => {
                (503, "temporarily_unavailable", Outcome::Failed)
            }
            Self::Throttled(_) => (429, "temporarily_unavailable", Outcome::Limited),
            Self::Body(BodyError::TooLarge(_)) => (413, "invalid_request", Outcome::Invalid),
            Self::InvalidRequest(_) | Self::Repeated(_) | Self::Body(_) => {
                (400, "invalid_request", Outcome::Invalid)
            }
            Self::Client(_) => (401, "invalid_client", Outcome::Unauthenticated),
            Self::InvalidToken => (401, "invalid_token", Outcome::Unauthenticated),
            Self::InvalidTarget(_) | Self::Grant(GrantError::OtherResource) => {
                (400, "invalid_target", Outcome::Invalid)
            }
            Self::Grant(GrantError::NotAdmitted) => (400, "invalid_target", Outcome::Denied),
            Self::Grant(GrantError::Reused(_)) | Self::Assertion(ProviderError::Unwelcome(..)) => {
                (400, "invalid_grant", Outcome::Denied)
            }
            Self::Grant(_) | Self::Assertion(_) => (400, "invalid_grant", Outcome::Unauthenticated),
            Self::UnauthorizedClient => (400, "unauthorized_client", Outcome::Denied),
            Self::UnsupportedGrantType => (400, "unsupported_grant_type", Outcome::Invalid),
            Self::Metadata(MetadataError::Redirect(_)) => {
                (400, "invalid_redirect_uri", Outcome::Invalid)
            }
            Self::Metadata(_) => (400, "invalid_client_metadata", Outcome::Invalid),
        }
    }
}

/// The start of every answer that may hold a credential (OAuth 2.1 §3.2.3).
pub fn uncached(status: StatusCode) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status);
    response
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header((header::PRAGMA, "no-cache"));
    response
}

pub fn form(visit: &Visit, body: SmallBody) -> Result<Params, OAuthError> {
    if !visit.has_media_type(&mime::APPLICATION_WWW_FORM_URLENCODED) {
        return Err(OAuthError::invalid_request(
            "the body must be application/x-www-form-urlencoded",
        ));
    }
    Ok(Params::parse(&body.0?))
}

pub fn required<'a>(params: &'a Params, name: &'static str) -> Result<&'a str, OAuthError> {
    params.get(name)?.ok_or_else(|| OAuthError::InvalidRequest(format!("{name} is missing")))
}

/// Records `event` and answers.
pub async fn conclude(
    visit: &Visit,
    mut event: Event<'_>,
    result: Result<HttpResponse, OAuthError>,
) -> HttpResponse {
    let response = result.unwrap_or_else(|error| {
        let (status, code, outcome) = error.classify();
        let cause = match &error {
            OAuthError::Client(ClientError::Unavailable(cause)) => cause.clone(),
            error => error.to_string(),
        };
        let mut response = uncached(StatusCode::from_u16(status).unwrap_or_default());
        let mut description = cause.as_str();
        match &error {
            _ if outcome == Outcome::Failed => {
                tracing::warn!(request_id = %visit.id, cause, "cannot answer a client");
                description =
                    "something that the gateway depends on is unreachable; try again shortly";
                response.insert_header((header::RETRY_AFTER, 5))
            }
            OAuthError::Grant(GrantError::Reused(_)) => {
                tracing::warn!(request_id = %visit.id, user = event.user.as_deref(), "{cause}");
                &mut response
            }
            OAuthError::Throttled(wait) => {
                response.insert_header((header::RETRY_AFTER, text::whole_seconds(*wait)))
            }
            OAuthError::InvalidToken => response
                .insert_header((header::WWW_AUTHENTICATE, r#"Bearer error="invalid_token""#)),
            // Unasked, this challenge would make a browser prompt for a password.
            OAuthError::Client(_) if visit.header(header::AUTHORIZATION).is_some() => {
                response.insert_header((header::WWW_AUTHENTICATE, r#"Basic realm="mcpgate""#))
            }
            _ => &mut response,
        };
        let description = printable_ascii(description);
        event.refuse(outcome, cause);
        response.json(json!({ "error": code, "error_description": description }))
    });
    visit.record(event).await;
    response
}

/// What OAuth 2.1 §3.2.4 allows in `error_description`.
pub fn printable_ascii(text: &str) -> String {
    text.replace(|c: char| !matches!(c, ' '..='~') || matches!(c, '"' | '\\'), "'")
}
