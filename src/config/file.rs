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
    Client, Config, Overrides, Transport,
    operation::{Metrics, Outbound, TlsFile, Tracing},
    policy::{Context, LimitFile, RuleFile},
    provider::{Local, ProviderFile},
    sections::{Audit, Cimd, Registration, Scope, ScopeName, Test, Tokens},
    server::{Server, ServerFile},
    site::{Origin, Site},
    source::{ConfigError, Place, Source, did_you_mean},
    values::{Lapse, Network, SecretSource, Text, parsed},
};
use crate::model::{BASE_SCOPE, GrantType, Who, WhoList, member};

const MAX_MEMBERS: usize = 256;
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
    /// A `redis://` or `rediss://` URL, through which replicas share their rates.
    #[schemars(with = "Option<SecretSource>")]
    redis: Option<Spanned<SecretSource>>,
    /// The proxies whose `X-Forwarded-For` counts. Default: none.
    trusted_proxies: Vec<Text<Network>>,
    /// Who may use `/admin`, besides the local users who were made with `--admin`.
    #[schemars(with = "Vec<String>")]
    admins: Option<Spanned<Vec<Text<Who>>>>,
    /// Web origins whose scripts may call the servers, besides the gateway's own. A loopback
    /// gateway also accepts loopback origins.
    allowed_origins: Vec<Text<Origin>>,
    /// The server for clients that name no `resource`. Default: the only one.
    #[schemars(with = "Option<String>")]
    default_server: Option<Spanned<String>>,
    /// Whom a refused person should ask: an address, a team or a channel.
    contact: Option<String>,
    /// Whether people may make personal tokens, for clients that only take a header. Default: `true`.
    personal_tokens: Option<bool>,
    /// Worker threads. Default: one per core.
    workers: Option<NonZeroU8>,
    /// How long after SIGTERM new calls are still served while `/readyz` fails. Default: `"5s"`, or
    /// `"0s"` if `public_url` is loopback.
    drain_delay: Option<Text<Lapse<0>>>,
    /// How long after that the calls in progress may take. Default: `"30s"`.
    drain_timeout: Option<Text<Lapse>>,
    #[schemars(with = "Option<TlsFile>")]
    tls: Option<Spanned<TlsFile>>,
    outbound: Outbound,
    metrics: Option<Metrics>,
    #[schemars(with = "Option<Tracing>")]
    tracing: Option<Spanned<Tracing>>,
    tokens: Tokens,
    #[schemars(with = "Option<Cimd>")]
    cimd: Option<Spanned<Cimd>>,
    registration: Registration,
    audit: Audit,
    local: Local,
    #[schemars(with = "BTreeMap<String, ProviderFile>")]
    providers: BTreeMap<Spanned<String>, ProviderFile>,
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
        let listen =
            overrides.listen.or(self.listen.map(|listen| listen.0)).unwrap_or(DEFAULT_LISTEN);
        let public_url = overrides.public_url.or(self.public_url.take().map(|site| site.0));
        let server_places: Vec<_> =
            self.servers.keys().map(|name| source.place(name.span())).collect();
        let provider_places: Vec<_> =
            self.providers.keys().map(|name| source.place(name.span())).collect();
        let providers = std::mem::take(&mut self.providers).into_iter().map(|(name, provider)| {
            provider
                .validate(name.get_ref())
                .map(Arc::new)
                .map_err(|error| source.error(&name, error))
        });
        let providers = providers.collect::<Result<_, _>>()?;
        let servers = self.take_servers(&source)?;
        for (server, place) in servers.iter().zip(&server_places) {
            check_membership(server, &servers).map_err(|error| place.error(error))?;
        }
        self.check_references(&source, &servers)?;
        self.check_combinations(&source)?;
        let tls = self.tls.take().map(|tls| {
            let place = source.place(tls.span());
            tls.into_inner().validate(public_url.as_ref()).map_err(|error| place.error(error))
        });
        let tls = tls.transpose()?;
        let is_local = public_url.as_ref().is_none_or(|site| site.is_loopback);

        let scope_places: Vec<_> =
            self.scopes.keys().map(|name| source.place(name.span())).collect();
        let admins_place =
            self.admins.as_ref().map_or(source.whole(), |list| source.place(list.span()));
        let data_dir = self.data_dir.unwrap_or_else(|| "mcpgate-data".into());
        let mut config = Config {
            site_follows_listener: public_url.is_none(),
            site: match public_url {
                Some(site) => site,
                None if listen.ip().is_loopback() => {
                    Site::at(listen, tls.is_some()).map_err(|error| source.whole().error(error))?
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
            redis: self.redis,
            admins: WhoList(self.admins.map(|list| parsed(list.into_inner())).unwrap_or_default()),
            drain_delay: self
                .drain_delay
                .unwrap_or(Text::seconds(if is_local { 0 } else { 5 }))
                .get(),
            drain_timeout: self.drain_timeout.unwrap_or(Text::seconds(30)).get(),
            tls,
            metrics: self.metrics.map(|metrics| metrics.listen.0),
            tracing: self.tracing.map(Spanned::into_inner),
            outbound: self.outbound,
            tokens: self.tokens,
            cimd: self.cimd.map(Spanned::into_inner).unwrap_or_default(),
            registration: self.registration,
            audit: self.audit,
            contact: self.contact,
            local: self.local,
            providers,
            clients: unspanned(self.clients),
            scopes: unspanned(self.scopes),
            servers,
            tests: self
                .tests
                .into_iter()
                .map(|t| (source.place(t.span()), t.into_inner()))
                .collect(),
            source,
        };
        if !config.audit.writes_to_stdout() {
            config.audit.output = config.audit.output.map(|output| config.source.path(&output));
        }
        config.check_admins().map_err(|error| admins_place.error(error))?;
        check_scopes(&config, &scope_places)?;
        check_callers(&config, &server_places, &provider_places)?;
        Ok(config)
    }

    fn take_servers(&mut self, source: &Source) -> Result<Vec<Arc<Server>>, ConfigError> {
        let extra_methods: Vec<_> =
            self.servers.values().flat_map(|s| s.extra_methods.clone()).collect();
        let context = Context { server: None, extra_methods: &extra_methods, members: &[] };
        let shared_rules = validate_all(source, &mut self.rules, &context, RuleFile::validate)?;
        let shared_limits = validate_all(source, &mut self.limits, &context, LimitFile::validate)?;

        let mut servers: Vec<Arc<Server>> = Vec::new();
        for (name, mut file) in std::mem::take(&mut self.servers) {
            file.personal_tokens = file.personal_tokens.or(self.personal_tokens);
            let context = Context {
                server: Some(name.get_ref()),
                extra_methods: &file.extra_methods,
                members: file.bundle.as_deref().unwrap_or_default(),
            };
            let mut rules = validate_all(source, &mut file.rules, &context, RuleFile::validate)?;
            let mut limits = validate_all(source, &mut file.limits, &context, LimitFile::validate)?;
            // A bundle's members hold each call to these, under the names that they were written for.
            rules.extend(shared_rules.iter().filter(|_| file.bundle.is_none()).cloned());
            limits.extend(shared_limits.iter().cloned());

            let server =
                file.validate(name.get_ref(), rules, limits).map_err(|e| source.error(&name, e))?;
            let mut names = HashSet::new();
            if let Some(clause) = server.clauses().find(|c| c.is_named && !names.insert(&c.name)) {
                return Err(clause
                    .place
                    .error(format!("the name `{}` is used twice", clause.name)));
            }
            if let Some(other) =
                servers.iter().find(|other| other.is_served() && other.path == server.path)
            {
                let message =
                    format!("the server `{}` already has the path {}", other.name, other.path);
                return Err(source.error(&name, message));
            }
            servers.push(Arc::new(server));
        }
        Ok(servers)
    }

    fn check_references(
        &self,
        source: &Source,
        servers: &[Arc<Server>],
    ) -> Result<(), ConfigError> {
        let check = |name: &String, span| {
            let names = || {
                servers
                    .iter()
                    .filter(|server| server.is_served())
                    .map(|server| server.name.as_str())
            };
            if names().any(|known| known == name) {
                return Ok(());
            }
            let hint = did_you_mean(name, names());
            Err(source
                .place(span)
                .error(format!("there is no server `{name}` with a URL of its own{hint}")))
        };
        for (id, client) in &self.clients {
            client.validate(id.get_ref()).map_err(|error| source.error(id, error))?;
            client.servers.iter().flatten().try_for_each(|name| check(name, id.span()))?;
        }
        self.default_server.iter().try_for_each(|name| check(name.get_ref(), name.span()))
    }

    fn check_combinations(&self, source: &Source) -> Result<(), ConfigError> {
        if let Some(tracing) = &self.tracing {
            tracing.get_ref().check().map_err(|error| source.error(tracing, error))?;
        }
        if let Outbound { proxy: None, no_proxy: Some(no_proxy), .. } = &self.outbound {
            return Err(source.error(no_proxy, "`no_proxy` has no effect without `proxy`"));
        }
        if let Some(database) = self.database.as_ref().filter(|_| self.secret_keys.is_empty()) {
            return Err(
                source.error(database, "`database` needs `secret_keys`, as no key is kept in it")
            );
        }
        if let Some(cimd) = self.cimd.as_ref().filter(|cimd| !cimd.get_ref().enabled)
            && (cimd.get_ref().allow.is_some() || !self.outbound.cimd_networks.is_empty())
        {
            return Err(source
                .error(cimd, "`allow` and `cimd_networks` have no effect with `enabled = false`"));
        }
        Ok(())
    }
}

