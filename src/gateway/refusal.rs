//! Every way in which a call is refused, and what the caller and the trail are told of each.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::Exchange;
use crate::{
    access::{Ending, Rejection},
    backend::BackendError,
    config::{Allowance, Limit, Rule},
    credentials::CredentialError,
    mcp::{Malformed, era::TASKS_EXTENSION, error, headers::Mismatch},
    model::{Outcome, Scopes, TargetKind, text},
    pins::Deviation,
    policy::Finding,
    store::StoreError,
    web::{self, BodyError},
};

#[derive(Debug)]
pub enum Refusal {
    RepeatedHeader(String),
    WrongHost,
    WrongOrigin(String),
    NoToken,
    Token(Rejection),
    NotAdmitted,
    WrongHttpMethod,
    WrongMediaType,
    Body(BodyError),
    Malformed(Malformed),
    Mismatch(Mismatch),
    UnknownMethod {
        is_stateless: bool,
    },
    UnknownSession,
    UnknownTask,
    LacksTasks,
    ForeignRequestState,
    ForeignCursor,
    AmbiguousName,
    /// A name without its member's, which more than one member has.
    SeveralMembers,
    /// It is to read as if it did not exist; with the reason for the trail.
    Unknown(TargetKind, String, &'static str),
    Unpinned(TargetKind, String, Deviation),
    /// `hidden` is the target, if lists leave it out.
    Denied {
        rule: Arc<Rule>,
        finding: Finding,
        hidden: Option<(TargetKind, String)>,
    },
    LacksScope(Vec<Arc<Rule>>),
    OverLimit {
        limit: Arc<Limit>,
        wait: Duration,
    },
    Credential(CredentialError),
    Backend(BackendError),
    Store(StoreError),
    TrailBehind,
    Ended(Ending),
    TokenRanOut,
    Stopping,
    Reloaded,
}

impl From<StoreError> for Box<Refusal> {
    fn from(error: StoreError) -> Self {
        Refusal::Store(error).into()
    }
}

pub struct Explained {
    pub status: u16,
    /// A JSON-RPC error.
    pub body: String,
    /// The Bearer challenge's `error` and `scope`, where they differ from a first 401's.
    pub challenge: Option<(Option<&'static str>, Option<Scopes>)>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// Whether it is certain that the server did nothing.
    pub fn is_before_sending(&self) -> bool {
        matches!(self, Self::Credential(_))
            || matches!(self, Self::Backend(error) if error.is_before_sending())
    }

    /// Words the refusal for the caller, and notes its reason for the trail.
    pub fn explain(self, exchange: &mut Exchange) -> Explained {
        let (mut status, code, outcome) = self.classify();
        // A rule's refusal is a 200, since a 403 sends clients back to sign-in. That needs a
        // request to answer: 405 tells a client that there is no stream, and 400 refuses the rest.
        if status == 200 && exchange.rpc_id.is_none() {
            status = if exchange.is_listening { 405 } else { 400 };
        }
        let mut message = self.message(exchange);
        let mut data = json!({ "requestId": exchange.id });
        let (mut challenge, mut retry_after) = (None, None);
        match &self {
            Self::NoToken => challenge = Some((None, None)),
            Self::RepeatedHeader(name) if name == "authorization" => {
                challenge = Some((Some("invalid_request"), None))
            }
            Self::Token(
                Rejection::Expired(grant) | Rejection::Ended(grant) | Rejection::OtherServer(grant),
            ) => {
                exchange.grant = Some(*grant);
            }
            Self::Credential(CredentialError::NotConnected) => {
                let (gateway, caller) = (&exchange.gateway, exchange.caller.as_ref());
                if let Some(user) = caller.and_then(|caller| caller.actor().principal.user()) {
                    let url = gateway.app.vault.invitation(user, &gateway.route.server);
                    (message, data["url"]) =
                        (format!("{message} Open this link, then try again: {url}"), url.into());
                }
            }
            Self::LacksTasks => {
                data["requiredCapabilities"] = json!({ "extensions": { TASKS_EXTENSION: {} } })
            }
            Self::Denied { rule, .. } => exchange.rule = Some(rule.clause.name.clone()),
            Self::LacksScope(rules) => {
                // Some clients replace their scopes with the challenge's, so it has the held ones too.
                let held = exchange.caller.iter().flat_map(|caller| caller.scope().split(' '));
                let all =
                    held.chain(rules.iter().filter_map(|rule| rule.scope.as_deref())).collect();
                challenge = Some((Some("insufficient_scope"), Some(all)));
                exchange.rule = rules.first().map(|rule| rule.clause.name.clone());
            }
            Self::OverLimit { limit, wait } => {
                data["limit"] = limit.clause.name.as_str().into();
                data["retryAfterMs"] = json!(wait.as_millis() + 1);
                (retry_after, exchange.rule) = (Some(*wait), Some(limit.clause.name.clone()));
            }
            _ => {}
        }
        match status {
            401 => _ = challenge.get_or_insert((Some("invalid_token"), None)),
            503 => retry_after = Some(Duration::from_secs(5)),
            _ => {}
        }
        let body = error::response(exchange.rpc_id.as_deref(), code, &message, &data);
        let reason = self.cause().unwrap_or(message);
        if outcome == Outcome::Failed {
            exchange.gateway.complain(exchange.id, &reason);
        }
        exchange.refusal = self.label(outcome);
        exchange.fail(outcome, reason);
        Explained { status, body, challenge, retry_after }
    }

    fn classify(&self) -> (u16, i32, Outcome) {
        use Outcome::{Cancelled, Denied, Failed, Invalid, Limited, Unauthenticated};
        match self {
            Self::Store(_)
            | Self::Credential(CredentialError::Store(_))
            | Self::Backend(BackendError::Full(_))
            | Self::TrailBehind
            | Self::Ended(Ending::StoreLost)
            | Self::Token(Rejection::Store(_) | Rejection::StoreLost) => {
                (503, error::UNAVAILABLE, Failed)
            }
            Self::Stopping | Self::Reloaded => (503, error::UNAVAILABLE, Cancelled),
            Self::NoToken | Self::Token(_) => (401, error::UNAUTHENTICATED, Unauthenticated),
            Self::Ended(Ending::Revoked) | Self::TokenRanOut => {
                (401, error::UNAUTHENTICATED, Cancelled)
            }
            Self::WrongHost | Self::WrongOrigin(_) | Self::NotAdmitted | Self::LacksScope(_) => {
                (403, error::DENIED, Denied)
            }
            Self::UnknownSession => (404, error::INVALID_REQUEST, Invalid),
            Self::RepeatedHeader(_) => (400, error::INVALID_REQUEST, Invalid),
            Self::WrongHttpMethod => (405, error::INVALID_REQUEST, Invalid),
            Self::WrongMediaType => (415, error::INVALID_REQUEST, Invalid),
            Self::Body(BodyError::TooLarge(_)) => (413, error::INVALID_REQUEST, Invalid),
            Self::Body(BodyError::Incomplete) => (408, error::INVALID_REQUEST, Invalid),
            Self::Malformed(malformed) => (400, malformed.code(), Invalid),
            Self::Mismatch(mismatch) => (400, mismatch.code(), Invalid),
            // To a client with a session, a 404 would mean that the session is gone.
            Self::UnknownMethod { is_stateless } => {
                (if *is_stateless { 404 } else { 200 }, error::METHOD_NOT_FOUND, Denied)
            }
            Self::UnknownTask
            | Self::ForeignRequestState
            | Self::ForeignCursor
            | Self::AmbiguousName
            | Self::SeveralMembers
            | Self::Unknown(..) => (200, error::INVALID_PARAMS, Denied),
            Self::Denied { rule, hidden: Some(_), .. } if rule.clause.message.is_none() => {
                (200, error::INVALID_PARAMS, Denied)
            }
            Self::Denied { .. } | Self::Unpinned(..) => (200, error::DENIED, Denied),
            Self::OverLimit { .. } => (429, error::OVER_LIMIT, Limited),
            Self::LacksTasks => (400, error::MISSING_CAPABILITY, Invalid),
            Self::Credential(CredentialError::NotConnected | CredentialError::NoPerson) => {
                (200, error::NOT_CONNECTED, Denied)
            }
            Self::Credential(_) => (502, error::BAD_BACKEND, Failed),
            Self::Backend(BackendError::Timeout(_)) => (504, error::BACKEND_TIMEOUT, Failed),
            Self::Backend(_) => (502, error::BAD_BACKEND, Failed),
        }
    }

    /// For metrics and traces. `None` for the ordinary end of a stream.
    fn label(&self, outcome: Outcome) -> Option<&'static str> {
        Some(match (self, outcome) {
            (_, Outcome::Cancelled) => return None,
            (Self::NoToken, _) => "no_token",
            (_, Outcome::Unauthenticated) => "bad_token",
            (Self::WrongHost | Self::WrongOrigin(_), _) => "host_or_origin",
            (Self::NotAdmitted, _) => "not_admitted",
            (Self::LacksScope(_), _) => "scope",
            (Self::Denied { .. }, _) => "rule",
            (Self::Unpinned(..), _) => "pin",
            (Self::OverLimit { limit, .. }, _) => match limit.allowance {
                Allowance::Rate { .. } => "rate",
                Allowance::Quota(_) => "quota",
                Allowance::Concurrent(_) => "concurrent",
            },
            (Self::Credential(_), Outcome::Denied) => "not_connected",
            (Self::Backend(BackendError::Timeout(_)), _) => "server_timeout",
            (
                Self::Backend(_)
                | Self::Credential(CredentialError::Refused(_) | CredentialError::Unavailable(_)),
                _,
            ) => "server",
            (_, Outcome::Failed) => "store",
            (_, Outcome::Invalid) => "invalid",
            _ => "unknown_target",
        })
    }

