//! The log by which each process learns that something it has cached was revoked or changed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::Executor;

use super::{Columns, Result, Store, Transaction, json};
use crate::model::{Id, Time};

/// A process that is further behind than this forgets everything instead.
const KEPT_FOR: Duration = Duration::from_mins(10);
/// A change to more than this many is logged as one to everything.
const MAX_SUBJECTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Grant(Id),
    User(Id),
    Client(String),
    Everything,
}

#[derive(Debug)]
pub struct Changes {
    pub latest: i64,
    pub subjects: Vec<Subject>,
}

impl Store {
    /// What changed after the change numbered `seen`.
    pub async fn changes_after(&self, seen: i64) -> Result<Changes> {
        let latest = sqlx::query_scalar("SELECT latest FROM change_counter")
            .fetch_one(self.reader())
            .await?;
        if latest == seen {
            return Ok(Changes { latest, subjects: Vec::new() });
        }
        let subjects = sqlx::query(
            "SELECT subject FROM changes WHERE number > $1 AND number <= $2 LIMIT 10000",
        )
        .bind(seen)
        .bind(latest)
        .try_map(|row: sqlx::any::AnyRow| row.json("subject"))
        .fetch_all(self.reader())
        .await?;
        let has_gap = i64::try_from(subjects.len()) != Ok(latest - seen);
        Ok(Changes { latest, subjects: if has_gap { vec![Subject::Everything] } else { subjects } })
    }

    /// Begins a security change. Taking the counter's row first lines such changes up, so that on
    /// PostgreSQL none works from a stale reading and no two wait for each other.
    pub(super) async fn begin_change(&self) -> Result<Transaction> {
        let mut transaction = self.begin().await?;
        if !self.is_sqlite {
            sqlx::query("UPDATE change_counter SET latest = latest")
                .execute(transaction.timed())
                .await?;
        }
        Ok(transaction)
    }

    /// Commits a security change together with its entries in the log.
    pub(super) async fn commit_change(
        &self,
        mut transaction: Transaction,
        subjects: &[Subject],
    ) -> Result<()> {
        if subjects.is_empty() {
            return Ok(transaction.commit().await?);
        }
        for subject in if subjects.len() > MAX_SUBJECTS { &[Subject::Everything] } else { subjects }
        {
            let number: i64 = sqlx::query_scalar(
                "UPDATE change_counter SET latest = latest + 1 RETURNING latest",
            )
            .fetch_one(transaction.timed())
            .await?;
            sqlx::query("INSERT INTO changes (number, subject, expires_at) VALUES ($1, $2, $3)")
                .bind(number)
                .bind(json(subject)?)
                .bind(Time::now() + KEPT_FOR)
                .execute(transaction.timed())
                .await?;
        }
        transaction.commit().await?;
        if self.is_sqlite {
            // Ordinary commits survive a crash of the process. This also syncs the disk.
            self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)").await?;
        }
        Ok(())
    }
}
