//! Reading a host: as much as was asked for, in as few calls as that takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::HostConfig;
use crate::hypervisor::{HostError, HostResult, Hypervisor};
use crate::model::{Domain, Image, Inventory, Network, Pool, VolumeRef, is_copy, volume_owner};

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
    pub reads_storage: bool,
    pub stale: BTreeSet<Uuid>,
    pub known: Arc<Inventory>,
    pub config: Arc<HostConfig>,
}

pub struct Findings {
    pub domains: BTreeMap<Uuid, Option<Domain>>,
    pub storage: Option<Storage>,
}

#[derive(Default)]
pub struct Storage {
    pub pools: BTreeMap<String, Option<Pool>>,
    pub images: BTreeMap<VolumeRef, Option<Image>>,
    pub networks: BTreeMap<String, Network>,
    pub volume_owners: BTreeSet<Uuid>,
    /// Image copies and their markers, whole or not.
    pub copies: BTreeSet<VolumeRef>,
}

/// For what a host may refuse while it is otherwise well. Nothing is deleted on such an answer.
pub fn unless_refused<T: Default>(result: HostResult<T>) -> HostResult<T> {
    match result {
        Err(HostError::Refused(_)) => Ok(T::default()),
        other => other,
    }
}

pub fn survey(host: &dyn Hypervisor, request: &Request) -> HostResult<Findings> {
    let storage =
        request.reads_storage.then(|| storage(host, &request.config, request.depth == Depth::Refresh)).transpose()?;
    let mut to_read = request.stale.clone();
    if request.depth >= Depth::Resync {
        let (states, known) = (host.domain_states()?, &request.known.domains);
        to_read.extend(
            states
                .keys()
                .chain(known.keys())
                .filter(|uuid| states.get(uuid) != known.get(uuid).map(|domain| &domain.state)),
        );
    }
    let domains = to_read.into_iter().map(|uuid| Ok((uuid, host.domain(uuid)?))).collect::<HostResult<_>>()?;
    Ok(Findings { domains, storage })
}

fn storage(host: &dyn Hypervisor, config: &HostConfig, refresh: bool) -> HostResult<Storage> {
    let mut storage = Storage { networks: unless_refused(host.networks())?, ..Storage::default() };
    for name in &config.pools {
        if refresh {
            unless_refused(host.refresh_pool(name))?;
        }
        storage.pools.insert(name.clone(), host.pool(name)?);
        let volumes = unless_refused(host.volume_names(name))?;
        storage.volume_owners.extend(volumes.iter().filter_map(|volume| volume_owner(volume)));
        let copies = volumes.iter().filter(|volume| is_copy(volume));
        storage.copies.extend(copies.map(|copy| VolumeRef { pool: name.clone(), name: copy.clone() }));
        for wanted in config.images.iter().filter(|image| image.pool == *name) {
            storage.images.insert(wanted.clone(), unless_refused(image(host, wanted, &volumes))?);
        }
    }
    Ok(storage)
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
