//! `[servers.NAME]`.

use std::{collections::BTreeMap, str::FromStr, sync::Arc, time::Duration};

use http::{HeaderName, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    policy::{Clause, Limit, LimitFile, Rule, RuleFile},
    values::{Lapse, SecretSource, Size, Text, parsed},
};
use crate::model::{Principal, UrlPattern, Who, WhoList};

/// First path segments that the gateway serves itself, now or in a later version.
const RESERVED: &str = ".well-known account admin assets authorize healthz introspect readyz register revoke scim setup signin signout token totp";

/// An MCP server behind the gateway.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
pub struct ServerFile {
    /// The server's Streamable HTTP endpoint.
    url: Text<Endpoint>,
    /// Where the gateway serves it. Default: `"/NAME/mcp"`.
    path: Option<String>,
    /// What the consent page calls it. Default: its name.
    title: Option<String>,
    /// Who may use it. Default: everyone who can sign in, and the machines whose `servers` allow it.
    allow: Option<Vec<Text<Who>>>,
    /// The ids of the client applications that may use it; a `*` stands for a path segment or, at
    /// the end, for the rest. Default: all.
    clients: Option<Vec<Text<UrlPattern>>>,
    /// Whether people may make personal tokens for it. If it has `clients`, they must also list
    /// `"personal-token"`. Default: the top-level `personal_tokens`.
    pub personal_tokens: Option<bool>,
    /// The gateway's own credential for the server.
    auth: Option<Auth>,
    /// Headers for every request to the server, such as an API key or another `Host`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, SecretSource>")]
    headers: BTreeMap<String, Spanned<SecretSource>>,
    /// How long the server may take to answer, or to begin a stream. Default: `"5m"`.
    timeout: Option<Text<Lapse>>,
    /// How long an unused connection to the server stays open. Keep it below the server's own
    /// limit. Default: `"4s"`.
    keep_alive: Option<Text<Lapse<0>>>,
    /// The largest request. Default: `"8MiB"`.
    max_request: Option<Text<Size>>,
    /// The largest answer, or event of a stream. Default: `"32MiB"`.
    max_response: Option<Text<Size>>,
    /// Methods outside the MCP specification that may pass although the server has rules.
    #[serde(default)]
    pub extra_methods: Vec<String>,
    /// Rules for this server.
    #[serde(default)]
    #[schemars(with = "Vec<RuleFile>")]
    pub rules: Vec<Spanned<RuleFile>>,
    /// Limits for this server.
    #[serde(default)]
    #[schemars(with = "Vec<LimitFile>")]
    pub limits: Vec<Spanned<LimitFile>>,
}

/// The gateway's own credential for a server.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// `"bearer"` sends `token` in the `Authorization` header.
    #[serde(rename = "type")]
    pub kind: AuthKind,
    /// The token.
    #[schemars(with = "SecretSource")]
    pub token: Spanned<SecretSource>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuthKind {
    Bearer,
}

#[derive(Debug)]
pub struct Server {
    pub name: String,
    pub title: String,
    /// Starts with a slash and does not end with one.
    pub path: String,
    pub url: Uri,
    pub allow: WhoList,
    pub clients: Option<Vec<UrlPattern>>,
    pub personal_tokens: bool,
    pub auth: Option<Auth>,
    pub headers: Vec<(HeaderName, Spanned<SecretSource>)>,
    pub timeout: Duration,
    pub keep_alive: Duration,
    pub max_request: usize,
    pub max_response: usize,
    pub extra_methods: Vec<String>,
    /// Its own and the top-level ones.
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
}

impl Server {
    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.rules
            .iter()
            .map(|rule| &rule.clause)
            .chain(self.limits.iter().map(|limit| &limit.clause))
    }

    pub fn accepts_client(&self, client_id: &str) -> bool {
        self.clients.as_ref().is_none_or(|patterns| patterns.iter().any(|p| p.matches(client_id)))
    }

    pub fn admits(&self, principal: &Principal) -> bool {
        self.allow.includes(principal)
    }
}

