//! Calls, added up by the minute, hour and day as they are recorded.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Event, Outcome, Time},
    store::{Store, StoreError},
};

/// A period keeps this many of each kind of name, so the counts of the rarest can be too low.
const MAX_NAMES: usize = 250;

/// What a chart covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Window {
    Hour,
    Day,
    Month,
}

/// Its JSON is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub calls: u64,
    /// By the gateway.
    pub refused: u64,
    /// By a server's error, or for want of one.
    pub failed: u64,
    /// How many of the served calls took how long, by [`step_of`] their microseconds.
    durations: BTreeMap<u32, u64>,
    /// As `server/tool`.
    pub tools: Counts,
    pub users: Counts,
    pub limits: Counts,
    pub observed: Counts,
    #[serde(skip)]
    scratch: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Counts(HashMap<String, u64>);

impl Window {
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    pub fn name(self) -> &'static str {
        ["hour", "day", "month"][self as usize]
    }

    /// The length of its periods, and how many it has.
    fn periods(self) -> (Duration, u32) {
        [
            (Duration::from_mins(1), 60),
            (Duration::from_hours(1), 24),
            (Duration::from_hours(24), 30),
        ][self as usize]
    }

    fn current_start(self, now: Time) -> Time {
        Time::from_seconds(
            now.seconds() - now.seconds().rem_euclid(self.periods().0.as_secs().cast_signed()),
        )
    }

    /// Each of its periods with its start, oldest first.
    pub async fn read(self, store: &Store, now: Time) -> Result<Vec<(Time, Usage)>, StoreError> {
        let (length, count) = self.periods();
        let first = self.current_start(now) - length * (count - 1);
        let mut stored: BTreeMap<_, _> = store.usage(length, first).await?.into_iter().collect();
        let starts = (0..count).map(|number| first + length * number);
        Ok(starts.map(|start| (start, stored.remove(&start).unwrap_or_default())).collect())
    }
}

impl Usage {
    pub(super) fn count(&mut self, call: &Event<'_>) {
        self.calls += 1;
        match call.outcome {
            Outcome::Ok | Outcome::Cancelled => {}
            Outcome::Error | Outcome::Failed => self.failed += 1,
            _ => self.refused += 1,
        }
        let was_served = matches!(call.outcome, Outcome::Ok | Outcome::Error);
        let (method, server) = (call.method.as_deref(), call.server.as_deref());
        if was_served && !matches!(method, Some("subscriptions/listen" | "(open stream)")) {
            *self.durations.entry(step_of(call.duration_us.unwrap_or_default())).or_default() += 1;
        }
        if let (true, Some("tools/call"), Some(tool)) = (was_served, method, &call.name) {
            self.scratch.clear();
            self.scratch.extend([server.unwrap_or_default(), "/", tool]);
            self.tools.add(&self.scratch, 1);
        }
        call.user.iter().for_each(|user| self.users.add(user, 1));
        call.rule
            .iter()
            .filter(|_| call.outcome == Outcome::Limited)
            .for_each(|limit| self.limits.add(limit, 1));
        call.observed.iter().for_each(|rule| self.observed.add(rule, 1));
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.refused += other.refused;
        self.failed += other.failed;
        for (step, count) in &other.durations {
            *self.durations.entry(*step).or_default() += count;
        }
        let theirs = [&other.tools, &other.users, &other.limits, &other.observed];
        for (ours, theirs) in self.names().into_iter().zip(theirs) {
            theirs.0.iter().for_each(|(name, count)| ours.add(name, *count));
        }
    }

    /// The time within which this share of the served calls ended, to about a tenth.
    pub fn latency(&self, share: f64) -> Option<Duration> {
        let mut left = (self.durations.values().sum::<u64>() as f64 * share).ceil() as u64;
        let (step, _) = self.durations.iter().find(|(_, count)| {
            left = left.saturating_sub(**count);
            left == 0
        })?;
        Duration::try_from_secs_f64(2_f64.powf(f64::from(*step) / 4.0) / 1e6).ok()
    }

    /// Adds these to the periods that `now` is in. None outlives the trail's `max_age`.
    pub(super) async fn store(
        &self,
        store: &Store,
        now: Time,
        max_age: Duration,
    ) -> Result<(), StoreError> {
        let periods = Window::ALL.map(|window| {
            let ((length, count), start) = (window.periods(), window.current_start(now));
            (length, start, start + (length * count).min(length + max_age))
        });
        let add = |stored: &mut Self| {
            stored.add(self);
            stored.trim();
        };
        store.add_usage(&periods, add).await
    }

    pub(super) fn trim(&mut self) {
        for names in self.names().into_iter().filter(|names| names.0.len() > MAX_NAMES) {
            names.0 = names
                .top(MAX_NAMES)
                .into_iter()
                .map(|(name, count)| (name.to_owned(), count))
                .collect();
        }
    }

    fn names(&mut self) -> [&mut Counts; 4] {
        [&mut self.tools, &mut self.users, &mut self.limits, &mut self.observed]
    }
}

/// Four steps to each doubling.
fn step_of(microseconds: u64) -> u32 {
    ((microseconds as f32).log2() * 4.0).round() as u32
}

impl Counts {
    fn add(&mut self, name: &str, count: u64) {
        match self.0.get_mut(name) {
            Some(sum) => *sum += count,
            None => _ = self.0.insert(name.to_owned(), count),
        }
    }

    pub fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// The largest first.
    pub fn top(&self, limit: usize) -> Vec<(&str, u64)> {
        let mut all: Vec<_> = self.0.iter().map(|(name, count)| (name.as_str(), *count)).collect();
        all.sort_unstable_by_key(|(name, count)| (std::cmp::Reverse(*count), *name));
        all.truncate(limit);
        all
    }
}
