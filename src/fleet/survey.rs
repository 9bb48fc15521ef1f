//! Reading as much of a host as was asked for, in as few calls as that takes.
//!
//! A part that the host refuses to give is named in the findings, and the rest is still read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::config::HostConfig;
use super::domains::read_domains;
use super::logs;
use super::shared::Permit;
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor, StoppedPools};
use crate::model::{
    Bytes, Domain, Image, Inventory, LOG_POOL, Network, Pool, PoolKind, VolumeRef, is_copy, volume_owner,
};

/// Plugging in a vCPU or growing a disk sends no event, so each domain is read again once in this many resyncs.
const REREAD_EVERY: u128 = 11;
/// Domains are cheaper to read together, but events wait meanwhile. So they take turns in groups of about this size.
const REREAD_TOGETHER: usize = 16;
/// Up to this many domains are cheaper to look up than to list.
const FEW_DOMAINS: usize = 2;

/// The depth says how much a survey reads. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// The survey reads only what events named.
    Stale,
    /// It also reads every domain's state, in bulk: autostart changes with no event, and events can be lost.
    Resync,
    /// It also has libvirt look at its pools' folders again, for free space and files copied in by hand.
    Refresh,
}

/// A request has all that a survey needs, so that the survey can run on a thread without the session.
pub(super) struct Request {
    pub depth: Depth,
    /// The number of resyncs so far chooses the domains that are read again although nothing points to them.
    pub resyncs: u128,
    pub reads_storage: bool,
    /// These domains are read at any depth.
    pub stale: BTreeSet<Uuid>,
    pub known: Arc<Inventory>,
    pub config: Arc<HostConfig>,
    pub stopped_pools: StoppedPools,
    pub is_leader: Permit,
}

impl Request {
    /// Returns whether the survey would read nothing.
    pub(super) fn is_empty(&self) -> bool {
        self.depth == Depth::Stale && self.stale.is_empty() && !self.reads_storage
    }
}

/// The findings are what one survey has read.
pub(super) struct Findings {
    /// A domain that was looked for and does not exist is `None`.
    pub domains: BTreeMap<Uuid, Option<Domain>>,
    /// This is `None` if the request did not ask for it.
    pub storage: Option<Storage>,
}

/// This is what a survey read of the pools and networks. The fields are those of [`Inventory`], but for the last two.
#[derive(Default)]
pub(super) struct Storage {
    pub pools: BTreeMap<String, Option<Pool>>,
    pub unreadable_pools: BTreeMap<String, String>,
    pub images: BTreeMap<VolumeRef, Option<Image>>,
    pub copy_lengths: BTreeMap<String, Bytes>,
    pub networks: BTreeMap<String, Network>,
    pub unreadable_networks: Option<String>,
    pub volume_owners: BTreeSet<Uuid>,
    pub log_pool_failure: Option<String>,
    /// These are the image copies, whole or not, and their markers.
    pub copies: BTreeSet<VolumeRef>,
    /// The console logs are listed only by a refresh.
    pub logs: Vec<String>,
}

impl Storage {
    /// Returns whether the host has refused to give a pool, or the networks, that it gave before.
    pub(super) fn is_newly_refused(&self, known: &Inventory) -> bool {
        let was_readable = |pool: &String| known.pools.contains_key(pool) && !known.unreadable_pools.contains_key(pool);
        let networks_are_refused = self.unreadable_networks.is_some() && known.unreadable_networks.is_none();
        self.unreadable_pools.keys().any(was_readable) || networks_are_refused
    }
}

/// Surveys the host. The call blocks.
pub(super) fn run(host: &dyn Hypervisor, request: &Request) -> HostResult<Findings> {
    let storage = if request.reads_storage { Some(read_storage(host, request)?) } else { None };

    let mut domains = BTreeMap::new();
    let mut to_read = BTreeSet::new();
    if request.stale.len() <= FEW_DOMAINS {
        for &uuid in &request.stale {
            domains.insert(uuid, host.domain(uuid, Detail::Full)?);
        }
    } else {
        to_read.clone_from(&request.stale);
    }
    if request.depth >= Depth::Resync {
        to_read.extend(domains_to_resync(host, request)?);
    }
    let to_read: Vec<_> = to_read.into_iter().collect();
    let mut found = read_domains(host, &to_read, Detail::Full)?;
    for uuid in to_read {
        domains.insert(uuid, found.remove(&uuid));
    }
    Ok(Findings { domains, storage })
}

/// Returns whether the domain's size counts against its host.
pub(super) fn is_counted(domain: &Domain) -> bool {
    domain.takes_room() || domain.owner.is_some()
}

/// Lists every domain's state, and returns the domains that may differ from the snapshot.
fn domains_to_resync(host: &dyn Hypervisor, request: &Request) -> HostResult<Vec<Uuid>> {
    let states = host.domain_states()?;
    let known = &request.known.domains;
    let mut uuids: Vec<_> = states.keys().filter(|uuid| !known.contains_key(uuid)).copied().collect();
    let groups = (known.len().div_ceil(REREAD_TOGETHER) as u128).clamp(1, REREAD_EVERY);
    for (uuid, domain) in known {
        let has_changed = states.get(uuid) != Some(&domain.state);
        let has_its_turn = uuid.as_u128() % groups == request.resyncs % REREAD_EVERY;
        if has_changed || domain.unreadable.is_some() || (has_its_turn && is_counted(domain)) {
            uuids.push(*uuid);
        }
    }
    Ok(uuids)
}

