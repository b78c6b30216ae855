//! `auth`: the credential with which the gateway reaches a server.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderName, header};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    server::{Endpoint, check_header},
    transport::check_variable,
    values::{SecretSource, Text},
};
use crate::model::Patterns;

/// The credential with which the gateway reaches the server. By default it has none, and the server
/// learns nothing of the user.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Auth")]
pub struct AuthFile {
    /// `"bearer"`: a fixed token. `"jwt"`: a token about the user, signed by the gateway.
    /// `"client_credentials"`: the gateway's own OAuth token. `"oauth"`: each person's own account.
    /// `"user_secret"`: each person's own API key.
    #[serde(rename = "type")]
    kind: AuthType,
    /// The header that carries it. Default: `"Authorization"`.
    header: Option<String>,
    /// What comes before it. Default: `"Bearer "` in `Authorization`, otherwise nothing.
    prefix: Option<String>,
    /// For `oauth` and `user_secret` with a `command`: the environment variable that carries it.
    env: Option<String>,
    /// For `bearer`: the token.
    #[schemars(with = "Option<SecretSource>")]
    token: Option<Spanned<SecretSource>>,
    /// For `jwt`: its `aud`. Default: the server's `url`.
    audience: Option<String>,
    /// For `jwt`: globs for the groups that it names. Default: all of the user's.
    groups: Option<Vec<String>>,
    /// For `client_credentials` and `oauth`: the gateway's client id there. Default for `oauth`: it
    /// registers.
    client_id: Option<String>,
    /// That client's secret.
    #[schemars(with = "Option<SecretSource>")]
    client_secret: Option<Spanned<SecretSource>>,
    /// Send the secret as a form field instead of by HTTP Basic. Default: as the metadata says.
    secret_in_body: Option<bool>,
    /// The authorization server, which may then be on a private network. Default: the one that the
    /// server names.
    issuer: Option<Text<Endpoint>>,
    /// For `oauth`: where people approve, instead of discovering it.
    authorize_url: Option<Text<Endpoint>>,
    /// Where tokens come from, instead of discovering it.
    token_url: Option<Text<Endpoint>>,
    /// The scopes to ask for. Default: for `oauth` those that the server names, and otherwise none.
    scopes: Option<Vec<String>>,
    /// The `resource` to ask for; `""` sends none. Default: the server's `url`.
    resource: Option<String>,
    /// More parameters for the authorization request, or for `client_credentials` the token request.
    params: Option<BTreeMap<String, String>>,
    /// For `user_secret`: what the page calls it. Default: `"API key"`.
    label: Option<String>,
    /// For `user_secret`: a page on which people get one.
    help_url: Option<Text<Endpoint>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AuthType {
    Bearer,
    Jwt,
    ClientCredentials,
    Oauth,
    UserSecret,
}

#[derive(Debug)]
pub struct Auth {
    pub carrier: Carrier,
    pub prefix: String,
    pub kind: AuthKind,
}

#[derive(Debug)]
pub enum Carrier {
    Header(HeaderName),
    Variable(String),
}

#[derive(Debug)]
pub enum AuthKind {
    Bearer(Spanned<SecretSource>),
    Jwt { audience: String, groups: Option<Patterns> },
    ClientCredentials(Arc<Upstream>),
    Oauth(Arc<Upstream>),
    UserSecret { label: String, help_url: Option<String> },
}

/// What the config says of a server's own authorization server. The rest is discovered.
#[derive(Debug)]
pub struct Upstream {
    pub client_id: Option<String>,
    pub client_secret: Option<Spanned<SecretSource>>,
    pub secret_in_body: Option<bool>,
    pub issuer: Option<String>,
    pub authorize_url: Option<String>,
    pub token_url: Option<String>,
    pub scopes: Option<Vec<String>>,
    pub resource: Option<String>,
    pub params: BTreeMap<String, String>,
}

impl Auth {
    /// Whether each person brings their own.
    pub fn is_personal(&self) -> bool {
        matches!(self.kind, AuthKind::Oauth(_) | AuthKind::UserSecret { .. })
    }
}

impl AuthFile {
    /// `url` is the server's, unless it is a program.
    pub fn validate(mut self, url: Option<&str>) -> Result<Auth, String> {
        self.check_keys()?;
        let carrier = match (url, self.env.take(), &self.header) {
            (Some(_), None, None) => Carrier::Header(header::AUTHORIZATION),
            (Some(_), None, Some(name)) => Carrier::Header(check_header(name)?),
            (None, Some(name), None) => Carrier::Variable(check_variable(name)?),
            (Some(_), ..) => {
                return Err("`auth.env` is for a `command`; a `url` takes `auth.header`".into());
            }
            (None, ..) => {
                return Err("a `command` takes `auth` only of type `oauth` or `user_secret`, with `env`; put a fixed secret in the server's `env`".into());
            }
        };
        let is_bearer = matches!(&carrier, Carrier::Header(name) if name == header::AUTHORIZATION);
        let prefix =
            self.prefix.take().unwrap_or_else(|| if is_bearer { "Bearer " } else { "" }.into());
        if prefix.contains(char::is_control) {
            return Err("`auth.prefix` cannot hold a control character".into());
        }
        let kind = match self.kind {
            AuthType::Bearer => AuthKind::Bearer(self.token.ok_or("`bearer` needs `token`")?),
            AuthType::Jwt => AuthKind::Jwt {
                audience: self.audience.unwrap_or_else(|| url.unwrap_or_default().to_owned()),
                groups: self.groups.map(|globs| Patterns::new(&globs)).transpose()?,
            },
            AuthType::UserSecret => AuthKind::UserSecret {
                label: self.label.unwrap_or_else(|| "API key".into()),
                help_url: self.help_url.map(|url| url.0.0.to_string()),
            },
            AuthType::ClientCredentials if self.client_secret.is_none() => {
                return Err("`client_credentials` needs `client_id` and `client_secret`".into());
            }
            AuthType::ClientCredentials => AuthKind::ClientCredentials(self.upstream(url)?),
            AuthType::Oauth if self.authorize_url.is_some() != self.token_url.is_some() => {
                return Err("give both `authorize_url` and `token_url`, or neither".into());
            }
            AuthType::Oauth => AuthKind::Oauth(self.upstream(url)?),
        };
        Ok(Auth { carrier, prefix, kind })
    }

