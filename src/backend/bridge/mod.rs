//! The gateway as the client's server: one bridge for the clients of each era, each of which can
//! serve them from a link of either.

mod handshake;
mod questions;
mod round_trips;
mod session;
mod stateless;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use serde_json::json;

pub use round_trips::Parked;
pub use session::Session;
pub use stateless::refuse_revision;

use super::{
    Backend, BackendError, Behalf, Reply, Request, header_map, link::Link,
    profile::MAX_CAPABILITIES, tenant::Need,
};
use crate::{
    mcp::{Draft, Era, HANDSHAKE_REVISION, era, error, headers, sse::Event},
    model::TargetKind,
};

/// After this long a call's stream begins without an event, so that heartbeats can keep it open.
const QUIET: Duration = Duration::from_secs(15);

/// The messages for one client's request, up to its answer.
trait Source: 'static {
    /// `None` ends the stream without an answer.
    async fn next(&mut self) -> Result<Option<Draft>, BackendError>;
}

impl Backend {
    pub(super) async fn bridge(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        request: &Request<'_>,
    ) -> Result<Reply, BackendError> {
        let mut may_retry = true;
        loop {
            let message = Draft::parse(&request.body).unwrap_or(Draft::literal("{}"));
            let result = match behalf.era {
                Era::Handshake => self.serve_handshake(behalf, request, message).await,
                Era::Stateless => self.serve_stateless(behalf, request, message).await,
            };
            // The server has lost our session or changed its tools, and has run nothing.
            if !(matches!(result, Err(BackendError::Declined(_))) && std::mem::take(&mut may_retry))
            {
                return result;
            }
            self.catalogue(TargetKind::Tool).expire();
        }
    }

    /// The link that the client's next request would use.
    pub(super) async fn link_for(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
    ) -> Result<Arc<Link>, BackendError> {
        let tenant = self.tenant(behalf);
        if behalf.era == Era::Handshake
            && let Some(session) = self.session(&tenant, behalf)
        {
            return self.link(&session.need(behalf, &|| session.introduce())).await;
        }
        let crossing = behalf.capabilities.and_then(|json| self.crossings.of_request(json));
        let crossing = crossing.unwrap_or_else(|| self.crossings.of_stated(&json!({})));
        let introduce = || (HANDSHAKE_REVISION.to_owned(), era::own_info());
        self.link(&Need { behalf, session: None, crossing: &crossing, introduce: &introduce }).await
    }

    /// Plain JSON if the answer is the first thing to come, and otherwise a stream.
    async fn reply(&self, era: Era, source: impl Source) -> Result<Reply, BackendError> {
        let timeout = self.server.timeout;
        let mut messages = stream::try_unfold(Some(source), async |source| {
            let Some(mut source) = source else { return Ok(None) };
            let Some(mut message) = source.next().await? else { return Ok(None) };
            let is_last = !message.has(&["method"]);
            Ok(Some(((message, is_last), (!is_last).then_some(source))))
        })
        .boxed_local();
        let first = match tokio::time::timeout(QUIET, messages.next()).await {
            Ok(Some(Ok((answer, true)))) => return Ok(answer_with(era, answer)),
            Ok(Some(Err(error))) => return Err(error),
            Ok(None) => return Ok(Reply::stream(stream::empty().boxed_local())),
            Ok(first) => first,
            Err(_) => None,
        };
        let events = stream::once(async move {
            let first = match first {
                Some(first) => Some(first),
                None => {
                    let late =
                        tokio::time::timeout(timeout.saturating_sub(QUIET), messages.next()).await;
                    late.unwrap_or(Some(Err(BackendError::Timeout(timeout))))
                }
            };
            let rest = if first.is_some() { messages } else { stream::empty().boxed_local() };
            stream::iter(first).chain(rest)
        });
        Ok(Reply::stream(events.flatten().map(|message| Ok(Event::of(&message?.0))).boxed_local()))
    }
}

/// From 2026-07-28 on, some errors have an HTTP status of their own.
fn answer_with(era: Era, mut answer: Draft) -> Reply {
    let status = match answer.number(&["error", "code"]).filter(|_| era == Era::Stateless) {
        Some(error::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(error::HEADER_MISMATCH | error::MISSING_CAPABILITY | error::UNSUPPORTED_VERSION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    Reply::json(status, &answer)
}

fn id_of(request: &mut Draft) -> Draft {
    request.get(&["id"]).map_or(Draft::literal("null"), |id| id.clone())
}

fn done(request: &mut Draft) -> Reply {
    Reply::json(StatusCode::OK, &Draft::result(id_of(request), json!({})))
}

fn refuse(request: &mut Draft, status: StatusCode, code: i32, message: &str) -> Reply {
    Reply::json(status, &Draft::error(id_of(request), code, message))
}

fn refuse_capabilities(request: &mut Draft) -> Reply {
    let message =
        format!("The client's capabilities must be an object of at most {MAX_CAPABILITIES} bytes");
    refuse(request, StatusCode::BAD_REQUEST, error::INVALID_PARAMS, &message)
}

/// The client's headers that mean the same in either era.
fn passed_headers(request: &Request<'_>) -> HeaderMap {
    let is_passed =
        |name: &str| name.starts_with("trace") || name.starts_with(headers::PARAM_PREFIX);
    header_map(request.passed.iter().copied().filter(|(name, _)| is_passed(name)), 0)
}
