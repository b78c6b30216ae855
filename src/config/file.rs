//! The top level of `mcpgate.toml`, and the checks that span several of its tables.

use std::{
    collections::{BTreeMap, HashSet},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU8,
    path::PathBuf,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    Client, Config, Overrides,
    policy::{Context, LimitFile, RuleFile},
    sections::{Audit, Cimd, Outbound, Registration, Scope, ScopeName, Test, Tls, Tokens},
    server::{Server, ServerFile},
    site::{Origin, Site},
    source::{ConfigError, Place, Source, did_you_mean},
    values::{Network, SecretSource, Text},
};
use crate::model::BASE_SCOPE;

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

/// The configuration of mcpgate.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "mcpgate.toml")]
pub struct File {
    /// Where clients reach the gateway, and its OAuth issuer. https unless loopback. Required when
    /// `listen` is not loopback.
    public_url: Option<Text<Site>>,
    /// The address and port to listen on. Default: `"127.0.0.1:8080"`.
    listen: Option<Text<SocketAddr>>,
    /// Holds the SQLite database and the generated key. Default: `"mcpgate-data"`.
    data_dir: Option<PathBuf>,
    /// A PostgreSQL URL, to use instead of SQLite. Needs `secret_keys`.
    #[schemars(with = "Option<SecretSource>")]
    database: Option<Spanned<SecretSource>>,
    /// Keys of 32 or more random characters, instead of the generated one. The first seals, all open.
    #[schemars(with = "Vec<SecretSource>")]
    secret_keys: Vec<Spanned<SecretSource>>,
    /// The proxies whose `X-Forwarded-For` counts. Default: none.
    trusted_proxies: Vec<Text<Network>>,
    /// Web origins whose scripts may call the servers, besides the gateway's own. A loopback
    /// gateway also accepts loopback origins.
    allowed_origins: Vec<Text<Origin>>,
    /// The server for clients that name no `resource`. Default: the only one.
    #[schemars(with = "Option<String>")]
    default_server: Option<Spanned<String>>,
    /// Worker threads. Default: one per core.
    workers: Option<NonZeroU8>,
    #[schemars(with = "Option<Tls>")]
    tls: Option<Spanned<Tls>>,
    outbound: Outbound,
    tokens: Tokens,
    #[schemars(with = "Option<Cimd>")]
    cimd: Option<Spanned<Cimd>>,
    registration: Registration,
    audit: Audit,
    #[schemars(with = "BTreeMap<String, Client>")]
    clients: BTreeMap<Spanned<String>, Client>,
    #[schemars(with = "BTreeMap<String, Scope>")]
    scopes: BTreeMap<Spanned<String>, Scope>,
    #[schemars(with = "BTreeMap<String, ServerFile>")]
    servers: BTreeMap<Spanned<String>, ServerFile>,
    /// Rules for every server.
    #[schemars(with = "Vec<RuleFile>")]
    rules: Vec<Spanned<RuleFile>>,
    /// Limits for every server. The servers share each budget unless `per` has `server`.
    #[schemars(with = "Vec<LimitFile>")]
    limits: Vec<Spanned<LimitFile>>,
    #[schemars(with = "Vec<Test>")]
    tests: Vec<Spanned<Test>>,
}

impl File {
    pub fn validate(mut self, source: Source, overrides: Overrides) -> Result<Config, ConfigError> {
        let listen = overrides.listen.or(self.listen.map(|listen| listen.0)).unwrap_or(DEFAULT_LISTEN);
        let public_url = overrides.public_url.or(self.public_url.take().map(|site| site.0));
        let servers = self.take_servers(&source)?;
        self.check_references(&source, &servers)?;
        self.check_scopes(&source, &servers)?;
        self.check_combinations(&source, public_url.as_ref())?;

        let data_dir = self.data_dir.unwrap_or_else(|| "mcpgate-data".into());
        let mut config = Config {
            site_follows_listener: public_url.is_none(),
            site: match public_url {
                Some(site) => site,
                None if listen.ip().is_loopback() => {
                    Site::at(listen, self.tls.is_some()).map_err(|error| source.whole().error(error))?
                }
                None => {
                    return Err(source.whole().error(format!(
                        "listening on {listen} needs `public_url` (or --public-url): the https address that clients use"
                    )));
                }
            },
            listen,
            data_dir: overrides.data_dir.unwrap_or_else(|| source.path(&data_dir)),
            database: self.database,
            secret_keys: self.secret_keys,
            trusted_proxies: self.trusted_proxies.iter().map(|network| network.0.0).collect(),
            allowed_origins: self.allowed_origins.into_iter().map(|origin| origin.0.0).collect(),
            default_server: self.default_server.map(Spanned::into_inner),
            workers: self.workers.map(|workers| workers.get().into()),
            tls: self.tls.map(Spanned::into_inner),
            outbound: self.outbound,
            tokens: self.tokens,
            cimd: self.cimd.map(Spanned::into_inner).unwrap_or_default(),
            registration: self.registration,
            audit: self.audit,
            clients: unspanned(self.clients),
            scopes: unspanned(self.scopes),
            servers,
            tests: self.tests.into_iter().map(|t| (source.place(t.span()), t.into_inner())).collect(),
            source,
        };
        if !config.audit.writes_to_stdout() {
            config.audit.output = config.audit.output.map(|output| config.source.path(&output));
        }
        Ok(config)
    }

