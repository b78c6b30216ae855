//! Calls in progress. A key is in the table only while it has one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Slots(Arc<Mutex<HashMap<Arc<str>, u32>>>);

/// Freed when dropped, so however the call ends.
pub struct Slot {
    slots: Slots,
    key: Arc<str>,
}

impl Slots {
    pub fn taken(&self, key: &str) -> u32 {
        self.0.lock().get(key).copied().unwrap_or_default()
    }

    /// Takes one of `key`'s `count` slots, and says how many are left.
    pub fn take(&self, key: &str, count: u32) -> Option<(Slot, u32)> {
        let key = Arc::<str>::from(key);
        let mut table = self.0.lock();
        let taken = table.entry(key.clone()).or_default();
        let left = count.checked_sub(*taken + 1)?;
        *taken += 1;
        Some((Slot { slots: self.clone(), key }, left))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut table = self.slots.0.lock();
        match table.get_mut(&self.key) {
            Some(taken) if *taken > 1 => *taken -= 1,
            _ => _ = table.remove(&self.key),
        }
    }
}
