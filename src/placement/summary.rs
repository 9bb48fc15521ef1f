//! Everything that placement knows of a host, apart from its spec.
//!
//! The manager makes a [`HostSummary`] from the host's inventory, and publishes it in the LibvirtHost's status. The
//! commands `plan` and `capacity` read it back from there (`reported`), so all three place by the same rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::dedicated::offered_cells;
use super::obstacle::{Checked, Obstacle, Part};
use super::usage::Usage;
use crate::api::HostNetwork;
use crate::api::latest::{HostPool, LibvirtHostSpec};
use crate::model::{
    Architecture, Bytes, Cell, DiskFormat, Domain, HostCpu, HostFacts, Image, Inventory, Link, Network, NetworkKind,
    PoolKind, Shape, Sharing, VolumeRef,
};

/// A seed and a few qcow2 headers must fit in a pool, or the guest is paused at its first write.
pub const LEAST_FREE_SPACE: Bytes = Bytes::mib(16);
const LIBVIRT_WITH_BRIDGE_VLANS: u32 = 11_000_000;

/// Whether anything is known of a host.
#[derive(Clone, Debug, PartialEq)]
pub enum HostState {
    /// The first attempt to reach it has not ended, so nothing may be concluded yet.
    Connecting,
    Unreachable,
    Up(Arc<HostSummary>),
}

impl HostState {
    pub(super) fn of_link(spec: &LibvirtHostSpec, link: &Link) -> Self {
        match link {
            Link::Connecting => Self::Connecting,
            Link::Down { .. } => Self::Unreachable,
            Link::Up(inventory) => Self::Up(Arc::new(HostSummary::of_inventory(spec, inventory))),
        }
    }
}

/// What a host that answers has to offer, and what is on it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSummary {
    /// The UUID that libvirt reports for the host.
    pub uuid: Uuid,
    /// The CPUs and the memory that the host reports, before any reserve or overcommit.
    pub size: Shape,
    /// The architectures that it can run under its spec's virtualization.
    pub architectures: Vec<Architecture>,
    /// Its CPU under its spec's virtualization, if that is known.
    pub cpu: Option<Arc<HostCpu>>,
    /// Its NUMA nodes with only their dedicated cores, or none if it has neither those nor huge pages.
    pub cells: Vec<Cell>,
    /// Each of the spec's pools, by libvirt's name for it.
    pub(super) pools: BTreeMap<String, PoolSummary>,
    /// For each pool that is known to share its file system, the name of the first pool on that.
    pub(super) file_systems: BTreeMap<String, String>,
    /// Each of the spec's networks, by its name in the spec.
    pub(super) networks: BTreeMap<String, NetworkState>,
    /// Those of them that end at this host, as libvirt's NAT network does.
    pub(super) local_networks: BTreeSet<String>,
    /// The images that have been looked for. An absent one is `None`.
    pub(super) images: BTreeMap<VolumeRef, Option<ImageSummary>>,
    /// The room that each downloaded image takes, by the name of its copy.
    pub(super) copy_lengths: BTreeMap<String, Bytes>,
    /// Too many creations have failed on it for that to be chance.
    pub(super) keeps_failing: bool,
    pub(super) occupants: Occupants,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PoolSummary {
    pub state: PoolState,
    /// This is `None` for a pool that was not found.
    pub space: Option<PoolSpace>,
}

/// The size of a pool's file system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolSpace {
    pub capacity: Bytes,
    /// The free space that QEMU can write.
    pub available: Bytes,
}

/// Whether disks may be made in a pool.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolState {
    Usable,
    /// It is of type `logical`, so it takes machines' disks and no files.
    Thick,
    /// It has not been looked at yet, or not been checked for sharing.
    Loading,
    Missing,
    Unreadable,
    Unsupported(PoolKind),
    Inactive,
    /// The check for sharing failed, and is being tried again.
    Unchecked,
    /// Another host has the same files, and the two do not both declare that.
    Shared,
    /// It is declared shared, and has other files than the other hosts that declare that.
    Separate,
}

/// Whether machines may be attached to a network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NetworkState {
    Usable,
    Missing,
    Unreadable,
    Inactive,
    /// The spec asks for a VLAN, and the network cannot tag one.
    CannotTag,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ImageSummary {
    /// The size that a guest sees.
    pub size: Bytes,
    /// Its format, if that is known to be one from which no disk is made.
    pub unsupported_format: Option<DiskFormat>,
}

/// What is on a host, whether or not the ledger knows of it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Occupants {
    /// The manager sees each domain.
    Listed(Arc<Inventory>),
    /// A status tells only the sum of all that is taken beyond the machines' bindings.
    Summed(Box<Usage>),
}

