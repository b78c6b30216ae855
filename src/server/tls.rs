//! `[tls]`: the certificate that the gateway shows, which can change while it runs.

use std::{ops::Range, sync::Arc};

use arc_swap::ArcSwapOption;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{
    config::{Config, Tls},
    model::Time,
    outbound::certificates,
};

/// RFC 8737 §6.2.
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

#[derive(Debug, Default)]
pub struct Certificates {
    own: ArcSwapOption<CertifiedKey>,
    /// Until an authority has issued one. Probes must get through, or it would never reach us.
    pub stand_in: ArcSwapOption<CertifiedKey>,
    pub challenge: ArcSwapOption<CertifiedKey>,
}

/// The one in the files that the config names, if it does.
pub fn own_certificate(config: &Config) -> anyhow::Result<Option<CertifiedKey>> {
    let Some(Tls::Files(pair)) = &config.tls else { return Ok(None) };
    certificates::read_pair(config, pair).map(Some)
}

impl Certificates {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { own: ArcSwapOption::from_pointee(own_certificate(config)?), ..Self::default() })
    }

    pub fn set(&self, certificate: CertifiedKey) {
        self.own.store(Some(Arc::new(certificate)));
    }

    pub fn validity(&self) -> Option<Range<Time>> {
        let own = self.own.load_full()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(own.cert.first()?).ok()?;
        let validity = certificate.validity();
        Some(
            Time::from_seconds(validity.not_before.timestamp())
                ..Time::from_seconds(validity.not_after.timestamp()),
        )
    }

    pub fn server_config(
        self: &Arc<Self>,
        config: &Config,
    ) -> anyhow::Result<Option<ServerConfig>> {
        let Some(tls) = &config.tls else { return Ok(None) };
        let mut server = ServerConfig::builder_with_provider(certificates::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        server.alpn_protocols.extend(matches!(tls, Tls::Acme(_)).then(|| ACME_PROTOCOL.to_vec()));
        Ok(Some(server))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.alpn().is_some_and(|protocols| protocols.eq([ACME_PROTOCOL])) {
            true => self.challenge.load_full(),
            false => self.own.load_full().or_else(|| self.stand_in.load_full()),
        }
    }
}
