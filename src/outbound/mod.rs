//! Every HTTP client that mcpgate has. None follows redirects or reads proxy variables, and URLs
//! that strangers chose go through the address guard.

mod addresses;
pub mod certificates;
mod dial;
mod pool;
pub mod tokens;

use std::{error::Error, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};

use rustls::{ClientConfig, RootCertStore, sign::SingleCertAndKey};

use crate::{
    config::{Config, Server},
    model::pieces::{self, Unread},
};
use addresses::Guard;
use dial::Dial;
pub use pool::{Answer, Pool, SendError};

pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("mcpgate/", env!("CARGO_PKG_VERSION")));
const MAX_OAUTH_ANSWER: usize = 1 << 20;

const FETCH_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes the pools for one server.
#[derive(Clone)]
pub struct Connector {
    https: HttpsConnector<Dial>,
    keep_alive: Duration,
}

impl Connector {
    fn new(tls: ClientConfig, dial: Dial, keep_alive: Duration) -> Self {
        let https = HttpsConnectorBuilder::new().with_tls_config(tls);
        Self { https: https.https_or_http().enable_http1().wrap_connector(dial), keep_alive }
    }

    pub fn pool(&self) -> Pool {
        Pool::new(self.https.clone(), self.keep_alive)
    }
}

/// Who chose a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Trust {
    Operator,
    Stranger,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0}")]
    Connection(String),
    #[error("no answer within {} seconds", FETCH_TIMEOUT.as_secs())]
    Timeout,
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
}

pub struct Outbound {
    tls: ClientConfig,
    dial: Dial,
    open: Pool,
    guarded: Pool,
}

impl Outbound {
    /// Trusts the system's certificate authorities and those in `ca_file`.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let own = config.ca_file().map(|file| certificates::read_chain(&file));
        for certificate in own.transpose()?.unwrap_or_default() {
            roots.add(certificate).context("`outbound.ca_file` holds an unusable certificate")?;
        }
        let tls = ClientConfig::builder_with_provider(certificates::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let networks: Vec<_> =
            config.outbound.cimd_networks.iter().map(|network| network.0.0).collect();
        let dial = Dial::new(config)?;
        let pool = |dial| Connector::new(tls.clone(), dial, Duration::ZERO).pool();
        let (open, guarded) = (pool(dial.clone()), pool(dial.guarded(Guard::new(&networks))));
        Ok(Self { tls, dial, open, guarded })
    }

    pub fn connector(&self, config: &Config, server: &Server) -> anyhow::Result<Connector> {
        let mut tls = self.tls.clone();
        if let Some(pair) = server.remote().and_then(|remote| remote.identity.as_ref()) {
            let identity = certificates::read_pair(config, pair)?;
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
            // A resumed session would carry this certificate over to another server on its host.
            tls.resumption = Default::default();
        }
        Ok(Connector::new(tls, self.dial.clone(), server.keep_alive))
    }

    /// For a request whose answer is read as it comes.
    pub fn pool(&self) -> &Pool {
        &self.open
    }

    /// One whole exchange, bounded in time and to `max_size` bytes of answer.
    pub async fn fetch(
        &self,
        mut request: Request<Bytes>,
        trust: Trust,
        max_size: usize,
    ) -> Result<Response<Bytes>, FetchError> {
        request.headers_mut().insert(header::USER_AGENT, USER_AGENT);
        let pool = if trust == Trust::Operator { &self.open } else { &self.guarded };
        let url = request.uri().clone();
        let exchange = async {
            let response = pool.send(&url, request).await;
            let (head, body) =
                response.map_err(|error| FetchError::from_cause(&error))?.into_parts();
            match read_whole(body, max_size).await {
                Ok(body) => Ok(Response::from_parts(head, body)),
                Err(Unread::Failed(error)) => Err(FetchError::from_cause(&error)),
                Err(Unread::TooLarge) => Err(FetchError::TooLarge(max_size)),
            }
        };
        tokio::time::timeout(FETCH_TIMEOUT, exchange).await.map_err(|_| FetchError::Timeout)?
    }

    /// [`Self::fetch`] in the shape that the oauth2 crate takes.
    pub async fn oauth(
        &self,
        request: oauth2::HttpRequest,
        trust: Trust,
    ) -> Result<oauth2::HttpResponse, FetchError> {
        Ok(self.fetch(request.map(Bytes::from), trust, MAX_OAUTH_ANSWER).await?.map(Vec::from))
    }

    /// Fetches a JSON document.
    pub async fn get(
        &self,
        url: &str,
        trust: Trust,
        max_size: usize,
    ) -> Result<Response<Bytes>, FetchError> {
        let request =
            Request::get(url).header(header::ACCEPT, "application/json").body(Bytes::new());
        self.fetch(request.map_err(|error| FetchError::from_cause(&error))?, trust, max_size).await
    }
}

impl FetchError {
    fn from_cause(error: &(dyn Error + 'static)) -> Self {
        Self::Connection(root_cause(error))
    }
}

pub async fn read_whole(body: Answer, limit: usize) -> Result<Bytes, Unread<hyper::Error>> {
    let length = body.size_hint().exact();
    pieces::join(body.into_data_stream(), length, limit).await
}

/// The innermost cause, which is the one that says what happened: "Connection refused".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