impl HostSummary {
    fn of_inventory(spec: &LibvirtHostSpec, inventory: &Arc<Inventory>) -> Self {
        let facts = &inventory.facts;
        let virtualization = spec.virtualization.unwrap_or_default();
        let guests = facts.guests.iter().filter(|(offered, _)| *offered == virtualization);
        let pools = spec.pools().iter().map(|pool| (pool.pool.clone(), PoolSummary::of(inventory, &pool.pool)));
        let networks = spec.networks().iter().map(|each| (each.name.clone(), NetworkState::of(inventory, each)));
        let images =
            inventory.images.iter().map(|(volume, found)| (volume.clone(), found.as_ref().map(ImageSummary::of)));
        Self {
            uuid: facts.uuid,
            size: Shape { vcpus: facts.cpu, memory: facts.memory },
            architectures: guests.map(|(_, architecture)| *architecture).collect(),
            cpu: facts.cpus.get(&virtualization).cloned(),
            cells: offered_cells(spec, &facts.cells),
            pools: pools.collect(),
            file_systems: inventory.file_systems.clone(),
            networks: networks.collect(),
            local_networks: local_networks(spec, &inventory.networks),
            images: images.collect(),
            copy_lengths: inventory.copy_lengths.clone(),
            keeps_failing: inventory.keeps_failing().is_some(),
            occupants: Occupants::Listed(inventory.clone()),
        }
    }

    /// Returns the state of the pool that libvirt calls `pool`.
    pub fn pool_state(&self, pool: &str) -> &PoolState {
        self.pools.get(pool).map_or(&PoolState::Loading, |summary| &summary.state)
    }

    /// Returns the size of the pool that libvirt calls `pool`, if it was found.
    pub fn pool_space(&self, pool: &str) -> Option<PoolSpace> {
        self.pools.get(pool)?.space
    }

    pub fn is_thick(&self, pool: &str) -> bool {
        *self.pool_state(pool) == PoolState::Thick
    }

    /// Returns what may be promised out of `space` of a pool. Thick disks cannot be overcommitted.
    pub fn allocatable_of(&self, pool: &HostPool, space: Bytes) -> Bytes {
        let allocatable = pool.allocatable(space);
        if self.is_thick(&pool.pool) { allocatable.min(space - pool.reserved.unwrap_or_default()) } else { allocatable }
    }

    /// Returns the state of the network that the spec calls `name`.
    pub fn network_state(&self, name: &str) -> NetworkState {
        self.networks.get(name).copied().unwrap_or(NetworkState::Missing)
    }

    /// Returns whether a disk in one of these pools takes room from the other.
    pub(super) fn share_a_file_system(&self, pool: &str, other: &str) -> bool {
        if pool == other {
            return true;
        }
        let file_system = self.file_systems.get(pool);
        file_system.is_some() && file_system == self.file_systems.get(other)
    }

    /// Returns whether a guest can have that named model. Only the models of one architecture are known.
    pub fn offers_cpu_model(&self, model: &str, architecture: Architecture) -> bool {
        self.cpu.as_ref().is_some_and(|cpu| cpu.architecture == architecture && cpu.usable_models.contains(model))
    }

    /// A status does not list the machine types, so there every one is taken to be known.
    pub(super) fn knows_machine_type(&self, name: &str) -> bool {
        match &self.occupants {
            Occupants::Listed(inventory) => inventory.facts.machine_types.contains(name),
            Occupants::Summed(_) => true,
        }
    }

    pub(super) fn domain(&self, uuid: Uuid) -> Option<&Domain> {
        match &self.occupants {
            Occupants::Listed(inventory) => inventory.domains.get(&uuid).map(Arc::as_ref),
            Occupants::Summed(_) => None,
        }
    }
}

impl PoolSummary {
    fn of(inventory: &Inventory, pool: &str) -> Self {
        let state = PoolState::of(inventory, pool);
        let mut space =
            inventory.pool(pool).map(|facts| PoolSpace { capacity: facts.capacity, available: facts.available });
        // Other logical volumes, such as the host's own root, never give their room back.
        if let Some(space) = space.as_mut().filter(|_| state == PoolState::Thick) {
            let disks = inventory.domains.values().flat_map(|domain| &domain.disks);
            let counted: Bytes = disks.filter(|disk| disk.pool == pool).map(|disk| disk.size).sum();
            space.capacity = space.capacity.min(space.available + counted);
        }
        Self { state, space }
    }
}

