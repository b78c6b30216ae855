//! `[tls]`: serving HTTPS with rustls.

use std::sync::Arc;

use anyhow::Context;
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
};

use crate::{config::Config, outbound::read_certificates};

pub fn server_config(config: &Config) -> anyhow::Result<Option<ServerConfig>> {
    let Some(tls) = &config.tls else { return Ok(None) };
    let chain = read_certificates(&config.source.path(&tls.cert))?;
    let key_file = config.source.path(&tls.key);
    let key = PrivateKeyDer::from_pem_file(&key_file)
        .with_context(|| format!("cannot read a private key from {}", key_file.display()))?;
    let server = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(chain, key);
    Ok(Some(server.context("`tls.cert` and `tls.key` do not work together")?))
}
