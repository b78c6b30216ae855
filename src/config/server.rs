//! `[servers.NAME]`.

use std::{
    collections::BTreeMap, num::NonZeroU16, path::PathBuf, str::FromStr, sync::Arc, time::Duration,
};

use http::{HeaderName, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    apps::{Apps, AppsFile},
    auth::{Auth, AuthFile, AuthKind, Carrier},
    operation::KeyPair,
    policy::{Clause, Limit, LimitFile, Rule, RuleFile},
    transport::{Eras, Flavour, Isolate, Program, Remote, Sandbox, Transport, check_variable},
    values::{Lapse, OneOrMore, SecretSource, Size, Text, parsed},
};
use crate::model::{Client, Principal, UrlPattern, Who, WhoList};

/// First path segments that the gateway serves itself, now or in a later version.
const RESERVED: &str = ".well-known account admin assets authorize healthz introspect readyz register revoke scim setup signin signout token totp";

const MAX_PROCESSES: NonZeroU16 = NonZeroU16::new(64).expect("it is not zero");

/// An MCP server behind the gateway.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
pub struct ServerFile {
    /// The server's endpoint, or those of its replicas. Give this, `command` or `bundle`.
    url: Option<OneOrMore<Text<Endpoint>>>,
    /// A stdio server's program and arguments. No shell reads them.
    command: Option<Vec<String>>,
    /// Other servers, to serve together at this one's URL.
    pub bundle: Option<Vec<String>>,
    /// For a `url`: `"http"` (Streamable HTTP) or `"sse"` (HTTP+SSE of 2024-11-05). Default: detected.
    transport: Option<Flavour>,
    /// What it speaks: `"handshake"` (up to 2025-11-25), `"stateless"` (2026-07-28) or `"both"`.
    /// Default: detected.
    era: Option<Eras>,
    /// Where the gateway serves it, or `false` for only in bundles. Default: `"/NAME/mcp"`.
    path: Option<PathFile>,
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
    #[schemars(with = "Option<AuthFile>")]
    auth: Option<AuthFile>,
    /// Headers for every request to the server, such as an API key or another `Host`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, SecretSource>")]
    headers: BTreeMap<String, Spanned<SecretSource>>,
    /// The certificate chain to show to the server, in PEM.
    client_cert: Option<PathBuf>,
    /// Its private key, in PEM.
    client_key: Option<PathBuf>,
    /// The program's environment, besides `PATH`, `HOME` and a few like them.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, SecretSource>")]
    env: BTreeMap<String, Spanned<SecretSource>>,
    /// The program's working directory. Default: `"{user_dir}"`.
    cwd: Option<String>,
    /// Who shares a process: one `"user"`, one `"session"`, or everyone (`"shared"`). Default: `"user"`.
    isolate: Option<Isolate>,
    /// The most processes of this program. Default: `64`.
    max_processes: Option<NonZeroU16>,
    /// Whether the program is told a client's roots, which can replace the directories in `command`.
    /// Default: `false`.
    roots: Option<bool>,
    /// The account that the program runs as. The gateway must run as root. Default: the gateway's.
    #[schemars(with = "Option<String>")]
    run_as: Option<Spanned<String>>,
    /// How the gateway's files are hidden from the program: `"namespace"`, `"landlock"` or `"off"`.
    /// Default: `"auto"`, the first that works here.
    sandbox: Option<Sandbox>,
    /// More files and directories to hide from the program.
    #[serde(default)]
    hide: Vec<PathBuf>,
    /// How long an unused process, or a session that the gateway holds with the server, lasts.
    /// Default: `"15m"`.
    idle: Option<Text<Lapse>>,
    /// How long the server may take to start and answer, or to begin a stream. Default: `"5m"`. For
    /// a bundle, how long a list waits for a member. Default: `"5s"`.
    timeout: Option<Text<Lapse>>,
    /// How long an unused connection to the server stays open. Keep it below the server's own
    /// limit. Default: `"4s"`.
    keep_alive: Option<Text<Lapse<0>>>,
    /// The largest request. Default: `"8MiB"`.
    max_request: Option<Text<Size>>,
    /// The largest answer, or event of a stream. Default: `"32MiB"`.
    max_response: Option<Text<Size>>,
    /// `false` strips its MCP Apps, and a table caps what they may ask for. Default: `true`.
    apps: Option<AppsFile>,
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

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"`path` is a path such as "/tracker/mcp", or false"#)]
enum PathFile {
    Path(String),
    Served(bool),
}

#[derive(Debug)]
pub struct Server {
    pub name: String,
    pub title: String,
    /// Starts with a slash and does not end with one. Empty if it is only in bundles.
    pub path: String,
    pub transport: Transport,
    /// `None` if they are to be detected.
    pub eras: Option<Eras>,
    pub allow: WhoList,
    pub clients: Option<Vec<UrlPattern>>,
    pub personal_tokens: bool,
    pub auth: Option<Auth>,
    pub idle: Duration,
    pub apps: Apps,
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
    pub fn remote(&self) -> Option<&Remote> {
        match &self.transport {
            Transport::Remote(remote) => Some(remote),
            _ => None,
        }
    }

