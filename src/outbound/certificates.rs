//! Certificates and their keys, from PEM.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::config::{Config, KeyPair};

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn read_chain(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(certificates)
}

pub fn read_pair(config: &Config, pair: &KeyPair) -> anyhow::Result<CertifiedKey> {
    let [cert, key_file] = [&pair.cert, &pair.key].map(|file| config.source.path(file));
    let chain = read_chain(&cert)?;
    let key = PrivateKeyDer::from_pem_file(&key_file)
        .with_context(|| format!("cannot read a private key from {}", key_file.display()))?;
    CertifiedKey::from_der(chain, key, &provider()).with_context(|| {
        format!("{} and {} do not work together", cert.display(), key_file.display())
    })
}

/// The system's authorities and those in `file`, for a library that takes them only as PEM.
pub fn with_native(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut usable = rustls_native_certs::load_native_certs().certs;
    usable.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
    let block = |der: CertificateDer<'_>| pem::Pem::new("CERTIFICATE", der.to_vec());
    let blocks: Vec<_> = usable.into_iter().chain(read_chain(file)?).map(block).collect();
    Ok(pem::encode_many(&blocks).into())
}
