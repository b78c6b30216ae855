//! The HTTP response. Its headers too come from an allowlist, so a server's cookies, challenges and
//! CORS headers stop here.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    body::{BodyStream, BoxBody, SizedStream},
    http::{
        ConnectionType, StatusCode,
        header::{self, HeaderName, HeaderValue},
    },
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use super::{Exchange, Gateway, Refusal, stream};
use crate::{
    audit::Class,
    backend::{Body, Reply},
    mcp::headers,
    model::{BASE_SCOPE, RequestId, Scopes, Time, text},
    web::{self, cors},
};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const PIECE: usize = 256 << 10;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

pub fn with_reply(mut exchange: Exchange, reply: Reply) -> HttpResponse {
    let mut response = HttpResponse::new(
        StatusCode::from_u16(reply.status.as_u16()).unwrap_or(StatusCode::BAD_GATEWAY),
    );
    for (name, value) in &reply.headers {
        let name = match name.as_str() {
            "content-type" => header::CONTENT_TYPE,
            "retry-after" => header::RETRY_AFTER,
            "allow" => header::ALLOW,
            headers::VERSION => const { HeaderName::from_static(headers::VERSION) },
            _ => continue,
        };
        if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
            response.headers_mut().insert(name, value);
        }
    }
    if let Some(Ok(sealed)) = reply.session.map(HeaderValue::from_maybe_shared) {
        response.headers_mut().insert(const { HeaderName::from_static(headers::SESSION) }, sealed);
    }
    let mut response = finish(&mut exchange, response);
    let body = match (reply.body, exchange.caller.clone()) {
        (Body::Whole(bytes), _) if bytes.len() <= PIECE => BoxBody::new(bytes),
        (Body::Whole(bytes), _) => {
            BoxBody::new(SizedStream::new(bytes.len() as u64, in_pieces(bytes)))
        }
        (Body::Events(events), Some(caller)) => {
            forbid_buffering(response.headers_mut());
            BoxBody::new(BodyStream::new(
                stream::relay(exchange, caller, events).flat_map(in_pieces),
            ))
        }
        (Body::Events(_), None) => BoxBody::new(()),
    };
    response.set_body(body)
}

/// actix-web copies each piece of a body into a buffer that its connection then keeps.
fn in_pieces(mut bytes: Bytes) -> impl Stream<Item = Result<Bytes, Infallible>> {
    let next = move || (!bytes.is_empty()).then(|| Ok(bytes.split_to(PIECE.min(bytes.len()))));
    futures_util::stream::iter(std::iter::from_fn(next))
}

/// Asks proxies to pass each event of a stream on as it comes.
pub fn forbid_buffering(headers: &mut header::HeaderMap) {
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("no-cache, no-store, no-transform"),
    );
    headers.insert(
        const { HeaderName::from_static("x-accel-buffering") },
        HeaderValue::from_static("no"),
    );
}

pub async fn with_refusal(
    mut exchange: Exchange,
    request: &HttpRequest,
    refusal: Refusal,
) -> HttpResponse {
    let explained = refusal.explain(&mut exchange);
    let mut response = HttpResponse::new(
        StatusCode::from_u16(explained.status).unwrap_or(StatusCode::BAD_REQUEST),
    );
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, JSON);
    if let Some(Ok(challenge)) = explained
        .challenge
        .map(|(error, scope)| challenge(&exchange.gateway, request, error, scope).try_into())
    {
        headers.insert(header::WWW_AUTHENTICATE, challenge);
    }
    if let Some(wait) = explained.retry_after {
        headers.insert(header::RETRY_AFTER, text::whole_seconds(wait).into());
    }
    if explained.status == 405 {
        headers.insert(header::ALLOW, HeaderValue::from_static("POST, GET, DELETE"));
    }
    exchange.gateway.app.trail.room(Class::of(&exchange.event())).await;
    finish(&mut exchange, response).set_body(BoxBody::new(explained.body))
}

/// Adds the headers that every response has.
pub fn finish(exchange: &mut Exchange, mut response: HttpResponse) -> HttpResponse {
    if exchange.gateway.app.is_draining.load(Relaxed) {
        response.head_mut().set_connection_type(ConnectionType::Close);
    }
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    web::name_response(headers, exchange.id);
    if let Some(origin) = exchange.origin.take() {
        cors::allow(headers, origin);
    }
    let receipt = &mut exchange.receipt;
    for (name, list) in [
        (const { HeaderName::from_static("ratelimit-policy") }, &mut receipt.policies),
        (const { HeaderName::from_static("ratelimit") }, &mut receipt.readings),
    ] {
        if let Some(Ok(value)) = (!list.is_empty()).then(|| std::mem::take(list).try_into()) {
            headers.insert(name, value);
        }
    }
    response
}

/// One challenge of fixed, quoted values: clients read it with simple patterns (RFC 9728 §5.1).
fn challenge(
    gateway: &Gateway,
    request: &HttpRequest,
    error: Option<&str>,
    scope: Option<Scopes>,
) -> String {
    let site = &gateway.app.config.site;
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let origin = host.and_then(|host| site.origin_for_host(host)).unwrap_or(site.issuer());
    let error = error.map(|error| format!(r#"error="{error}", "#)).unwrap_or_default();
    let scope = scope.map_or_else(|| BASE_SCOPE.to_owned(), String::from);
    let path = request.path();
    format!(
        r#"Bearer {error}resource_metadata="{origin}/.well-known/oauth-protected-resource{path}", scope="{scope}""#
    )
}

impl Gateway {
    /// Logs a failure, but not each one of an outage: the trail has those.
    pub(super) fn complain(&self, request_id: RequestId, reason: &str) {
        let now = Time::now();
        if now.since(self.complained_at.get()) >= COMPLAINT_INTERVAL {
            self.complained_at.set(now);
            tracing::warn!(server = self.route.server.name, %request_id, "{reason}");
        }
    }
}
