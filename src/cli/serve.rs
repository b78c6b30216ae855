//! `mcpgate serve`.

use std::net::SocketAddr;

use clap::Args;

use super::{Files, output::say, usage_error};
use crate::{
    config::{Auth, AuthKind, Config, Overrides, Site, Source},
    identity::SETUP_LIFETIME,
    model::{Time, text},
    server::{self, Server},
};

#[derive(Args)]
pub struct Serve {
    /// Serve this one MCP server at /mcp, without a config file
    #[arg(long)]
    url: Option<String>,
    /// The same for a stdio server: its program and arguments
    #[arg(last = true, conflicts_with = "url")]
    command: Vec<String>,
    /// Pass this variable on to the program, or set it with NAME=VALUE
    #[arg(long, value_name = "NAME", requires = "command")]
    env: Vec<String>,
    /// The program's working directory [default: one for each user]
    #[arg(long, value_name = "DIR", requires = "command")]
    cwd: Option<String>,
    #[command(flatten)]
    listening: Listening,
}

#[derive(Args)]
pub struct Listening {
    /// The address and port to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where clients reach the gateway; https unless it is localhost
    #[arg(long, value_name = "URL")]
    public_url: Option<Site>,
}

impl Listening {
    pub(super) fn overrides(self, files: &Files) -> Overrides {
        Overrides { listen: self.listen, public_url: self.public_url, ..files.overrides() }
    }
}

impl Serve {
    /// The keys of the one server that the command line names, if it does.
    fn named_server(&self) -> Option<toml::Table> {
        let variable = |given: &String| match given.split_once('=') {
            Some((name, value)) => (name.to_owned(), value.into()),
            None => (
                given.clone(),
                toml::Table::from_iter([("env".into(), given.as_str().into())]).into(),
            ),
        };
        let mut keys = toml::toml! {
            path = "/mcp"
            title = "your MCP server"
        };
        match &self.url {
            Some(url) => keys.insert("url".into(), url.as_str().into()),
            None if self.command.is_empty() => return None,
            None => keys.insert("command".into(), self.command.clone().into()),
        };
        keys.insert("env".into(), self.env.iter().map(variable).collect::<toml::Table>().into());
        keys.extend(self.cwd.clone().map(|cwd| ("cwd".into(), cwd.into())));
        Some(keys)
    }

    pub(super) async fn run(self, files: &Files) -> anyhow::Result<()> {
        let (named, given) =
            (self.named_server(), if self.url.is_some() { "--url" } else { "a command" });
        let overrides = self.listening.overrides(files);
        // Other commands would read that file, and its rules would silently not apply.
        if named.is_some() && files.exist() {
            usage_error(&format!(
                "{given} serves without a config file, but there is {}; add the server there, or run this elsewhere",
                files.path().display()
            ));
        }
        let text = named.map(|keys| format!("servers.mcp = {}", toml::Value::from(keys)));
        let files = files.clone();
        let load = move || {
            let config = match &text {
                Some(text) => Config::parse(Source::generated(given), text, overrides.clone())?,
                None => files.load_with(overrides.clone())?,
            };
            anyhow::ensure!(
                !config.servers.is_empty(),
                "{} has no [servers.NAME]",
                files.path().display()
            );
            Ok(config)
        };

        server::logging::init();
        let server = Server::open(Box::new(load)).await?;
        let (banner, config) = (banner(&server).await?, &server.app.config);
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        match config.audit.writes_to_stdout() {
            true => eprintln!("{banner}"),
            false => say!("{banner}")?,
        }
        server.run().await
    }
}

async fn banner(server: &Server) -> anyhow::Result<String> {
    let app = &server.app;
    let (config, site) = (&app.config, &app.config.site);
    let mut banner = format!(
        "mcpgate {} is listening on {}.\n\nGive your MCP client:\n",
        env!("CARGO_PKG_VERSION"),
        config.listen
    );
    for server in config.served() {
        banner += &format!("  {}\n", site.url(&server.path));
    }
    if let Some(address) = server.metrics_address() {
        banner += &format!("\nMetrics are at http://{address}/metrics\n");
    }
    for provider in &config.providers {
        banner += &format!(
            "\n{} must allow this redirect URI:\n  {}\n",
            provider.title,
            site.url(&format!("/signin/{}/callback", provider.name))
        );
    }
    for route in &app.routes {
        let is_configured = matches!(&route.server.auth, Some(Auth { kind: AuthKind::Oauth(upstream), .. }) if upstream.client_id.is_some());
        if let Some(uri) = route
            .credentials
            .as_ref()
            .and_then(|all| all.redirect_uri(&app.vault))
            .filter(|_| is_configured)
        {
            banner += &format!(
                "\nThe client at {} must allow this redirect URI:\n  {uri}\n",
                route.server.title
            );
        }
    }
    if config.local.enabled
        && config.providers.is_empty()
        && let Some(token) = app.identity.setup_token(Time::now()).await?
    {
        banner += &format!(
            "\nFirst create your account. This link works once, for {}:\n  {}\n",
            text::wait_in_words(SETUP_LIFETIME),
            site.url(&format!("/setup?token={}", token.expose()))
        );
    }
    Ok(banner)
}
