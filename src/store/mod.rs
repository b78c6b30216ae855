//! All SQL. Each query is written once and runs on SQLite and on PostgreSQL.

mod audit;
mod backup;
mod changes;
mod chapters;
mod clients;
mod connections;
mod federation;
mod grants;
mod provisioning;
mod quotas;
mod sealed;
mod search;
mod signins;
mod tasks;
mod ties;
mod timed;
mod totp;
mod usage;
mod users;

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    AnyPool, ConnectOptions, Connection, Executor, Row,
    any::{AnyConnectOptions, AnyPoolOptions, AnyRow},
    migrate::{MigrateError, Migrator},
};

pub use audit::{Block, BlockSearch, StoredBlock};
pub use backup::Backup;
pub use changes::{Changes, Subject};
pub use clients::StoredClient;
pub use federation::Vouching;
pub use grants::GrantFilter;
pub use provisioning::{Resource, ResourceKind, ResourceSearch, Saved};
pub use quotas::Lease;
pub use sealed::{Sealed, SealedKind};
pub use search::{Page, Search};
pub use tasks::TaskOrigin;
pub use timed::in_time;
use timed::{Timed, Transaction};
pub use users::UserChange;

use crate::model::{Digest, Id, Secret, Time};

static SQLITE_MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");
static POSTGRES_MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");

const SQLITE_SETUP: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; \
    PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -1024";
const WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("the store failed: {0}")]
pub struct StoreError(sqlx::Error);

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self(error)
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store {
    reader: AnyPool,
    /// SQLite takes one writer at a time, and a queue is quicker than its busy-wait.
    writer: AnyPool,
    is_sqlite: bool,
}

impl Store {
    pub fn sqlite_file(data_dir: &Path) -> PathBuf {
        data_dir.join("mcpgate.db")
    }

    pub async fn open_sqlite(data_dir: &Path) -> anyhow::Result<Self> {
        let file = Self::sqlite_file(data_dir);
        let context = || format!("cannot open {}", file.display());
        create_private_file(&file).with_context(context)?;
        let url =
            url::Url::from_file_path(std::path::absolute(&file)?).ok().with_context(context)?;
        let options = connect_options(&format!("sqlite://{}", url.path()))?;
        let pool = |size| {
            let pool =
                pool_options(size).test_before_acquire(false).idle_timeout(None).max_lifetime(None);
            pool.after_connect(|db, _| Box::pin(async { db.execute(SQLITE_SETUP).await.map(drop) }))
        };
        // Two first starts must not both migrate, and sqlx takes no lock on SQLite.
        let lock = create_private_file(&data_dir.join("lock")).with_context(context)?;
        lock.lock().with_context(context)?;
        let writer = pool(1).connect_with(options.clone()).await.with_context(context)?;
        let store = Self { writer, reader: pool(3).connect_lazy_with(options), is_sqlite: true };
        store.migrated(&SQLITE_MIGRATIONS).await
    }

    pub async fn open_postgres(url: &Secret, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let mut url = url::Url::parse(url.expose())
            .ok()
            .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"))
            .context("`database` must be a URL that starts with postgres://")?;
        if let Some(file) =
            ca_file.filter(|_| url.query_pairs().all(|(key, _)| key != "sslrootcert"))
        {
            url.query_pairs_mut().append_pair("sslrootcert", &file.to_string_lossy());
        }
        // Otherwise a connection that has fallen silent would keep its place in the pool.
        let pool = pool_options(10)
            .after_release(|db, _| Box::pin(async { in_time(db.ping()).await.map(|()| true) }));
        let pool = pool.connect_with(connect_options(url.as_str())?).await;
        let pool = pool.context("cannot connect to PostgreSQL")?;
        Self { reader: pool.clone(), writer: pool, is_sqlite: false }
            .migrated(&POSTGRES_MIGRATIONS)
            .await
    }

    async fn migrated(self, migrations: &Migrator) -> anyhow::Result<Self> {
        match migrations.run(&self.writer).await {
            Err(MigrateError::VersionMissing(_)) => {
                anyhow::bail!("the database was written by a newer mcpgate; upgrade this one")
            }
            result => result.map(|()| self).context("cannot migrate the database"),
        }
    }

    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    pub async fn key_fingerprints(&self) -> Result<Vec<Digest>> {
        Ok(sqlx::query_scalar("SELECT fingerprint FROM key_fingerprints")
            .fetch_all(self.reader())
            .await?)
    }

