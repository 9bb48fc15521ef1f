//! Reads a [`HostSummary`] back from the statuses that the manager publishes, so that a command needs no host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::amount::Resource;
use super::catalog::Catalog;
use super::dedicated::set_apart;
use super::resources::Resources;
use super::summary::{
    HostState, HostSummary, ImageSummary, NetworkState, Occupants, PoolSpace, PoolState, PoolSummary, local_networks,
};
use super::tally::Tally;
use super::usage::Usage;
use crate::api::latest::{
    HostPlacement, HostPool, LibvirtHost, LibvirtHostSpec, LibvirtHostStatus, LibvirtImage, LibvirtNetwork,
};
use crate::api::{
    Amounts, ConditionExt, Conditioned, DeviceUnit, HostNetwork, ImageState, Object, PartState, PartStatus, Reason,
};
use crate::model::{Bytes, HostCpu, Network, PoolKind, Quantity, Shape};

/// Returns whether the host's status says that the manager is connected to it, whatever else is wrong.
pub fn is_connected(host: &LibvirtHost) -> bool {
    const CONNECTED: [Reason; 5] = [
        Reason::Ready,
        Reason::VirtualizationUnavailable,
        Reason::StoragePoolUnavailable,
        Reason::NetworkUnavailable,
        Reason::ProvisioningFailed,
    ];
    host.ready().is_some_and(|ready| CONNECTED.into_iter().any(|reason| ready.has_reason(reason)))
}

/// Reads one amount of a host's status as a number.
pub fn reported_amount(amounts: &Amounts, resource: &Resource) -> Option<u64> {
    let quantity: Quantity = amounts.get(&resource.to_string())?.parse().ok()?;
    Some(quantity.floor())
}

fn amount_or_zero(amounts: &Amounts, resource: Resource) -> u64 {
    reported_amount(amounts, &resource).unwrap_or(0)
}

fn shape(amounts: &Amounts) -> Shape {
    Shape { vcpus: amount_or_zero(amounts, Resource::Cpu), memory: Bytes(amount_or_zero(amounts, Resource::Memory)) }
}

fn storage(amounts: &Amounts, pool: &HostPool) -> Bytes {
    Bytes(amount_or_zero(amounts, Resource::Storage(pool.name.clone())))
}

impl HostState {
    /// Reads the status of a host and of the catalog's images. `bound` is what the bindings to that host take.
    pub fn of_status(host: &LibvirtHost, catalog: &Catalog, bound: &Resources) -> Self {
        let status = match &host.status {
            Some(status) if is_connected(host) => status,
            _ => return Self::Unreachable,
        };
        let spec = &host.spec;
        let placement = status.placement.clone().unwrap_or_default();
        let mut images = BTreeMap::new();
        let mut copy_lengths = BTreeMap::new();
        for (name, image) in &catalog.images {
            let Ok(volume) = image.spec.volume_on(spec, &catalog.management_cluster) else { continue };
            if let Some(Ok(length)) = placement.download_sizes.get(name).map(|size| size.parse::<Quantity>()) {
                copy_lengths.insert(volume.name.clone(), length.into());
            }
            images.insert(volume, image_on(image, &host.key().name, &placement));
        }
        let found = libvirt_networks(&placement);
        let state_of = |network| match status.placement {
            Some(_) => NetworkState::among(&found, placement.tags_on_bridges, network),
            None => state_by_first_release(status, network),
        };
        Self::Up(Arc::new(HostSummary {
            uuid: status.host_uuid.unwrap_or_default(),
            size: shape(&status.capacity),
            architectures: status.architectures.clone(),
            cpu: cpu(status).map(Arc::new),
            cells: placement.cells.clone(),
            pools: spec
                .pools()
                .iter()
                .map(|pool| (pool.pool.clone(), pool_summary(status, &placement, pool)))
                .collect(),
            networks: spec.networks().iter().map(|network| (network.name.clone(), state_of(network))).collect(),
            local_networks: local_networks(spec, &found),
            images,
            copy_lengths,
            occupants: Occupants::Summed(Box::new(beyond_bindings(spec, status, &placement, bound))),
            keeps_failing: placement.keeps_failing,
            file_systems: placement.file_systems,
        }))
    }
}

fn cpu(status: &LibvirtHostStatus) -> Option<HostCpu> {
    let cpu = status.cpu.as_ref()?;
    Some(HostCpu {
        architecture: *status.architectures.first()?,
        model: cpu.model.clone(),
        fingerprint: cpu.fingerprint.clone(),
        usable_models: cpu.usable_models.iter().cloned().collect(),
    })
}

/// Returns the report of a pool or a network, if that exists on the host.
fn existing<'a>(parts: &'a [PartStatus], name: &str) -> Option<&'a PartStatus> {
    parts.iter().find(|part| part.name == name && part.state != PartState::Missing)
}

