//! Reaching a server. A request goes to the configured URL with the server's own credential, and
//! the server's challenges and redirects stop here.

mod catalogue;
mod listing;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;

pub use catalogue::Catalogue;

use crate::{
    config::{AuthKind, Config, ConfigError, Server},
    mcp::sse::{self, Event, EventTooLarge, Splitter},
    outbound::{self, Pool},
};

/// `Display` is for the caller. The causes, which may name internal hosts, are for the operator.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    /// Nothing was sent.
    #[error("cannot be reached")]
    Unreachable(String),
    #[error("broke off its answer")]
    Interrupted(String),
    #[error("did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("refused the gateway")]
    Refused(StatusCode),
    #[error("answered with a redirect")]
    Redirected(StatusCode),
    #[error("sent an answer that is too large")]
    TooLarge,
    #[error("sent an answer that the gateway cannot read")]
    Unreadable(&'static str),
}

impl BackendError {
    /// What went wrong and what to change, for the log and the trail.
    pub fn diagnosis(&self) -> String {
        let detail = match self {
            Self::Unreachable(cause) | Self::Interrupted(cause) => cause.clone(),
            Self::Timeout(_) => "see `timeout`".into(),
            Self::Refused(status @ StatusCode::UNAUTHORIZED) => {
                format!("{status}; check its `auth` and `headers`")
            }
            Self::Refused(status) => {
                format!(
                    "{status}; check its `auth`, or if it only accepts certain hosts, set `Host` in `headers`"
                )
            }
            Self::Redirected(status) => {
                format!("{status}; set `url` to the address that it redirects to")
            }
            Self::TooLarge => "see `max_response`".into(),
            Self::Unreadable(cause) => (*cause).into(),
        };
        format!("the server {self}: {detail}")
    }
}

pub struct Backend {
    server: Arc<Server>,
    /// Set on every request, over anything of the same name.
    own_headers: Vec<(header::HeaderName, HeaderValue)>,
    /// The configured URL, and the same with its trailing slash added or removed.
    urls: [Uri; 2],
    prefers_other_url: AtomicBool,
    pub catalogue: Catalogue,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole(Bytes),
    Events(Events),
}

impl Backend {
    pub fn new(config: &Config, server: &Arc<Server>) -> Result<Self, ConfigError> {
        let secret_value = |prefix: &str, source| {
            let text = format!("{prefix}{}", config.source.secret(source, 1)?.expose());
            let mut value = HeaderValue::try_from(text).map_err(|_| {
                config
                    .source
                    .error(source, "a header cannot hold a line break or a control character")
            })?;
            value.set_sensitive(true);
            Ok(value)
        };
        let authority =
            server.url.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        let mut own_headers = HeaderMap::new();
        own_headers.extend(authority.map(|host| (header::HOST, host)));
        own_headers.insert(header::USER_AGENT, outbound::USER_AGENT);
        // Compression would hold events back, and hide the answer from the filter.
        own_headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        for (name, source) in &server.headers {
            own_headers.insert(name, secret_value("", source)?);
        }
        if let Some(auth) = &server.auth {
            let AuthKind::Bearer = auth.kind;
            own_headers.insert(header::AUTHORIZATION, secret_value("Bearer ", &auth.token)?);
        }
        Ok(Self {
            own_headers: own_headers
                .iter()
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            urls: [
                server.url.clone(),
                with_other_slash(&server.url).unwrap_or_else(|| server.url.clone()),
            ],
            prefers_other_url: AtomicBool::new(false),
            catalogue: Catalogue::default(),
            server: server.clone(),
        })
    }

    /// Sends one request, never twice unless the server redirected it. Dropping the future or the
    /// reply closes the connection, which is how a call is cancelled.
    pub async fn send(
        &self,
        pool: &Pool,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: &Bytes,
    ) -> Result<Reply, BackendError> {
        let mut other = self.prefers_other_url.load(Relaxed);
        let mut may_follow = true;
        loop {
            let mut request = Request::new(Full::new(body.clone()));
            *request.method_mut() = method.clone();
            *request.uri_mut() = self.urls[usize::from(other)].clone();
            *request.headers_mut() = headers();
            for (name, value) in &self.own_headers {
                request.headers_mut().insert(name, value.clone());
            }
            let response =
                pool.request(request).await.map_err(|error| match error.is_connect() {
                    true => BackendError::Unreachable(outbound::root_cause(&error)),
                    false => BackendError::Interrupted(outbound::root_cause(&error)),
                })?;
            // Starlette redirects between /mcp and /mcp/. Only the path of its answer is read.
            if !(may_follow && redirects_to(&response, &self.urls[usize::from(!other)])) {
                return self.read(response).await;
            }
            (other, may_follow) = (!other, false);
            self.prefers_other_url.store(other, Relaxed);
        }
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Reply, BackendError> {
        let (head, body) = response.into_parts();
        let (status, headers) = (head.status, head.headers);
        match status.as_u16() {
            401 | 403 | 407 | 421 => return Err(BackendError::Refused(status)),
            300..=399 => return Err(BackendError::Redirected(status)),
            ..200 => return Err(BackendError::Unreadable("it switched protocols")),
            _ if headers
                .get(header::CONTENT_ENCODING)
                .is_some_and(|coding| coding != "identity") =>
            {
                return Err(BackendError::Unreadable("it is compressed"));
            }
            _ => {}
        }
        let media_type =
            headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
        let is_stream = media_type
            .get(..sse::MEDIA_TYPE.len())
            .is_some_and(|t| t.eq_ignore_ascii_case(sse::MEDIA_TYPE.as_bytes()));
        let body = if is_stream {
            Body::Events(Events { source: body, splitter: Splitter::new(self.server.max_response) })
        } else {
            match Limited::new(body, self.server.max_response).collect().await {
                Ok(body) => Body::Whole(body.to_bytes()),
                Err(error) if error.is::<hyper::Error>() => {
                    return Err(BackendError::Interrupted(outbound::root_cause(&*error)));
                }
                Err(_) => return Err(BackendError::TooLarge),
            }
        };
        Ok(Reply { status, headers, body })
    }
}

pub struct Events {
    source: Incoming,
    splitter: Splitter,
}

impl Events {
    /// The next whole event; an unfinished one at the end is dropped, as a client would drop it.
    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Event>, BackendError> {
        loop {
            if let Some(event) =
                self.splitter.next_event().map_err(|EventTooLarge| BackendError::TooLarge)?
            {
                return Ok(Some(event));
            }
            let Some(frame) = self.source.frame().await else { return Ok(None) };
            let frame =
                frame.map_err(|error| BackendError::Interrupted(outbound::root_cause(&error)))?;
            self.splitter.push(frame.into_data().unwrap_or_default());
        }
    }
}

fn with_other_slash(url: &Uri) -> Option<Uri> {
    let path =
        url.path().strip_suffix('/').map_or_else(|| format!("{}/", url.path()), str::to_owned);
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}://{}{path}{query}", url.scheme_str()?, url.authority()?).parse().ok()
}

fn redirects_to(response: &Response<Incoming>, url: &Uri) -> bool {
    let location = || Uri::try_from(response.headers().get(header::LOCATION)?.as_bytes()).ok();
    matches!(response.status().as_u16(), 307 | 308)
        && location().is_some_and(|to| to.path() == url.path())
}
