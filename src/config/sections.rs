//! The config's small tables, which are valid as soon as they are read.

use std::{path::PathBuf, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Lapse, Size, Text};
use crate::model::{
    UrlPattern,
    redirect::{self, Destination},
};

const DAY: u64 = 86_400;

/// How long tokens and grants last.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tokens {
    /// An access token's life. Some clients refresh five minutes early. Default: `"1h"`.
    pub access_ttl: Text<Lapse>,
    /// How long a used refresh token still answers racing clients. Later reuse ends the grant.
    /// Default: `"60s"`.
    pub refresh_grace: Text<Lapse<0>>,
    /// A grant that is not refreshed for this long ends. Default: `"14d"`.
    pub idle: Text<Lapse>,
    /// Every grant ends at this age. Default: `"30d"`.
    pub max_age: Text<Lapse>,
}

impl Default for Tokens {
    fn default() -> Self {
        Self {
            access_ttl: Text::seconds(3600),
            refresh_grace: Text::seconds(60),
            idle: Text::seconds(14 * DAY),
            max_age: Text::seconds(30 * DAY),
        }
    }
}

/// Clients that identify themselves by the URL of a metadata document.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cimd {
    /// Turn this off where the gateway cannot reach the internet. Default: `true`.
    pub enabled: bool,
    /// Where documents may come from: `"claude.ai"` or `"chatgpt.com/oauth/*/client.json"`.
    /// Default: any public host.
    pub allow: Option<Vec<Text<DocumentSource>>>,
    /// The largest document. Default: `"64KiB"`.
    pub max_size: Text<Size>,
}

impl Default for Cimd {
    fn default() -> Self {
        Self { enabled: true, allow: None, max_size: Text::kib(64) }
    }
}

impl Cimd {
    pub fn allows(&self, client_id: &str) -> bool {
        let is_listed =
            |allow: &Vec<Text<DocumentSource>>| allow.iter().any(|s| s.0.0.matches(client_id));
        self.enabled && self.allow.as_ref().is_none_or(is_listed)
    }
}

#[derive(Debug)]
pub struct DocumentSource(UrlPattern);

impl FromStr for DocumentSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SHARED_HOSTS: [&str; 6] = [
            "github.com",
            "gitlab.com",
            "gist.githubusercontent.com",
            "raw.githubusercontent.com",
            "s3.amazonaws.com",
            "storage.googleapis.com",
        ];
        let rest = text.trim_start_matches("https://").trim_end_matches('/');
        let (host, path) = rest.split_once('/').unwrap_or((rest, "*"));
        let host = host.to_ascii_lowercase();
        if SHARED_HOSTS.contains(&&*host) && path.starts_with('*') {
            return Err(format!(
                "anyone can publish on {host}; add the path of the client's document"
            ));
        }
        format!("https://{host}/{path}").parse().map(Self)
    }
}

/// Dynamic client registration (RFC 7591).
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Registration {
    /// Whether new clients may register. Those that did keep working. Default: `true`.
    pub enabled: bool,
    /// The redirect URIs that registered clients may use, and the private-scheme ones that metadata
    /// documents may. A `*` stands for a path segment or, at the end, for the rest; loopback ports
    /// are ignored. Default: `["https://*", "http://localhost/*", "http://127.0.0.1/*",
    /// "http://[::1]/*", "cursor://anysphere.cursor-mcp/oauth/callback"]`.
    pub redirect_allow: Option<Vec<Text<UrlPattern>>>,
    /// A registration with which nobody has signed in is removed after this. Default: `"7d"`.
    pub unused_ttl: Text<Lapse>,
}

impl Default for Registration {
    fn default() -> Self {
        Self { enabled: true, redirect_allow: None, unused_ttl: Text::seconds(7 * DAY) }
    }
}

impl Registration {
    /// MCP allows only HTTPS and loopback, but some builds of Cursor register nothing else.
    const CURSOR: &str = "cursor://anysphere.cursor-mcp/oauth/callback";

    pub fn allows_redirect(&self, uri: &str) -> bool {
        let Ok(destination) = redirect::destination(uri) else { return false };
        let Some(patterns) = &self.redirect_allow else {
            return destination != Destination::PrivateScheme || uri == Self::CURSOR;
        };
        let portless = redirect::without_loopback_port(uri);
        patterns.iter().any(|pattern| {
            pattern.matches(portless.as_deref().unwrap_or(uri))
                || redirect::matches(pattern.as_str(), uri)
        })
    }
}

/// The audit trail.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// Older events are deleted. Default: `"90d"`.
    pub max_age: Text<Lapse>,
    /// The oldest events are deleted to keep the trail this small. Default: `"1GiB"`.
    pub max_size: Text<Size>,
    /// Also write each event as a JSON line, to `"stdout"` or to a file.
    pub output: Option<PathBuf>,
    /// Keys whose values are blanked in recorded arguments, besides the built-in ones and those of
    /// the rule. Globs, in any case, at any depth.
    pub redact: Vec<String>,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            max_age: Text::seconds(90 * DAY),
            max_size: Text::kib(1 << 20),
            output: None,
            redact: Vec::new(),
        }
    }
}

impl Audit {
    pub fn writes_to_stdout(&self) -> bool {
        self.output.as_ref().is_some_and(|output| output.as_os_str() == "stdout")
    }
}

/// A scope that rules ask for. Declaring it is optional.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    /// What the consent page says that it allows.
    pub description: Option<String>,
    /// Narrower scopes that it includes.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub implies: Vec<Text<ScopeName>>,
}

#[derive(Clone, Debug)]
pub struct ScopeName(pub String);

impl FromStr for ScopeName {
    type Err = String;

    /// RFC 6749 §3.3, less what confuses clients' parsers of `WWW-Authenticate`.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_graphic() && !r#""\,="#.contains(c);
        if !(1..=64).contains(&text.len())
            || !text.chars().all(is_allowed)
            || text == "offline_access"
        {
            return Err(format!(r#"`{text}` is not a scope name such as "tracker:write""#));
        }
        Ok(Self(text.to_owned()))
    }
}

/// A decision that `mcpgate check` verifies. Give one of `tool`, `prompt`, `resource` and `method`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// What the test is called in the report.
    pub name: Option<String>,
    /// The caller, who need not exist: `"alice"`, `"okta/SUBJECT"` or `"client:ci"`.
    pub user: String,
    /// The caller's groups.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The caller's verified email address.
    pub email: Option<String>,
    /// The caller's claims.
    #[serde(default)]
    pub claims: serde_json::Map<String, serde_json::Value>,
    /// The client's id. Default: any that the server accepts.
    pub client: Option<String>,
    /// The token's scopes. Default: all.
    pub scopes: Option<Vec<String>>,
    /// The server. Default: the only one, or `default_server`.
    pub server: Option<String>,
    /// The tool that is called.
    pub tool: Option<String>,
    /// The prompt that is fetched.
    pub prompt: Option<String>,
    /// The resource that is read.
    pub resource: Option<String>,
    /// The method that is called.
    pub method: Option<String>,
    /// The call's arguments.
    pub args: Option<serde_json::Map<String, serde_json::Value>>,
    /// The tool's `readOnlyHint`; tests do not ask the server. Default: `false`.
    #[serde(default)]
    pub read_only: bool,
    /// The tool's `destructiveHint`. Default: `true` unless it is read-only.
    pub destructive: Option<bool>,
    /// The decision.
    pub expect: Expectation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Expectation {
    Allow,
    Deny,
}