fn check_membership(server: &Server, all: &[Arc<Server>]) -> Result<(), String> {
    if !server.is_served() && !all.iter().any(|bundle| bundle.members().contains(&server.name)) {
        return Err("with `path = false` and in no bundle, nothing can reach this server".into());
    }
    let members = server.members();
    if matches!(server.transport, Transport::Bundle(_))
        && !(1..=MAX_MEMBERS).contains(&members.len())
    {
        return Err(format!("a bundle has 1 to {MAX_MEMBERS} members"));
    }
    for (position, name) in members.iter().enumerate() {
        let hint = || did_you_mean(name, all.iter().map(|server| server.name.as_str()));
        let found = all
            .iter()
            .find(|server| server.name == *name)
            .ok_or_else(|| format!("there is no server `{name}`{}", hint()))?;
        let fault = match () {
            () if !found.members().is_empty() => "is a bundle itself",
            () if members[..position].contains(name) => "is listed twice",
            () if !member::can_be_member(name) => {
                "needs a name without `__`, and that does not end in `_`"
            }
            () => continue,
        };
        return Err(format!("the member `{name}` {fault}"));
    }
    Ok(())
}

/// The places are those of the servers and the providers, in their order.
fn check_callers(
    config: &Config,
    servers: &[Place],
    providers: &[Place],
) -> Result<(), ConfigError> {
    let has_machines = config
        .clients
        .values()
        .any(|client| client.grants().contains(&GrantType::ClientCredentials));
    if !config.local.enabled
        && (config.local.require_totp || config.providers.is_empty() && !has_machines)
    {
        return Err(config.source.whole().error(
            "with local sign-in off, there must be a provider or a machine, and no `require_totp`",
        ));
    }
    let mut lists: Vec<_> =
        config.providers.iter().map(|provider| &provider.allow).zip(providers).collect();
    for (server, place) in config.servers.iter().zip(servers) {
        lists.push((&server.allow, place));
        lists.extend(
            server
                .clauses()
                .flat_map(|c| [&c.selector.who, &c.selector.unless].map(|list| (list, &c.place))),
        );
        lists.extend(server.rules.iter().flat_map(|rule| {
            rule.allow.iter().chain([&rule.deny]).map(|list| (list, &rule.clause.place))
        }));
    }
    lists
        .into_iter()
        .try_for_each(|(list, place)| config.check_who(list).map_err(|error| place.error(error)))
}