    pub fn program(&self) -> Option<&Program> {
        match &self.transport {
            Transport::Program(program) => Some(program),
            _ => None,
        }
    }

    /// Empty unless it is a bundle.
    pub fn members(&self) -> &[String] {
        match &self.transport {
            Transport::Bundle(members) => members,
            _ => &[],
        }
    }

    /// Whether it has a URL of its own.
    pub fn is_served(&self) -> bool {
        !self.path.is_empty()
    }

    /// Whether some who can sign in may not use it.
    pub fn is_exclusive(&self) -> bool {
        self.clients.is_some() || !self.allow.0.iter().any(|who| matches!(who, Who::Everyone))
    }

    pub fn tells_users_apart(&self) -> bool {
        let has_own_process =
            self.program().is_some_and(|program| program.isolate != Isolate::Shared);
        let is_told =
            self.auth.as_ref().is_some_and(|auth| matches!(auth.kind, AuthKind::Jwt { .. }));
        has_own_process || is_told || self.needs_connection()
    }

    /// Whether each person must connect an account or a key of their own.
    pub fn needs_connection(&self) -> bool {
        self.auth.as_ref().is_some_and(Auth::is_personal)
    }

    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.rules
            .iter()
            .map(|rule| &rule.clause)
            .chain(self.limits.iter().map(|limit| &limit.clause))
    }

    pub fn accepts_client(&self, client_id: &str) -> bool {
        self.clients.as_ref().is_none_or(|patterns| patterns.iter().any(|p| p.matches(client_id)))
            && (self.personal_tokens || client_id != Client::PERSONAL)
    }

    pub fn admits(&self, principal: &Principal) -> bool {
        self.allow.includes(principal)
    }
}

impl ServerFile {
    pub fn validate(
        mut self,
        name: &str,
        rules: Vec<Arc<Rule>>,
        limits: Vec<Arc<Limit>>,
    ) -> Result<Server, String> {
        check_identifier("a server's name", name)?;
        self.check_keys()?;
        let url = self.url.as_ref().map(|urls| urls.first.0.0.to_string());
        let auth = self.auth.take().map(|auth| auth.validate(url.as_deref())).transpose()?;
        let transport = self.take_transport(auth.as_ref())?;
        Ok(Server {
            name: name.to_owned(),
            title: self.title.unwrap_or_else(|| name.to_owned()),
            path: match self.path {
                Some(PathFile::Path(path)) => check_path(&path)?,
                Some(PathFile::Served(false)) => String::new(),
                Some(PathFile::Served(true)) | None => check_path(&format!("/{name}/mcp"))?,
            },
            apps: self.apps.map_or(Ok(Apps::Unlimited), AppsFile::validate)?,
            transport,
            eras: self.era,
            allow: self.allow.map_or_else(WhoList::everyone, |allow| WhoList(parsed(allow))),
            clients: self.clients.map(parsed),
            personal_tokens: self.personal_tokens.unwrap_or(true),
            auth,
            idle: self.idle.unwrap_or(Text::seconds(900)).get(),
            timeout: self
                .timeout
                .unwrap_or(Text::seconds(if self.bundle.is_some() { 5 } else { 300 }))
                .get(),
            keep_alive: self.keep_alive.unwrap_or(Text::seconds(4)).get(),
            max_request: self.max_request.unwrap_or(Text::kib(8 << 10)).get(),
            max_response: self.max_response.unwrap_or(Text::kib(32 << 10)).get(),
            extra_methods: self.extra_methods,
            rules,
            limits,
        })
    }

