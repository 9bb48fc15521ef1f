//! What this process remembers of each machine. Others may read two facts of it, and only its controller writes.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

use crate::lifecycle::Progress;
use crate::model::Key;

/// Each machine's progress. The values are boxed, since a hash map can be half empty.
#[derive(Default)]
pub struct MachineMemory(Mutex<HashMap<Key, Box<Progress>>>);

impl MachineMemory {
    pub fn avoided_hosts(&self, machine: &Key) -> Vec<String> {
        self.0.lock().get(machine).map(|progress| progress.avoided_hosts.names()).unwrap_or_default()
    }

    pub fn placed_at(&self, machine: &Key) -> Option<Instant> {
        self.0.lock().get(machine)?.milestones.placed_at
    }

    /// Runs `change` under the lock, on a fresh record if there is none.
    pub(super) fn update_or_create<T>(&self, machine: &Key, change: impl FnOnce(&mut Progress) -> T) -> T {
        change(self.0.lock().entry(machine.clone()).or_default())
    }

    /// Runs `change` under the lock, if there is a record.
    pub(super) fn update(&self, machine: &Key, change: impl FnOnce(&mut Progress)) {
        if let Some(progress) = self.0.lock().get_mut(machine) {
            change(progress);
        }
    }

    pub(super) fn forget(&self, machine: &Key) {
        self.0.lock().remove(machine);
    }
}
