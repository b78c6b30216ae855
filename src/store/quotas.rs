use super::{Result, Store};
use crate::model::Time;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lease {
    /// The calls that the taker may now admit.
    pub granted: i64,
    /// The calls that nobody has leased yet.
    pub unleased: i64,
}

impl Store {
    /// Takes a block from an account's `budget` for the period that ends at `period_end`.
    /// `block_size` chooses how much, given what is left.
    pub async fn lease_quota(
        &self,
        account: &str,
        period_end: Time,
        budget: i64,
        block_size: impl FnOnce(i64) -> i64,
    ) -> Result<Lease> {
        let mut transaction = self.begin().await?;
        let leased: i64 = sqlx::query_scalar(
            "INSERT INTO quotas (account, expires_at, leased) VALUES ($1, $2, 0)
             ON CONFLICT (account, expires_at) DO UPDATE SET leased = quotas.leased RETURNING leased",
        )
        .bind(account)
        .bind(period_end)
        .fetch_one(transaction.timed())
        .await?;
        let left = (budget - leased).max(0);
        let granted = block_size(left).clamp(0, left);
        adjust(account, period_end, granted).execute(transaction.timed()).await?;
        transaction.commit().await?;
        Ok(Lease { granted, unleased: left - granted })
    }

    pub async fn leased_quota(&self, account: &str, period_end: Time) -> Result<i64> {
        let query =
            sqlx::query_scalar("SELECT leased FROM quotas WHERE account = $1 AND expires_at = $2");
        Ok(query
            .bind(account)
            .bind(period_end)
            .fetch_optional(self.reader())
            .await?
            .unwrap_or_default())
    }

    /// Gives back what was leased and not spent: account, end of period and count.
    pub async fn return_quotas(&self, unspent: &[(String, Time, i64)]) -> Result<()> {
        let mut transaction = self.begin().await?;
        for (account, period_end, count) in unspent {
            adjust(account, *period_end, -count).execute(transaction.timed()).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn adjust(
    account: &str,
    period_end: Time,
    by: i64,
) -> sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments> {
    sqlx::query("UPDATE quotas SET leased = leased + $3 WHERE account = $1 AND expires_at = $2")
        .bind(account)
        .bind(period_end)
        .bind(by)
}