    pub async fn add_key_fingerprint(&self, fingerprint: &Digest) -> Result<()> {
        sqlx::query(
            "INSERT INTO key_fingerprints (fingerprint) VALUES ($1) ON CONFLICT DO NOTHING",
        )
        .bind(fingerprint)
        .execute(self.writer())
        .await?;
        Ok(())
    }

    /// After resealing, the other keys alone would open nothing.
    pub async fn keep_key_fingerprint(&self, fingerprint: &Digest) -> Result<()> {
        let query = sqlx::query("DELETE FROM key_fingerprints WHERE fingerprint <> $1");
        Ok(query.bind(fingerprint).execute(self.writer()).await.map(drop)?)
    }

    /// Whether this is the first use of a value, which is then remembered until `expires_at`.
    pub async fn use_once(&self, value: &Digest, expires_at: Time) -> Result<bool> {
        let inserted = sqlx::query(
            "INSERT INTO used_once (digest, expires_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        )
        .bind(value)
        .bind(expires_at)
        .execute(self.writer())
        .await?;
        Ok(inserted.rows_affected() == 1)
    }

    /// Takes back a [`Self::use_once`] that led to nothing.
    pub async fn undo_use(&self, value: &Digest) -> Result<()> {
        sqlx::query("DELETE FROM used_once WHERE digest = $1")
            .bind(value)
            .execute(self.writer())
            .await?;
        Ok(())
    }

    /// Deletes the rows that expired before `time`.
    pub async fn sweep(&self, time: Time) -> Result<()> {
        for statement in [
            "DELETE FROM grants WHERE expires_at < $1",
            "DELETE FROM signins WHERE expires_at < $1",
            "DELETE FROM logins WHERE expires_at < $1",
            "DELETE FROM used_once WHERE expires_at < $1",
            "DELETE FROM changes WHERE expires_at < $1",
            "DELETE FROM quotas WHERE expires_at < $1",
            "DELETE FROM tasks WHERE expires_at < $1",
            "DELETE FROM usage WHERE expires_at < $1",
        ] {
            sqlx::query(statement).bind(time).execute(self.writer()).await?;
        }
        Ok(())
    }

    async fn begin(&self) -> Result<Transaction> {
        // A deferred SQLite transaction fails, rather than waits, if another process writes first.
        let begin = if self.is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
        Ok(Transaction(in_time(self.writer.begin_with(begin)).await?))
    }

    fn reader(&self) -> Timed<&AnyPool> {
        Timed(&self.reader)
    }

    fn writer(&self) -> Timed<&AnyPool> {
        Timed(&self.writer)
    }
}

fn connect_options(url: &str) -> anyhow::Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    Ok(AnyConnectOptions::from_str(url)
        .context("`database` is not a URL")?
        .disable_statement_logging())
}

fn pool_options(size: u32) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(size).acquire_timeout(WAIT)
}

/// Opens a file, creating it and its directory for their owner alone if they are missing.
pub fn create_private_file(file: &Path) -> std::io::Result<fs::File> {
    let mut directory = fs::DirBuilder::new();
    file.parent().map_or(Ok(()), |parent| directory.mode(0o700).recursive(true).create(parent))?;
    fs::OpenOptions::new().mode(0o600).append(true).create(true).open(file)
}

/// The column types that `Any` lacks.
trait Columns {
    fn id(&self, column: &str) -> sqlx::Result<Id>;
    fn flag(&self, column: &str) -> sqlx::Result<bool>;
    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T>;
}

impl Columns for AnyRow {
    fn id(&self, column: &str) -> sqlx::Result<Id> {
        self.try_get::<String, _>(column)?
            .parse()
            .map_err(|error| sqlx::Error::Decode(Box::new(error)))
    }

    fn flag(&self, column: &str) -> sqlx::Result<bool> {
        Ok(self.try_get::<i64, _>(column)? != 0)
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        serde_json::from_str(&self.try_get::<String, _>(column)?)
            .map_err(|e| sqlx::Error::Decode(e.into()))
    }
}

fn json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}
