//! HTTP/1.1 connections that are kept for the next request.
//!
//! hyper-util's pool serves any number of hosts and threads, and the bookkeeping for that is a
//! good part of a small call's cost. This one serves one server from one worker.

use std::{
    pin::Pin,
    sync::{Arc, Once, Weak},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    client::conn::http1::{self, SendRequest},
};
use hyper_rustls::HttpsConnector;
use parking_lot::Mutex;
use tower_service::Service;

use super::{dial::Dial, root_cause};

/// Connections belong to the thread that made them, so each worker has its own pool.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    https: HttpsConnector<Dial>,
    keep_alive: Duration,
    /// With the time of their last use, the most recent last.
    idle: Mutex<Vec<(Connection, Instant)>>,
    sweeping: Once,
}

struct Connection {
    /// The URL that it was opened for. It serves any with that scheme and authority.
    origin: Box<Uri>,
    sender: SendRequest<Full<Bytes>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Nothing of the request has left.
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    Interrupted(String),
}

impl Pool {
    pub(super) fn new(https: HttpsConnector<Dial>, keep_alive: Duration) -> Self {
        Self(Arc::new(Shared { https, keep_alive, idle: Mutex::default(), sweeping: Once::new() }))
    }

    /// Sends `request` to `url`, whatever its own says. Dropping the future or an unfinished
    /// answer closes the connection.
    pub async fn send(
        &self,
        url: &Uri,
        request: Request<Bytes>,
    ) -> Result<Response<Answer>, SendError> {
        let mut request = request.map(Full::new);
        // An empty path reads as "/", but would be sent as nothing.
        let target = url.path_and_query().filter(|target| target.as_str() != "/");
        *request.uri_mut() = target.cloned().map(Uri::from).unwrap_or_default();
        if let header::Entry::Vacant(host) = request.headers_mut().entry(header::HOST) {
            host.insert(host_of(url).ok_or_else(|| SendError::Unsent("no host".into()))?);
        }
        loop {
            let (mut connection, is_kept) = match self.take_idle(url) {
                Some(connection) => (connection, true),
                None => (Box::pin(self.connect(url)).await?, false),
            };
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    let lent = Some((connection, self.clone()));
                    return Ok(response.map(|body| Answer { body, lent }));
                }
                // hyper returns a request only if it has written none of it.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_kept => request = unsent,
                    _ => return Err(SendError::Interrupted(root_cause(&error.into_error()))),
                },
            }
        }
    }

    fn take_idle(&self, url: &Uri) -> Option<Connection> {
        let mut idle = self.0.idle.lock();
        let position = idle.iter().rposition(|(Connection { origin, sender }, _)| {
            sender.is_ready()
                && origin.authority().map(|host| host.as_str())
                    == url.authority().map(|host| host.as_str())
                && origin.scheme() == url.scheme()
        })?;
        let (connection, used_at) = idle.remove(position);
        (used_at.elapsed() < self.0.keep_alive).then_some(connection)
    }

    #[expect(clippy::disallowed_methods)]
    async fn connect(&self, url: &Uri) -> Result<Connection, SendError> {
        self.0.idle.lock().retain(|(connection, _)| !connection.sender.is_closed());
        let stream = self.0.https.clone().call(url.clone()).await;
        let stream = stream.map_err(|error| SendError::Unsent(root_cause(&*error)))?;
        let (sender, driver) = http1::handshake(stream)
            .await
            .map_err(|error| SendError::Unsent(root_cause(&error)))?;
        tokio::spawn(driver);
        if !self.0.keep_alive.is_zero() {
            let sweeping = || _ = tokio::spawn(sweep(Arc::downgrade(&self.0), self.0.keep_alive));
            self.0.sweeping.call_once(sweeping);
        }
        Ok(Connection { origin: Box::new(url.clone()), sender })
    }
}

async fn sweep(pool: Weak<Shared>, keep_alive: Duration) {
    loop {
        tokio::time::sleep(keep_alive).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().retain(|(_, used_at)| used_at.elapsed() < keep_alive);
    }
}

/// The `Host` header for a URL: no user, and no port that the scheme implies.
fn host_of(url: &Uri) -> Option<HeaderValue> {
    let implied = if url.scheme_str() == Some("https") { 443 } else { 80 };
    let port = url.port_u16().filter(|port| *port != implied).map(|port| format!(":{port}"));
    format!("{}{}", url.host()?, port.unwrap_or_default()).try_into().ok()
}

/// The body of a response, which has the connection on loan.
pub struct Answer {
    body: Incoming,
    lent: Option<(Connection, Pool)>,
}

impl Body for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Answer {
    /// If more of the body is to come, hyper closes the connection, and it never gets ready again.
    fn drop(&mut self) {
        if let Some((connection, pool)) = self.lent.take()
            && !pool.0.keep_alive.is_zero()
        {
            pool.0.idle.lock().push((connection, Instant::now()));
        }
    }
}
