//! Each person's own credential for a server, sealed.

use super::{Result, Store, Subject};
use crate::model::{Id, Time};

impl Store {
    /// The sealed credential, and when the person connected.
    pub async fn connection(&self, user: Id, server: &str) -> Result<Option<(String, Time)>> {
        let query = sqlx::query_as(
            "SELECT sealed, created_at FROM connections WHERE user_id = $1 AND server = $2",
        );
        Ok(query.bind(user.to_string()).bind(server).fetch_optional(self.reader()).await?)
    }

    /// Replaces the connection, or with `None` removes it.
    pub async fn set_connection(
        &self,
        user: Id,
        server: &str,
        sealed: Option<&str>,
        now: Time,
    ) -> Result<()> {
        let query = |sql: &'static str| sqlx::query(sql).bind(user.to_string()).bind(server);
        let mut transaction = self.begin_change().await?;
        query("DELETE FROM connections WHERE user_id = $1 AND server = $2")
            .execute(transaction.timed())
            .await?;
        if let Some(sealed) = sealed {
            let insert = query(
                "INSERT INTO connections (user_id, server, sealed, created_at) VALUES ($1, $2, $3, $4)",
            );
            insert.bind(sealed).bind(now).execute(transaction.timed()).await?;
        }
        self.commit_change(transaction, &[Subject::User(user)]).await
    }

    /// Takes the turn to refresh a connection that is still `sealed`. One process in all gets it.
    pub async fn claim_renewal(
        &self,
        user: Id,
        server: &str,
        sealed: &str,
        now: Time,
        until: Time,
    ) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE connections SET renewing_until = $5
             WHERE user_id = $1 AND server = $2 AND sealed = $3 AND renewing_until <= $4",
        );
        let query = query.bind(user.to_string()).bind(server).bind(sealed).bind(now).bind(until);
        Ok(query.execute(self.writer()).await?.rows_affected() == 1)
    }

    /// Ends the turn, unless the person has connected anew meanwhile. The next is free at `free_at`.
    pub async fn finish_renewal(
        &self,
        user: Id,
        server: &str,
        [old, new]: [&str; 2],
        free_at: Time,
    ) -> Result<()> {
        let query = sqlx::query(concat!(
            "UPDATE connections SET sealed = $4, renewing_until = $5 WHERE user_id = $1 AND server = $2 AND ",
            super::sealed::still_holds!("sealed", "$3")
        ));
        query
            .bind(user.to_string())
            .bind(server)
            .bind(old)
            .bind(new)
            .bind(free_at)
            .execute(self.writer())
            .await?;
        Ok(())
    }
}