    /// For the caller, who may well be a model.
    pub(super) fn message(&self, exchange: &Exchange) -> String {
        let (config, server) = (&exchange.gateway.app.config, &exchange.gateway.route.server.name);
        let outer = |kind: TargetKind, name| match exchange.is_unqualified {
            true => text::clip(name, 256).to_owned(),
            false => exchange.gateway.outer_name(Some(kind), text::clip(name, 256)),
        };
        let unknown = |kind, name| match kind {
            TargetKind::Resource => "Resource not found".into(),
            _ => format!("Unknown {}: {}", kind.noun(), outer(kind, name)),
        };
        match self {

            Self::RepeatedHeader(name) => format!("The {} header is repeated", text::clip(name, 64)),
            Self::WrongHost => web::wrong_host(&config.site),
            Self::WrongOrigin(origin) => format!("The origin {:?} is not in `allowed_origins`", text::clip(origin, 128)),
            Self::NoToken => "Sign in first: this server needs an OAuth access token".into(),
            Self::Store(_) | Self::Credential(CredentialError::Store(_)) | Self::TrailBehind | Self::Ended(Ending::StoreLost) | Self::Token(Rejection::Store(_) | Rejection::StoreLost) => {
                "The gateway cannot reach its database; try again shortly".into()
            }
            Self::Token(_) | Self::TokenRanOut => "The access token is not valid, or has expired".into(),
            Self::Ended(_) => "Your access was revoked or changed during the call".into(),
            Self::Stopping => "The gateway is shutting down".into(),
            Self::Reloaded => "The gateway's configuration has changed".into(),
            Self::NotAdmitted => format!("You, or this client, may not use the server {server}"),
            Self::WrongHttpMethod => "An MCP endpoint takes POST, GET and DELETE".into(),
            Self::WrongMediaType => "The body must be application/json in UTF-8, and not compressed".into(),
            Self::Body(error) => format!("Invalid request: {error}"),
            Self::Malformed(error) => format!("Invalid request: {error}"),
            Self::Mismatch(error) => format!("Header mismatch: {error}"),
            Self::UnknownMethod { .. } => "Method not found".into(),
            Self::UnknownSession => "Session not found".into(),
            Self::UnknownTask => "Task not found".into(),
            Self::ForeignCursor => "Invalid or expired cursor".into(),
            Self::SeveralMembers => "More than one server of this bundle has that; use the name that the bundle lists".into(),
            Self::Unknown(kind, name, _) => unknown(*kind, name),
            Self::Unpinned(kind, name, deviation) => {
                format!("The {} {} {deviation}, and is withheld until the gateway's operator has reviewed it", kind.noun(), outer(*kind, name))
            }
            Self::ForeignRequestState => "Invalid or expired requestState".into(),
            Self::AmbiguousName => {
                "Invalid name: it has surrounding space, a control character, a dot segment or an encoded separator".into()
            }
            Self::Denied { rule, hidden, .. } => match (&rule.clause.message, hidden) {
                (Some(message), _) => message.clone(),
                (None, Some((kind, name))) => unknown(*kind, name),
                (None, None) => format!("The gateway's rule '{}' does not allow this call", rule.clause.name),
            },
            Self::LacksScope(rules) => {
                let needed: Scopes = rules.iter().filter_map(|rule| rule.scope.as_deref()).collect();
                let held = exchange.caller.as_ref().map_or("", |caller| caller.scope());
                let own = rules.iter().find_map(|rule| rule.clause.message.as_deref()).map(|own| format!(" {own}"));
                format!("This needs the scope '{needed}', and the token has '{held}'. Connect again and allow it.{}", own.unwrap_or_default())
            }
            Self::OverLimit { limit, wait } => over_limit(limit, *wait),
            Self::LacksTasks => "This needs the client capability for tasks".into(),
            Self::Credential(CredentialError::NotConnected) => format!("Your account at {server} is not connected, or its connection has lapsed."),
            Self::Credential(CredentialError::NoPerson) => format!("The server {server} needs a person's own account, which a machine does not have"),
            Self::Credential(_) => format!("The gateway cannot get a token for the server {server}"),
            Self::Backend(error) => format!("The server {server} {error}"),
        }
    }

