//! One counter for each limit, and the keys that it counts by.

use std::{collections::HashMap, fmt::Write, sync::Arc};

use super::{Charge, Rate, Slots, network_of};
use crate::{
    config::{Allowance, Budget, Limit, Per},
    model::{Actor, ClientKind, TargetKind},
};

const MAX_KEYS_PER_RATE: usize = 1_000_000;

/// Makes one meter for each limit, however many servers share it.
#[derive(Default)]
pub struct Meters {
    by_identity: HashMap<String, Arc<Meter>>,
    by_address: HashMap<usize, Arc<Meter>>,
    twins: HashMap<String, usize>,
}

impl Meters {
    /// What has been spent at the same limit among `earlier` stays spent.
    pub fn meter(&mut self, limit: &Arc<Limit>, earlier: Option<&Self>) -> Arc<Meter> {
        let make = || {
            let identity = identity(limit);
            let twins = self.twins.entry(identity.clone()).or_default();
            *twins += 1;
            let identity = format!("{identity}#{twins}");
            let earlier = earlier.and_then(|earlier| earlier.by_identity.get(&identity));
            let meter =
                Meter::new(limit.clone(), identity.clone(), earlier.map(|meter| &meter.counter));
            self.by_identity.entry(identity).or_insert(Arc::new(meter)).clone()
        };
        self.by_address.entry(Arc::as_ptr(limit).addr()).or_insert_with(make).clone()
    }

    pub fn sweep(&self) {
        for meter in self.by_identity.values() {
            if let Counter::Rate(rate) = &meter.counter {
                rate.sweep();
            }
        }
    }
}

/// Under which name a limit is counted. It outlasts a change of the amount, the mode or the
/// line, and for a named limit of the selector too. This is a stored format.
fn identity(limit: &Limit) -> String {
    let (clause, selector) = (&limit.clause, &limit.clause.selector);
    let period = match limit.allowance {
        Allowance::Quota(budget) => budget.period.noun(),
        Allowance::Rate { .. } => "rate",
        Allowance::Concurrent(_) => "concurrent",
    };
    let what = match clause.is_named {
        true => serde_json::json!(clause.name),
        false => serde_json::json!([
            TargetKind::ALL.map(|kind| selector.names.of(kind).written()),
            selector.names.except().written(),
            selector.methods.written(),
            [selector.who.to_string(), selector.unless.to_string()],
        ]),
    };
    let per: Vec<_> = limit.per.iter().map(Per::noun).collect();
    serde_json::json!([clause.server, what, period, per]).to_string()
}

pub struct Meter {
    pub limit: Arc<Limit>,
    pub(super) identity: String,
    pub(super) counter: Counter,
    /// Its item in `RateLimit-Policy`.
    pub(super) policy: String,
}

pub(super) enum Counter {
    Rate(Arc<Rate>),
    Quota(Budget),
    Concurrent { slots: Slots, count: u32 },
}

impl Meter {
    fn new(limit: Arc<Limit>, identity: String, earlier: Option<&Counter>) -> Self {
        let window =
            |budget: Budget| format!("q={};w={}", budget.count, budget.period.duration().as_secs());
        let (counter, parameters) = match limit.allowance {
            Allowance::Rate { budget, burst } => {
                let new = Rate::new(budget, burst, MAX_KEYS_PER_RATE);
                let rate = match earlier {
                    Some(Counter::Rate(old))
                        if (old.interval, old.burst) == (new.interval, burst) =>
                    {
                        old.clone()
                    }
                    Some(Counter::Rate(old)) => Arc::new(new.inherit(old)),
                    _ => Arc::new(new),
                };
                (Counter::Rate(rate), window(budget))
            }
            Allowance::Quota(budget) => (Counter::Quota(budget), window(budget)),
            Allowance::Concurrent(count) => {
                let slots = match earlier {
                    Some(Counter::Concurrent { slots, .. }) => slots.clone(),
                    _ => Slots::default(),
                };
                (
                    Counter::Concurrent { slots, count: count.get() },
                    format!(r#"q={count};qu="concurrent-requests""#),
                )
            }
        };
        Self {
            policy: format!(r#""{}";{parameters}"#, limit.clause.name),
            identity,
            counter,
            limit,
        }
    }

    pub fn is_quota(&self) -> bool {
        matches!(self.counter, Counter::Quota(_))
    }

    pub fn is_per_tool(&self) -> bool {
        self.limit.per.contains(&Per::Tool)
    }

    /// Adds the key of the call's budget to `key`.
    pub(super) fn write_key(&self, key: &mut String, charge: &Charge<'_>) {
        let Actor { principal, client_id, client_kind } = charge.actor;
        for per in &self.limit.per {
            key.push('\n');
            match per {
                Per::User => key.push_str(principal.key()),
                Per::Ip => _ = write!(key, "{}", network_of(charge.address)),
                Per::Claim(name) => {
                    _ = principal
                        .user()
                        .and_then(|user| user.claims.get(name))
                        .map(|value| write!(key, "{value}"))
                }
                // Anyone can register again, and one host can publish any number of documents.
                Per::Client
                    if matches!(client_kind, ClientKind::Registered | ClientKind::Personal) =>
                {
                    key.extend([" ", principal.key()])
                }
                Per::Client => {
                    key.push_str(client_kind.document_host(client_id).unwrap_or(client_id))
                }
                // A bundle's limit, for which two members' tools of one name are two tools.
                Per::Tool
                    if self
                        .limit
                        .clause
                        .server
                        .as_ref()
                        .is_some_and(|own| own != charge.server) =>
                {
                    key.extend([charge.server, " ", charge.tool.unwrap_or_default()])
                }
                Per::Tool => key.push_str(charge.tool.unwrap_or_default()),
                Per::Server => key.push_str(charge.server),
            }
        }
    }
}
