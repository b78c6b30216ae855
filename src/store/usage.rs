//! The sums behind the console's charts.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};

use super::{Columns, Result, Store, json};
use crate::model::Time;

impl Store {
    /// Has `add` change the sums of each period: its length, its start, and when it is forgotten.
    pub async fn add_usage<T: Serialize + DeserializeOwned>(
        &self,
        periods: &[(Duration, Time, Time)],
        add: impl Fn(&mut T),
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        for (length, start, expires_at) in periods {
            let query = |sql: &'static str| {
                sqlx::query(sql).bind(length.as_secs().cast_signed()).bind(start)
            };
            // The update locks the row against other replicas.
            let read = query(
                "INSERT INTO usage (length, starts_at, counts, expires_at) VALUES ($1, $2, '{}', $3)
                 ON CONFLICT (length, starts_at) DO UPDATE SET expires_at = $3 RETURNING counts",
            );
            let mut counts =
                read.bind(expires_at).fetch_one(transaction.timed()).await?.json("counts")?;
            add(&mut counts);
            let write = query("UPDATE usage SET counts = $3 WHERE length = $1 AND starts_at = $2");
            write.bind(json(&counts)?).execute(transaction.timed()).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn usage<T: DeserializeOwned + Send + Unpin>(
        &self,
        length: Duration,
        since: Time,
    ) -> Result<Vec<(Time, T)>> {
        let query = sqlx::query(
            "SELECT starts_at, counts FROM usage WHERE length = $1 AND starts_at >= $2",
        );
        let query = query.bind(length.as_secs().cast_signed()).bind(since);
        let read = |row: AnyRow| Ok((row.try_get("starts_at")?, row.json("counts")?));
        Ok(query.try_map(read).fetch_all(self.reader()).await?)
    }
}
