//! The tables that say how the gateway is run: its certificate, its way out, and how it is watched.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    server::{Endpoint, check_header},
    site::Site,
    values::{Network, SecretSource, Text},
};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Serve HTTPS directly, with `cert` and `key` or with `acme`. Leave it out behind a proxy that
/// ends TLS.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Tls")]
pub struct TlsFile {
    /// The certificate chain, in PEM.
    cert: Option<PathBuf>,
    /// The private key, in PEM.
    key: Option<PathBuf>,
    acme: Option<AcmeFile>,
}

/// Get and renew a certificate for the host of `public_url`, and so accept the authority's terms.
/// The authority must reach the gateway on port 443.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Acme")]
struct AcmeFile {
    /// The authority's ACME directory. Default: Let's Encrypt's.
    directory: Option<Text<Endpoint>>,
    /// Where the authority may write to you.
    email: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Tls {
    Files(KeyPair),
    Acme(Acme),
}

/// A certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    pub domain: String,
}

impl TlsFile {
    pub fn validate(self, public_url: Option<&Site>) -> Result<Tls, &'static str> {
        if public_url.is_some_and(|site| !site.is_https) {
            return Err("with `[tls]`, `public_url` must start with https://");
        }
        match (self.cert, self.key, self.acme) {
            (Some(cert), Some(key), None) => Ok(Tls::Files(KeyPair { cert, key })),
            (None, None, Some(AcmeFile { directory, email })) => Ok(Tls::Acme(Acme {
                domain: public_url
                    .and_then(Site::domain)
                    .ok_or("`acme` needs a `public_url` with a domain name")?,
                directory: match directory {
                    Some(url) if !url.is_protected() => {
                        return Err("`acme.directory` must start with https://");
                    }
                    url => url.map_or(LETS_ENCRYPT.into(), |url| url.0.0.to_string()),
                },
                email,
            })),
            _ => Err("`[tls]` has either `cert` and `key`, or `acme`"),
        }
    }
}

/// Everything that mcpgate itself connects to.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outbound {
    /// Certificate authorities to trust besides the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    /// Private networks from which client metadata may be fetched. Default: none.
    pub cimd_networks: Vec<Text<Network>>,
    /// An HTTP proxy for every https request, as `"http://user:password@proxy:3128"`. The proxy
    /// variables of the environment are never read.
    #[schemars(with = "Option<SecretSource>")]
    pub proxy: Option<Spanned<SecretSource>>,
    /// Domains, with their subdomains, and networks that are reached without the proxy. Default:
    /// loopback.
    #[schemars(with = "Option<Vec<String>>")]
    pub no_proxy: Option<Spanned<Vec<String>>>,
}

/// Prometheus metrics.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    /// Where to serve `/metrics`, over plain HTTP and to anyone who can reach it.
    pub listen: Text<SocketAddr>,
}

/// OpenTelemetry traces.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tracing {
    /// An OTLP/HTTP collector, such as `"http://collector:4318"`.
    pub endpoint: Text<Endpoint>,
    /// Headers for every request to the collector, such as an API key.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, SecretSource>")]
    pub headers: BTreeMap<String, Spanned<SecretSource>>,
    /// The share of calls without a `traceparent` that are traced, from 0 to 1. The others follow
    /// their caller's choice. Default: `1`.
    pub sample: Option<f64>,
}

impl Tracing {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.sample.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            return Err("`sample` is a share from 0 to 1".into());
        }
        self.headers.keys().try_for_each(|name| check_header(name).map(drop))
    }
}
