//! How many hosts have each domain, so that a machine's pass need not ask them all.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use parking_lot::Mutex;
use uuid::Uuid;

/// The census counts the snapshots that have a domain. A session keeps it current under the lock of its own.
#[derive(Default)]
pub(super) struct Census(Mutex<HashMap<Uuid, u32>>);

impl Census {
    pub(super) fn count(&self, uuid: Uuid) -> u32 {
        self.0.lock().get(&uuid).copied().unwrap_or(0)
    }

    pub(super) fn add(&self, uuid: Uuid) {
        *self.0.lock().entry(uuid).or_default() += 1;
    }

    pub(super) fn remove(&self, uuid: Uuid) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(uuid) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
