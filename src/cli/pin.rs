//! `mcpgate pin`.

use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use futures_util::future::join_all;

use super::{
    Files,
    output::{BAD, GOOD, paint, say, while_showing},
    reach::Reach,
};
use crate::{
    admin::explain::named_server,
    app::Route,
    model::text,
    pins::{Definitions, Difference, Lock, survey},
};

#[derive(Args)]
pub struct Pin {
    /// The server, or bundle of them [default: all; with --check, those that are pinned]
    server: Option<String>,
    /// Only show what differs from the lock, and exit 1 if anything does
    #[arg(long)]
    check: bool,
    /// Whose connections to use for servers that take each person's own account
    #[arg(long, value_name = "WHO")]
    user: Option<String>,
}

impl Pin {
    /// Returns whether all is, or now is, as pinned.
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<bool> {
        let config = Arc::new(files.load_with(files.overrides())?);
        let path = config.lock_file().context("there is no config file")?;
        let mut lock = Lock::read(&path)?;
        let named =
            self.server.as_deref().map(|name| named_server(&config, Some(name))).transpose()?;
        let is_wanted = |route: &&Arc<Route>| {
            let name = &route.server.name;
            route.server.members().is_empty()
                && match named {
                    Some(named) => named.name == *name || named.members().contains(name),
                    None => {
                        !self.check || lock.servers.is_empty() || lock.servers.contains_key(name)
                    }
                }
        };
        let reach = Reach::open(&config, self.user.as_deref()).await?;
        let routes: Vec<_> = reach.prepared.routes.iter().filter(is_wanted).collect();
        let ask = async |route: &Route| {
            let found = survey(&route.backend, &reach.behalf(route).await?).await;
            found.map_err(|error| anyhow::anyhow!(error.diagnosis()))
        };
        let surveys =
            while_showing("Asking the servers", join_all(routes.iter().map(|route| ask(route))))
                .await;
        reach.close().await;

        let (mut differs, mut has_failed) = (false, false);
        for (name, survey) in routes.iter().map(|route| &route.server.name).zip(surveys) {
            match survey {
                Ok(found) => {
                    differs |= report(name, lock.servers.get(name), &found, self.check)?;
                    lock.servers.insert(name.clone(), found);
                }
                // Its pins stay as they are.
                Err(error) => {
                    eprintln!("error: {name}: {}", text::printable(&format!("{error:#}")));
                    has_failed = true;
                }
            }
        }
        if self.check {
            return Ok(!differs && !has_failed);
        }
        let count = lock.servers.len();
        lock.servers.retain(|name, _| named.is_some() || config.server(name).is_some());
        if differs || count != lock.servers.len() {
            lock.write(&path)?;
            say!("Wrote {}. Review it, and keep it with the config.", path.display())?;
        }
        Ok(!has_failed)
    }
}

/// Returns whether there is a difference.
fn report(
    server: &str,
    pinned: Option<&Definitions>,
    found: &Definitions,
    is_check: bool,
) -> anyhow::Result<bool> {
    let Some(pinned) = pinned else {
        let counts = found
            .lists()
            .into_iter()
            .filter(|(noun, _)| *noun != "resource")
            .map(|(noun, list)| text::counted(list.len(), noun));
        let state = if is_check { "is not pinned, and has" } else { "is pinned with" };
        return Ok(
            say!("{server} {state} {}.", counts.collect::<Vec<_>>().join(", ")).map(|()| true)?
        );
    };
    let differences = pinned.differences(found);
    for Difference { what, change, diff } in &differences {
        say!("{server}: {change}: {what}")?;
        for line in diff.lines() {
            let style =
                [('+', GOOD), ('-', BAD)].into_iter().find(|(sign, _)| line.starts_with(*sign));
            say!("{}", paint(style.map(|(_, style)| style).unwrap_or_default(), line))?;
        }
        say!()?;
    }
    if differences.is_empty() {
        say!("{server} is as pinned.")?;
    }
    Ok(!differences.is_empty())
}
