//! From `mcpgate.toml` to valid types. A key that is unknown, or that can never take effect, is an
//! error that names its line.

mod admission;
mod apps;
mod auth;
mod client;
mod file;
mod operation;
mod policy;
mod presets;
mod provider;
mod reload;
mod sections;
mod server;
mod site;
mod source;
mod transport;
mod values;
mod warnings;

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use toml::Spanned;

pub use admission::Barrier;
pub use apps::{Apps, Caps};
pub use auth::{Auth, AuthKind, Carrier, Upstream};
pub use client::Client;
pub use operation::{Acme, KeyPair, Tls, Tracing};
pub use policy::{Allowance, Clause, Limit, Mode, Per, Rule};
pub use presets::ProviderKind;
pub use provider::{Local, Provider};
pub use reload::Startup;
pub use sections::{Audit, Cimd, Expectation, Registration, Scope, Test, Tokens};
pub use server::{Endpoint, Server};
pub use site::{Site, is_loopback};
pub use source::{ConfigError, Place, Source, did_you_mean};
pub use transport::{Eras, Flavour, Isolate, Program, Remote, Sandbox, Transport, USER_DIR};
pub use values::{Budget, Period, SecretSource};

use crate::model::{Scopes, WhoList};

const MAX_FILE_SIZE: u64 = 8 << 20;

/// What the command line says in place of the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub data_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub public_url: Option<Site>,
}

#[derive(Debug)]
pub struct Config {
    pub source: Source,
    pub site: Site,
    site_follows_listener: bool,
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub database: Option<Spanned<SecretSource>>,
    pub secret_keys: Vec<Spanned<SecretSource>>,
    pub trusted_proxies: Vec<IpNet>,
    pub allowed_origins: Vec<String>,
    default_server: Option<String>,
    pub workers: Option<usize>,
    pub tls: Option<Tls>,
    pub redis: Option<Spanned<SecretSource>>,
    admins: WhoList,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
    pub metrics: Option<SocketAddr>,
    pub tracing: Option<Tracing>,
    pub outbound: operation::Outbound,
    pub tokens: Tokens,
    pub cimd: Cimd,
    pub registration: Registration,
    pub audit: Audit,
    pub contact: Option<String>,
    pub local: Local,
    pub providers: Vec<Arc<Provider>>,
    pub clients: BTreeMap<String, Client>,
    pub scopes: BTreeMap<String, Scope>,
    pub servers: Vec<Arc<Server>>,
    pub tests: Vec<(Place, Test)>,
}

impl Config {
    pub fn load(path: &Path, overrides: Overrides) -> Result<Self, ConfigError> {
        let fail = |message: String| Source::file(path, "").whole().error(message);
        if fs::metadata(path).is_ok_and(|file| file.len() > MAX_FILE_SIZE) {
            return Err(fail("a config file is at most 8 MiB".into()));
        }
        let text = fs::read_to_string(path).map_err(|error| fail(error.to_string()))?;
        Self::parse(Source::file(path, &text), &text, overrides)
    }

