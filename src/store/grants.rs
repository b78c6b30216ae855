use sqlx::{Row, any::AnyRow};

use super::{Columns, Result, Store, Subject, json};
use crate::model::{Grant, Id, Principal, Scopes, Time};

/// Grants that fit everything given.
#[derive(Debug, Default)]
pub struct GrantFilter<'a> {
    pub id: Option<Id>,
    pub user_id: Option<Id>,
    /// Only those in which this client acts for itself.
    pub machine: Option<&'a str>,
    pub client_id: Option<&'a str>,
    pub server: Option<&'a str>,
}

impl Store {
    /// Returns false if the user is disabled or gone, or holds `max_per_user` grants already.
    pub async fn add_grant(&self, grant: &Grant, max_per_user: i64) -> Result<bool> {
        let user_id = grant.user_id.map(|id| id.to_string());
        let mut transaction = self.begin().await?;
        if let Some(id) = &user_id {
            // Locks the user, so that a concurrent `disable` either comes first or sees this grant.
            let lock = sqlx::query(
                "UPDATE users SET disabled = 0 WHERE id = $1 AND disabled = 0 AND deprovisioned = 0",
            );
            let is_active = lock.bind(id).execute(transaction.timed()).await?.rows_affected() == 1;
            let count = sqlx::query_scalar(
                "SELECT COUNT(*) FROM grants WHERE user_id = $1 AND ended = 0 AND expires_at > $2",
            );
            let held: i64 =
                count.bind(id).bind(grant.created_at).fetch_one(transaction.timed()).await?;
            if !is_active || held >= max_per_user {
                return Ok(false);
            }
        }
        sqlx::query(
            "INSERT INTO grants (id, user_id, credential, label, client_id, server, scope, asked,
                 generation, superseded, created_at, refreshed_at, expires_at, ended)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, '[]', $10, $10, $11, 0)",
        )
        .bind(grant.id.to_string())
        .bind(user_id)
        .bind(&grant.credential)
        .bind(&grant.label)
        .bind(&grant.client_id)
        .bind(&grant.server)
        .bind(grant.scope.to_string())
        .bind(grant.asked.to_string())
        .bind(grant.generation)
        .bind(grant.created_at)
        .bind(grant.expires_at)
        .execute(transaction.timed())
        .await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn grant(&self, id: Id) -> Result<Option<Grant>> {
        let query = sqlx::query("SELECT * FROM grants WHERE id = $1").bind(id.to_string());
        Ok(query.try_map(grant).fetch_optional(self.reader()).await?)
    }

    /// Stores a grant's next generation. Returns false if a rival or a revocation came first.
    pub async fn advance_grant(&self, next: &Grant) -> Result<bool> {
        let superseded: Vec<i64> = next.superseded.iter().map(|time| time.0).collect();
        let updated = sqlx::query(
            "UPDATE grants SET generation = $2, superseded = $3, refreshed_at = $4, expires_at = $5
             WHERE id = $1 AND generation = $2 - 1 AND ended = 0",
        )
        .bind(next.id.to_string())
        .bind(next.generation)
        .bind(json(&superseded)?)
        .bind(next.refreshed_at)
        .bind(next.expires_at)
        .execute(self.writer())
        .await?;
        Ok(updated.rows_affected() == 1)
    }

    /// The live grants that fit `filter`, each with its principal's label.
    pub async fn live_grants(
        &self,
        filter: &GrantFilter<'_>,
        now: Time,
    ) -> Result<Vec<(Grant, String)>> {
        // Naming one column outright lets the database use its index.
        let first = if filter.id.is_some() {
            "grants.id = $5"
        } else if filter.user_id.is_some() {
            "user_id = $2"
        } else if filter.client_id.is_some() {
            "client_id = $3"
        } else {
            "1 = 1"
        };
        let query = sqlx::query(sqlx::AssertSqlSafe(format!(
            "SELECT grants.*, users.name FROM grants LEFT JOIN users ON users.id = user_id
             WHERE {first} AND ended = 0 AND expires_at > $1 AND ($2 IS NULL OR user_id = $2)
                 AND ($3 IS NULL OR client_id = $3) AND ($4 IS NULL OR server = $4)
                 AND ($6 IS NULL OR user_id IS NULL AND client_id = $6)
             ORDER BY grants.created_at, grants.id",
        )))
        .bind(now)
        .bind(filter.user_id.map(|id| id.to_string()))
        .bind(filter.client_id)
        .bind(filter.server)
        .bind(filter.id.map(|id| id.to_string()))
        .bind(filter.machine)
        .try_map(labelled_grant);
        Ok(query.fetch_all(self.reader()).await?)
    }

    pub async fn mark_grants_used(&self, ids: &[Id], now: Time) -> Result<()> {
        for batch in ids.chunks(500) {
            // An id is hexadecimal.
            let list: Vec<_> = batch.iter().map(|id| format!("'{id}'")).collect();
            let sql = format!("UPDATE grants SET used_at = $1 WHERE id IN ({})", list.join(","));
            let query = sqlx::query(sqlx::AssertSqlSafe(sql)).persistent(false).bind(now);
            query.execute(self.writer()).await?;
        }
        Ok(())
    }

    /// Ends these grants at once, and returns how many of them were not ended yet.
    pub async fn end_grants(&self, ids: &[Id]) -> Result<usize> {
        let mut transaction = self.begin_change().await?;
        let mut ended = Vec::new();
        for id in ids {
            let query = sqlx::query("UPDATE grants SET ended = 1 WHERE id = $1 AND ended = 0");
            if query.bind(id.to_string()).execute(transaction.timed()).await?.rows_affected() == 1 {
                ended.push(Subject::Grant(*id));
            }
        }
        self.commit_change(transaction, &ended).await.map(|()| ended.len())
    }
}

pub(super) fn labelled_grant(row: AnyRow) -> sqlx::Result<(Grant, String)> {
    let (name, grant): (Option<String>, _) = (row.try_get("name")?, grant(row)?);
    let label = name.unwrap_or_else(|| Principal::machine(&grant.client_id).label().to_owned());
    Ok((grant, label))
}

fn grant(row: AnyRow) -> sqlx::Result<Grant> {
    Ok(Grant {
        id: row.id("id")?,
        user_id: row
            .try_get::<Option<String>, _>("user_id")?
            .map(|_| row.id("user_id"))
            .transpose()?,
        credential: row.try_get("credential")?,
        label: row.try_get("label")?,
        client_id: row.try_get("client_id")?,
        server: row.try_get("server")?,
        scope: Scopes::parse(&row.try_get::<String, _>("scope")?),
        asked: Scopes::parse(&row.try_get::<String, _>("asked")?),
        generation: row.try_get("generation")?,
        superseded: row.json::<Vec<i64>>("superseded")?.into_iter().map(Time).collect(),
        created_at: row.try_get("created_at")?,
        refreshed_at: row.try_get("refreshed_at")?,
        expires_at: row.try_get("expires_at")?,
        used_at: row.try_get("used_at")?,
        ended: row.flag("ended")?,
    })
}