/// `places` has the place of each declared scope, in their order.
fn check_scopes(config: &Config, places: &[Place]) -> Result<(), ConfigError> {
    let rules = config.servers.iter().flat_map(|server| &server.rules);
    let asked: HashSet<_> =
        rules.filter_map(|rule| rule.scope.as_deref()).chain([BASE_SCOPE]).collect();
    let is_useful =
        |scope: &str| config.implied_by(scope).iter().any(|scope| asked.contains(scope));
    for (name, place) in config.scopes.keys().zip(places) {
        name.parse::<ScopeName>().map_err(|error| place.error(error))?;
        if let Some(unused) = config.implied_by(name).into_iter().find(|scope| !is_useful(scope)) {
            return Err(place.error(format!("no rule asks for the scope `{unused}`")));
        }
    }
    Ok(())
}

fn validate_all<F, T>(
    source: &Source,
    written: &mut Vec<Spanned<F>>,
    context: &Context<'_>,
    validate: fn(F, &Context<'_>, Place) -> Result<T, String>,
) -> Result<Vec<Arc<T>>, ConfigError> {
    let validate_one = |entry: Spanned<F>| {
        let place = source.place(entry.span());
        validate(entry.into_inner(), context, place.clone())
            .map(Arc::new)
            .map_err(|e| place.error(e))
    };
    written.drain(..).map(validate_one).collect()
}

fn unspanned<T>(table: BTreeMap<Spanned<String>, T>) -> BTreeMap<String, T> {
    table.into_iter().map(|(name, value)| (name.into_inner(), value)).collect()
}