impl ServerFile {
    pub fn validate(
        self,
        name: &str,
        rules: Vec<Arc<Rule>>,
        limits: Vec<Arc<Limit>>,
    ) -> Result<Server, String> {
        check_identifier("a server's name", name)?;
        let mut headers = Vec::new();
        for (header, value) in self.headers {
            headers.push((check_header(&header, self.auth.is_some())?, value));
        }
        Ok(Server {
            name: name.to_owned(),
            title: self.title.unwrap_or_else(|| name.to_owned()),
            path: check_path(&self.path.unwrap_or_else(|| format!("/{name}/mcp")))?,
            url: self.url.0.0,
            allow: self.allow.map_or_else(WhoList::everyone, |allow| WhoList(parsed(allow))),
            clients: self.clients.map(parsed),
            personal_tokens: self.personal_tokens.unwrap_or(true),
            auth: self.auth,
            headers,
            timeout: self.timeout.unwrap_or(Text::seconds(300)).get(),
            keep_alive: self.keep_alive.unwrap_or(Text::seconds(4)).get(),
            max_request: self.max_request.unwrap_or(Text::kib(8 << 10)).get(),
            max_response: self.max_response.unwrap_or(Text::kib(32 << 10)).get(),
            extra_methods: self.extra_methods,
            rules,
            limits,
        })
    }
}

pub fn check_identifier(what: &str, name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(format!("{what} has 1 to 64 letters, digits, `-` or `_`, unlike `{name}`"));
    }
    Ok(())
}

fn check_path(written: &str) -> Result<String, String> {
    let path = written.trim_matches('/');
    let is_plain = |segment: &str| {
        !segment.trim_matches('.').is_empty()
            && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c))
    };
    if !path.split('/').all(is_plain) {
        return Err(format!(r#"`{written}` is not a path such as "/tracker/mcp""#));
    }
    if RESERVED.split(' ').any(|reserved| path.split('/').next() == Some(reserved)) {
        return Err(format!("the gateway uses `/{path}` itself; give this server another `path`"));
    }
    Ok(format!("/{path}"))
}

fn check_header(written: &str, has_auth: bool) -> Result<HeaderName, String> {
    const OURS: &str = "accept-encoding connection content-encoding content-length content-type \
        mcp-method mcp-name mcp-protocol-version mcp-session-id te transfer-encoding upgrade";
    let name =
        HeaderName::from_str(written).map_err(|_| format!("`{written}` is not a header name"))?;
    if OURS.split_whitespace().any(|ours| name == ours) {
        return Err(format!("the gateway sets `{written}` itself"));
    }
    if has_auth && name == http::header::AUTHORIZATION {
        return Err("`auth` and `headers` both set `Authorization`".into());
    }
    Ok(name)
}

/// An `http` or `https` URL to send requests to.
#[derive(Clone, Debug)]
pub struct Endpoint(pub Uri);

impl FromStr for Endpoint {
    type Err = &'static str;

    // The messages leave the URL out, since its query may hold a key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const WRONG: &str = r#"this is not a URL such as "http://127.0.0.1:3000/mcp""#;
        let url = url::Url::parse(text).map_err(|_| WRONG)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL cannot hold credentials; use `auth` or `headers`");
        }
        let is_web = matches!(url.scheme(), "http" | "https");
        let uri = url.as_str().parse().ok().filter(|_| is_web);
        uri.map(Self).ok_or(WRONG)
    }
}

impl Endpoint {
    /// Whether what is sent there stays off the network or is encrypted.
    pub fn is_protected(&self) -> bool {
        let url = url::Url::parse(&self.0.to_string());
        url.is_ok_and(|url| url.scheme() == "https" || super::site::is_loopback(&url))
    }
}
