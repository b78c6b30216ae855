//! OpenID Connect: discovery, the authentication request, ID tokens and UserInfo.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use base64::prelude::*;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use oauth2::{ClientId, CsrfToken, PkceCodeChallenge, Scope};
use openidconnect::{
    IssuerUrl, JsonWebKeySet, Nonce,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdToken, CoreIdTokenVerifier,
        CoreProviderMetadata,
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{Provider, ProviderError, claims};
use crate::{
    config::{Endpoint, ProviderKind},
    keys::jwt::CLOCK_SKEW,
    model::{Claims, ClientKeys, Time},
    outbound::{Trust, tokens::Tokens},
};

const MAX_DOCUMENT: usize = 1 << 20;
const FRESH_FOR: Duration = Duration::from_hours(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The claims that decide whether an ID token is valid (OIDC Core §3.1.3.7).
const DECIDING_CLAIMS: [&str; 7] = ["iss", "sub", "aud", "exp", "iat", "nonce", "azp"];

pub struct Discovered {
    pub metadata: CoreProviderMetadata,
    pub sends_issuer: bool,
    pub takes_basic: bool,
}

/// The last good metadata, or why there is none, and when to ask again.
#[derive(Default)]
pub struct Discovery(tokio::sync::Mutex<Option<(Attempt, Instant)>>);

type Attempt = Result<Arc<Discovered>, String>;

impl Provider {
    pub(super) async fn discovered(&self) -> Result<Arc<Discovered>, ProviderError> {
        let mut state = self.discovery.0.lock().await;
        let result = match state.clone() {
            Some((result, until)) if Instant::now() < until => result,
            old => {
                let new = self.discover().await;
                let until = Instant::now() + if new.is_ok() { FRESH_FOR } else { RETRY_AFTER };
                let result = new.or_else(|cause| old.and_then(|(old, _)| old.ok()).ok_or(cause));
                state.insert((result, until)).0.clone()
            }
        };
        result.map_err(ProviderError::Unavailable)
    }

    /// Not `discover_async`, which rejects Entra's issuer template and fetches keys only once.
    async fn discover(&self) -> Attempt {
        let url = format!(
            "{}/.well-known/openid-configuration",
            self.config.issuer.trim_end_matches('/')
        );
        let response = self
            .outbound
            .get(&url, Trust::Operator, MAX_DOCUMENT)
            .await
            .map_err(|error| format!("{url}: {error}"))?;
        let document: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let metadata = CoreProviderMetadata::deserialize(&document).map_err(|error| {
            format!("{url} answered {} without usable metadata: {error}", response.status())
        })?;
        let (found, expected) = (
            metadata.issuer().as_str(),
            self.config.issuer_template().unwrap_or_else(|| self.config.issuer.clone()),
        );
        if found != expected {
            return Err(format!("its issuer is {found:?}, but `issuer` says {expected:?}"));
        }
        for name in ["authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri"] {
            if document[name]
                .as_str()
                .is_some_and(|url| !url.parse::<Endpoint>().is_ok_and(|url| url.is_protected()))
            {
                return Err(format!("its {name} is not https"));
            }
        }
        let methods = metadata.token_endpoint_auth_methods_supported();
        Ok(Arc::new(Discovered {
            sends_issuer: document["authorization_response_iss_parameter_supported"] == true,
            takes_basic: methods
                .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic)),
            metadata,
        }))
    }

    /// The URL, and whether it needs `prompt=consent`.
    pub(super) async fn oidc_authorize_url(
        &self,
        state: CsrfToken,
        nonce: &str,
        challenge: PkceCodeChallenge,
    ) -> Result<(url::Url, bool), ProviderError> {
        let (config, metadata) = (&self.config, self.discovered().await?.metadata.clone());
        // An unknown provider may reject `offline_access`, or grant it only with a prompt (§11).
        let is_unknown = config.kind == ProviderKind::Oidc && !config.has_own_scopes;
        let lists = |scope: &str| {
            metadata.scopes_supported().is_some_and(|all| all.iter().any(|s| **s == scope))
        };
        let scopes = config.scopes.iter().filter(|scope| {
            *scope != "openid" && !(is_unknown && *scope == "offline_access" && !lists(scope))
        });
        let scopes: Vec<_> = scopes.map(|scope| Scope::new(scope.clone())).collect();
        let needs_prompt =
            config.kind == ProviderKind::Oidc && scopes.iter().any(|s| **s == "offline_access");

        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(config.client_id.clone()),
            None,
        )
        .set_redirect_uri(self.redirect_url.clone());
        let nonce = Nonce::new(nonce.to_owned());
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        let request = request.add_scopes(scopes).set_pkce_challenge(challenge);
        Ok((request.url().0, needs_prompt))
    }

    /// Checks a JWT's signature against the provider's present keys.
    pub(super) async fn signed<T: DeserializeOwned>(
        &self,
        jwt: &str,
        now: Time,
    ) -> Result<(jsonwebtoken::Header, T), ProviderError> {
        let keys = ClientKeys::JwksUri(self.discovered().await?.metadata.jwks_uri().to_string());
        Ok(self.key_sets.verify(&self.outbound, jwt, (&keys, Trust::Operator), now).await?)
    }

    /// `nonce` is `None` for the token of a refresh, which need not have one (§12.2).
    pub(super) async fn verify_id_token(
        &self,
        jwt: &str,
        nonce: Option<&str>,
        now: Time,
    ) -> Result<Claims, ProviderError> {
        let invalid = |cause: &dyn std::fmt::Display| {
            ProviderError::Invalid(format!("its ID token: {cause}"))
        };
        let config = &self.config;
        let (header, claims): (_, Claims) = self.signed(jwt, now).await?;
        let issuer = claims.get("iss").and_then(Value::as_str).unwrap_or_default();
        if !config.has_issuer(issuer) {
            return Err(invalid(&format!(
                "the issuer is {issuer:?}, not {:?} or one of `tenants`",
                config.issuer
            )));
        }

        let has_begun = |nbf: &Value| {
            nbf.as_f64().is_some_and(|nbf| nbf <= (now + CLOCK_SKEW).seconds() as f64)
        };
        if !claims.get("nbf").is_none_or(has_begun) {
            return Err(invalid(&"it is not valid yet (RFC 7519 §4.1.5)"));
        }

        // openidconnect fails a whole token over one mistyped profile claim, such as an `amr` that
        // is a string. So the signature was checked above, and it gets the deciding claims alone.
        let mut deciding: Claims = claims
            .iter()
            .filter(|(name, _)| DECIDING_CLAIMS.contains(&name.as_str()))
            .map(|(n, v)| (n.clone(), v.clone()))
            .collect();
        deciding.insert("iss".into(), config.issuer.as_str().into());
        let parts =
            [serde_json::json!({ "alg": "RS256", "typ": header.typ }), serde_json::json!(deciding)];
        let reduced =
            parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat();
        let verifier = CoreIdTokenVerifier::new_public_client(
            ClientId::new(config.client_id.clone()),
            IssuerUrl::new(config.issuer.clone()).map_err(|error| invalid(&error))?,
            JsonWebKeySet::default(),
        )
        .insecure_disable_signature_check()
        .set_other_audience_verifier_fn(|audience| config.extra_audiences.contains(audience))
        .set_time_fn(|| (UNIX_EPOCH + (now - CLOCK_SKEW).since(Time(0))).into());
        let check_nonce = |sent: Option<&Nonce>| match nonce {
            Some(ours) if sent.is_none_or(|sent| sent.secret() != ours) => {
                Err("it is for another sign-in".to_owned())
            }
            _ => Ok(()),
        };
        let token: CoreIdToken = reduced.parse().map_err(|error| invalid(&error))?;
        let verified = token.claims(&verifier, check_nonce).map_err(|error| invalid(&error))?;
        if verified.authorized_party().is_some_and(|party| **party != config.client_id) {
            return Err(invalid(&"azp is another client"));
        }
        Ok(claims)
    }

    /// Adds from UserInfo what a thin ID token leaves out. Going on without it would lose the
    /// person's groups, and with them every `deny` on those.
    pub(super) async fn complete(
        &self,
        mut claims: Claims,
        tokens: &Tokens,
    ) -> Result<Claims, ProviderError> {
        let config = &self.config;
        let lacks_email =
            !(claims.contains_key("email") && claims.contains_key(config.preset.verified_claim));
        let lacks_groups = !config.groups_claim.is_empty() && !claims::has_groups(config, &claims);
        let discovered = self.discovered().await?;
        let Some(url) = discovered
            .metadata
            .userinfo_endpoint()
            .filter(|_| config.preset.asks_user_info && (lacks_email || lacks_groups))
        else {
            return Ok(claims);
        };
        let response = self.get_with(url, tokens).await?;
        let info = serde_json::from_slice::<Claims>(response.body())
            .ok()
            .filter(|_| response.status() == StatusCode::OK);
        let mut info = info.ok_or_else(|| {
            ProviderError::Unavailable(format!(
                "UserInfo answered {} without claims",
                response.status()
            ))
        })?;
        // §5.3.2.
        if info.get("sub") != claims.get("sub") {
            return Err(ProviderError::Invalid("UserInfo is about another subject".into()));
        }
        // An address and the word on it count only together.
        if claims.get("email").is_some_and(|email| info.get("email") != Some(email)) {
            info.remove(config.preset.verified_claim);
        } else if !claims.contains_key("email") {
            claims.remove(config.preset.verified_claim);
        }
        info.append(&mut claims);
        Ok(info)
    }

    pub(super) async fn get_with(
        &self,
        url: &str,
        tokens: &Tokens,
    ) -> Result<http::Response<Bytes>, ProviderError> {
        let unavailable =
            |cause: &dyn std::fmt::Display| ProviderError::Unavailable(format!("{url}: {cause}"));
        let request = Request::get(url).header(header::ACCEPT, "application/json");
        let request = request
            .header(header::AUTHORIZATION, format!("Bearer {}", tokens.access_token.secret()));
        let request = request.body(Bytes::new()).map_err(|error| unavailable(&error))?;
        self.outbound
            .fetch(request, Trust::Operator, MAX_DOCUMENT)
            .await
            .map_err(|error| unavailable(&error))
    }
}
