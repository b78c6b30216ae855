use sqlx::{Row, any::AnyRow};

use super::{Columns, Result, Store, Subject, json};
use crate::model::{Client, Digest, Time};

#[derive(Debug)]
pub struct StoredClient {
    pub client: Client,
    /// Of the RFC 7592 registration access token.
    pub management: Option<Digest>,
    pub created_at: Time,
    /// When someone last consented to it.
    pub used_at: Option<Time>,
}

impl Store {
    /// Adds a client, or replaces the metadata of one with the same id.
    pub async fn save_client(&self, stored: &StoredClient) -> Result<()> {
        sqlx::query(
            "INSERT INTO clients (id, metadata, management_digest, created_at, used_at)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET metadata = excluded.metadata,
                 used_at = COALESCE(excluded.used_at, clients.used_at)",
        )
        .bind(&stored.client.id)
        .bind(json(&stored.client)?)
        .bind(&stored.management)
        .bind(stored.created_at)
        .bind(stored.used_at)
        .execute(self.writer())
        .await?;
        Ok(())
    }

    /// Replaces the metadata of a client, if it is stored.
    pub async fn update_client(&self, client: &Client) -> Result<()> {
        sqlx::query("UPDATE clients SET metadata = $2 WHERE id = $1 AND metadata <> $2")
            .bind(&client.id)
            .bind(json(client)?)
            .execute(self.writer())
            .await?;
        Ok(())
    }

    pub async fn mark_client_used(&self, id: &str, now: Time) -> Result<()> {
        let query = sqlx::query("UPDATE clients SET used_at = $2 WHERE id = $1").bind(id).bind(now);
        query.execute(self.writer()).await?;
        Ok(())
    }

    pub async fn client(&self, id: &str) -> Result<Option<StoredClient>> {
        let query = sqlx::query("SELECT * FROM clients WHERE id = $1").bind(id);
        Ok(query.try_map(stored_client).fetch_optional(self.reader()).await?)
    }

    pub async fn clients(&self) -> Result<Vec<StoredClient>> {
        let query = sqlx::query("SELECT * FROM clients ORDER BY created_at, id");
        Ok(query.try_map(stored_client).fetch_all(self.reader()).await?)
    }

    /// Removes a client and ends its grants. Returns false if it was not stored.
    pub async fn remove_client(&self, id: &str) -> Result<bool> {
        let mut transaction = self.begin_change().await?;
        let removed = sqlx::query("DELETE FROM clients WHERE id = $1")
            .bind(id)
            .execute(transaction.timed())
            .await?;
        if removed.rows_affected() == 0 {
            return Ok(false);
        }
        let query = sqlx::query("UPDATE grants SET ended = 1 WHERE client_id = $1").bind(id);
        match query.execute(transaction.timed()).await?.rows_affected() {
            // Strangers can register and leave at will; that must not fill the log of changes.
            0 => transaction.commit().await?,
            _ => self.commit_change(transaction, &[Subject::Client(id.to_owned())]).await?,
        }
        Ok(true)
    }

    /// Of the clients that nobody consented to, keeps the `newest` and none from before `oldest`.
    pub async fn prune_clients(&self, oldest: Time, newest: i64) -> Result<()> {
        sqlx::query(
            "DELETE FROM clients WHERE used_at IS NULL AND (created_at < $1 OR created_at <= (
                 SELECT created_at FROM clients WHERE used_at IS NULL
                 ORDER BY created_at DESC LIMIT 1 OFFSET $2))",
        )
        .bind(oldest)
        .bind(newest)
        .execute(self.writer())
        .await?;
        Ok(())
    }
}

pub(super) fn stored_client(row: AnyRow) -> sqlx::Result<StoredClient> {
    Ok(StoredClient {
        client: row.json("metadata")?,
        management: row.try_get("management_digest")?,
        created_at: row.try_get("created_at")?,
        used_at: row.try_get("used_at")?,
    })
}