    pub fn parse(source: Source, text: &str, overrides: Overrides) -> Result<Self, ConfigError> {
        source.parse::<file::File>(text)?.validate(source, overrides)
    }

    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(file::File)
    }

    /// Takes note of the port that the system chose for `listen`.
    pub fn bound_to(&mut self, address: SocketAddr) {
        self.listen = address;
        if self.site_follows_listener
            && let Ok(site) = Site::at(address, self.tls.is_some())
        {
            self.site = site;
        }
    }

    pub fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.name == name)
    }

    /// The server that is meant when none is named.
    pub fn default_server(&self) -> Option<&Arc<Server>> {
        self.default_server.as_ref().map_or_else(|| self.only_server(), |name| self.server(name))
    }

    /// Those with a URL of their own.
    pub fn served(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.iter().filter(|server| server.is_served())
    }

    pub fn only_server(&self) -> Option<&Arc<Server>> {
        self.served().next().filter(|_| self.served().nth(1).is_none())
    }

    /// The members of `server`, in their order.
    pub fn members_of<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Arc<Server>> {
        server.members().iter().filter_map(|name| self.server(name))
    }

    /// Beside the config file, if there is one.
    pub fn lock_file(&self) -> Option<PathBuf> {
        self.source.files().first().map(|file| file.with_file_name("mcpgate.lock"))
    }

    /// The server at `path`, with or without one trailing slash.
    pub fn server_at(&self, path: &str) -> Option<&Arc<Server>> {
        let path = path.strip_suffix('/').unwrap_or(path);
        self.served().find(|server| server.path == path)
    }

    /// The server that an RFC 8707 `resource` means. The bare origin means the only one.
    pub fn server_for_resource(&self, resource: &str) -> Option<&Arc<Server>> {
        match self.site.path_of(resource)?.as_str() {
            "/" => self.only_server(),
            path => self.server_at(path),
        }
    }

    /// Whether the server's `clients` and the client's `servers` both let the two meet.
    pub fn pairs(&self, client_id: &str, server: &Server) -> bool {
        server.is_served()
            && server.accepts_client(client_id)
            && self.lists_server(client_id, server)
    }

    /// Whether the client's `servers`, if it has any, has this one.
    pub fn lists_server(&self, client_id: &str, server: &Server) -> bool {
        let listed = self.clients.get(client_id).and_then(|client| client.servers.as_ref());
        listed.is_none_or(|names| names.contains(&server.name))
    }

    /// `scope` and all that it implies, through however many steps.
    pub fn implied_by<'a>(&'a self, scope: &'a str) -> Vec<&'a str> {
        let mut implied = vec![scope];
        let mut next = 0;
        while let Some(&wider) = implied.get(next) {
            for narrower in self.scopes.get(wider).iter().flat_map(|scope| &scope.implies) {
                if !implied.contains(&narrower.0.0.as_str()) {
                    implied.push(&narrower.0.0);
                }
            }
            next += 1;
        }
        implied
    }

    /// The scopes of which a token needs one in order to have `scope`.
    pub fn scopes_giving(&self, scope: &str) -> Scopes {
        let declared = self.scopes.keys().map(String::as_str);
        declared.filter(|wider| self.implied_by(wider).contains(&scope)).chain([scope]).collect()
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        self.outbound.ca_file.as_ref().map(|file| self.source.path(file))
    }

    /// Where the generated keys are, unless there are `secret_keys`.
    pub fn key_file(&self) -> Option<PathBuf> {
        self.secret_keys.is_empty().then(|| self.data_dir.join("key"))
    }

    /// The gateway's own certificate, and those that it shows to servers.
    fn key_pairs(&self) -> impl Iterator<Item = &KeyPair> {
        let own = match &self.tls {
            Some(Tls::Files(pair)) => Some(pair),
            _ => None,
        };
        self.servers.iter().filter_map(|server| server.remote()?.identity.as_ref()).chain(own)
    }

    /// The files that hold the config, its secrets and the trail.
    pub fn private_files(&self) -> Vec<PathBuf> {
        let keys = self.key_pairs().map(|pair| self.source.path(&pair.key));
        let output = self.audit.output.clone().filter(|_| !self.audit.writes_to_stdout());
        self.source
            .files()
            .iter()
            .cloned()
            .chain(keys)
            .chain(output)
            .chain(self.lock_file())
            .collect()
    }

    /// Whether any rule or limit may read this claim.
    pub fn reads_claim(&self, name: &str) -> bool {
        let reads = |source: &String| source.contains("claims") && source.contains(name);
        self.servers.iter().any(|server| {
            server.rules.iter().any(|rule| rule.require.as_ref().is_some_and(reads))
                || server
                    .limits
                    .iter()
                    .flat_map(|limit| &limit.per)
                    .any(|per| matches!(per, Per::Claim(claim) if claim == name))
        })
    }
}

#[cfg(test)]
mod tests;
