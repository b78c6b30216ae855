//! JWTs that others sign. The issuer picks the keys and the key fixes the kind of algorithm:
//! nothing in a token's header can bring its own key, or turn a public key into a shared secret.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation, jwk::Jwk};
use quick_cache::sync::Cache;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    model::{ClientKeys, Time},
    outbound::{Outbound, Trust},
};

pub const ALGORITHMS: [Algorithm; 9] = {
    use Algorithm::*;
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
};
pub const CLOCK_SKEW: Duration = Duration::from_secs(60);
const MAX_KEY_SET: usize = 128 << 10;
const MAX_KEYS: usize = 32;
const KEYS_FRESH_FOR: Duration = Duration::from_mins(10);
/// How long keys stay in use while their host cannot be reached.
const KEYS_USABLE_FOR: Duration = Duration::from_hours(24);
/// How often an unknown key may cause a new fetch.
const REFETCH_COOLDOWN: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum JwtError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the signing keys could not be fetched: {0}")]
    KeysUnavailable(String),
}

/// The claims that every assertion has (RFC 7523 §3). A claim of the wrong type fails the parse.
#[derive(Debug, Deserialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    aud: Audience,
    exp: f64,
    nbf: Option<f64>,
    iat: Option<f64>,
    pub jti: String,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Audience {
    Text(String),
    List([String; 1]),
}

impl Claims {
    /// The only audience.
    pub fn audience(&self) -> &str {
        let (Audience::Text(audience) | Audience::List([audience])) = &self.aud;
        audience
    }

    pub fn issued_at(&self) -> Option<Time> {
        self.iat.map(|seconds| Time::from_seconds(seconds as i64))
    }

    /// Checks the times, and returns when the assertion stops being accepted.
    pub fn check_times(&self, now: Time, longest: Duration) -> Result<Time, JwtError> {
        let time = |seconds: f64| Time::from_seconds(seconds as i64);
        let end = time(self.exp) + CLOCK_SKEW;
        if end <= now {
            return Err(JwtError::Invalid("the assertion has expired"));
        }
        if self.nbf.into_iter().chain(self.iat).any(|start| time(start) > now + CLOCK_SKEW) {
            return Err(JwtError::Invalid("the assertion is not valid yet"));
        }
        if time(self.exp) > now + longest + CLOCK_SKEW {
            return Err(JwtError::Invalid("the assertion's exp is too far ahead"));
        }
        Ok(end)
    }
}

struct Key {
    id: Option<String>,
    algorithm: Option<String>,
    key: DecodingKey,
}

/// Each key is read by itself, since a set may hold kinds that we cannot use.
fn usable_keys(set: &Value) -> Vec<Key> {
    let usable = |jwk: &Value| {
        let text = |name: &str| jwk[name].as_str().map(str::to_owned);
        if text("use").is_some_and(|purpose| purpose != "sig") || jwk["kty"] == "oct" {
            return None;
        }
        let key = DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?;
        Some(Key { id: text("kid"), algorithm: text("alg"), key })
    };
    set["keys"].as_array().into_iter().flatten().filter_map(usable).take(MAX_KEYS).collect()
}

/// A JWT's claims before anything is checked. They may only choose whose keys are to check it.
pub fn unverified<T: DeserializeOwned>(jwt: &str) -> Option<T> {
    jsonwebtoken::dangerous::insecure_decode_claims(jwt).ok()
}

pub fn has_usable_key(set: &Value) -> bool {
    !usable_keys(set).is_empty()
}

#[derive(Default)]
struct Fetched {
    keys: Vec<Key>,
    fetched_at: Time,
    tried_at: Time,
    failure: Option<String>,
}

/// Key sets by URL. Each is fetched once at a time.
pub struct KeySets(Cache<(String, Trust), Arc<tokio::sync::Mutex<Fetched>>>);

impl Default for KeySets {
    fn default() -> Self {
        Self(Cache::new(256))
    }
}

impl KeySets {
    /// Checks the signature alone, and returns the header and the claims.
    pub async fn verify<T: DeserializeOwned>(
        &self,
        outbound: &Outbound,
        jwt: &str,
        (keys, trust): (&ClientKeys, Trust),
        now: Time,
    ) -> Result<(Header, T), JwtError> {
        let header =
            jsonwebtoken::decode_header(jwt).ok().filter(|header| ALGORITHMS.contains(&header.alg));
        let header = header.filter(|header| header.crit.is_none());
        let header = header
            .ok_or(JwtError::Invalid("it is not a JWT signed with a public-key algorithm"))?;
        let url = match keys {
            ClientKeys::Jwks(set) => return verify_with(&usable_keys(set), jwt, header),
            ClientKeys::JwksUri(url) => url,
        };
        let Ok(entry) = self.0.get_or_insert_with(&(url.clone(), trust), || {
            Ok::<_, std::convert::Infallible>(Arc::default())
        });
        let mut set = entry.lock().await;
        let is_known = set.keys.iter().any(|key| key.fits(&header));
        if (!is_known || now.since(set.fetched_at) > KEYS_FRESH_FOR)
            && now.since(set.tried_at) > REFETCH_COOLDOWN
        {
            match fetch(outbound, url, trust).await {
                Ok(keys) => *set = Fetched { keys, fetched_at: now, ..Fetched::default() },
                Err(failure) => set.failure = Some(failure),
            }
            set.tried_at = Time::now();
        }
        match &set.failure {
            Some(failure) if !is_known || now.since(set.fetched_at) > KEYS_USABLE_FOR => {
                Err(JwtError::KeysUnavailable(failure.clone()))
            }
            _ => verify_with(&set.keys, jwt, header),
        }
    }
}

async fn fetch(outbound: &Outbound, url: &str, trust: Trust) -> Result<Vec<Key>, String> {
    let response =
        outbound.get(url, trust, MAX_KEY_SET).await.map_err(|error| error.to_string())?;
    match serde_json::from_slice(response.body()) {
        Ok(set) if response.status() == http::StatusCode::OK => Some(usable_keys(&set))
            .filter(|keys| !keys.is_empty())
            .ok_or("their host publishes no signing key; give it one".into()),
        _ => Err(format!("their host answered {} without a key set", response.status())),
    }
}

impl Key {
    fn fits(&self, header: &Header) -> bool {
        self.key.family().algorithms().contains(&header.alg)
            && self.algorithm.as_ref().is_none_or(|name| name.parse().ok() == Some(header.alg))
            && (header.kid.is_none() || self.id.is_none() || header.kid == self.id)
    }
}

fn verify_with<T: DeserializeOwned>(
    keys: &[Key],
    jwt: &str,
    header: Header,
) -> Result<(Header, T), JwtError> {
    // The claims are checked by their readers, against our clock and with strict types.
    let mut signature_only = Validation::new(header.alg);
    signature_only.required_spec_claims.clear();
    (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
    let mut fitting = keys.iter().filter(|key| key.fits(&header));
    let signed =
        fitting.find_map(|key| jsonwebtoken::decode::<Value>(jwt, &key.key, &signature_only).ok());
    let signed = signed.ok_or(JwtError::Invalid("it is not signed by a known key"))?;
    let claims = T::deserialize(signed.claims);
    Ok((header, claims.map_err(|_| JwtError::Invalid("a claim is missing or of the wrong type"))?))
}
