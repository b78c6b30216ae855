use std::fmt;

use aws_lc_rs::{constant_time::verify_slices_are_equal, digest};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::random_bytes;

/// Text that must reach no log: it has no `Display`, and `Debug` hides it.
#[derive(Clone, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// 256 random bits after a prefix by which secret scanners know them.
    pub fn generate(prefix: &str) -> Self {
        Self(format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<32>())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// SHA-256 in unpadded base64url: how long random secrets are stored, and PKCE's S256.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct Digest(String);

impl Digest {
    pub fn of(data: impl AsRef<[u8]>) -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, data.as_ref())))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        (bytes.len() == digest::SHA256_OUTPUT_LEN).then(|| Self(text.to_owned()))
    }

    /// Compares in constant time.
    pub fn is_of(&self, data: impl AsRef<[u8]>) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), Self::of(data).0.as_bytes()).is_ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
