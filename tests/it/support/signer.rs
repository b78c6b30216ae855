//! A key that signs JWTs as a client or a provider would.

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::prelude::*;
use serde_json::{Value, json};

pub fn now() -> i64 {
    mcpgate::model::Time::now().seconds()
}

pub struct Signer {
    key: KeyPair,
    id: String,
}

impl Signer {
    pub fn new(id: &str) -> Self {
        Self { key: KeyPair::generate(KeySize::Rsa2048).unwrap(), id: id.to_owned() }
    }

    /// Also holds keys that a verifier must pass over.
    pub fn key_set(&self) -> Value {
        let public = PublicKeyComponents::<Vec<u8>>::from(self.key.public_key());
        let [n, e] = [public.n, public.e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
        json!({ "keys": [
            { "kty": "AKP", "kid": "post-quantum", "pub": "AA" },
            { "kty": "RSA", "kid": "encryption", "use": "enc", "alg": "RSA-OAEP", "n": n, "e": e },
            { "kty": "RSA", "kid": self.id, "use": "sig", "n": n, "e": e },
        ] })
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with(json!({}), claims)
    }

    /// `header` adds to, or replaces, `alg` and `kid`.
    pub fn sign_with(&self, mut header: Value, claims: &Value) -> String {
        let fields = header.as_object_mut().unwrap();
        fields.entry("alg").or_insert("RS256".into());
        fields.entry("kid").or_insert(self.id.as_str().into());
        let signed =
            [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = match header["alg"].as_str() {
            Some("none") => Vec::new(),
            // The classic confusion: the public key as an HMAC secret.
            Some("HS256") => {
                let key = aws_lc_rs::hmac::Key::new(
                    aws_lc_rs::hmac::HMAC_SHA256,
                    self.key.public_key().as_ref(),
                );
                aws_lc_rs::hmac::sign(&key, signed.as_bytes()).as_ref().to_vec()
            }
            _ => {
                let mut signature = vec![0; self.key.public_modulus_len()];
                self.key
                    .sign(
                        &RSA_PKCS1_SHA256,
                        &SystemRandom::new(),
                        signed.as_bytes(),
                        &mut signature,
                    )
                    .unwrap();
                signature
            }
        };
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}
