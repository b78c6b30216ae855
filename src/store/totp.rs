use super::{Result, Store, Subject};
use crate::model::{Digest, Id};

impl Store {
    /// `step` is the time step of the code that confirmed the secret. False if there is one already.
    pub async fn add_totp(
        &self,
        id: Id,
        sealed_secret: &str,
        step: i64,
        recovery_codes: &[Digest],
    ) -> Result<bool> {
        let query = |sql: &'static str| sqlx::query(sql).bind(id.to_string());
        let mut transaction = self.begin_change().await?;
        let update =
            query("UPDATE users SET totp = $2, totp_step = $3 WHERE id = $1 AND totp IS NULL");
        if update.bind(sealed_secret).bind(step).execute(transaction.timed()).await?.rows_affected()
            == 0
        {
            return Ok(false);
        }
        query("DELETE FROM recovery_codes WHERE user_id = $1").execute(transaction.timed()).await?;
        for code in recovery_codes {
            query("INSERT INTO recovery_codes (user_id, digest) VALUES ($1, $2)")
                .bind(code)
                .execute(transaction.timed())
                .await?;
        }
        self.commit_change(transaction, &[Subject::User(id)]).await.map(|()| true)
    }

    pub async fn sealed_totp(&self, id: Id) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT totp FROM users WHERE id = $1 AND totp IS NOT NULL");
        Ok(query.bind(id.to_string()).fetch_optional(self.reader()).await?)
    }

    /// Whether `step` is later than any that was used (RFC 6238 §5.2).
    pub async fn use_totp_step(&self, id: Id, step: i64) -> Result<bool> {
        let query = sqlx::query("UPDATE users SET totp_step = $2 WHERE id = $1 AND totp_step < $2");
        Ok(query.bind(id.to_string()).bind(step).execute(self.writer()).await?.rows_affected() == 1)
    }

    pub async fn use_recovery_code(&self, id: Id, code: &Digest) -> Result<bool> {
        let query = sqlx::query("DELETE FROM recovery_codes WHERE user_id = $1 AND digest = $2");
        Ok(query.bind(id.to_string()).bind(code).execute(self.writer()).await?.rows_affected() == 1)
    }
}
