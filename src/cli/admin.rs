//! What the commands that work on the store share. They run beside the gateway or without it; it
//! learns of their changes from the store.

use std::sync::Arc;

use super::Files;
use crate::{
    app,
    audit::{Trail, Writer},
    config::Config,
    model::{Event, Kind, RequestId, Time, User},
    store::Store,
};

pub struct Admin {
    pub config: Arc<Config>,
    pub store: Store,
}

impl Admin {
    pub async fn open(files: &Files) -> anyhow::Result<Self> {
        let config = Arc::new(files.load_or_default()?);
        if config.database.is_none() && !Store::sqlite_file(&config.data_dir).exists() {
            eprintln!("Starting a new database in {}.", config.data_dir.display());
        }
        Ok(Self { store: app::open_store(&config).await?, config })
    }

    /// The one user with this name or, failing that, this email address or login.
    pub async fn user(&self, who: &str) -> anyhow::Result<User> {
        let mut users = self.store.users_called(who).await?;
        if let Some(named) =
            users.iter().position(|user| Ok(&user.name) == User::any_name(who).as_ref())
        {
            return Ok(users.swap_remove(named));
        }
        // A login is the user's own choice at some providers, so it yields to a verified address.
        let has_address =
            |user: &User| user.email.as_ref().is_some_and(|email| email.eq_ignore_ascii_case(who));
        if users.iter().any(has_address) {
            users.retain(has_address);
        }
        let names: Vec<_> = users.iter().map(|user| user.name.as_str()).collect();
        anyhow::ensure!(
            names.len() < 2,
            "several users go by {who}; name one of {}",
            names.join(", ")
        );
        users
            .pop()
            .ok_or_else(|| anyhow::anyhow!("there is no user {who}; see `mcpgate user list`"))
    }

    /// Like [`Self::user`], for what only a local user has.
    pub async fn local_user(&self, who: &str) -> anyhow::Result<User> {
        let user = self.user(who).await?;
        anyhow::ensure!(
            user.provider().is_none(),
            "{} is a provider's user; change that there",
            user.name
        );
        Ok(user)
    }

    /// An act for the trail. `user` is the user whom it concerns.
    pub fn event(act: &'static str) -> Event<'static> {
        let operator =
            ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let by = operator.map(|operator| format!("by {operator} ")).unwrap_or_default();
        Event {
            method: Some(act.into()),
            reason: Some(format!("{by}on the command line").into()),
            ..Event::new(RequestId::new(Time::now()), Kind::Admin)
        }
    }

    pub async fn record(&self, events: impl IntoIterator<Item = Event<'_>>) -> anyhow::Result<()> {
        let trail = Arc::new(Trail::new(self.config.audit.max_size.get()));
        events.into_iter().for_each(|event| trail.push(&event));
        Ok(Writer::new(self.config.clone(), self.store.clone(), trail).write().await?)
    }
}
