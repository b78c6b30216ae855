//! One HTTP exchange with a server. It goes to the configured URL with the server's own
//! credential, and the server's challenges and redirects stop here.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header,
};

use super::{
    BackendError, Body, Credential, Reply,
    replicas::{Replica, Replicas},
    reply::EventReader,
};
use crate::{
    config::{Auth, AuthKind, Carrier, Config, ConfigError, Remote, Server},
    mcp::{headers, sse},
    model::pieces::Unread,
    outbound::{self, Answer, Pool, SendError},
};

const SESSION: HeaderName = HeaderName::from_static(headers::SESSION);

pub struct Endpoint {
    /// Set on every request, over anything of the same name.
    own_headers: Vec<(HeaderName, HeaderValue)>,
    credential_header: Option<HeaderName>,
    replicas: Replicas,
    max_response: usize,
}

/// What is sent, apart from its headers.
#[derive(Clone, Copy)]
pub struct Sending<'a> {
    pub pool: &'a Pool,
    pub credential: Option<&'a Credential>,
    pub method: &'a Method,
    pub body: &'a Bytes,
    /// As an earlier reply named it.
    pub session: Option<&'a [u8]>,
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
        let mut own_headers = HeaderMap::new();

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

        Ok(Self {
            own_headers: own_headers
                .iter()
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            replicas: Replicas::new(remote),
            max_response: server.max_response,
            credential_header,
        })
    }

    /// Sends one request, and another only if the first was redirected or never left. Dropping the
    /// future or the reply closes the connection, which is how a call is cancelled.
    pub async fn send(
        &self,
        sending: Sending<'_>,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<Reply<EventReader>, BackendError> {
        Ok(self.send_and_locate(sending, headers).await?.0)
    }

    /// Like [`Self::send`], and says which URL answered.
    pub async fn send_and_locate(
        &self,
        sending: Sending<'_>,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<(Reply<EventReader>, Option<&Uri>), BackendError> {
        // With its replica a session is gone, and a 404 has the client begin a new one.
        let gone = || Ok((Reply::empty(StatusCode::NOT_FOUND), None));
        let (only, in_turn);
        let (replicas, session) = match sending.session.map(|id| self.replicas.of_session(id)) {
            Some(None) => return gone(),
            Some(Some((replica, id))) => {
                only = [replica];
                (&only[..], Some(id))
            }
            None if let Some(replica) = self.replicas.only() => {
                only = [replica];
                (&only[..], None)
            }
            None => {
                in_turn = self.replicas.in_turn();
                (&in_turn[..], None)
            }
        };
        let mut failure = String::new();
        for replica in replicas {
            let reply = self.send_at(replica, Sending { session, ..sending }, &headers).await;
            replica.note(match &reply {
                Ok(reply) => !matches!(reply.status.as_u16(), 502 | 503),
                Err(error) => {
                    !matches!(error, BackendError::Unreachable(_) | BackendError::Interrupted(_))
                }
            });
            match reply {
                Err(BackendError::Unreachable(cause)) => failure = cause,
                reply => return Ok((reply?, Some(replica.urls()[0]))),
            }
        }
        match session.is_some() && self.replicas.only().is_none() {
            true => gone(),
            false => Err(BackendError::Unreachable(failure)),
        }
    }

    async fn send_at(
        &self,
        replica: &Replica,
        sending: Sending<'_>,
        headers: &impl Fn() -> HeaderMap,
    ) -> Result<Reply<EventReader>, BackendError> {
        let ([mut url, other], mut may_follow) = (replica.urls(), true);
        let response = loop {
            let mut headers = headers();
            if let Some(host) = &replica.host {
                headers.insert(header::HOST, host.clone());
            }
            if let Some(Ok(session)) = sending.session.map(HeaderValue::from_bytes) {
                headers.insert(SESSION, session);
            }
            let response = self.request(url, sending, headers).await?;
            // Starlette redirects between /mcp and /mcp/. Only the path of its answer is read.
            if !(may_follow && redirects_to(&response, other)) {
                break response;
            }
            (url, may_follow) = (other, false);
            replica.prefer(url);
        };
        let mut reply = self.read(response).await?;
        reply.session =
            reply.headers.get(SESSION).map(|id| self.replicas.name_session(replica, id.as_bytes()));
        Ok(reply)
    }

    /// Like [`Self::send`], to a URL that the server has named.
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
    ) -> Result<Response<Answer>, BackendError> {
        for (name, value) in &self.own_headers {
            headers.insert(name, value.clone());
        }
        if let Some((name, credential)) = self.credential_header.as_ref().zip(sending.credential) {
            headers.insert(name, credential.0.clone());
        }
        let mut request = Request::new(sending.body.clone());
        *request.method_mut() = sending.method.clone();

        *request.headers_mut() = headers;
        sending.pool.send(url, request).await.map_err(|error| match error {
            SendError::Unsent(cause) => BackendError::Unreachable(cause),
            SendError::Interrupted(cause) => BackendError::Interrupted(cause),
        })
    }

    async fn read(&self, response: Response<Answer>) -> Result<Reply<EventReader>, BackendError> {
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
            match outbound::read_whole(body, self.max_response).await {
                Ok(body) => Body::Whole(body),
                Err(Unread::Failed(error)) => {
                    return Err(BackendError::Interrupted(outbound::root_cause(&error)));
                }
                Err(Unread::TooLarge) => return Err(BackendError::TooLarge),
            }
        };
        Ok(Reply { status, headers, session: None, body })
    }
}

fn redirects_to(response: &Response<Answer>, url: &Uri) -> bool {
    let location = || Uri::try_from(response.headers().get(header::LOCATION)?.as_bytes()).ok();
    matches!(response.status().as_u16(), 307 | 308)
        && location().is_some_and(|to| to.path() == url.path())
}
