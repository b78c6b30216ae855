//! RFC 7644 §3.12.

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};
use serde_json::json;

use crate::{
    model::{Event, Outcome},
    store::StoreError,
    web::{BodyError, Repeated},
};

#[derive(Debug, thiserror::Error)]
pub enum ScimError {
    #[error("the bearer token is not this provider's `scim_token`")]
    Unauthorized,
    #[error("there is no such resource")]
    NotFound,
    #[error("this endpoint does not take that method")]
    WrongMethod,
    #[error("another resource has that name")]
    NameTaken,
    /// A `scimType`, and what is wrong.
    #[error("{1}")]
    Invalid(&'static str, String),
    #[error(transparent)]
    Repeated(#[from] Repeated),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ScimError {
    pub fn syntax(detail: &str) -> Self {
        Self::Invalid("invalidSyntax", detail.to_owned())
    }

    pub fn value(detail: impl Into<String>) -> Self {
        Self::Invalid("invalidValue", detail.into())
    }

    pub fn into_response(self, event: &mut Event<'_>) -> HttpResponse {
        let (status, kind, outcome) = match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, None, Outcome::Unauthenticated),
            Self::NotFound => (StatusCode::NOT_FOUND, None, Outcome::Invalid),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, None, Outcome::Invalid),
            Self::NameTaken => (StatusCode::CONFLICT, Some("uniqueness"), Outcome::Invalid),
            Self::Invalid(kind, _) => (StatusCode::BAD_REQUEST, Some(kind), Outcome::Invalid),
            Self::Repeated(_) | Self::Body(BodyError::Incomplete) => {
                (StatusCode::BAD_REQUEST, Some("invalidSyntax"), Outcome::Invalid)
            }
            Self::Body(_) => (StatusCode::PAYLOAD_TOO_LARGE, None, Outcome::Invalid),
            Self::Store(_) => (StatusCode::SERVICE_UNAVAILABLE, None, Outcome::Failed),
        };
        let detail = if outcome == Outcome::Failed {
            "the gateway cannot reach its database".into()
        } else {
            self.to_string()
        };
        let mut body = json!({ "schemas": ["urn:ietf:params:scim:api:messages:2.0:Error"], "status": status.as_str(), "detail": detail });
        if let Some(kind) = kind {
            body["scimType"] = kind.into();
        }
        event.refuse(outcome, self.to_string());
        let mut response = super::respond(status, &body);
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        }
        response
    }
}
