//! `[clients.ID]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    server::Endpoint,
    values::{SecretSource, Text},
};
use crate::model::{self, GrantType, redirect};

/// A client that the operator registers. Its id may be the URL of a metadata document, which is
/// then never fetched. With a secret or keys it may also introspect its servers' tokens.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// What the consent page calls it. Default: its id.
    pub name: Option<String>,
    /// Where people are sent after consent. Loopback ports are ignored.
    #[serde(default)]
    pub redirect_uris: Vec<String>,
    /// Its secret, of 16 or more random characters. Without a secret or keys it is a public client.
    #[schemars(with = "Option<SecretSource>")]
    #[serde(default)]
    pub secret: Option<Spanned<SecretSource>>,
    /// The URL of its public keys, for `private_key_jwt`.
    pub jwks_uri: Option<Text<Endpoint>>,
    /// A file with its public keys as a JWK set, for `private_key_jwt`.
    pub jwks_file: Option<PathBuf>,
    /// The grant types that it may use. Default: `["authorization_code", "refresh_token"]` if it has
    /// redirect URIs.
    grants: Option<Vec<GrantType>>,
    /// The servers that it may use. Default: all.
    pub servers: Option<Vec<String>>,
    /// The scopes that it gets with `client_credentials`, where no person is asked. Default: none
    /// beyond `mcp`.
    #[serde(default)]
    pub scopes: Vec<String>,
}

impl Client {
    pub const MIN_SECRET_LENGTH: usize = 16;

    pub fn grants(&self) -> &[GrantType] {
        match &self.grants {
            Some(grants) => grants,
            None if self.redirect_uris.is_empty() => &[],
            None => &GrantType::INTERACTIVE,
        }
    }

    pub(super) fn validate(&self, id: &str) -> Result<(), String> {
        if !(1..=model::Client::MAX_ID).contains(&id.len())
            || !id.bytes().all(|b| b.is_ascii_graphic())
        {
            return Err("a client's id has 1 to 512 visible ASCII characters".into());
        }
        for uri in &self.redirect_uris {
            redirect::destination(uri).map_err(|reason| format!("`{uri}`: {reason}"))?;
        }
        let credentials =
            [self.secret.is_some(), self.jwks_uri.is_some(), self.jwks_file.is_some()];
        let credentials = credentials.into_iter().filter(|given| *given).count();
        let serves_people = self.grants().contains(&GrantType::AuthorizationCode);
        let is_machine = self.grants().contains(&GrantType::ClientCredentials);
        let problem = if credentials > 1 {
            "a client has at most one of `secret`, `jwks_uri` and `jwks_file`"
        } else if self.jwks_uri.as_ref().is_some_and(|uri| !uri.is_protected()) {
            "`jwks_uri` must start with https://"
        } else if serves_people == self.redirect_uris.is_empty() {
            "`redirect_uris` and the `authorization_code` grant go together"
        } else if !serves_people && self.grants().contains(&GrantType::RefreshToken) {
            "the `refresh_token` grant has no effect without `authorization_code`"
        } else if id == model::Client::PERSONAL {
            "that id stands for personal tokens"
        } else if credentials == 0 && is_machine {
            "the `client_credentials` grant needs a `secret` or keys"
        } else if !is_machine && !self.scopes.is_empty() {
            "`scopes` has no effect without the `client_credentials` grant"
        } else if self.grants().is_empty() && credentials == 0 {
            "this client can do nothing; give it `redirect_uris`, a `secret` or keys"
        } else {
            return Ok(());
        };
        Err(problem.into())
    }
}
