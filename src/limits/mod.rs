//! Budgets. No key has anything in it that a caller can renew at will: not the token, not a
//! dynamic registration, not a tool's name unless the server lists it.

mod concurrent;
mod quota;
mod rate;

use std::{
    collections::HashMap,
    fmt::Write,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

pub use concurrent::{Slot, Slots};
pub use quota::Quotas;
use quota::{Kept, Spent, period_end};
pub use rate::Rate;

use crate::{
    config::{Allowance, Budget, Limit, Per},
    model::{Actor, ClientKind, TargetKind, Time, text},
    store::StoreError,
};

const MAX_KEYS_PER_RATE: usize = 1_000_000;
/// How many limits the `RateLimit` headers report at most.
const MAX_REPORTED: usize = 8;

/// Makes one meter for each limit, however many servers share it.
#[derive(Default)]
pub struct Meters {
    made: Vec<Arc<Meter>>,
    by_address: HashMap<usize, usize>,
    identities: HashMap<String, usize>,
}

impl Meters {
    pub fn meter(&mut self, limit: &Arc<Limit>) -> Arc<Meter> {
        let position = *self.by_address.entry(Arc::as_ptr(limit).addr()).or_insert(self.made.len());
        if position == self.made.len() {
            let identity = identity(limit);
            let twins = self.identities.entry(identity.clone()).or_default();
            *twins += 1;
            self.made.push(Arc::new(Meter::new(limit.clone(), format!("{identity}#{twins}"))));
        }
        self.made[position].clone()
    }

    pub fn sweep(&self) {
        for meter in &self.made {
            if let Counter::Rate(rate) = &meter.counter {
                rate.sweep();
            }
        }
    }
}

/// Under which name the store counts a quota. It outlasts a change of the amount, the mode or the
/// line, and for a named limit of the selector too. This is a stored format.
fn identity(limit: &Limit) -> String {
    let (clause, selector) = (&limit.clause, &limit.clause.selector);
    let period = match limit.allowance {
        Allowance::Quota(budget) => budget.period.noun(),
        _ => "",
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
    counter: Counter,
    /// Its item in `RateLimit-Policy`.
    policy: String,
}

enum Counter {
    Rate(Rate),
    Quota { budget: Budget, identity: String },
    Concurrent { slots: Slots, count: u32 },
}

/// What the keys of a call's budgets are made from.
pub struct Charge<'a> {
    pub actor: &'a Actor,
    pub server: &'a str,
    pub address: IpAddr,
    /// The tool, if the server lists it. Everything else shares one budget.
    pub tool: Option<&'a str>,
    /// False for a later round trip of a call that has paid.
    pub pays_quota: bool,
    pub now: Time,
}

/// The outcome of charging a call.
#[derive(Default)]
pub struct Receipt {
    /// The limit that refused the call, and how long to wait.
    pub refusal: Option<(Arc<Limit>, Duration)>,
    /// The limits in `observe` mode that would have refused it.
    pub observed: Vec<String>,
    /// The `RateLimit-Policy` and `RateLimit` headers (draft-ietf-httpapi-ratelimit-headers).
    pub policies: String,
    pub readings: String,
    reported: usize,
    slots: Vec<Slot>,
    kept: Vec<Kept>,
}

impl Receipt {
    /// For a call that never reached its server.
    pub fn refund_quota(&mut self) {
        self.kept.drain(..).for_each(Kept::refund);
    }

    fn report(&mut self, meter: &Meter, left: i64, reset: Option<Duration>) {
        if self.reported > 0 {
            self.policies.push_str(", ");
            self.readings.push_str(", ");
        }
        self.reported += 1;
        self.policies.push_str(&meter.policy);
        self.readings.extend([
            "\"",
            &meter.limit.clause.name,
            "\";r=",
            itoa::Buffer::new().format(left),
        ]);
        if let Some(reset) = reset {
            self.readings.extend([";t=", itoa::Buffer::new().format(text::whole_seconds(reset))]);
        }
    }
}

/// Charges `meters` in order, until one refuses. A refused call holds no slot and spends no quota.
pub async fn charge(
    meters: impl Iterator<Item = &Arc<Meter>>,
    quotas: &Quotas,
    charge: &Charge<'_>,
) -> Result<Receipt, StoreError> {
    let mut receipt = Receipt { readings: String::with_capacity(48), ..Receipt::default() };
    let mut spent: Vec<Spent> = Vec::new();
    let mut key = String::with_capacity(96);
    for meter in meters {
        meter.write_key(&mut key, charge);
        // What is left if the call fits, and when there will be more.
        let (left, reset) = match &meter.counter {
            Counter::Rate(rate) => match rate.take(&key) {
                Ok(left) => (Some(left.into()), Some(rate.interval)),
                Err(wait) => (None, Some(wait)),
            },
            Counter::Quota { .. } if !charge.pays_quota => continue,
            Counter::Quota { budget, .. } => {
                let (taken, left) = quotas.take(&key, *budget, charge.now).await?.unzip();
                spent.extend(taken);
                (left, Some(period_end(budget.period, charge.now).since(charge.now)))
            }
            Counter::Concurrent { slots, count } => {
                let (slot, left) = slots.take(&key, *count).unzip();
                receipt.slots.extend(slot);
                (left.map(i64::from), None)
            }
        };
        match (left, meter.limit.clause.is_enforced()) {
            (Some(left), true) if receipt.reported < MAX_REPORTED => {
                receipt.report(meter, left, reset)
            }
            (Some(_), _) => {}
            (None, false) => receipt.observed.push(meter.limit.clause.name.clone()),
            (None, true) => {
                let wait = reset.unwrap_or_default().max(Duration::from_secs(1));
                let refusal = Some((meter.limit.clone(), wait));
                let mut refused =
                    Receipt { refusal, observed: receipt.observed, ..Receipt::default() };
                refused.report(meter, 0, Some(wait));
                return Ok(refused);
            }
        }
    }
    receipt.kept = spent.into_iter().map(Spent::keep).collect();
    Ok(receipt)
}

impl Meter {
    fn new(limit: Arc<Limit>, identity: String) -> Self {
        let window =
            |budget: Budget| format!("q={};w={}", budget.count, budget.period.duration().as_secs());
        let (counter, parameters) = match limit.allowance {
            Allowance::Rate { budget, burst } => {
                (Counter::Rate(Rate::new(budget, burst, MAX_KEYS_PER_RATE)), window(budget))
            }
            Allowance::Quota(budget) => (Counter::Quota { budget, identity }, window(budget)),
            Allowance::Concurrent(count) => (
                Counter::Concurrent { slots: Slots::default(), count: count.get() },
                format!(r#"q={count};qu="concurrent-requests""#),
            ),
        };
        Self { policy: format!(r#""{}";{parameters}"#, limit.clause.name), counter, limit }
    }

    pub fn is_quota(&self) -> bool {
        matches!(self.counter, Counter::Quota { .. })
    }

    pub fn is_per_tool(&self) -> bool {
        self.limit.per.contains(&Per::Tool)
    }

    fn write_key(&self, key: &mut String, charge: &Charge<'_>) {
        let Actor { principal, client_id, client_kind } = charge.actor;
        key.clear();
        if let Counter::Quota { identity, .. } = &self.counter {
            key.push_str(identity);
        }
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

/// What counts as one address: an IPv6 host has a whole /64 to choose from.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests;
