//! Budgets. No key has anything in it that a caller can renew at will: not the token, not a
//! dynamic registration, not a tool's name unless the server lists it.

mod concurrent;
mod meter;
mod quota;
mod rate;
mod shared;

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

pub use concurrent::{Slot, Slots};
use meter::Counter;
pub use meter::{Meter, Meters};
pub use quota::Quotas;
use quota::{Kept, Spent, period_end};
pub use rate::Rate;
use shared::{Draw, Mode};
pub use shared::{Redis, SharedRates};

use crate::{
    config::Limit,
    model::{Actor, Digest, Time, text},
    store::StoreError,
};

/// How many limits the `RateLimit` headers report at most.
const MAX_REPORTED: usize = 8;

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

/// What one meter says of a call.
struct Reading<'a> {
    meter: &'a Meter,
    /// What is left, if the call fits.
    left: Option<i64>,
    /// When there will be more.
    reset: Option<Duration>,
}

impl<'a> Reading<'a> {
    fn of_rate(meter: &'a Meter, rate: &Rate, taken: Result<u32, Duration>) -> Self {
        Self { meter, left: taken.ok().map(i64::from), reset: taken.err().or(Some(rate.interval)) }
    }

    fn refuses(&self) -> bool {
        self.left.is_none() && self.meter.limit.clause.is_enforced()
    }
}

/// Charges `meters` in order, until one refuses. A refused call holds no slot and spends no quota.
pub async fn charge(
    meters: impl Iterator<Item = &Arc<Meter>>,
    quotas: &Quotas,
    shared: Option<&SharedRates>,
    charge: &Charge<'_>,
) -> Result<Receipt, StoreError> {
    let shared = shared.filter(|shared| shared.is_up());
    let (mut readings, mut spent, mut slots) = (Vec::with_capacity(4), Vec::new(), Vec::new());
    let mut key = String::with_capacity(96);
    for meter in meters {
        key.clear();
        if meter.is_quota() {
            key.push_str(&meter.identity);
        }
        meter.write_key(&mut key, charge);
        let reading = match &meter.counter {
            // Slots and quota can be given back, so they go first and all rates after them at once.
            Counter::Rate(rate) if shared.is_some() => Reading::of_rate(meter, rate, Ok(0)),
            Counter::Rate(rate) => Reading::of_rate(meter, rate, rate.take(&key)),
            Counter::Quota(_) if !charge.pays_quota => continue,
            Counter::Quota(budget) => {
                let (taken, left) = quotas.take(&key, *budget, charge.now).await?.unzip();
                spent.extend(taken);
                let reset = period_end(budget.period, charge.now).since(charge.now);
                Reading { meter, left, reset: Some(reset) }
            }
            Counter::Concurrent { slots: table, count } => {
                let (slot, left) = table.take(&key, *count).unzip();
                slots.extend(slot);
                Reading { meter, left: left.map(i64::from), reset: None }
            }
        };
        if readings.push_mut(reading).refuses() {
            break;
        }
    }
    if let Some(shared) = shared {
        Box::pin(draw_rates(shared, &mut readings, charge)).await;
    }

    let mut receipt = Receipt { readings: String::with_capacity(48), ..Receipt::default() };
    for Reading { meter, left, reset } in readings {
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
    (receipt.slots, receipt.kept) = (slots, spent.into_iter().map(Spent::keep).collect());
    Ok(receipt)
}

/// Fills in the readings of the rates from Redis or, if that fails, from this replica's own count.
async fn draw_rates(shared: &SharedRates, readings: &mut [Reading<'_>], charge: &Charge<'_>) {
    let (mut draws, mut places) = (Vec::new(), Vec::new());
    for reading in readings {
        let meter = reading.meter;
        if let Counter::Rate(rate) = &meter.counter {
            let mut key = meter.identity.clone();
            meter.write_key(&mut key, charge);
            let mode = if meter.limit.clause.is_enforced() { Mode::Enforce } else { Mode::Observe };
            draws.push(Draw { rate, key: Digest::of(&key), mode });
            places.push((reading, &**rate, key));
        }
    }
    if draws.is_empty() {
        return;
    }
    let mut answers = shared.take(&draws).await.unwrap_or_default().into_iter();
    for (reading, rate, key) in places {
        let taken =
            answers.next().unwrap_or_else(|| rate.take(&key[reading.meter.identity.len()..]));
        *reading = Reading::of_rate(reading.meter, rate, taken);
        if reading.refuses() {
            break;
        }
    }
}

/// What is left of each budget, and what a full one has. It spends nothing.
pub async fn balances(
    budgets: &[(&Meter, Charge<'_>)],
    quotas: &Quotas,
    shared: Option<&SharedRates>,
) -> Result<Vec<(i64, i64)>, StoreError> {
    let (mut balances, mut draws, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (meter, charge) in budgets {
        let mut whole_key = meter.identity.clone();
        meter.write_key(&mut whole_key, charge);
        let key = &whole_key[meter.identity.len()..];
        balances.push(match &meter.counter {
            Counter::Rate(rate) => {
                draws.push(Draw { rate, key: Digest::of(&whole_key), mode: Mode::Look });
                places.push(balances.len());
                (rate.left(key).into(), rate.burst.get().into())
            }
            Counter::Quota(budget) => {
                (quotas.left(&whole_key, *budget, charge.now).await?, budget.count.get().into())
            }
            Counter::Concurrent { slots, count } => {
                (count.saturating_sub(slots.taken(key)).into(), (*count).into())
            }
        });
    }
    if let Some(shared) = shared.filter(|shared| shared.is_up() && !draws.is_empty()) {
        for (place, left) in places.into_iter().zip(shared.take(&draws).await.unwrap_or_default()) {
            balances[place].0 = left.unwrap_or_default().into();
        }
    }
    Ok(balances)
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
