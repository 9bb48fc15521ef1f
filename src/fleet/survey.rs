//! Reading a host: as much as was asked for, in as few calls as that takes. A part that is refused is named, and the rest is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::domains::read_domains;
use super::{HostConfig, Permit, logs};
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor, StoppedPools};
use crate::model::{Bytes, Domain, Image, Inventory, LOG_POOL, Network, Pool, VolumeRef, is_copy, volume_owner};

/// Plugging in a vCPU or growing a disk sends no event, so each resync reads one in this many domains again.
const TURNS: u128 = 8;
/// Up to this many domains are cheaper to look up than to list.
const FEW_DOMAINS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only the domains that events named.
    Stale,
    /// Also every domain's state, in bulk: autostart changes with no event, and events can be lost.
    Resync,
    /// Also has libvirt look at its pools' folders again, for free space and files copied in by hand.
    Refresh,
}

pub struct Request {
    pub depth: Depth,
    /// Counts the resyncs.
    pub turn: u128,
    pub reads_storage: bool,
    pub stale: BTreeSet<Uuid>,
    pub known: Arc<Inventory>,
    pub config: Arc<HostConfig>,
    pub stopped_pools: StoppedPools,
    pub is_leader: Permit,
}

pub struct Findings {
    pub domains: BTreeMap<Uuid, Option<Domain>>,
    pub storage: Option<Storage>,
}

/// The fields are those of [`Inventory`], but for the last two.
#[derive(Default)]
pub struct Storage {
    pub pools: BTreeMap<String, Option<Pool>>,
    pub unreadable_pools: BTreeMap<String, String>,
    pub images: BTreeMap<VolumeRef, Option<Image>>,
    pub copy_lengths: BTreeMap<String, Bytes>,
    pub networks: BTreeMap<String, Network>,
    pub unreadable_networks: Option<String>,
    pub volume_owners: BTreeSet<Uuid>,
    pub log_pool_failure: Option<String>,
    /// Image copies and their markers, whole or not.
    pub copies: BTreeSet<VolumeRef>,
    pub logs: Vec<String>,
}

impl Storage {
    /// A modular daemon never reopens its link to another that has restarted, so only a new connection gets an answer.
    pub fn is_newly_refused(&self, known: &Inventory) -> bool {
        let is_new = |pool: &String| known.pools.contains_key(pool) && !known.unreadable_pools.contains_key(pool);
        self.unreadable_pools.keys().any(is_new)
            || (self.unreadable_networks.is_some() && known.unreadable_networks.is_none())
    }
}

pub fn survey(host: &dyn Hypervisor, request: &Request) -> HostResult<Findings> {
    let storage = request.reads_storage.then(|| storage(host, request)).transpose()?;
    let mut domains = BTreeMap::new();
    let mut to_read = request.stale.clone();
    if to_read.len() <= FEW_DOMAINS {
        for uuid in std::mem::take(&mut to_read) {
            domains.insert(uuid, host.domain(uuid)?);
        }
    }
    if request.depth >= Depth::Resync {
        let states = host.domain_states()?;
        let known = &request.known.domains;
        to_read.extend(states.keys().filter(|uuid| !known.contains_key(uuid)));
        for (uuid, domain) in known {
            let has_its_turn = uuid.as_u128() % TURNS == request.turn % TURNS;
            let is_counted = domain.takes_room() || domain.owner.is_some();
            if states.get(uuid) != Some(&domain.state) || domain.unreadable.is_some() || (has_its_turn && is_counted) {
                to_read.insert(*uuid);
            }
        }
    }
    let to_read: Vec<_> = to_read.into_iter().collect();
    let mut found = read_domains(host, &to_read, Detail::Full)?;
    domains.extend(to_read.into_iter().map(|uuid| (uuid, found.remove(&uuid))));
    Ok(Findings { domains, storage })
}