    fn check_keys(&self) -> Result<(), String> {
        use AuthType::*;
        let oauth = &[ClientCredentials, Oauth][..];
        let keys = [
            ("env", self.env.is_some(), &[Oauth, UserSecret][..]),
            ("token", self.token.is_some(), &[Bearer]),
            ("audience", self.audience.is_some(), &[Jwt]),
            ("groups", self.groups.is_some(), &[Jwt]),
            ("client_id", self.client_id.is_some(), oauth),
            ("client_secret", self.client_secret.is_some(), oauth),
            ("secret_in_body", self.secret_in_body.is_some(), oauth),
            ("issuer", self.issuer.is_some(), oauth),
            ("authorize_url", self.authorize_url.is_some(), &[Oauth]),
            ("token_url", self.token_url.is_some(), oauth),
            ("scopes", self.scopes.is_some(), oauth),
            ("resource", self.resource.is_some(), oauth),
            ("params", self.params.is_some(), oauth),
            ("label", self.label.is_some(), &[UserSecret]),
            ("help_url", self.help_url.is_some(), &[UserSecret]),
        ];
        match keys.iter().find(|(_, is_set, types)| *is_set && !types.contains(&self.kind)) {
            Some((key, ..)) => Err(format!("`auth.{key}` has no effect with this `type`")),
            None => Ok(()),
        }
    }

    fn upstream(self, url: Option<&str>) -> Result<Arc<Upstream>, String> {
        const OURS: &str = "client_id client_secret code_challenge code_challenge_method grant_type \
            redirect_uri resource response_type scope state";
        let params = self.params.unwrap_or_default();
        if let Some(name) = OURS.split_whitespace().find(|name| params.contains_key(*name)) {
            return Err(format!("the gateway sets `{name}` itself; take it out of `auth.params`"));
        }
        if self.client_id.is_none() && (self.client_secret.is_some() || self.token_url.is_some()) {
            return Err("`auth` needs `client_id` beside `client_secret` or `token_url`".into());
        }
        if self.client_secret.is_some() && self.token_url.is_none() && self.issuer.is_none() {
            return Err("`client_secret` needs `issuer` or `token_url`, or the server could have it sent anywhere".into());
        }
        if url.is_none() && self.token_url.is_none() && self.issuer.is_none() {
            return Err("a `command` names no authorization server; give `auth.issuer`, or `authorize_url` and `token_url`".into());
        }
        let protected = |url: Option<Text<Endpoint>>| match url {
            Some(url) if !url.is_protected() => {
                Err("the URLs in `auth` must start with https://; only localhost may use http")
            }
            url => Ok(url.map(|url| url.0.0.to_string())),
        };
        Ok(Arc::new(Upstream {
            issuer: protected(self.issuer)?,
            authorize_url: protected(self.authorize_url)?,
            token_url: protected(self.token_url)?,
            client_id: self.client_id,
            client_secret: self.client_secret,
            secret_in_body: self.secret_in_body,
            scopes: self.scopes,
            resource: self.resource,
            params,
        }))
    }
}
