//! `mcpgate serve`.

use std::net::SocketAddr;

use clap::Args;

use super::{Files, output::say, usage_error};
use crate::{
    app::App,
    config::{Config, Overrides, Site, Source},
    identity::SETUP_LIFETIME,
    model::{Time, text},
    server::{self, Server},
};

#[derive(Args)]
pub struct Serve {
    /// Serve this one MCP server at /mcp, without a config file
    #[arg(long)]
    url: Option<String>,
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
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<()> {
        let overrides = self.listening.overrides(files);
        let config = match self.url {
            // Other commands would read that file, and its rules would silently not apply.
            Some(_) if files.exist() => usage_error(&format!(
                "--url serves without a config file, but there is {}; add the server there, or run this elsewhere",
                files.path().display()
            )),
            Some(url) => {
                let text = format!(
                    "[servers.mcp]\npath = '/mcp'\ntitle = 'your MCP server'\nurl = {}",
                    toml::Value::from(url)
                );
                Config::parse(Source::generated("--url"), &text, overrides)?
            }
            None => files.load_with(overrides)?,
        };
        anyhow::ensure!(
            !config.servers.is_empty(),
            "{} has no [servers.NAME]",
            files.path().display()
        );

        server::logging::init();
        let stop = server::shutdown_signal()?;
        let server = Server::open(config).await?;
        let (banner, config) = (banner(&server.app).await?, &server.app.config);
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        match config.audit.writes_to_stdout() {
            true => eprintln!("{banner}"),
            false => say!("{banner}")?,
        }
        server.run(stop).await
    }
}

async fn banner(app: &App) -> anyhow::Result<String> {
    let (config, site) = (&app.config, &app.config.site);
    let mut banner = format!(
        "mcpgate {} is listening on {}.\n\nGive your MCP client:\n",
        env!("CARGO_PKG_VERSION"),
        config.listen
    );
    for server in &config.servers {
        banner += &format!("  {}\n", site.url(&server.path));
    }
    for provider in &config.providers {
        banner += &format!(
            "\n{} must allow this redirect URI:\n  {}\n",
            provider.title,
            site.url(&format!("/signin/{}/callback", provider.name))
        );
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