    /// For the operator, where they may know more than the caller.
    pub(super) fn cause(&self) -> Option<String> {
        Some(match self {
            Self::NoToken => "no token".into(),
            Self::Token(rejection) => rejection.to_string(),
            Self::NotAdmitted => {
                "not in the server's `allow` or `clients`, or the client's `servers`".into()
            }
            Self::UnknownMethod { .. } => {
                "the method is misspelt, or not in `extra_methods`".into()
            }
            Self::UnknownSession => "the session id is not this user's and client's".into(),
            Self::UnknownTask => "the task is not this user's".into(),
            Self::ForeignRequestState => {
                "the requestState has expired, or is not from this user's call".into()
            }
            Self::Denied { rule, finding, .. } => {
                format!("{} ({})", finding.describe(rule), rule.clause.place)
            }
            Self::OverLimit { limit, .. } => format!("over {limit} ({})", limit.clause.place),
            Self::Backend(error) => error.diagnosis(),
            Self::Unknown(.., cause) => (*cause).into(),
            Self::Unpinned(kind, _, deviation) => {
                format!("the {} {deviation}; see `mcpgate pin --check`", kind.noun())
            }
            Self::Credential(error) => error.to_string(),
            Self::Store(error) => error.to_string(),
            Self::TrailBehind => "the store has fallen too far behind the audit trail".into(),
            Self::Ended(ending) => ending.to_string(),
            Self::TokenRanOut => "the token expired".into(),
            _ => return None,
        })
    }
}

fn over_limit(limit: &Limit, wait: Duration) -> String {
    let (kind, when) = match limit.allowance {
        Allowance::Rate { .. } => ("Rate limit", ""),
        Allowance::Quota(_) => ("Quota", ", when it resets"),
        Allowance::Concurrent(_) => ("Concurrency limit", ", or when another call has finished"),
    };
    let (name, wait) = (&limit.clause.name, text::wait_in_words(wait));
    let own = limit.clause.message.as_ref().map(|own| format!(" {own}")).unwrap_or_default();
    format!("{kind} '{name}' reached: it allows {limit}. Retry in {wait}{when}.{own}")
}