fn pool_summary(status: &LibvirtHostStatus, placement: &HostPlacement, pool: &HostPool) -> PoolSummary {
    let Some(part) = existing(&status.storage_pools, &pool.name) else {
        return PoolSummary { state: PoolState::Missing, space: None };
    };
    let state = match part.state {
        // A full pool is told by its free space.
        PartState::Active | PartState::Full if placement.thick_pools.contains(&pool.pool) => PoolState::Thick,
        PartState::Active | PartState::Full => PoolState::Usable,
        PartState::Inactive => PoolState::Inactive,
        PartState::Missing => PoolState::Missing,
        PartState::Shared => PoolState::Shared,
        PartState::Unsupported => PoolState::Unsupported(PoolKind::Other("other".to_owned())),
    };
    let space = PoolSpace { capacity: storage(&status.capacity, pool), available: part.free.unwrap_or_default() };
    PoolSummary { state, space: Some(space) }
}

fn libvirt_networks(placement: &HostPlacement) -> BTreeMap<String, Network> {
    let facts = |network: &LibvirtNetwork| Network { active: network.active, kind: network.kind, autostart: false };
    placement.networks.iter().map(|network| (network.name.clone(), facts(network))).collect()
}

/// A manager of v0.1.0 reports only on the networks in the spec.
fn state_by_first_release(status: &LibvirtHostStatus, network: &HostNetwork) -> NetworkState {
    match existing(&status.networks, &network.name).map(|part| part.state) {
        Some(PartState::Active) => NetworkState::Usable,
        Some(PartState::Unsupported) => NetworkState::CannotTag,
        Some(_) => NetworkState::Inactive,
        None => NetworkState::Missing,
    }
}

fn image_on(image: &LibvirtImage, host: &str, placement: &HostPlacement) -> Option<ImageSummary> {
    let size = match &image.status {
        Some(status) => status.hosts.iter().find(|each| each.name == host && each.state == ImageState::Present)?.size,
        // An image that is not applied yet is taken to be there.
        None => None,
    };
    let unsupported_format = placement.unsupported_images.get(&image.key().name).map(|format| format.as_str().into());
    Some(ImageSummary { size: size.unwrap_or_default(), unsupported_format })
}

fn beyond_bindings(
    spec: &LibvirtHostSpec,
    status: &LibvirtHostStatus,
    placement: &HostPlacement,
    bound: &Resources,
) -> Usage {
    let mut usage = Usage {
        taken: unbound(spec, status, placement, bound),
        has_domain_of_unknown_size: placement.has_domain_of_unknown_size,
        dedications: placement.dedications.iter().map(|dedication| (Uuid::nil(), dedication.clone())).collect(),
        ..Usage::default()
    };
    for (namespace, amounts) in &placement.unbound {
        usage.unbound.insert(namespace.clone(), Tally::of_amounts(amounts));
    }
    usage
}

/// Returns what the status says is allocated, less what is `bound`.
fn unbound(
    spec: &LibvirtHostSpec,
    status: &LibvirtHostStatus,
    placement: &HostPlacement,
    bound: &Resources,
) -> Resources {
    let mut all = shape(&status.allocated);
    all += set_apart(&placement.cells, placement.dedications.iter());
    let mut rest = Resources { shape: all - bound.shape, ..Resources::default() };
    let file_system_of = |pool: &String| placement.file_systems.get(pool).unwrap_or(pool).clone();
    // Each pool reports all that is taken of its file system, which must count once.
    let mut counted = BTreeSet::new();
    for pool in spec.pools() {
        let file_system = file_system_of(&pool.pool);
        let on_it = bound.storage.iter().filter(|(other, _)| file_system_of(other) == file_system);
        let bound_storage: Bytes = on_it.map(|(_, size)| *size).sum();
        let elsewhere = placement.taken_elsewhere.iter().filter(|(other, _)| file_system_of(other) == file_system);
        let elsewhere: Bytes = elsewhere.filter_map(|(_, size)| size.parse::<Quantity>().ok()).map(Bytes::from).sum();
        if counted.insert(file_system) {
            rest.storage.insert(pool.pool.clone(), storage(&status.allocated, pool) - bound_storage - elsewhere);
        }
    }
    let is_bound = |unit: &DeviceUnit| bound.pci_addresses.iter().any(|address| unit.has(address));
    for device in &spec.devices {
        let allocated = amount_or_zero(&status.allocated, Resource::Device(device.name.clone())) as usize;
        let (bound_units, other_units): (Vec<_>, Vec<_>) = device.units.iter().partition(|unit| is_bound(unit));
        // The status does not say which units are taken, and one is as good as another.
        for unit in other_units.into_iter().take(allocated.saturating_sub(bound_units.len())) {
            rest.add_unit(unit);
        }
    }
    rest
}