impl PoolState {
    pub fn of(inventory: &Inventory, pool: &str) -> Self {
        if inventory.unreadable_pools.contains_key(pool) {
            return Self::Unreadable;
        }
        let facts = match inventory.pools.get(pool) {
            None => return Self::Loading,
            Some(None) => return Self::Missing,
            Some(Some(facts)) => facts,
        };
        if matches!(facts.kind, PoolKind::Other(_)) {
            return Self::Unsupported(facts.kind.clone());
        }
        if !facts.active {
            return Self::Inactive;
        }
        match inventory.sharing.get(pool) {
            None => Self::Loading,
            Some(Sharing::Unchecked(_)) => Self::Unchecked,
            Some(Sharing::Alone) if facts.kind == PoolKind::Logical => Self::Thick,
            Some(_) if facts.kind == PoolKind::Logical => Self::Unsupported(PoolKind::Logical),
            Some(Sharing::Shared) => Self::Shared,
            Some(Sharing::Separate) => Self::Separate,
            Some(Sharing::Alone | Sharing::AsDeclared) => Self::Usable,
        }
    }

    /// Fails unless a machine's disks may be made in the pool. The obstacle calls it `name`.
    pub fn check_for_disks<'a>(&'a self, name: &'a str) -> Checked<'a> {
        if *self == Self::Thick { Ok(()) } else { self.check(name) }
    }

    /// Fails unless files may be made in the pool. The obstacle calls it `name`.
    pub fn check<'a>(&'a self, name: &'a str) -> Checked<'a> {
        match self {
            Self::Usable => Ok(()),
            Self::Thick => Err(Obstacle::ThickPool(name)),
            Self::Loading => Err(Obstacle::Loading),
            Self::Missing => Err(Obstacle::Missing(Part::Pool, name)),
            Self::Unreadable => Err(Obstacle::Unreadable(Part::Pool, name)),
            Self::Unsupported(kind) => Err(Obstacle::UnsupportedPool(name, kind)),
            Self::Inactive => Err(Obstacle::Inactive(Part::Pool, name)),
            Self::Unchecked => Err(Obstacle::UncheckedPool(name)),
            Self::Shared => Err(Obstacle::SharedPool(name)),
            Self::Separate => Err(Obstacle::SeparatePool(name)),
        }
    }
}

pub(super) fn tags_on_bridges(facts: &HostFacts) -> bool {
    facts.libvirt_version >= LIBVIRT_WITH_BRIDGE_VLANS
}

/// Returns the names of the spec's networks whose bridge libvirt makes itself.
pub(super) fn local_networks(spec: &LibvirtHostSpec, found: &BTreeMap<String, Network>) -> BTreeSet<String> {
    let is_managed = |name: &String| found.get(name).is_some_and(|network| network.kind == NetworkKind::Managed);
    let local = spec.networks().iter().filter(|network| network.network.as_ref().is_some_and(is_managed));
    local.map(|network| network.name.clone()).collect()
}

impl NetworkState {
    fn of(inventory: &Inventory, network: &HostNetwork) -> Self {
        if network.network.is_some() && inventory.unreadable_networks.is_some() {
            return Self::Unreadable;
        }
        Self::among(&inventory.networks, tags_on_bridges(&inventory.facts), network)
    }

    /// Judges one of the spec's networks by those that libvirt has.
    pub(super) fn among(found: &BTreeMap<String, Network>, tags_on_bridges: bool, network: &HostNetwork) -> Self {
        let kind = match &network.network {
            // libvirt cannot say whether a plain bridge exists. A missing one shows when a domain starts.
            None => NetworkKind::HostBridge,
            Some(name) => match found.get(name) {
                None => return Self::Missing,
                Some(facts) if !facts.active => return Self::Inactive,
                Some(facts) => facts.kind,
            },
        };
        let can_tag = match kind {
            NetworkKind::OpenVswitch => true,
            NetworkKind::HostBridge => tags_on_bridges,
            NetworkKind::Managed => false,
        };
        if network.vlan.is_some() && !can_tag { Self::CannotTag } else { Self::Usable }
    }

    /// Fails unless machines may be attached to the network. The obstacle calls it `name`.
    pub fn check(self, name: &str) -> Checked<'_> {
        match self {
            Self::Usable => Ok(()),
            Self::Missing => Err(Obstacle::Missing(Part::Network, name)),
            Self::Unreadable => Err(Obstacle::Unreadable(Part::Network, name)),
            Self::Inactive => Err(Obstacle::Inactive(Part::Network, name)),
            Self::CannotTag => Err(Obstacle::NoVlans(name)),
        }
    }
}

impl ImageSummary {
    fn of(image: &Image) -> Self {
        let unsupported_format = match &image.format {
            DiskFormat::Qcow2 | DiskFormat::Raw => None,
            other => Some(other.clone()),
        };
        Self { size: image.size, unsupported_format }
    }
}
