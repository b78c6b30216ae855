//! Forward: send the client's bytes on, under headers that are built from nothing.
//!
//! actix-web and hyper use different versions of the `http` crate; requests are converted here.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};

use super::{Exchange, Gateway, Refusal, authorize::Authorized, limit::Permit};
use crate::{
    access::Caller,
    backend::{BackendError, Reply},
    mcp::{headers, json::Splices},
};

/// Most calls are answered sooner, and so never touch what all workers share to hear of revocations.
const UNWATCHED_FOR: Duration = Duration::from_millis(100);

pub async fn forward(
    gateway: &Gateway,
    caller: &Caller,
    permit: Permit<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Box<Refusal>> {
    let request = permit.into_request();
    let method = Method::from_bytes(request.parsed.head.method.as_str().as_bytes())
        .map_err(|_| Refusal::WrongHttpMethod)?;
    let body = outgoing_body(gateway, &request, exchange);
    let timeout = gateway.route.server.timeout;
    let mut reply = tokio::select! {
        biased;
        reply = gateway.route.backend.send(&gateway.pool, method, || outgoing_headers(&request), &body) => {
            reply.map_err(|error| {
                if matches!(error, BackendError::Unreachable(_)) {
                    exchange.receipt.refund_quota();
                }
                Refusal::Backend(error)
            })?
        }
        refusal = gateway.cutoff(caller, timeout, || Refusal::Backend(BackendError::Timeout(timeout))) => {
            return Err(refusal.into());
        }
    };
    if let Some(session) = reply.headers.get_mut(headers::SESSION) {
        let sealed = match request.parsed.head.session {
            Some(sealed) if request.session.as_deref() == Some(session.as_bytes()) => {
                HeaderValue::from_bytes(sealed.as_bytes())
            }
            _ => HeaderValue::try_from(gateway.seal_session(caller, session.as_bytes())),
        };
        *session = sealed.map_err(|_| {
            Refusal::Backend(BackendError::Unreadable("its session id is not a header value"))
        })?;
    }
    Ok(reply)
}

/// The client's own bytes, unless the server must see another `requestState` or id.
fn outgoing_body(gateway: &Gateway, request: &Authorized<'_>, exchange: &mut Exchange) -> Bytes {
    let (parsed, mut splices) = (request.parsed, Splices::default());
    if let Some(state) = &request.request_state {
        parsed.message.replace_request_state(&mut splices, state.server_state.as_deref());
    }
    // Some clients give concurrent calls one id, and a server with sessions then swaps their answers.
    if let (Some(session), Some(id)) = (&request.session, &exchange.rpc_id) {
        let key = [&*String::from_utf8_lossy(session), id].join("\n");
        exchange.id_in_flight = gateway.route.ids_in_flight.take(&key, 1).map(|(slot, _)| slot);
        if exchange.id_in_flight.is_none() {
            parsed.message.replace_id(
                &mut splices,
                exchange.stand_in_id.insert(format!(r#""{}""#, exchange.id)),
            );
        }
    }
    if splices.is_empty() { parsed.body.clone() } else { splices.apply(parsed.body).into() }
}

fn outgoing_headers(request: &Authorized<'_>) -> HeaderMap {
    const MIRRORS: [HeaderName; 4] = [
        HeaderName::from_static(headers::VERSION),
        HeaderName::from_static(headers::METHOD),
        HeaderName::from_static(headers::NAME),
        HeaderName::from_static(headers::SESSION),
    ];
    let head = request.parsed.head;
    let mut outgoing = HeaderMap::with_capacity(head.passed.len() + 10);
    if !request.parsed.body.is_empty() {
        outgoing.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let values =
        [head.mirrors.version, head.mirrors.method, head.mirrors.name, request.session.as_deref()];
    let mirrors = MIRRORS.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
    let passed = head
        .passed
        .iter()
        .filter_map(|(name, value)| Some((name.as_str().parse().ok()?, value.as_bytes())));
    for (name, value) in mirrors.chain(passed) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            outgoing.append(name, value);
        }
    }
    outgoing
}

impl Gateway {
    /// Resolves when the caller loses their access, or with `late` after `limit`.
    pub(super) async fn cutoff(
        &self,
        caller: &Caller,
        limit: Duration,
        late: impl FnOnce() -> Refusal,
    ) -> Refusal {
        tokio::time::sleep(UNWATCHED_FOR.min(limit)).await;
        let ending = Box::pin(tokio::time::timeout(
            limit.saturating_sub(UNWATCHED_FOR),
            self.app.access.ending(caller),
        ));
        ending.await.map_or_else(|_| late(), Refusal::Ended)
    }
}
