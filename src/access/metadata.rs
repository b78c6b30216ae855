//! What a client says about itself, in a registration (RFC 7591 §2) or in a metadata document.
//! Unknown fields and grants are ignored, and empty ones count as absent: real clients send all three.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    config::Config,
    model::{
        AuthMethod, Client, ClientKeys, ClientKind, GrantType,
        redirect::{self, Destination},
        text,
    },
};

const MAX_REDIRECT_URIS: usize = 64;
const MAX_NAME: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("{0}")]
    Redirect(String),
    #[error("{0}")]
    Other(String),
}

impl From<&str> for MetadataError {
    fn from(reason: &str) -> Self {
        Self::Other(reason.to_owned())
    }
}

#[derive(Debug, Deserialize)]
pub struct Metadata {
    pub client_id: Option<String>,
    pub application_type: Option<String>,
    pub client_secret: Option<Value>,
    client_secret_expires_at: Option<Value>,
    client_name: Option<String>,
    redirect_uris: Option<Vec<String>>,
    grant_types: Option<Vec<String>>,
    response_types: Option<Vec<String>>,
    token_endpoint_auth_method: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    jwks: Option<Value>,
    jwks_uri: Option<String>,
}

impl Metadata {
    pub fn parse(json: &[u8]) -> Result<Self, MetadataError> {
        // serde would also read a struct from an array.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err("client metadata is a JSON object".into());
        }
        serde_json::from_slice(json).map_err(|error| {
            MetadataError::Other(format!(
                "client metadata is malformed at line {}, column {}",
                error.line(),
                error.column()
            ))
        })
    }

    /// The client that a registration describes, as yet without a secret.
    pub fn registered(&self, config: &Config, id: String) -> Result<Client, MetadataError> {
        let method = given(&self.token_endpoint_auth_method).unwrap_or("client_secret_basic");
        let method = serde_plain::from_str(method)
            .map_err(|_| "token_endpoint_auth_method is not supported")?;
        self.client(id, ClientKind::Registered, vec![method], |uri| {
            config.registration.allows_redirect(uri)
        })
    }

    /// The client that a metadata document describes.
    pub fn published(&self, config: &Config, url: &str) -> Result<Client, MetadataError> {
        let single = given(&self.token_endpoint_auth_method);
        let declared: Vec<&str> = match self.token_endpoint_auth_methods_supported.as_deref() {
            Some(methods @ [_, ..]) => methods.iter().map(String::as_str).collect(),
            _ => vec![single.unwrap_or("none")],
        };
        let has_secret = self.client_secret.is_some() || self.client_secret_expires_at.is_some();
        if has_secret
            || declared.iter().chain(&single).any(|method| method.starts_with("client_secret"))
        {
            return Err("a metadata document is public, so it cannot use a client secret".into());
        }
        if given(&self.client_name).is_none() {
            return Err("client_name is missing".into());
        }
        let methods: Vec<_> =
            declared.iter().filter_map(|name| serde_plain::from_str(name).ok()).collect();
        if methods.is_empty() {
            return Err("none of the client's authentication methods is supported".into());
        }
        let is_allowed = |uri: &str| {
            redirect::destination(uri) != Ok(Destination::PrivateScheme)
                || config.registration.allows_redirect(uri)
        };
        self.client(url.to_owned(), ClientKind::Document, methods, is_allowed)
    }

    fn client(
        &self,
        id: String,
        kind: ClientKind,
        auth_methods: Vec<AuthMethod>,
        allows_redirect: impl Fn(&str) -> bool,
    ) -> Result<Client, MetadataError> {
        let lists = |list: &Option<Vec<String>>, wanted: &str, by_default| match list.as_deref() {
            None | Some([]) => by_default,
            Some(list) => list.iter().any(|entry| entry == wanted),
        };
        if !lists(&self.grant_types, "authorization_code", true)
            || !lists(&self.response_types, "code", true)
        {
            return Err(
                "the client must use the authorization_code grant and the response type code"
                    .into(),
            );
        }
        let refreshes =
            lists(&self.grant_types, "refresh_token", false).then_some(GrantType::RefreshToken);
        // A provider names the client in an ID-JAG, and cannot know the id of a registration.
        let redeems = kind == ClientKind::Document
            && lists(&self.grant_types, "urn:ietf:params:oauth:grant-type:jwt-bearer", false);
        let keys = match (&self.jwks, given(&self.jwks_uri)) {
            (Some(_), Some(_)) => return Err("jwks and jwks_uri exclude each other".into()),
            _ if !auth_methods.contains(&AuthMethod::PrivateKeyJwt) => None,
            (Some(jwks), None) if jwks["keys"].is_array() => Some(ClientKeys::Jwks(jwks.clone())),
            (None, Some(uri)) if redirect::destination(uri) == Ok(Destination::Https) => {
                Some(ClientKeys::JwksUri(uri.to_owned()))
            }
            _ => return Err("private_key_jwt needs jwks or an https jwks_uri".into()),
        };
        let name = given(&self.client_name).unwrap_or("Unnamed application");
        Ok(Client {
            name: text::printable(text::clip(name, MAX_NAME)),
            redirect_uris: self.usable_redirects(allows_redirect)?,
            grant_types: [GrantType::AuthorizationCode]
                .into_iter()
                .chain(refreshes)
                .chain(redeems.then_some(GrantType::JwtBearer))
                .collect(),
            secret: None,
            id,
            kind,
            auth_methods,
            keys,
        })
    }

    /// One URI that we refuse does not spoil the rest: Cursor lists three kinds at once.
    fn usable_redirects(
        &self,
        allows: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, MetadataError> {
        let listed = self.redirect_uris.as_deref().unwrap_or_default();
        let usable = listed.iter().filter(|uri| redirect::destination(uri).is_ok() && allows(uri));
        let usable: Vec<_> = usable.cloned().collect();
        let reason = match listed.first() {
            None => "redirect_uris is missing",
            Some(_) if listed.len() > MAX_REDIRECT_URIS => "a client has at most 64 redirect URIs",
            Some(_) if !usable.is_empty() => return Ok(usable),
            Some(uri) => redirect::destination(uri)
                .err()
                .unwrap_or("this gateway allows none of these redirect URIs"),
        };
        Err(MetadataError::Redirect(reason.to_owned()))
    }
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
