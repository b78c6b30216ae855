//! Every HTTP client that mcpgate has. None follows redirects or reads proxy variables, and URLs
//! that strangers chose go through the address guard.

mod addresses;
pub mod tokens;

use std::{error::Error, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, dns::GaiResolver},
    },
    rt::{TokioExecutor, TokioTimer},
};
use ipnet::IpNet;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use addresses::Guard;

pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("mcpgate/", env!("CARGO_PKG_VERSION")));
const MAX_OAUTH_ANSWER: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(8);

/// Keeps connections open. They belong to the thread that made them, so each worker has its own.
pub type Pool = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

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
    guard: Guard,
    open: Pool,
    guarded: Client<HttpsConnector<HttpConnector<Guard>>, Full<Bytes>>,
}

impl Outbound {
    /// Trusts the system's certificate authorities and those in `ca_file`.
    pub fn new(ca_file: Option<&Path>, cimd_networks: &[IpNet]) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        for certificate in ca_file.map(read_certificates).transpose()?.unwrap_or_default() {
            roots.add(certificate).context("`outbound.ca_file` holds an unusable certificate")?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let guard = Guard::new(cimd_networks);
        Ok(Self {
            open: builder(Duration::ZERO).build(connector(&tls, GaiResolver::new())),
            guarded: builder(Duration::ZERO).build(connector(&tls, guard.clone())),
            guard,
            tls,
        })
    }

    /// A pool that closes a connection after it was `idle` for that long.
    pub fn pool(&self, idle: Duration) -> Pool {
        builder(idle).build(connector(&self.tls, GaiResolver::new()))
    }

    /// One whole exchange, bounded in time and to `max_size` bytes of answer.
    pub async fn fetch(
        &self,
        mut request: Request<Bytes>,
        trust: Trust,
        max_size: usize,
    ) -> Result<Response<Bytes>, FetchError> {
        request.headers_mut().insert(header::USER_AGENT, USER_AGENT);
        let sending = match trust {
            Trust::Operator => self.open.request(request.map(Full::new)),
            Trust::Stranger => {
                // An address in the URL never reaches the resolver.
                let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']);
                if let Ok(address) = host.parse() {
                    self.guard.check(address).map_err(|error| FetchError::from_cause(&error))?;
                }
                self.guarded.request(request.map(Full::new))
            }
        };
        let exchange = async {
            let (head, body) = sending.await.map_err(|e| FetchError::from_cause(&e))?.into_parts();
            match Limited::new(body, max_size).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(error) if error.is::<hyper::Error>() => Err(FetchError::from_cause(&*error)),
                Err(_) => Err(FetchError::TooLarge(max_size)),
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

/// The innermost cause, which is the one that says what happened: "Connection refused".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub fn read_certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(certificates)
}

#[expect(clippy::disallowed_methods)]
fn builder(idle: Duration) -> hyper_util::client::legacy::Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(idle);
    if idle.is_zero() {
        builder.pool_max_idle_per_host(0);
    }
    builder
}

fn connector<R>(tls: &ClientConfig, resolver: R) -> HttpsConnector<HttpConnector<R>> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Finds a peer that vanished under a quiet stream.
    tcp.set_keepalive(Some(Duration::from_secs(60)));
    let https = HttpsConnectorBuilder::new().with_tls_config(tls.clone());
    https.https_or_http().enable_http1().wrap_connector(tcp)
}
