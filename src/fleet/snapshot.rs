//! A host's snapshot, and what is known to be out of date in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::Notice;
use super::survey::Storage;
use crate::hypervisor::Hypervisor;
use crate::model::{Domain, Inventory, Link, Pool};

pub(super) struct State {
    pub link: Link,
    pub connection: Option<Arc<dyn Hypervisor>>,
    /// Domains to read again.
    pub stale: BTreeSet<Uuid>,
    pub storage_is_stale: bool,
    /// Volumes come and go with no event, so after work on a domain the next resync lists them.
    pub volumes_may_differ: bool,
    /// How many jobs run on each domain.
    pub busy: BTreeMap<Uuid, usize>,
    /// Domains that a job has worked on since the running survey began: the job's own reading is the newer.
    pub overtaken: BTreeSet<Uuid>,
}

impl State {
    pub fn new() -> Self {
        Self {
            link: Link::Connecting,
            connection: None,
            stale: BTreeSet::new(),
            storage_is_stale: false,
            volumes_may_differ: false,
            busy: BTreeMap::new(),
            overtaken: BTreeSet::new(),
        }
    }

    /// Whether the host is up and `is_due` holds. Only then is the snapshot, which readers share, copied and changed.
    pub fn amend(&mut self, is_due: impl FnOnce(&Inventory) -> bool, change: impl FnOnce(&mut Inventory)) -> bool {
        let Link::Up(inventory) = &mut self.link else { return false };
        is_due(inventory).then(|| change(Arc::make_mut(inventory))).is_some()
    }

    /// Whether that changed the snapshot.
    pub fn record_domain(&mut self, uuid: Uuid, mut domain: Option<Domain>) -> bool {
        let earlier = self.link.inventory().and_then(|known| known.domains.get(&uuid));
        if let Some((domain, earlier)) = domain.as_mut().zip(earlier) {
            domain.complete_from(earlier);
        }
        let domain = domain.map(Arc::new);
        self.amend(
            |known| known.domains.get(&uuid) != domain.as_ref(),
            |known| match &domain {
                Some(domain) => drop(known.domains.insert(uuid, domain.clone())),
                None => drop(known.domains.remove(&uuid)),
            },
        )
    }

    /// Gives the parts of the snapshot that changed.
    pub fn record_storage(&mut self, found: &Storage) -> Vec<Notice> {
        let Some(known) = self.link.inventory() else { return Vec::new() };
        let mut notices = Vec::new();
        if known.pools != found.pools
            || known.unreadable_pools != found.unreadable_pools
            || known.networks != found.networks
            || known.unreadable_networks != found.unreadable_networks
            || known.log_pool_failure != found.log_pool_failure
        {
            notices.push(Notice::PoolsOrNetworks);
        }
        if known.images != found.images || known.unreadable_pools != found.unreadable_pools {
            notices.push(Notice::Images);
        }
        if known.volume_owners != found.volume_owners {
            notices.push(Notice::Volumes);
        }
        let is_active = |pool: &Option<Pool>| pool.as_ref().is_some_and(|pool| pool.active);
        if found.pools.iter().any(|(name, pool)| is_active(pool) && !known.pools.get(name).is_some_and(is_active)) {
            // A disk is counted only once its pool is active, and under that pool's name.
            let counted = known.domains.iter().filter(|(_, domain)| domain.takes_room() || domain.owner.is_some());
            self.stale.extend(counted.map(|(uuid, _)| *uuid));
        }
        if known.networks != found.networks {
            // A network that stopped has unplugged its guests.
            let machines = known.domains.iter().filter(|(_, domain)| domain.owner.is_some());
            self.stale.extend(machines.map(|(uuid, _)| *uuid));
        }
        self.amend(|_| !notices.is_empty(), |known| put_storage(known, found));
        notices
    }
}

pub(super) fn put_storage(inventory: &mut Inventory, found: &Storage) {
    // What was checked of a pool does not hold once it is on another folder.
    for (name, pool) in &found.pools {
        if inventory.pool(name).map(|known| &known.path) != pool.as_ref().map(|pool| &pool.path) {
            inventory.sharing.remove(name);
        }
    }
    inventory.pools.clone_from(&found.pools);
    inventory.unreadable_pools.clone_from(&found.unreadable_pools);
    inventory.networks.clone_from(&found.networks);
    inventory.unreadable_networks.clone_from(&found.unreadable_networks);
    inventory.log_pool_failure.clone_from(&found.log_pool_failure);
    inventory.images.clone_from(&found.images);
    inventory.copy_lengths.clone_from(&found.copy_lengths);
    inventory.volume_owners.clone_from(&found.volume_owners);
}
