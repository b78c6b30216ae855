//! `mcpgate backup` and `mcpgate restore`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, BufWriter, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::Args;

use super::{
    Files, key,
    output::{moment, say, while_showing},
};
use crate::{admin::Admin, app, model::text, store};

#[derive(Args)]
pub struct Backup {
    /// Where to write it. An earlier backup there is replaced once the new one is whole
    file: PathBuf,
}

#[derive(Args)]
pub struct Restore {
    /// What `mcpgate backup` wrote, from either kind of database
    file: PathBuf,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Backup {
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<()> {
        let (config, name) = (files.load_or_default()?, self.file.display());
        anyhow::ensure!(
            super::admin::has_store(&config),
            "there is no database in {}; see --config and --data-dir",
            config.data_dir.display()
        );
        let is_precious = self.file.metadata().is_ok_and(|file| !file.is_file() || file.len() > 0)
            && !(self.file.is_file() && open(&self.file).is_ok());
        anyhow::ensure!(
            !is_precious,
            "{name} exists, and is not an earlier backup; name a new file"
        );
        let admin = Admin::open(files).await?;
        let directory = std::path::absolute(&self.file)?.with_file_name("");
        let draft = tempfile::NamedTempFile::new_in(directory);
        let mut output = BufWriter::new(draft.with_context(|| format!("cannot write {name}"))?);
        let counts = while_showing("Writing the backup", admin.store.back_up(&mut output)).await?;
        let draft = output.into_inner().map_err(io::IntoInnerError::into_error)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.file)?;
        admin.record([admin.event("backup")]).await?;
        say!("Wrote {} to {name}.", summary(&counts))?;
        if let Some(key) = config.key_file() {
            say!("It does not hold the key. Keep a copy of {} in another place.", key.display())?;
        }
        Ok(())
    }
}

impl Restore {
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<()> {
        let backup = open(&self.file)?;
        if !self.yes {
            anyhow::ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; add --yes");
            eprint!(
                "This puts users and clients back as they were at {}, also those that were disabled or\n\
                 removed since, and signs everyone out. Go on? [y/N] ",
                moment(backup.created_at)
            );
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default().to_lowercase();
            anyhow::ensure!(matches!(answer.trim(), "y" | "yes"), "nothing was changed");
        }
        let admin = Admin::open(files).await?;
        let keys = app::open_keys(&admin.config, &admin.store).await?;
        let counts = while_showing("Restoring", admin.store.restore(backup))
            .await
            .context("nothing was changed")?;
        admin.record([admin.event("restore")]).await?;
        say!("Restored {}. Everyone must sign in again.", summary(&counts))?;
        key::warn_of_strays(&admin, &keys).await
    }
}

fn open(file: &Path) -> anyhow::Result<store::Backup<BufReader<File>>> {
    let opening = || store::Backup::open(BufReader::new(File::open(file)?));
    opening().with_context(|| format!("cannot read {}", file.display()))
}

fn summary(counts: &BTreeMap<&str, u64>) -> String {
    let count = |table, noun| text::counted(counts.get(table).copied().unwrap_or_default(), noun);
    format!("{}, {} and the audit trail", count("users", "user"), count("clients", "client"))
}
