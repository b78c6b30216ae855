//! Which addresses a stranger's URL may lead to: none of the special-purpose ones (RFC 6890).

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
};

use http::Uri;
use ipnet::IpNet;

const SPECIAL: &[&str] = &[
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // All of IPv6 but 2000::/3, which takes in the mapped and NAT64 forms of IPv4 addresses.
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a public address, nor in `outbound.cimd_networks`")]
pub struct Forbidden(IpAddr);

#[derive(Clone)]
pub struct Guard {
    also_allowed: Arc<[IpNet]>,
}

impl Guard {
    pub fn new(also_allowed: &[IpNet]) -> Self {
        Self { also_allowed: also_allowed.into() }
    }

    /// The origin of `url` with each of its host's addresses, if all of them are allowed.
    pub async fn resolve(&self, url: &Uri) -> std::io::Result<Vec<Uri>> {
        let (scheme, host) = (url.scheme_str().unwrap_or("https"), url.host().unwrap_or_default());
        let port = url.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 });
        let checked = |address: SocketAddr| {
            self.check(address.ip()).map_err(std::io::Error::other)?;
            format!("{scheme}://{address}").parse().map_err(std::io::Error::other)
        };
        tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?.map(checked).collect()
    }

    fn check(&self, address: IpAddr) -> Result<(), Forbidden> {
        static NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
            SPECIAL.iter().map(|network| network.parse().expect("the table is valid")).collect()
        });
        let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        if within(&NETWORKS) && !within(&self.also_allowed) {
            return Err(Forbidden(address));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(guard: &Guard, address: &str) -> bool {
        guard.check(address.parse().unwrap()).is_ok()
    }

    #[test]
    fn special_addresses_are_refused_in_every_notation() {
        let guard = Guard::new(&[]);
        let special = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.255.255 192.0.0.8 \
            192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:8.8.8.8 ::ffff:10.0.0.1 \
            64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1 3fff::1 fc00::1 fe80::1 ff02::1";
        for address in special.split_whitespace() {
            assert!(!allows(&guard, address), "{address}");
        }
        for address in ["8.8.8.8", "172.32.0.1", "100.128.0.1", "223.255.255.255", "2606:4700::1"] {
            assert!(allows(&guard, address), "{address}");
        }
    }

    #[test]
    fn an_operator_opens_only_the_listed_networks() {
        let guard = Guard::new(&["10.20.0.0/16".parse().unwrap()]);
        assert!(allows(&guard, "10.20.1.1"));
        assert!(!allows(&guard, "10.21.1.1"));
    }
}
