//! A host's snapshot, and what is known to be out of date in it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use uuid::Uuid;

use super::census::Census;
use super::notice::Notice;
use super::survey::{Depth, Storage, is_counted};
use crate::hypervisor::Hypervisor;
use crate::model::{Domain, Inventory, Link, Pool};

/// The state is the part of a session that its supervisor, its jobs and the host's events change under one lock.
pub(super) struct State {
    /// The link holds the snapshot for as long as the host is up.
    link: Link,
    census: Arc<Census>,
    pub connection: Option<Arc<dyn Hypervisor>>,
    /// These domains are to be read again.
    pub stale: BTreeSet<Uuid>,
    pub storage_is_stale: bool,
    /// Volumes come and go with no event, so after work on a domain the next resync lists them.
    volumes_may_differ: bool,
    /// This counts the jobs that run on each domain.
    pub busy: BTreeMap<Uuid, usize>,
    /// A job has worked on these domains since the running survey began, so the job's own reading is the newer.
    overtaken: BTreeSet<Uuid>,
}

impl State {
    pub(super) fn new(census: Arc<Census>) -> Self {
        Self {
            link: Link::Connecting,
            census,
            connection: None,
            stale: BTreeSet::new(),
            storage_is_stale: false,
            volumes_may_differ: false,
            busy: BTreeMap::new(),
            overtaken: BTreeSet::new(),
        }
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }

    pub(super) fn set_link(&mut self, link: Link) {
        self.census.replace_link(&self.link, &link);
        self.link = link;
    }

    /// Takes a new connection, and what its first survey found.
    pub(super) fn go_up(&mut self, connection: Arc<dyn Hypervisor>, mut inventory: Inventory) {
        // The host never went down, so what no survey reads still holds.
        if let Some(earlier) = self.link.inventory()
            && earlier.facts.uuid == inventory.facts.uuid
        {
            inventory.transfers.clone_from(&earlier.transfers);
            inventory.departed.clone_from(&earlier.departed);
        }
        // Jobs on the old connection may have overtaken the first survey.
        self.stale.append(&mut self.overtaken);
        self.set_link(Link::Up(Arc::new(inventory)));
        self.connection = Some(connection);
    }

    pub(super) fn add_job(&mut self, uuid: Uuid) {
        *self.busy.entry(uuid).or_default() += 1;
        self.overtaken.insert(uuid);
    }

    pub(super) fn remove_job(&mut self, uuid: Uuid) {
        self.volumes_may_differ = true;
        if let Some(jobs) = self.busy.get_mut(&uuid) {
            *jobs -= 1;
            if *jobs == 0 {
                self.busy.remove(&uuid);
            }
        }
    }

    /// Returns what a survey that begins now has to read, and no longer counts that as stale.
    pub(super) fn begin_survey(&mut self, depth: Depth) -> StaleParts {
        if !self.stale.is_empty() {
            self.volumes_may_differ = true;
        }
        let volumes_are_due = match depth {
            Depth::Stale => false,
            Depth::Resync => self.volumes_may_differ,
            Depth::Refresh => true,
        };
        if volumes_are_due {
            self.volumes_may_differ = false;
        }
        let storage_was_stale = mem::take(&mut self.storage_is_stale);

        // A domain that a job works on stays stale, since the job reads it when it ends.
        self.overtaken = self.busy.keys().copied().collect();
        let (busy, idle) = mem::take(&mut self.stale).into_iter().partition(|uuid| self.busy.contains_key(uuid));
        self.stale = busy;
        StaleParts { domains: idle, storage: storage_was_stale || volumes_are_due }
    }

    /// Returns whether a domain is stale, and no job is going to read it.
    pub(super) fn has_idle_stale_domain(&self) -> bool {
        self.stale.iter().any(|uuid| !self.busy.contains_key(uuid))
    }

    /// Changes the snapshot if the host is up and `condition` holds, and returns whether it did. The condition spares
    /// a copy of the snapshot, which its readers share. Domains come and go only through [`Self::record_domain`].
    pub(super) fn update_if(
        &mut self,
        condition: impl FnOnce(&Inventory) -> bool,
        change: impl FnOnce(&mut Inventory),
    ) -> bool {
        let Link::Up(inventory) = &mut self.link else { return false };
        if !condition(inventory) {
            return false;
        }
        change(Arc::make_mut(inventory));
        true
    }

