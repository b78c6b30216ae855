use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use governor::clock::FakeRelativeClock;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{concurrent::Slots, quota::period_end, rate::Rate};
use crate::config::{Budget, Period};

fn rate(
    per_minute: u32,
    burst: u32,
    max_keys: usize,
) -> (Rate<FakeRelativeClock>, FakeRelativeClock) {
    let (clock, burst) = (FakeRelativeClock::default(), NonZeroU32::new(burst).unwrap());
    (
        Rate::with_clock(Budget::new(per_minute, Period::Minute), burst, max_keys, clock.clone()),
        clock,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The table is tiny, so keys keep moving between it and the spare cells.
    #[test]
    fn no_key_gets_more_than_its_rate_in_any_window(
        per_minute in 1..120_u32,
        burst in 1..5_u32,
        steps in prop::collection::vec((0..3000_u64, prop::collection::vec(0..60_u8, 0..80), any::<bool>()), 1..30),
    ) {
        let (rate, clock) = rate(per_minute, burst, 16);
        let (mut now, mut admitted) = (0, HashMap::<u8, Vec<u64>>::new());
        for (wait, keys, sweep) in steps {
            clock.advance(Duration::from_millis(wait));
            now += wait;
            if sweep {
                rate.sweep();
            }
            for key in keys.into_iter().filter(|key| rate.take(key).is_ok()) {
                admitted.entry(key).or_default().push(now);
            }
        }
        for times in admitted.values() {
            for (first, start) in times.iter().enumerate() {
                for (more, end) in times[first..].iter().enumerate() {
                    prop_assert!((more as u64) < u64::from(burst) + (end - start) * u64::from(per_minute) / 60_000);
                }
            }
        }
    }

    #[test]
    fn racing_threads_share_exactly_the_burst_and_waiting_as_told_works(per_minute in 1..1000_u32, burst in 1..50_u32) {
        let (rate, clock) = rate(per_minute, burst, 1000);
        let race = || (0..50).filter(|_| rate.take("key").is_ok()).count();
        let admitted: usize = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(race)).map(|thread| thread.join().unwrap())).iter().sum();
        prop_assert_eq!(admitted, burst as usize);
        clock.advance(rate.take("key").unwrap_err());
        prop_assert_eq!((rate.take("key"), rate.take("key").is_ok()), (Ok(0), false));
    }

    #[test]
    fn a_slot_is_given_exactly_while_one_is_free(count in 1..4_u32, steps in prop::collection::vec((any::<bool>(), "[ab]"), 0..40)) {
        let (slots, mut held) = (Slots::default(), HashMap::<String, Vec<_>>::new());
        for (begins, key) in steps {
            let held = held.entry(key.clone()).or_default();
            if begins {
                let slot = slots.take(&key, count);
                prop_assert_eq!(slot.is_some(), held.len() < count as usize);
                held.extend(slot);
            } else {
                held.pop();
            }
        }
    }
}

#[test]
fn a_million_keys_take_bounded_memory_and_reset_nobody() {
    let (rate, clock) = rate(1, 2, 16_000);
    assert_eq!(
        (rate.take("throttled"), rate.take("throttled"), rate.take("halfway")),
        (Ok(1), Ok(0), Ok(1))
    );
    (0..1_000_000).for_each(|key| _ = rate.take(key));
    assert_eq!(rate.tracked_keys(), 16_000);
    assert_eq!((rate.take("throttled").is_ok(), rate.take("halfway")), (false, Ok(0)));
    clock.advance(Duration::from_mins(2));
    rate.sweep();
    assert_eq!((rate.tracked_keys(), rate.take("newcomer")), (0, Ok(1)));
}

#[test]
fn periods_follow_the_utc_calendar() {
    for (period, now, end) in [
        (Period::Month, "2028-02-29T23:59:59Z", "2028-03-01T00:00:00Z"),
        (Period::Month, "2027-12-01T00:00:00Z", "2028-01-01T00:00:00Z"),
        (Period::Day, "2027-01-31T23:30:00-02:00", "2027-02-02T00:00:00Z"),
        (Period::Hour, "2027-01-31T10:00:00Z", "2027-01-31T11:00:00Z"),
    ] {
        assert_eq!(period_end(period, now.parse().unwrap()), end.parse().unwrap());
    }
}
