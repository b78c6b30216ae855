//! `apps`: what a server's MCP Apps may do.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Text;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
#[serde(
    expecting = r#"`apps` is true, false or a table such as { domains = ["*.example.com"], permissions = ["camera"] }"#
)]
pub enum AppsFile {
    Enabled(bool),
    Capped(#[schemars(with = "Caps")] toml::Table),
}

#[derive(Debug)]
pub enum Apps {
    Unlimited,
    Capped(Caps),
    Off,
}

/// The most that the server's Apps may ask of the client.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Apps")]
pub struct Caps {
    /// What they may load from, connect to and embed: `"cdn.example.com"`, `"*.example.com"`,
    /// `"http://localhost:3000"`, or `"*"` for anything. Default: nothing.
    domains: Vec<Text<Source>>,
    /// The browser permissions that they may ask for. Default: none.
    permissions: Vec<Permission>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Permission {
    Camera,
    Microphone,
    Geolocation,
    ClipboardWrite,
}

impl AppsFile {
    pub fn validate(self) -> Result<Apps, String> {
        Ok(match self {
            Self::Enabled(true) => Apps::Unlimited,
            Self::Enabled(false) => Apps::Off,
            // In a second step, since an untagged enum would swallow the reason for an error.
            Self::Capped(table) => {
                Apps::Capped(table.try_into().map_err(|error: toml::de::Error| {
                    format!("`apps`: {}", super::source::with_suggestion(error.message()))
                })?)
            }
        })
    }
}

impl Caps {
    /// `asked` is a source as a Content Security Policy writes it.
    pub fn allows_domain(&self, asked: &str) -> bool {
        let is_anything = |allowed: &Source| {
            allowed.host == "*" && allowed.scheme.is_none() && allowed.port.is_none()
        };
        let asked = asked.parse::<Source>();
        self.domains.iter().any(|allowed| {
            is_anything(allowed) || asked.as_ref().is_ok_and(|asked| allowed.covers(asked))
        })
    }

    pub fn allows_permission(&self, name: &str) -> bool {
        serde_plain::from_str(name).is_ok_and(|asked| self.permissions.contains(&asked))
    }
}

/// A host source (CSP 3 §2.3.1), without its path.
#[derive(Debug)]
struct Source {
    scheme: Option<String>,
    host: String,
    port: Option<String>,
}

impl FromStr for Source {
    type Err = String;

    /// Clients paste these into a header, where a space or a semicolon would add a source.
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (scheme, rest) =
            lower.split_once("://").map_or((None, &*lower), |(scheme, rest)| (Some(scheme), rest));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) =
            authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port)));
        let is_made_of = |text: &str, more: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_plain = (host == "*" || !name.is_empty() && is_made_of(name, ".-"))
            && scheme.is_none_or(|scheme| ["http", "https", "ws", "wss"].contains(&scheme))
            && port.is_none_or(|port| port == "*" || port.parse::<u16>().is_ok())
            && is_made_of(path, "/._-~%@");
        if !is_plain {
            return Err(format!(
                r#"`{text}` is not a domain such as "cdn.example.com" or "*.example.com""#
            ));
        }
        Ok(Self {
            scheme: scheme.map(str::to_owned),
            host: host.to_owned(),
            port: port.map(str::to_owned),
        })
    }
}

impl Source {
    fn covers(&self, asked: &Self) -> bool {
        let scheme_fits = match (&self.scheme, asked.scheme.as_deref()) {
            (Some(scheme), asked) => asked == Some(scheme),
            (None, asked) => matches!(asked, None | Some("https" | "wss")),
        };
        let host_fits = self.host == asked.host
            || self.host.strip_prefix('*').is_some_and(|suffix| asked.host.ends_with(suffix));
        scheme_fits && host_fits && (self.port == asked.port || self.port.as_deref() == Some("*"))
    }
}