    /// Records the domains that a survey read, and returns a notice for each that changed.
    pub(super) fn record_surveyed_domains(&mut self, domains: BTreeMap<Uuid, Option<Domain>>) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (uuid, domain) in domains {
            if self.overtaken.contains(&uuid) {
                self.stale.insert(uuid);
            } else if self.record_domain(uuid, domain) {
                notices.push(Notice::Domain(uuid));
            }
        }
        notices
    }

    /// Records a domain, or that it does not exist, and returns whether that changed the snapshot.
    pub(super) fn record_domain(&mut self, uuid: Uuid, mut domain: Option<Domain>) -> bool {
        let Link::Up(inventory) = &mut self.link else { return false };
        let earlier = inventory.domains.get(&uuid).map(Arc::as_ref);
        if let Some(domain) = &mut domain
            && let Some(earlier) = earlier
        {
            domain.complete_from(earlier);
        }
        if domain.as_ref() == earlier {
            return false;
        }
        let domains = &mut Arc::make_mut(inventory).domains;
        let replaced = match domain {
            Some(domain) => {
                self.census.add(uuid, &domain);
                domains.insert(uuid, Arc::new(domain))
            }
            None => domains.remove(&uuid),
        };
        if let Some(replaced) = replaced {
            self.census.remove(uuid, &replaced);
        }
        true
    }

    /// Records the pools and networks that a survey read, and returns a notice for each part that changed.
    pub(super) fn record_storage(&mut self, found: &Storage) -> Vec<Notice> {
        let Link::Up(known) = &mut self.link else { return Vec::new() };
        // A disk is counted only once its pool is active, and under that pool's name.
        if has_newly_active_pool(known, found) {
            let counted = known.domains.iter().filter(|(_, domain)| is_counted(domain));
            self.stale.extend(counted.map(|(uuid, _)| *uuid));
        }
        // A network that stopped has unplugged its guests.
        if known.networks != found.networks {
            let machines = known.domains.iter().filter(|(_, domain)| domain.owner.is_some());
            self.stale.extend(machines.map(|(uuid, _)| *uuid));
        }
        let notices = storage_changes(known, found);
        if !notices.is_empty() || known.pools != found.pools {
            put_storage(Arc::make_mut(known), found);
        }
        notices
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.set_link(Link::Connecting);
    }
}

/// These are the parts of a snapshot that a survey has to read again.
pub(super) struct StaleParts {
    pub domains: BTreeSet<Uuid>,
    pub storage: bool,
}

fn has_newly_active_pool(known: &Inventory, found: &Storage) -> bool {
    found.pools.iter().any(|(name, pool)| {
        let is_active = pool.as_ref().is_some_and(|pool| pool.active);
        let was_active = known.pool(name).is_some_and(|pool| pool.active);
        is_active && !was_active
    })
}

fn have_pools_changed(known: &Inventory, found: &Storage) -> bool {
    let has_changed = |(known, found): (&Option<Pool>, &Option<Pool>)| match (known, found) {
        (Some(known), Some(found)) => !is_alike(known, found),
        _ => known != found,
    };
    !known.pools.keys().eq(found.pools.keys()) || known.pools.values().zip(found.pools.values()).any(has_changed)
}

/// Guests write all the time, and each notice has every waiting machine judged again. So free space that shrinks is
/// news only when it passes a step, which is under 1% of it. Any gain is news, since a machine may now fit.
fn is_alike(known: &Pool, found: &Pool) -> bool {
    let step = (known.available.0 / 256).max(1).next_power_of_two();
    let is_on_same_step = found.available <= known.available && found.available.0 / step == known.available.0 / step;
    is_on_same_step && *found == Pool { available: found.available, ..known.clone() }
}

fn storage_changes(known: &Inventory, found: &Storage) -> Vec<Notice> {
    let mut notices = Vec::new();
    if have_pools_changed(known, found)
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
    notices
}

/// Replaces the inventory's pools, networks and images with those that were found.
pub(super) fn put_storage(inventory: &mut Inventory, found: &Storage) {
    // What was checked of a pool does not hold once it is on another folder.
    for (name, pool) in &found.pools {
        let old_folder = inventory.pool(name).map(|known| &known.path);
        let new_folder = pool.as_ref().map(|pool| &pool.path);
        if old_folder != new_folder {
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