/// Gives libvirt's words if it refused.
fn refusal_of(result: HostResult<()>) -> HostResult<Option<String>> {
    match result {
        Ok(()) => Ok(None),
        Err(HostError::Refused(cause)) => Ok(Some(cause)),
        Err(error) => Err(error),
    }
}

fn storage(host: &dyn Hypervisor, request: &Request) -> HostResult<Storage> {
    let mut storage = Storage::default();
    storage.unreadable_networks = refusal_of(host.networks().map(|networks| storage.networks = networks))?;
    request.stopped_pools.lock().retain(|name, _| request.config.pools.contains(name));
    for name in &request.config.pools {
        storage.pools.insert(name.clone(), None);
        if let Some(cause) = refusal_of(read_pool(host, request, name, &mut storage))? {
            storage.unreadable_pools.insert(name.clone(), cause);
        }
    }
    storage.log_pool_failure = refusal_of(read_log_pool(host, request, &mut storage))?;
    Ok(storage)
}

fn read_pool(host: &dyn Hypervisor, request: &Request, name: &str, storage: &mut Storage) -> HostResult<()> {
    if request.depth == Depth::Refresh {
        // A pool that is busy refuses, and its last figures have to do.
        HostError::or_default(host.refresh_pool(name))?;
    }
    let mut pool = host.pool(name)?;
    let was_stopped_by_us = request.stopped_pools.lock().contains_key(name);
    if was_stopped_by_us && pool.as_ref().is_some_and(|pool| !pool.active) && (request.is_leader)() {
        storage.pools.insert(name.to_owned(), pool);
        if let Some(cause) = refusal_of(host.start_pool(name))? {
            return Err(HostError::Refused(format!("a refresh stopped it, and it does not start yet: {cause}")));
        }
        pool = host.pool(name)?;
    }
    if was_stopped_by_us {
        request.stopped_pools.lock().remove(name);
    }
    if let Some(pool) = pool.as_mut().filter(|_| !request.known.facts.qemu_is_root) {
        pool.withhold_root_reserve();
    }
    let is_active = pool.as_ref().is_some_and(|pool| pool.active);
    storage.pools.insert(name.to_owned(), pool);

    let volumes = if is_active { host.volume_names(name)? } else { Vec::new() };
    storage.volume_owners.extend(volumes.iter().filter_map(|volume| volume_owner(volume)));
    let copies = volumes.iter().filter(|volume| is_copy(volume));
    storage.copies.extend(copies.map(|copy| VolumeRef { pool: name.to_owned(), name: copy.clone() }));
    for wanted in request.config.images.iter().filter(|image| image.pool == name) {
        let found = image(host, wanted, &volumes)?;
        if found.is_some() && is_copy(&wanted.name) {
            let known = request.known.copy_lengths.get(&wanted.name).copied();
            let length = known.map_or_else(|| HostError::or_default(host.volume_length(wanted)).map(Bytes), Ok)?;
            storage.copy_lengths.insert(wanted.name.clone(), length);
        }
        storage.images.insert(wanted.clone(), found);
    }
    Ok(())
}

/// It is made as soon as the host is registered, so that a VM which is migrated here by hand finds its log's folder.
fn read_log_pool(host: &dyn Hypervisor, request: &Request, storage: &mut Storage) -> HostResult<()> {
    if !host.pool(LOG_POOL)?.is_some_and(|pool| pool.active) {
        let disk_pool = storage.pools.values().flatten().next();
        let folder = request.config.endpoint.as_ref().ok().and_then(|endpoint| logs::folder(endpoint, disk_pool));
        let Some(folder) = folder.filter(|_| (request.is_leader)()) else { return Ok(()) };
        host.create_pool(LOG_POOL, &folder)?;
    }
    if request.depth == Depth::Refresh {
        storage.logs = host.volume_names(LOG_POOL)?;
    }
    Ok(())
}

/// `volumes` are the names in the image's pool.
pub fn image(host: &dyn Hypervisor, wanted: &VolumeRef, volumes: &[String]) -> HostResult<Option<Image>> {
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
