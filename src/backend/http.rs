//! One HTTP exchange with a server. It goes to the configured URL with the server's own
//! credential, and the server's challenges and redirects stop here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;

use super::{BackendError, Body, Credential, Reply, reply::EventReader};
use crate::{
    config::{Auth, AuthKind, Carrier, Config, ConfigError, Remote, Server},
    mcp::{headers, sse},
    outbound::{self, Pool},
};

pub struct Endpoint {
    /// Set on every request, over anything of the same name.
    own_headers: Vec<(HeaderName, HeaderValue)>,
    credential_header: Option<HeaderName>,
    /// The configured URL, and the same with its trailing slash added or removed.
    urls: [Uri; 2],
    prefers_other_url: AtomicBool,
    max_response: usize,
}

/// What is sent, apart from its headers.
#[derive(Clone, Copy)]
pub struct Sending<'a> {
    pub pool: &'a Pool,
    pub credential: Option<&'a Credential>,
    pub method: &'a Method,
    pub body: &'a Bytes,
}

impl Endpoint {
    pub fn new(config: &Config, server: &Server, remote: &Remote) -> Result<Self, ConfigError> {
        let secret_value = |prefix: &str, source| {
            let credential = Credential::new(prefix, config.source.secret(source, 1)?.expose());
            let wrong = "a header cannot hold a line break or a control character";
            credential
                .map(|credential| credential.0)
                .ok_or_else(|| config.source.error(source, wrong))
        };
        let authority =
            remote.url.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        let mut own_headers = HeaderMap::new();
        own_headers.extend(authority.map(|host| (header::HOST, host)));
        own_headers.insert(header::USER_AGENT, outbound::USER_AGENT);
        // Compression would hold events back, and hide the answer from the filter.
        own_headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        for (name, source) in &remote.headers {
            own_headers.insert(name, secret_value("", source)?);
        }
        let mut credential_header = None;
        if let Some(Auth { carrier: Carrier::Header(name), prefix, kind }) = &server.auth {
            match kind {
                AuthKind::Bearer(token) => {
                    _ = own_headers.insert(name, secret_value(prefix, token)?)
                }
                _ => credential_header = Some(name.clone()),
            }
        }
        let url = &remote.url;
        Ok(Self {
            own_headers: own_headers
                .iter()
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            urls: [url.clone(), with_other_slash(url).unwrap_or_else(|| url.clone())],
            prefers_other_url: AtomicBool::new(false),
            max_response: server.max_response,
            credential_header,
        })
    }

    pub fn url(&self) -> &Uri {
        &self.urls[usize::from(self.prefers_other_url.load(Relaxed))]
    }

    /// Sends one request, never twice unless the server redirected it. Dropping the future or the
    /// reply closes the connection, which is how a call is cancelled.
    pub async fn send(
        &self,
        sending: Sending<'_>,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<Reply<EventReader>, BackendError> {
        let mut other = self.prefers_other_url.load(Relaxed);
        let mut may_follow = true;
        loop {
            let response = self.request(&self.urls[usize::from(other)], sending, headers()).await?;
            // Starlette redirects between /mcp and /mcp/. Only the path of its answer is read.
            if !(may_follow && redirects_to(&response, &self.urls[usize::from(!other)])) {
                return self.read(response).await;
            }
            (other, may_follow) = (!other, false);
            self.prefers_other_url.store(other, Relaxed);
        }
    }

    /// Like [`Self::send`], to another URL of the same origin.
    pub async fn send_to(
        &self,
        url: &Uri,
        sending: Sending<'_>,
        headers: HeaderMap,
    ) -> Result<Reply<EventReader>, BackendError> {
        self.read(self.request(url, sending, headers).await?).await
    }

    async fn request(
        &self,
        url: &Uri,
        sending: Sending<'_>,
        mut headers: HeaderMap,
    ) -> Result<Response<Incoming>, BackendError> {
        for (name, value) in &self.own_headers {
            headers.insert(name, value.clone());
        }
        if let Some((name, credential)) = self.credential_header.as_ref().zip(sending.credential) {
            headers.insert(name, credential.0.clone());
        }
        let mut request = Request::new(Full::new(sending.body.clone()));
        *request.method_mut() = sending.method.clone();
        *request.uri_mut() = url.clone();
        *request.headers_mut() = headers;
        sending.pool.request(request).await.map_err(|error| match error.is_connect() {
            true => BackendError::Unreachable(outbound::root_cause(&error)),
            false => BackendError::Interrupted(outbound::root_cause(&error)),
        })
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Reply<EventReader>, BackendError> {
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
            Body::Events(EventReader::new(body, self.max_response))
        } else {
            match Limited::new(body, self.max_response).collect().await {
                Ok(body) => Body::Whole(body.to_bytes()),
                Err(error) if error.is::<hyper::Error>() => {
                    return Err(BackendError::Interrupted(outbound::root_cause(&*error)));
                }
                Err(_) => return Err(BackendError::TooLarge),
            }
        };
        let session = headers.get(const { HeaderName::from_static(headers::SESSION) });
        let session = session.map(|session| Bytes::copy_from_slice(session.as_bytes()));
        Ok(Reply { status, headers, session, body })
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
