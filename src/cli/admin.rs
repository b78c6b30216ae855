//! Opening the store for a command. Commands run beside the gateway or without it; it learns of
//! their changes from the store.

use std::sync::Arc;

use super::Files;
use crate::{admin::Admin, app, config::Config, store::Store};

impl Admin {
    pub(super) async fn open(files: &Files) -> anyhow::Result<Self> {
        let config = Arc::new(files.load_or_default()?);
        if !has_store(&config) {
            eprintln!("Starting a new database in {}.", config.data_dir.display());
        }
        let store = app::open_store(&config).await?;
        Ok(signed(config, store))
    }
}

/// False if opening it would create it.
pub fn has_store(config: &Config) -> bool {
    config.database.is_some() || Store::sqlite_file(&config.data_dir).exists()
}

pub fn signed(config: Arc<Config>, store: Store) -> Admin {
    let operator = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let by = operator.map(|operator| format!("by {operator} ")).unwrap_or_default();
    Admin { config, store, signature: format!("{by}on the command line"), address: None }
}