    fn check_keys(&self) -> Result<(), String> {
        let (url, command) = (("url", self.url.is_some()), ("command", self.command.is_some()));
        if [url.1, command.1, self.bundle.is_some()].iter().filter(|is_set| **is_set).count() != 1 {
            return Err("a server has one of `url`, `command` and `bundle`".into());
        }
        let either = ("url` or a `command", self.bundle.is_none());
        let keys = [
            ("era", self.era.is_some(), either),
            ("auth", self.auth.is_some(), either),
            ("idle", self.idle.is_some(), either),
            ("max_response", self.max_response.is_some(), either),
            ("extra_methods", !self.extra_methods.is_empty(), either),
            ("transport", self.transport.is_some(), url),
            ("client_cert", self.client_cert.is_some() || self.client_key.is_some(), url),
            ("headers", !self.headers.is_empty(), url),
            ("keep_alive", self.keep_alive.is_some(), url),
            ("env", !self.env.is_empty(), command),
            ("cwd", self.cwd.is_some(), command),
            ("isolate", self.isolate.is_some(), command),
            ("max_processes", self.max_processes.is_some(), command),
            ("roots", self.roots.is_some(), command),
            ("run_as", self.run_as.is_some(), command),
            ("sandbox", self.sandbox.is_some(), command),
            ("hide", !self.hide.is_empty(), command),
        ];
        if let Some((key, _, (needed, _))) =
            keys.iter().find(|(_, is_set, (_, has))| *is_set && !has)
        {
            return Err(format!("`{key}` has no effect on a server without a `{needed}`"));
        }
        if self.transport == Some(Flavour::Sse)
            && self.era.is_some_and(|era| era != Eras::Handshake)
        {
            return Err(r#"`transport = "sse"` has only the `era` "handshake""#.into());
        }
        Ok(())
    }

    fn take_transport(&mut self, auth: Option<&Auth>) -> Result<Transport, String> {
        if let Some(members) = &self.bundle {
            return Ok(Transport::Bundle(members.clone()));
        }
        let carrier = auth.map(|auth| &auth.carrier);
        if let Some(OneOrMore { first, more }) = self.url.take() {
            let is_https =
                more.iter().chain([&first]).all(|url| url.0.0.scheme_str() == Some("https"));
            let identity = match (self.client_cert.take(), self.client_key.take()) {
                (None, None) => None,
                (Some(cert), Some(key)) if is_https => Some(KeyPair { cert, key }),
                _ => {
                    return Err(
                        "`client_cert` and `client_key` go together, with an https `url`".into()
                    );
                }
            };
            let mut headers = Vec::new();
            for (written, value) in std::mem::take(&mut self.headers) {
                let name = check_header(&written)?;
                if matches!(carrier, Some(Carrier::Header(taken)) if *taken == name) {
                    return Err(format!("`auth` and `headers` both set `{written}`"));
                }
                headers.push((name, value));
            }
            return Ok(Transport::Remote(Remote {
                url: first.0.0,
                more_urls: more.into_iter().map(|url| url.0.0).collect(),
                identity,
                flavour: self.transport,
                headers,
            }));
        }
        if let Some(Carrier::Variable(name)) = carrier
            && self.env.contains_key(name)
        {
            return Err(format!("`auth` and `env` both set `{name}`"));
        }
        let env = std::mem::take(&mut self.env).into_iter();
        let program = Program {
            command: self.command.take().unwrap_or_default(),
            env: env
                .map(|(name, value)| Ok((check_variable(name)?, value)))
                .collect::<Result<_, String>>()?,
            cwd: self.cwd.take(),
            isolate: self.isolate.unwrap_or_default(),
            max_processes: self.max_processes.unwrap_or(MAX_PROCESSES),
            roots: self.roots.unwrap_or_default(),
            run_as: self.run_as.take(),
            sandbox: self.sandbox.unwrap_or_default(),
            hide: std::mem::take(&mut self.hide),
        };
        program.check(auth.is_some())?;
        Ok(Transport::Program(program))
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

pub fn check_header(written: &str) -> Result<HeaderName, String> {
    const OURS: &str = "accept-encoding connection content-encoding content-length content-type \
        mcp-method mcp-name mcp-protocol-version mcp-session-id te transfer-encoding upgrade";
    let name =
        HeaderName::from_str(written).map_err(|_| format!("`{written}` is not a header name"))?;
    if OURS.split_whitespace().any(|ours| name == ours) {
        return Err(format!("the gateway sets `{written}` itself"));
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