    fn take_servers(&mut self, source: &Source) -> Result<Vec<Arc<Server>>, ConfigError> {
        let extra_methods: Vec<_> = self.servers.values().flat_map(|s| s.extra_methods.clone()).collect();
        let context = Context { server: None, extra_methods: &extra_methods };
        let shared_rules = validate_all(source, &mut self.rules, &context, RuleFile::validate)?;
        let shared_limits = validate_all(source, &mut self.limits, &context, LimitFile::validate)?;

        let mut servers: Vec<Arc<Server>> = Vec::new();
        for (name, mut file) in std::mem::take(&mut self.servers) {
            let context = Context { server: Some(name.get_ref()), extra_methods: &file.extra_methods };
            let mut rules = validate_all(source, &mut file.rules, &context, RuleFile::validate)?;
            let mut limits = validate_all(source, &mut file.limits, &context, LimitFile::validate)?;
            rules.extend(shared_rules.iter().cloned());
            limits.extend(shared_limits.iter().cloned());

            let mut names = HashSet::new();
            let clauses = rules.iter().map(|rule| &rule.clause).chain(limits.iter().map(|l| &l.clause));
            if let Some(clause) = clauses.filter(|c| c.is_named).find(|c| !names.insert(&c.name)) {
                return Err(clause.place.error(format!("the name `{}` is used twice", clause.name)));
            }
            let server = file.validate(name.get_ref(), rules, limits).map_err(|e| source.error(&name, e))?;
            if let Some(other) = servers.iter().find(|other| other.path == server.path) {
                let message = format!("the server `{}` already has the path {}", other.name, other.path);
                return Err(source.error(&name, message));
            }
            servers.push(Arc::new(server));
        }
        Ok(servers)
    }

    fn check_references(&self, source: &Source, servers: &[Arc<Server>]) -> Result<(), ConfigError> {
        let check = |name: &String, span| {
            let names = || servers.iter().map(|server| server.name.as_str());
            if names().any(|known| known == name) {
                return Ok(());
            }
            let hint = did_you_mean(name, names());
            Err(source.place(span).error(format!("there is no server `{name}`{hint}")))
        };
        for (id, client) in &self.clients {
            client.validate(id.get_ref()).map_err(|error| source.error(id, error))?;
            client.servers.iter().flatten().try_for_each(|name| check(name, id.span()))?;
        }
        self.default_server.iter().try_for_each(|name| check(name.get_ref(), name.span()))
    }

    fn check_scopes(&self, source: &Source, servers: &[Arc<Server>]) -> Result<(), ConfigError> {
        let asked = servers.iter().flat_map(|server| &server.rules).filter_map(|rule| rule.scope.as_deref());
        let mut useful: HashSet<&str> = asked.chain([BASE_SCOPE]).collect();
        // A scope is useful if it implies a useful one, through however many steps.
        while let Some((name, _)) = self.scopes.iter().find(|(name, scope)| {
            !useful.contains(name.get_ref().as_str()) && scope.implies.iter().any(|s| useful.contains(&*s.0.0))
        }) {
            useful.insert(name.get_ref());
        }
        for (name, scope) in &self.scopes {
            name.get_ref().parse::<ScopeName>().map_err(|error| source.error(name, error))?;
            let mut named = [name.get_ref()].into_iter().chain(scope.implies.iter().map(|s| &s.0.0));
            if let Some(unused) = named.find(|scope| !useful.contains(scope.as_str())) {
                return Err(source.error(name, format!("no rule asks for the scope `{unused}`")));
            }
        }
        Ok(())
    }

    fn check_combinations(&self, source: &Source, public_url: Option<&Site>) -> Result<(), ConfigError> {
        if let Some(tls) = self.tls.as_ref().filter(|_| public_url.is_some_and(|site| !site.is_https)) {
            return Err(source.error(tls, "with `[tls]`, `public_url` must start with https://"));
        }
        if let Some(database) = self.database.as_ref().filter(|_| self.secret_keys.is_empty()) {
            return Err(source.error(database, "`database` needs `secret_keys`, as no key is kept in it"));
        }
        if let Some(cimd) = self.cimd.as_ref().filter(|cimd| !cimd.get_ref().enabled)
            && (cimd.get_ref().allow.is_some() || !self.outbound.cimd_networks.is_empty())
        {
            return Err(source.error(cimd, "`allow` and `cimd_networks` have no effect with `enabled = false`"));
        }
        Ok(())
    }
}

fn validate_all<F, T>(
    source: &Source,
    written: &mut Vec<Spanned<F>>,
    context: &Context<'_>,
    validate: fn(F, &Context<'_>, Place) -> Result<T, String>,
) -> Result<Vec<Arc<T>>, ConfigError> {
    let validate_one = |entry: Spanned<F>| {
        let place = source.place(entry.span());
        validate(entry.into_inner(), context, place.clone()).map(Arc::new).map_err(|e| place.error(e))
    };
    written.drain(..).map(validate_one).collect()
}

fn unspanned<T>(table: BTreeMap<Spanned<String>, T>) -> BTreeMap<String, T> {
    table.into_iter().map(|(name, value)| (name.into_inner(), value)).collect()
}
