//! Opening a TCP connection, directly or through the proxy. TLS runs on top, from end to end.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower_service::Service;

use super::addresses::Guard;
use crate::config::{Config, ConfigError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Dial {
    proxy: Option<Arc<Matcher>>,
    /// Present for the URLs that strangers chose.
    guard: Option<Guard>,
}

impl Dial {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let matcher = |written| {
            let url = config.source.secret(written, 1)?;
            let exempt = config.outbound.no_proxy.as_ref().map(|list| list.get_ref().join(","));
            let builder =
                Matcher::builder().https(url.expose()).no(exempt.unwrap_or(LOOPBACK.into()));
            let matcher =
                builder.build_strict().ok().filter(|_| url.expose().starts_with("http://"));
            let wrong = r#"`proxy` is a URL such as "http://proxy.example.com:3128""#;
            matcher.map(Arc::new).ok_or_else(|| config.source.error(written, wrong))
        };
        Ok(Self { proxy: config.outbound.proxy.as_ref().map(matcher).transpose()?, guard: None })
    }

    pub fn guarded(&self, guard: Guard) -> Self {
        Self { guard: Some(guard), ..self.clone() }
    }

    async fn connect(self, url: Uri) -> Result<TokioIo<TcpStream>, Error> {
        let proxy = self.proxy.and_then(|matcher| matcher.intercept(&url));
        // The connection goes to an address that was checked, and the proxy too is given that and
        // not the name, so a second DNS answer cannot swap it.
        let destinations = match self.guard {
            Some(guard) => guard.resolve(&url).await?,
            None => vec![url],
        };
        let (patience, mut failure) =
            (CONNECT_TIMEOUT / destinations.len().clamp(1, 4) as u32, None);
        for destination in destinations {
            let connecting = async {
                let Some(proxy) = &proxy else { return Ok(tcp().call(destination).await?) };
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp());
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                let refused = |error| format!("through the proxy: {}", super::root_cause(&error));
                Ok::<_, Error>(tunnel.call(destination).await.map_err(refused)?)
            };
            match tokio::time::timeout(patience, connecting).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = Some(error),
                Err(_) => failure = Some("connecting timed out".into()),
            }
        }
        Err(failure.unwrap_or("the name has no address".into()))
    }
}

impl Service<Uri> for Dial {
    type Response = TokioIo<TcpStream>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        Box::pin(self.clone().connect(url))
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Shared out among a name's addresses.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Finds a peer that vanished under a quiet stream.
    tcp.set_keepalive(Some(Duration::from_secs(60)));
    tcp
}