fn read_storage(host: &dyn Hypervisor, request: &Request) -> HostResult<Storage> {
    let mut storage = Storage::default();
    match host.networks() {
        Ok(networks) => storage.networks = networks,
        Err(HostError::Refused(cause)) => storage.unreadable_networks = Some(cause),
        Err(error) => return Err(error),
    }
    request.stopped_pools.lock().retain(|name, _| request.config.pools.contains(name));
    for name in &request.config.pools {
        storage.pools.insert(name.clone(), None);
        match read_pool(host, request, name, &mut storage) {
            Ok(()) => {}
            Err(HostError::Refused(cause)) => {
                storage.unreadable_pools.insert(name.clone(), cause);
            }
            Err(error) => return Err(error),
        }
    }
    match read_log_pool(host, request, &mut storage) {
        Ok(()) => {}
        Err(HostError::Refused(cause)) => storage.log_pool_failure = Some(cause),
        Err(error) => return Err(error),
    }
    Ok(storage)
}

/// Adds the pool and its volumes to `storage`. What was read before a failure stays there.
fn read_pool(host: &dyn Hypervisor, request: &Request, name: &str, storage: &mut Storage) -> HostResult<()> {
    if request.depth == Depth::Refresh {
        // A pool that is busy refuses, and its last figures have to do.
        HostError::or_default(host.refresh_pool(name))?;
    }
    let mut pool = host.pool(name)?;
    let was_stopped_by_us = request.stopped_pools.lock().contains_key(name);
    if was_stopped_by_us {
        let is_inactive = pool.as_ref().is_some_and(|pool| !pool.active);
        if is_inactive && (request.is_leader)() {
            storage.pools.insert(name.to_owned(), pool);
            restart_pool(host, name)?;
            pool = host.pool(name)?;
        }
        request.stopped_pools.lock().remove(name);
    }
    if let Some(pool) = &mut pool
        && pool.kind != PoolKind::Logical
        && !request.known.facts.qemu_is_root
    {
        pool.withhold_root_reserve();
    }
    let is_active = pool.as_ref().is_some_and(|pool| pool.active);
    storage.pools.insert(name.to_owned(), pool);

    let volumes = if is_active { host.volume_names(name)? } else { Vec::new() };
    for volume in &volumes {
        if let Some(owner) = volume_owner(volume) {
            storage.volume_owners.insert(owner);
        }
        if is_copy(volume) {
            storage.copies.insert(VolumeRef { pool: name.to_owned(), name: volume.clone() });
        }
    }
    for wanted in request.config.images.iter().filter(|image| image.pool == name) {
        let image = read_image(host, wanted, &volumes)?;
        if image.is_some() && is_copy(&wanted.name) {
            let length = match request.known.copy_lengths.get(&wanted.name) {
                Some(known) => *known,
                None => Bytes(HostError::or_default(host.volume_length(wanted))?),
            };
            storage.copy_lengths.insert(wanted.name.clone(), length);
        }
        storage.images.insert(wanted.clone(), image);
    }
    Ok(())
}

fn restart_pool(host: &dyn Hypervisor, name: &str) -> HostResult<()> {
    match host.start_pool(name) {
        Err(HostError::Refused(cause)) => {
            Err(HostError::Refused(format!("a refresh stopped it, and it does not start yet: {cause}")))
        }
        other => other,
    }
}

/// The pool is made as soon as the host is registered, so that a VM which is migrated here finds its log's folder.
fn read_log_pool(host: &dyn Hypervisor, request: &Request, storage: &mut Storage) -> HostResult<()> {
    let is_active = host.pool(LOG_POOL)?.is_some_and(|pool| pool.active);
    if !is_active {
        let Ok(endpoint) = &request.config.endpoint else { return Ok(()) };
        let disk_pool = storage.pools.values().flatten().next();
        let Some(folder) = logs::folder(endpoint, disk_pool) else { return Ok(()) };
        if !(request.is_leader)() {
            return Ok(());
        }
        host.create_pool(LOG_POOL, &folder)?;
    }
    if request.depth == Depth::Refresh {
        storage.logs = host.volume_names(LOG_POOL)?;
    }
    Ok(())
}

/// Returns the image, if it is there and whole. `volumes` are the names in its pool.
pub(super) fn read_image(host: &dyn Hypervisor, wanted: &VolumeRef, volumes: &[String]) -> HostResult<Option<Image>> {
    if !volumes.contains(&wanted.name) {
        Ok(None)
    } else if is_copy(&wanted.name) {
        Ok(Image::whole_copy(&wanted.name, volumes))
    } else {
        Ok(host.volume(wanted)?.map(|volume| Image { format: volume.file.format, size: volume.capacity }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_list_of_networks_asks_for_one_new_connection() {
        let cause = Some("internal error: client socket is closed".to_owned());
        let refused = Storage { unreadable_networks: cause.clone(), ..Storage::default() };
        assert!(refused.is_newly_refused(&Inventory::default()));
        assert!(!refused.is_newly_refused(&Inventory { unreadable_networks: cause, ..Inventory::default() }));
        assert!(!Storage::default().is_newly_refused(&Inventory::default()));
    }
}
