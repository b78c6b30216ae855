//! `mcpgate doctor`. Each failure names its cause and its fix.

mod attempt;
mod path;

use std::{fmt::Display, sync::Arc};

use clap::Args;
use futures_util::future::join_all;

use super::{
    Files,
    admin::{has_store, signed},
    output::{BAD, DOUBTFUL, GOOD, paint, say, while_showing},
};
use crate::{
    app::{self, Prepared, Route},
    config::Config,
    credentials::Vault,
    identity::Provider,
    mcp::Era,
    model::text,
    server,
    store::Store,
};

#[derive(Args)]
pub struct Doctor {
    /// Instead, say how far this person's last attempt to connect got
    #[arg(long, value_name = "WHO")]
    user: Option<String>,
    /// Where clients reach the gateway, if `serve` was given that too
    #[arg(long, value_name = "URL", conflicts_with = "user")]
    public_url: Option<crate::config::Site>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

struct Finding {
    verdict: Verdict,
    subject: String,
    said: String,
    fix: String,
}

/// What is wrong, and what to do about it.
struct Fault(String, String);

fn fault(cause: impl Display, fix: impl Display) -> Fault {
    Fault(cause.to_string(), fix.to_string())
}

impl Finding {
    fn of(subject: impl Display, outcome: Result<String, Fault>) -> Self {
        let (verdict, said, fix) = match outcome {
            Ok(said) => (Verdict::Ok, said, String::new()),
            Err(Fault(cause, fix)) => (Verdict::Failed, cause, fix),
        };
        Self { verdict, subject: subject.to_string(), said, fix }
    }

    fn warning(subject: impl Display, fault: Fault) -> Self {
        Self { verdict: Verdict::Warning, ..Self::of(subject, Err(fault)) }
    }

