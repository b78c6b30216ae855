//! Quotas: the store holds the count, and each process leases blocks of it. A call is admitted
//! only from a block that the store has recorded, so a crash can waste calls but never add any.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use futures_util::FutureExt;
use jiff::{ToSpan, tz::TimeZone};
use parking_lot::Mutex;

use crate::{
    config::{Budget, Period},
    model::{Digest, Time},
    store::{self, Store, StoreError},
};

/// A block is this fraction of what is left, so blocks shrink to one call near the limit.
const BLOCK_DIVISOR: i64 = 32;
const LARGEST_BLOCK: i64 = 10_000;
/// Past this, accounts are handed back to the store, which resets nothing.
const MAX_ACCOUNTS: usize = 50_000;
/// How soon to look whether another process has handed calls back.
const RECHECK_EMPTY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Quotas {
    store: Store,
    accounts: Arc<DashMap<String, Arc<Account>>>,
}

/// One key's budget in one period.
struct Account {
    name: Digest,
    opened_at: Time,
    period_end: Time,
    balance: Mutex<Balance>,
    leasing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Balance {
    held: i64,
    unleased: i64,
    empty_until: Time,
    used_at: Time,
}

/// One call's worth of quota. It goes back when dropped, unless it is kept.
pub struct Spent(Option<Arc<Account>>);

impl Spent {
    pub fn keep(mut self) -> Kept {
        Kept(self.0.take())
    }
}

impl Drop for Spent {
    fn drop(&mut self) {
        if let Some(account) = &self.0 {
            account.balance.lock().held += 1;
        }
    }
}

pub struct Kept(Option<Arc<Account>>);

impl Kept {
    pub fn refund(self) {
        drop(Spent(self.0));
    }
}

impl Quotas {
    pub fn new(store: Store) -> Self {
        Self { store, accounts: Arc::default() }
    }

    /// Spends one of `key`'s calls and says how many are left; `None` if there is none.
    pub async fn take(
        &self,
        key: &str,
        budget: Budget,
        now: Time,
    ) -> Result<Option<(Spent, i64)>, StoreError> {
        let account = self.account(key, budget.period, now);
        let mut turn = None;
        loop {
            {
                let mut balance = account.balance.lock();
                balance.used_at = now;
                if balance.held > 0 {
                    balance.held -= 1;
                    return Ok(Some((
                        Spent(Some(account.clone())),
                        balance.held + balance.unleased,
                    )));
                }
                if now < balance.empty_until
                    && now.distance(balance.empty_until) <= RECHECK_EMPTY * 2
                {
                    return Ok(None);
                }
            }
            // Look once more after waiting for the turn: whoever had it has leased a block.
            let Some(turn) = turn.take() else {
                turn = Some(
                    store::in_time(account.leasing.clone().lock_owned().map(Ok::<_, StoreError>))
                        .await?,
                );
                continue;
            };
            // In a task of its own, since a client that leaves now must not waste the block.
            let (quotas, account) = (self.clone(), account.clone());
            let leasing = tokio::spawn(async move {
                let _turn = turn;
                quotas.lease(&account, budget, now).await
            });
            leasing.await.map_err(|_| sqlx::Error::WorkerCrashed)??;
        }
    }

    /// What other replicas have leased counts as spent.
    pub async fn left(&self, key: &str, budget: Budget, now: Time) -> Result<i64, StoreError> {
        let leased = self
            .store
            .leased_quota(Digest::of(key).as_str(), period_end(budget.period, now))
            .await?;
        let account =
            self.accounts.get(key).filter(|account| now < account.period_end).as_deref().cloned();
        let held = account.map_or(0, |account| account.balance.lock().held);
        Ok((i64::from(budget.count.get()) - leased).max(0) + held)
    }

    /// Hands back to the store what accounts hold that were last used before `time`.
    pub async fn release_idle(&self, time: Time) -> Result<(), StoreError> {
        let mut idle = Vec::new();
        self.accounts.retain(|_, account| {
            let is_idle = Arc::strong_count(account) == 1 && account.balance.lock().used_at < time;
            idle.extend(is_idle.then(|| account.clone()));
            !is_idle
        });
        let held =
            idle.iter().map(|a| (a.name.as_str().to_owned(), a.period_end, a.balance.lock().held));
        let unspent: Vec<_> = held.filter(|(.., held)| *held > 0).collect();
        for batch in unspent.chunks(256) {
            self.store.return_quotas(batch).await?;
        }
        Ok(())
    }

    fn account(&self, key: &str, period: Period, now: Time) -> Arc<Account> {
        // One from the future is left over from a clock that was wrong. A call's `now` may be a little old.
        let is_current = |account: &Account| {
            now < account.period_end && account.opened_at <= now + Duration::from_mins(2)
        };
        if let Some(account) = self.accounts.get(key).filter(|account| is_current(account)) {
            return account.clone();
        }
        let open = || {
            Arc::new(Account {
                name: Digest::of(key),
                opened_at: now,
                period_end: period_end(period, now),
                balance: Mutex::default(),
                leasing: Arc::default(),
            })
        };
        let mut account = self.accounts.entry(key.to_owned()).or_insert_with(open);
        if !is_current(&account) {
            *account = open();
        }
        account.clone()
    }

    async fn lease(&self, account: &Account, budget: Budget, now: Time) -> Result<(), StoreError> {
        if self.accounts.len() > MAX_ACCOUNTS {
            self.release_idle(Time(i64::MAX)).await?;
        }
        let block_size = |left: i64| (left / BLOCK_DIVISOR).clamp(1, LARGEST_BLOCK);
        let count = budget.count.get().into();
        let lease = self
            .store
            .lease_quota(account.name.as_str(), account.period_end, count, block_size)
            .await?;
        let mut balance = account.balance.lock();
        balance.held += lease.granted;
        balance.unleased = lease.unleased;
        if lease.unleased == 0 {
            balance.empty_until = now + RECHECK_EMPTY;
        }
        Ok(())
    }
}

/// When the UTC calendar period that `now` is in ends.
pub fn period_end(period: Period, now: Time) -> Time {
    if period != Period::Month {
        let length = period.duration().as_millis() as i64;
        return Time((now.0.div_euclid(length) + 1) * length);
    }
    let first = TimeZone::UTC
        .to_datetime(now.timestamp())
        .date()
        .first_of_month()
        .saturating_add(1.month());
    TimeZone::UTC
        .to_timestamp(first.into())
        .map_or(Time(i64::MAX), |end| Time(end.as_millisecond()))
}
