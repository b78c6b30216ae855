//! Rates: governor's algorithm over a table of bounded size.
//!
//! The table never forgets a key that still owes. When it is full, new keys share a few spare
//! cells, and a key that later gets its own starts from its cell's debt. So a flood of keys can
//! make a budget stricter, but never resets one.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use governor::{
    Quota, RateLimiter,
    clock::{Clock, MonotonicClock, Reference},
    middleware::StateInformationMiddleware,
    nanos::Nanos,
    state::StateStore,
};
use parking_lot::Mutex;

use crate::config::Budget;

const SHARDS: usize = 16;
const SPARE_CELLS: usize = 1024;
const PURGE_INTERVAL: u64 = 1_000_000_000;

pub struct Rate<C: Clock = MonotonicClock> {
    limiter: RateLimiter<Key, Table, C, StateInformationMiddleware>,
    table: Table,
    /// Keyed, so that nobody can choose a key that collides with another's.
    hasher: RandomState,
    start: C::Instant,
    pub interval: Duration,
    pub burst: NonZeroU32,
}

impl Rate {
    pub fn new(budget: Budget, burst: NonZeroU32, max_keys: usize) -> Self {
        Self::with_clock(budget, burst, max_keys, MonotonicClock)
    }

    /// A guard against floods from strangers.
    pub fn guard(budget: Budget, burst: u32) -> Self {
        Self::new(budget, NonZeroU32::new(burst).unwrap_or(budget.count), 100_000)
    }
}

impl<C: Clock> Rate<C> {
    pub fn with_clock(budget: Budget, burst: NonZeroU32, max_keys: usize, clock: C) -> Self {
        let nanos = budget.period.duration().as_nanos().div_ceil(budget.count.get().into());
        let interval = Duration::from_nanos_u128(nanos);
        let quota = Quota::with_period(interval).expect("rounding up gives at least 1 ns");
        let table = Table { shards: Arc::default(), keys_per_shard: max_keys.div_ceil(SHARDS) };
        let limiter = RateLimiter::new(quota.allow_burst(burst), table.clone(), clock);
        Self {
            start: limiter.clock().now(),
            limiter,
            table,
            hasher: RandomState::new(),
            interval,
            burst,
        }
    }

    /// Spends one of `key`'s calls. Says how many are left, or how long to wait for the next.
    pub fn take(&self, key: impl Hash) -> Result<u32, Duration> {
        let now = self.limiter.clock().now();
        let key =
            Key { hash: self.hasher.hash_one(key), now: now.duration_since(self.start).as_u64() };
        match self.limiter.check_key(&key) {
            Ok(state) => Ok(state.remaining_burst_capacity()),
            Err(refusal) => Err(refusal.wait_time_from(now)),
        }
    }

    /// How many calls `key` could make right now.
    pub fn left(&self, key: impl Hash) -> u32 {
        let hash = self.hasher.hash_one(key);
        let due = self.table.shard(hash).lock().due.get(&hash).copied().unwrap_or_default();
        let owed = due.saturating_sub(self.elapsed()).div_ceil(Nanos::from(self.interval).as_u64());
        self.burst.get().saturating_sub(owed.try_into().unwrap_or(u32::MAX))
    }

    /// Undoes a `take`, for throttles that count only failures.
    pub fn give_back(&self, key: impl Hash) {
        let hash = self.hasher.hash_one(key);
        if let Some(due) = self.table.shard(hash).lock().due.get_mut(&hash) {
            *due = due.saturating_sub(Nanos::from(self.interval).as_u64());
        }
    }

    /// Takes over what each key owes to `old`, counted in calls.
    pub fn inherit(mut self, old: &Self) -> Self {
        let (then, now) = (old.elapsed(), self.elapsed());
        let scale = self.interval.div_duration_f64(old.interval);
        let carry =
            |due: &u64| now.saturating_add((due.saturating_sub(then) as f64 * scale) as u64);
        for (new, old) in self.table.shards.iter().zip(old.table.shards.iter()) {
            let (mut new, old) = (new.lock(), old.lock());
            new.due = old.due.iter().map(|(hash, due)| (*hash, carry(due))).collect();
            new.spare = old.spare.iter().map(carry).collect();
        }
        self.hasher = old.hasher.clone();
        self
    }

    fn elapsed(&self) -> u64 {
        self.limiter.clock().now().duration_since(self.start).as_u64()
    }

    /// Forgets the keys whose budget is full again.
    pub fn sweep(&self) {
        let now = self.elapsed();
        for shard in self.table.shards.iter() {
            let mut shard = shard.lock();
            shard.purge(now);
            shard.due.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub fn tracked_keys(&self) -> usize {
        self.table.shards.iter().map(|shard| shard.lock().due.len()).sum()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    hash: u64,
    now: u64,
}

#[derive(Clone)]
struct Table {
    shards: Arc<[Mutex<Shard>; SHARDS]>,
    keys_per_shard: usize,
}

/// Times are nanoseconds since the limiter's start.
#[derive(Default)]
struct Shard {
    /// When each key's budget is full again.
    due: HashMap<u64, u64>,
    spare: Vec<u64>,
    purged_at: u64,
}

impl Table {
    fn shard(&self, hash: u64) -> &Mutex<Shard> {
        &self.shards[hash as usize % SHARDS]
    }
}

impl Shard {
    fn purge(&mut self, now: u64) {
        self.due.retain(|_, due| *due > now);
        self.purged_at = now;
    }
}

impl StateStore for Table {
    type Key = Key;

    fn measure_and_replace<T, F, E>(&self, key: &Key, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let mut shard = self.shard(key.hash).lock();
        if let Some(due) = shard.due.get_mut(&key.hash) {
            let (outcome, next) = decide(Some(Nanos::new(*due)))?;
            *due = next.as_u64();
            return Ok(outcome);
        }
        let cell = (key.hash >> 32) as usize % SPARE_CELLS;
        let (outcome, next) = decide(shard.spare.get(cell).copied().map(Nanos::new))?;
        let must_grow = shard.due.len() >= shard.due.capacity().min(self.keys_per_shard);
        if must_grow && key.now >= shard.purged_at + PURGE_INTERVAL {
            shard.purge(key.now);
        }
        if shard.due.len() < self.keys_per_shard {
            shard.due.insert(key.hash, next.as_u64());
        } else {
            shard.spare.resize(SPARE_CELLS, 0);
            shard.spare[cell] = next.as_u64();
        }
        Ok(outcome)
    }
}
