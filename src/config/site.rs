//! The gateway's public address. Every URL that we hand out is built from it, never from `Host`.

use std::{net::SocketAddr, str::FromStr};

use url::{Host, Url};

const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(Clone, Debug)]
pub struct Site {
    /// The issuer, then on loopback its other spellings, each with its host. No trailing slash.
    origins: Vec<(String, String)>,
    pub is_loopback: bool,
    pub is_https: bool,
}

impl Site {
    /// The address of a gateway that is reached where it listens.
    pub fn at(listen: SocketAddr, tls: bool) -> Result<Self, String> {
        format!("{}://{listen}", if tls { "https" } else { "http" }).parse()
    }

    /// RFC 8414 §2: these bytes, everywhere.
    pub fn issuer(&self) -> &str {
        &self.origins[0].0
    }

    /// The issuer's host, unless that is an address.
    pub fn domain(&self) -> Option<String> {
        Url::parse(self.issuer()).ok()?.domain().map(str::to_owned)
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.issuer())
    }

    /// Our origin as a client that sent this `Host` spells it; `None` if the host is not ours.
    /// The port is ignored: proxies drop it, and DNS rebinding needs a name.
    pub fn origin_for_host(&self, host: &str) -> Option<&str> {
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.bytes().all(|b| b.is_ascii_digit()) => name,
            _ => host,
        };
        let found = self.origins.iter().find(|(_, ours)| ours.eq_ignore_ascii_case(name));
        found.map(|(origin, _)| origin.as_str())
    }

    pub fn is_own_origin(&self, origin: &str) -> bool {
        self.origins.iter().any(|(ours, _)| ours == origin)
    }

    /// The path of one of our URLs, after folding case and a default port (RFC 8707 §2).
    pub fn path_of(&self, url: &str) -> Option<String> {
        let url = Url::parse(url).ok()?;
        let is_plain =
            url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
        (is_plain && self.is_own_origin(&url.origin().ascii_serialization()))
            .then(|| url.path().into())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A web origin: scheme, host and port, and at most a slash after them.
#[derive(Clone, Debug)]
pub struct Origin(pub String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| {
            url.has_host()
                && !text.contains(['*', '@', '?', '#'])
                && url.path().trim_matches('/').is_empty()
        });
        url.map(|url| Self(url[..url::Position::BeforePath].to_owned())).ok_or_else(|| {
            format!(r#"`{text}` is not a URL without a path, such as "https://mcp.example.com""#)
        })
    }
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut url = Url::parse(&text.parse::<Origin>()?.0).map_err(|error| error.to_string())?;
        let (is_loopback, is_https) = (is_loopback(&url), url.scheme() == "https");
        if !(is_https || is_loopback && url.scheme() == "http") {
            return Err(format!("`{text}` must start with https://; only localhost may use http"));
        }
        let spelling = |url: &Url| {
            (url.origin().ascii_serialization(), url.host_str().unwrap_or_default().to_owned())
        };
        let mut origins = vec![spelling(&url)];
        for name in LOOPBACK_NAMES.iter().filter(|_| is_loopback) {
            url.set_host(Some(name)).map_err(|error| error.to_string())?;
            origins.push(spelling(&url));
        }
        Ok(Self { origins, is_loopback, is_https })
    }
}
