//! What every face needs of a request: its id, who sent it, and a body of bounded size and time.

pub mod cors;
mod params;

use std::{
    future::{Ready, ready},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse,
    body::{BoxBody, MessageBody},
    dev::{Payload, ServiceRequest, ServiceResponse},
    http::{
        ConnectionType,
        header::{self, HeaderMap, HeaderName, HeaderValue},
    },
    middleware::Next,
    web::Data,
};
use bytes::Bytes;
use ipnet::IpNet;

pub use params::{Params, Repeated};

use crate::{
    app::{App, Current},
    config::{Budget, Period, Site},
    limits::Rate,
    model::{
        Event, Kind, RequestId, Time,
        pieces::{self, Unread},
    },
};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// Flood guards by address. They are loose, since a hosted client brings all its users from a few.
pub struct Guards {
    pub registrations: Rate,
    pub wrong_secrets: Rate,
    /// Each is remembered in the store until it expires.
    pub assertions: Rate,
    pub provider_logins: Rate,
}

impl Default for Guards {
    fn default() -> Self {
        Self {
            registrations: Rate::guard(Budget::new(60, Period::Minute), 300),
            assertions: Rate::guard(Budget::new(600, Period::Minute), 1200),
            wrong_secrets: Rate::guard(Budget::new(10, Period::Minute), 20),
            provider_logins: Rate::guard(Budget::new(300, Period::Minute), 1000),
        }
    }
}

/// A request to anything but an MCP server. Only one that passed [`admit`] can be extracted.
pub struct Visit {
    pub app: Arc<App>,
    pub request: HttpRequest,
    pub id: RequestId,
    pub now: Time,
    pub address: IpAddr,
}

impl FromRequest for Visit {
    type Error = actix_web::Error;
    type Future = Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let admitted = request.extensions().get::<(Arc<App>, RequestId)>().cloned();
        let visit = admitted.map(|(app, id)| Self {
            address: client_address(request, &app.config.trusted_proxies),
            app,
            request: request.clone(),
            now: id.time(),
            id,
        });
        ready(
            visit.ok_or_else(|| {
                actix_web::error::ErrorInternalServerError("this route is not guarded")
            }),
        )
    }
}

impl Visit {
    pub fn event(&self, kind: Kind, act: &'static str) -> Event<'static> {
        Event { method: Some(act.into()), address: Some(self.address), ..Event::new(self.id, kind) }
    }

    pub async fn record(&self, mut event: Event<'_>) {
        event.duration_us = Time::now().since(self.now).as_micros().try_into().ok();
        self.app.telemetry.metrics.iter().for_each(|metrics| metrics.count(&event));
        self.app.trail.record(&event).await;
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.request.headers().get(name)?.to_str().ok()
    }

    pub fn query(&self) -> Params {
        Params::parse(self.request.query_string().as_bytes())
    }

    /// Our origin, as this client spells it.
    pub fn origin(&self) -> &str {
        let site = &self.app.config.site;
        self.header(header::HOST)
            .and_then(|host| site.origin_for_host(host))
            .unwrap_or(site.issuer())
    }

    pub fn has_media_type(&self, wanted: &mime::Mime) -> bool {
        self.request
            .mime_type()
            .ok()
            .flatten()
            .is_some_and(|sent| sent.essence_str() == wanted.essence_str())
    }
}

/// Middleware: checks `Host` and that no deciding header is repeated, and names the request.
pub async fn admit(
    current: Data<Current>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, actix_web::Error> {
    let (app, id) = (current.borrow().clone(), RequestId::new(Time::now()));
    let headers = request.headers();
    let once = [header::HOST, header::AUTHORIZATION, header::ORIGIN, header::CONTENT_TYPE];
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = if let Some(name) =
        once.iter().find(|name| headers.get_all(*name).count() > 1)
    {
        request.into_response(
            HttpResponse::BadRequest().body(format!("The {name} header is repeated.\n")),
        )
    } else if host.and_then(|host| app.config.site.origin_for_host(host)).is_none() {
        request.into_response(HttpResponse::Forbidden().body(wrong_host(&app.config.site) + "\n"))
    } else {
        request.extensions_mut().insert((app.clone(), id));
        // In a task of its own: a client that hangs up must not part an act from its record.
        let handling = actix_web::rt::spawn(next.call(request));
        handling.await.map_err(actix_web::error::ErrorInternalServerError)??.map_into_boxed_body()
    };
    if app.is_draining.load(Relaxed) {
        response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
    }
    name_response(response.headers_mut(), id);
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

pub fn wrong_host(site: &Site) -> String {
    format!("This gateway is at {}. The Host header must name it; see `public_url`.", site.issuer())
}

pub fn name_response(headers: &mut HeaderMap, id: RequestId) {
    if let Ok(value) = id.with_text(HeaderValue::from_str) {
        headers.insert(REQUEST_ID, value);
    }
}

/// The nearest address that is not a trusted proxy. What lies beyond it is the client's own word.
pub fn client_address(request: &HttpRequest, trusted_proxies: &[IpNet]) -> IpAddr {
    let is_trusted =
        |address: &IpAddr| trusted_proxies.iter().any(|network| network.contains(address));
    let mut address =
        request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical());
    if !is_trusted(&address) {
        return address;
    }
    let lists = request.headers().get_all(header::X_FORWARDED_FOR).rev();
    for hop in lists.flat_map(|list| list.as_bytes().rsplit(|byte| *byte == b',')) {
        let hop = str::from_utf8(hop).unwrap_or_default().trim();
        // Azure's balancers add the port.
        let Ok(hop) = hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()))
        else {
            break;
        };
        address = hop.to_canonical();
        if !is_trusted(&address) {
            break;
        }
    }
    address
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {}", bytesize::ByteSize(*.0 as u64))]
    TooLarge(usize),
    #[error("the body did not arrive whole within {} seconds", BODY_TIMEOUT.as_secs())]
    Incomplete,
}

/// Reads a body of at most `limit` bytes.
pub async fn read_body(
    payload: &mut Payload,
    length: Option<&HeaderValue>,
    limit: usize,
) -> Result<Bytes, BodyError> {
    let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
    match tokio::time::timeout(BODY_TIMEOUT, pieces::join(payload, length, limit)).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(Unread::TooLarge)) => Err(BodyError::TooLarge(limit)),
        Ok(Err(Unread::Failed(_))) | Err(_) => Err(BodyError::Incomplete),
    }
}

/// The body of a form or of a small JSON request.
pub struct SmallBody(pub Result<Bytes, BodyError>);

impl SmallBody {
    pub const LIMIT: usize = 64 << 10;
}

impl FromRequest for SmallBody {
    type Error = actix_web::Error;
    type Future = futures_util::future::LocalBoxFuture<'static, Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (length, mut payload) =
            (request.headers().get(header::CONTENT_LENGTH).cloned(), payload.take());
        Box::pin(
            async move { Ok(Self(read_body(&mut payload, length.as_ref(), Self::LIMIT).await)) },
        )
    }
}

/// The credentials of an `Authorization` header with this scheme, which is case-insensitive.
pub fn credentials<'a>(header: &'a [u8], scheme: &str) -> Option<&'a [u8]> {
    let (sent, rest) = header.split_at_checked(scheme.len())?;
    (sent.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" "))
        .then(|| rest.trim_ascii())
}