    fn print(&self) -> std::io::Result<()> {
        let (style, word) =
            [(GOOD, "ok     "), (DOUBTFUL, "warning"), (BAD, "FAILED ")][self.verdict as usize];
        say!(
            "{}  {}",
            paint(style, word),
            text::printable(&format!("{}: {}", self.subject, self.said))
        )?;
        if !self.fix.is_empty() {
            say!("         Fix: {}", text::printable(&self.fix))?;
        }
        Ok(())
    }
}

impl Doctor {
    /// Returns whether nothing failed.
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<bool> {
        let mut config = files.load_or_default()?;
        config.site = self.public_url.unwrap_or(config.site);
        let config = Arc::new(config);
        let findings = match &self.user {
            Some(who) => {
                anyhow::ensure!(
                    has_store(&config),
                    "there is no database in {}; see --config and --data-dir",
                    config.data_dir.display()
                );
                attempt::trace(&signed(config.clone(), app::open_store(&config).await?), who)
                    .await?
            }
            None => while_showing("Checking", examine(&config)).await?,
        };
        findings.iter().try_for_each(Finding::print)?;
        let failures = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
        match failures {
            0 => say!("\nNothing failed.")?,
            _ => say!("\n{}.", text::counted(failures, "failure"))?,
        }
        Ok(failures == 0)
    }
}

async fn examine(config: &Arc<Config>) -> anyhow::Result<Vec<Finding>> {
    let prepared = Prepared::new(config, None)?;
    server::own_certificate(config)?;
    let (store, vault) = match open_vault(config, &prepared).await {
        Ok(vault) => (Finding::of("store", describe(config, &vault.store).await), Some(vault)),
        Err(fault) => (Finding::of("store", Err(fault)), None),
    };
    let redis = async {
        let fix = "Start it, or mend `redis`. Until then each replica limits by itself.";
        let probed = prepared.redis.as_ref()?.probe().await;
        Some(Finding::of(
            "Redis",
            probed.map(|()| "shares the rates".into()).map_err(|error| fault(error, fix)),
        ))
    };
    let routes = prepared.routes.iter().filter(|route| route.server.members().is_empty());
    let (path, redis, providers, servers) = tokio::join!(
        path::walk(config, &prepared.outbound, vault.as_ref().map(|vault| &*vault.keys)),
        redis,
        join_all(prepared.providers.iter().map(|provider| examine_provider(config, provider))),
        join_all(routes.map(|route| examine_server(route, vault.as_ref()))),
    );
    let warnings =
        config.warnings().into_iter().map(|warning| Finding::warning("config", fault(warning, "")));
    Ok(warnings.chain(path).chain([store]).chain(redis).chain(providers).chain(servers).collect())
}

async fn open_vault(config: &Arc<Config>, prepared: &Prepared) -> Result<Vault, Fault> {
    if !has_store(config) {
        let cause = format!("there is no database in {}", config.data_dir.display());
        return Err(fault(
            cause,
            "Start `mcpgate serve`, or run this with the same --config and --data-dir.",
        ));
    }
    let failed = |fix| move |error: anyhow::Error| fault(format!("{error:#}"), fix);
    let store = app::open_store(config)
        .await
        .map_err(failed("Start the database, or mend `database` or the rights to `data_dir`."))?;
    let keys = app::open_keys(config, &store)
        .await
        .map_err(failed("Use the keys that the running gateway has."))?;
    Ok(Vault {
        config: config.clone(),
        store,
        keys: Arc::new(keys),
        outbound: prepared.outbound.clone(),
    })
}

async fn describe(config: &Config, store: &Store) -> Result<String, Fault> {
    let has_users =
        store.has_local_users().await.map_err(|error| fault(error, "See the database's log."))?;
    if !has_users && config.providers.is_empty() && config.local.enabled {
        return Err(fault(
            "nobody can sign in yet",
            "Open the link that `serve` printed, or run `mcpgate user invite NAME`.",
        ));
    }
    Ok(format!(
        "{} answers, and the keys fit",
        if config.database.is_some() { "PostgreSQL" } else { "SQLite" }
    ))
}

async fn examine_provider(config: &Config, provider: &Provider) -> Finding {
    let name = &provider.config.name;
    let callback = config.site.url(&format!("/signin/{name}/callback"));
    let outcome = provider
        .examine()
        .await
        .map(|()| format!("knows our client; it must also allow {callback}"));
    Finding::of(format!("provider {name}"), outcome.map_err(|(cause, fix)| fault(cause, fix)))
}

async fn examine_server(route: &Route, vault: Option<&Vault>) -> Finding {
    let (subject, name) = (format!("server {}", route.server.name), &route.server.name);
    if route.server.needs_connection() {
        let fix = "Try it with `mcpgate check --live --user WHO`.";
        return Finding::warning(
            subject,
            fault("not asked, as it takes each person's own account", fix),
        );
    }
    let checkup = route.check_up(vault, None).await;
    route.backend.stop().await;
    match checkup.outcome {
        Ok(offer) if !offer.differences.is_empty() => {
            let cause = format!(
                "{} from its pins, and what is new or changed is withheld",
                text::counted(offer.differences.len(), "difference")
            );
            Finding::warning(
                subject,
                fault(
                    cause,
                    format!("Review `mcpgate pin {name} --check`, then run `mcpgate pin {name}`."),
                ),
            )
        }
        Ok(offer) => {
            let era =
                if offer.greeting.era == Era::Stateless { "stateless" } else { "with a handshake" };
            let tools = text::counted(offer.tools.len(), "tool");
            Finding::of(
                subject,
                Ok(format!("speaks {} ({era}), and has {tools}", offer.greeting.revision)),
            )
        }
        Err(cause) => {
            let fix = match route.server.program() {
                Some(_) => format!(
                    "Run its `command` by hand, and mend `command`, `env` or `cwd` in [servers.{name}]."
                ),
                None => format!(
                    "Start the server, or mend [servers.{name}]; its `url` usually ends in /mcp."
                ),
            };
            Finding::of(subject, Err(fault(cause, fix)))
        }
    }
}
