//! How a server is reached: at a URL, as a program that the gateway runs, or through other servers.

use std::{num::NonZeroU16, path::PathBuf};

use http::{HeaderName, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{operation::KeyPair, values::SecretSource};

/// Stands for a directory of the user's own, in `command`, `env` and `cwd`.
pub const USER_DIR: &str = "{user_dir}";

#[derive(Debug)]
pub enum Transport {
    Remote(Remote),
    Program(Program),
    /// The names of its members.
    Bundle(Vec<String>),
}

#[derive(Debug)]
pub struct Remote {
    /// The first URL, which stands for the server where one must.
    pub url: Uri,
    pub more_urls: Vec<Uri>,
    /// The client certificate.
    pub identity: Option<KeyPair>,
    /// `None` if it is to be detected.
    pub flavour: Option<Flavour>,
    pub headers: Vec<(HeaderName, Spanned<SecretSource>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flavour {
    Http,
    Sse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Eras {
    Handshake,
    Stateless,
    Both,
}

#[derive(Debug)]
pub struct Program {
    pub command: Vec<String>,
    pub env: Vec<(String, Spanned<SecretSource>)>,
    pub cwd: Option<String>,
    pub isolate: Isolate,
    pub max_processes: NonZeroU16,
    pub roots: bool,
    pub run_as: Option<Spanned<String>>,
    pub sandbox: Sandbox,
    pub hide: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolate {
    #[default]
    User,
    Session,
    Shared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sandbox {
    #[default]
    Auto,
    Namespace,
    Landlock,
    Off,
}

impl Program {
    /// Whether it is told of `{user_dir}`.
    pub fn has_user_files(&self) -> bool {
        let literals = self.env.iter().filter_map(|(_, value)| match value.get_ref() {
            SecretSource::Literal(text) => Some(text.expose()),
            _ => None,
        });
        let mut texts = self.command.iter().chain(&self.cwd).map(String::as_str).chain(literals);
        texts.any(|text| text.contains(USER_DIR))
    }

    pub(super) fn check(&self, has_personal_auth: bool) -> Result<(), String> {
        if self.command.first().is_none_or(|program| program.trim().is_empty()) {
            return Err(
                r#"`command` is a program and its arguments, such as ["npx", "-y", "some-server"]"#
                    .into(),
            );
        }
        if self.sandbox == Sandbox::Off && !self.hide.is_empty() {
            return Err(r#"`hide` has no effect with `sandbox = "off"`"#.into());
        }
        let is_personal = self.has_user_files() || self.roots || has_personal_auth;
        if self.isolate == Isolate::Shared && is_personal {
            return Err(r#"with `isolate = "shared"` one process serves everyone, so it can have no `{user_dir}`, `roots` or personal `auth`"#.into());
        }
        Ok(())
    }
}

pub fn check_variable(name: String) -> Result<String, String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(format!("`{name}` is not the name of an environment variable"));
    }
    Ok(name)
}
