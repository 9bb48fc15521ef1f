//! The free space in the pools of a domain that a disk error has paused.

use std::collections::BTreeMap;

use crate::api::latest::LibvirtMachine;
use crate::model::{Bytes, Domain, Inventory, StopCause};

/// With less than this, a resumed guest is paused again at once.
const ROOM_TO_RESUME: Bytes = Bytes::mib(32);

/// The least free space that each pool has had since the disk error.
#[derive(Clone, Debug, Default)]
pub(crate) struct FreeSpaceWatch(BTreeMap<String, Bytes>);

impl FreeSpaceWatch {
    pub(super) fn observe(&mut self, machine: &LibvirtMachine, domain: Option<&Domain>, inventory: &Inventory) {
        let Some(domain) = domain.filter(|domain| domain.cause == Some(StopCause::DiskError)) else {
            return self.clear();
        };
        let bound_pools = machine.resolved().into_iter().flat_map(|resolved| resolved.disks()).map(|disk| &disk.pool);
        let actual_pools = domain.disks.iter().map(|disk| &disk.pool);
        for name in bound_pools.chain(actual_pools) {
            if let Some(pool) = inventory.pool(name) {
                let least = self.0.entry(name.clone()).or_insert(pool.free());
                *least = pool.free().min(*least);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Names a pool in which the guest still could not write.
    pub(crate) fn full_pool(&self, inventory: &Inventory) -> Option<&str> {
        for (name, least_free) in &self.0 {
            let Some(pool) = inventory.pool(name) else { continue };
            // A file system that keeps nothing for root takes writes again as soon as room is made.
            let has_gained_room = pool.free() >= *least_free + ROOM_TO_RESUME;
            if pool.available < ROOM_TO_RESUME && !has_gained_room {
                return Some(name);
            }
        }
        None
    }
}
