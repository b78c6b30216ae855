//! Calls in progress. A key is in the table only while it has one.

use std::sync::Arc;

use dashmap::DashMap;

#[derive(Clone, Default)]
pub struct Slots(Arc<DashMap<Arc<str>, u32>>);

/// Freed when dropped, so however the call ends.
pub struct Slot {
    slots: Slots,
    key: Arc<str>,
}

impl Slots {
    pub fn taken(&self, key: &str) -> u32 {
        self.0.get(key).map_or(0, |taken| *taken)
    }

    /// Takes one of `key`'s `count` slots, and says how many are left.
    pub fn take(&self, key: &str, count: u32) -> Option<(Slot, u32)> {
        let key = Arc::<str>::from(key);
        let mut taken = self.0.entry(key.clone()).or_default();
        let left = count.checked_sub(*taken + 1)?;
        *taken += 1;
        Some((Slot { slots: self.clone(), key }, left))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.0.remove_if_mut(&self.key, |_, taken| {
            *taken -= 1;
            *taken == 0
        });
    }
}
