//! The JWTs that the gateway signs. The signing key follows from the secret key, so replicas agree
//! on it and the database never holds it.

use aws_lc_rs::{
    agreement::{ECDH_P256, PrivateKey},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::Keys;
use crate::model::Digest;

pub struct SigningKey {
    private: EncodingKey,
    id: Digest,
    /// The coordinates of the public point, in base64url.
    point: [String; 2],
}

impl SigningKey {
    /// `None` for one seed in four billion, which is no scalar of P-256.
    pub(super) fn from_seed(seed: &[u8; 32]) -> Option<Self> {
        let public =
            PrivateKey::from_private_key(&ECDH_P256, seed).ok()?.compute_public_key().ok()?;
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            &ECDSA_P256_SHA256_FIXED_SIGNING,
            seed,
            public.as_ref(),
        );
        let (x, y) = public.as_ref().get(1..)?.split_at_checked(32)?;
        let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
        Some(Self {
            private: EncodingKey::from_ec_der(pair.ok()?.to_pkcs8v1().ok()?.as_ref()),
            // Its thumbprint (RFC 7638).
            id: Digest::of(format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#)),
            point: [x, y],
        })
    }
}

impl Keys {
    /// An access token in the sense of RFC 9068.
    pub fn sign(&self, claims: &Value) -> Result<String, jsonwebtoken::errors::Error> {
        let key = &self.first.signing;
        let header = Header {
            typ: Some("at+jwt".into()),
            kid: Some(key.id.as_str().into()),
            ..Header::new(Algorithm::ES256)
        };
        jsonwebtoken::encode(&header, claims, &key.private)
    }

    /// The public keys (RFC 7517 §5), with those that signed before a rotation.
    pub fn jwks(&self) -> Value {
        let jwk = |SigningKey { id, point: [x, y], .. }: &SigningKey| json!({ "kty": "EC", "crv": "P-256", "use": "sig", "alg": "ES256", "kid": id, "x": x, "y": y });
        json!({ "keys": self.all().map(|key| jwk(&key.signing)).collect::<Vec<_>>() })
    }
}
