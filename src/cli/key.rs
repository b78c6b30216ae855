//! `mcpgate key`.

use std::{path::Path, time::Duration};

use anyhow::Context;
use clap::Subcommand;
use serde::Serialize;

use super::{
    Files,
    output::{Format, say},
};
use crate::{
    admin::Admin,
    app, credentials,
    keys::{self, Keys, Purpose},
    model::{Digest, Secret, text},
    server,
    store::{Sealed, SealedKind},
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum Command {
    /// List the keys, and how many stored secrets each has sealed
    List(Format),
    /// Seal and sign with a new key, and reseal what is stored. Nobody is signed out
    ///
    /// With `secret_keys`: add the new key last on every replica, then move it first on every replica.
    /// This then reseals.
    Rotate {
        /// Also forget the earlier keys, as after a leak. Every token stops working
        #[arg(long)]
        drop_old: bool,
    },
}

#[derive(Serialize)]
struct Listed<'a> {
    fingerprint: &'a Digest,
    seals: bool,
    stored_secrets: usize,
}

impl Command {
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = Admin::open(files).await?;
        let keys = app::open_keys(&admin.config, &admin.store).await?;
        match self {
            Self::List(format) => list(&admin, &keys, &format).await,
            Self::Rotate { drop_old } => rotate(&admin, keys, drop_old).await,
        }
    }
}

async fn list(admin: &Admin, keys: &Keys, format: &Format) -> anyhow::Result<()> {
    let stored = admin.store.sealed_values().await?;
    let sealers: Vec<_> = stored.iter().map(|sealed| keys.sealer_of(&sealed.text)).collect();
    let describe = |(position, fingerprint)| Listed {
        fingerprint,
        seals: position == 0,
        stored_secrets: sealers.iter().filter(|sealer| **sealer == Some(fingerprint)).count(),
    };
    let cells = |key: &Listed<'_>| {
        let role = if key.seals { "seals and opens" } else { "opens" };
        [format!("{:.12}", key.fingerprint.as_str()), role.into(), key.stored_secrets.to_string()]
    };
    let listed: Vec<_> = keys.fingerprints().enumerate().map(describe).collect();
    format.list(&listed, ["KEY", "ROLE", "STORED SECRETS"], cells, "")?;
    warn_of_strays(admin, keys).await
}

async fn rotate(admin: &Admin, mut keys: Keys, drop_old: bool) -> anyhow::Result<()> {
    let file = admin.config.key_file();
    match &file {
        Some(file) => keys = add_key(admin, file).await?,
        None if drop_old => anyhow::bail!("to drop a key, take it out of `secret_keys`"),
        None => anyhow::ensure!(
            keys.fingerprints().nth(1).is_some(),
            "`secret_keys` has one key; add a new one last on every replica, then move it first, then run this again"
        ),
    }
    let resealed = |sealed: Sealed| {
        let (purpose, owner) = purpose_and_owner(admin, &sealed)?;
        let new = keys.reseal(purpose, &owner, &sealed.text).filter(|new| *new != sealed.text)?;
        Some((sealed, new))
    };
    let replacements: Vec<_> =
        admin.store.sealed_values().await?.into_iter().filter_map(resealed).collect();
    admin.store.replace_sealed(&replacements).await?;
    let first = keys.fingerprints().next().context("there is no key")?;
    admin.store.keep_key_fingerprint(first).await?;
    if let Some(file) = file.filter(|_| drop_old) {
        keys::file::replace(&file, &keys::file::read(&file, false)?[..1])?;
    }
    admin
        .record([admin.event(if drop_old { "key rotate and drop" } else { "key rotate" })])
        .await?;
    let tokens =
        if drop_old { "Earlier tokens no longer work" } else { "Earlier tokens keep working" };
    let count = text::counted(replacements.len(), "stored secret");
    Ok(say!("The key {:.12} seals from now on. Resealed {count}. {tokens}.", first.as_str())?)
}

/// Returns once a running gateway has the key too, since it must open what is resealed.
async fn add_key(admin: &Admin, file: &Path) -> anyhow::Result<Keys> {
    let (new, old) = (Secret::generate(""), keys::file::read(file, false)?);
    let keys = Keys::new(&new, &old);
    keys::file::replace(file, &[vec![new], old].concat())?;
    let first = keys.fingerprints().next().context("there is no key")?;
    let taken_up = async {
        while server::is_running(&admin.config)
            && !admin.store.key_fingerprints().await?.contains(first)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        admin.store.add_key_fingerprint(first).await
    };
    tokio::time::timeout(PATIENCE, taken_up).await.ok().context(
        "the running gateway has not taken up the new key, so nothing was resealed; mend what its log reports, and rotate again",
    )??;
    Ok(keys)
}

/// `None` for a connection to a server that has left the config.
fn purpose_and_owner(admin: &Admin, sealed: &Sealed) -> Option<(Purpose, Vec<u8>)> {
    Some(match sealed.kind {
        SealedKind::Totp => (Purpose::TotpSecret, sealed.user?.0.into()),
        SealedKind::ProviderToken => (Purpose::ProviderToken, sealed.name.clone().into()),
        SealedKind::Connection => (
            Purpose::Connection,
            credentials::binding(sealed.user?, admin.config.server(&sealed.name)?),
        ),
        SealedKind::Own => (Purpose::Own, sealed.name.clone().into()),
    })
}

pub(super) async fn warn_of_strays(admin: &Admin, keys: &Keys) -> anyhow::Result<()> {
    let stored = admin.store.sealed_values().await?;
    let strays = stored.iter().filter(|sealed| keys.sealer_of(&sealed.text).is_none()).count();
    if strays > 0 {
        let place = admin
            .config
            .key_file()
            .map_or("`secret_keys`".into(), |file| file.display().to_string());
        eprintln!(
            "warning: a key that is not here sealed {} (second factors, connections, providers' tokens); add it at the end of {place}",
            text::counted(strays, "stored secret")
        );
    }
    Ok(())
}
