//! Reads a [`HostSummary`] back from the statuses that the manager publishes, so that a command needs no host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::amount::Resource;
use super::catalog::Catalog;
use super::resources::Resources;
use super::summary::{
    HostState, HostSummary, ImageSummary, NetworkState, Occupants, PoolSpace, PoolState, PoolSummary,
};
use crate::api::latest::{LibvirtHost, LibvirtHostSpec, LibvirtHostStatus};
use crate::api::{
    Amounts, ConditionExt, Conditioned, DeviceUnit, HostNetwork, HostPool, ImageState, LibvirtImage, Object, PartState,
    PartStatus, Reason,
};
use crate::model::{Bytes, HostCpu, PoolKind, Quantity, Shape};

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
        let name = host.key().name;
        let mut images = BTreeMap::new();
        for image in catalog.images.values() {
            if let Ok(volume) = image.spec.volume_on(spec, &catalog.management_cluster) {
                images.insert(volume, image_on(image, &name));
            }
        }
        let networks = spec.networks().iter().map(|each| (each.name.clone(), network_state(spec, status, each)));
        Self::Up(Arc::new(HostSummary {
            uuid: status.host_uuid.unwrap_or_default(),
            size: shape(&status.capacity),
            architectures: status.architectures.clone(),
            cpu: cpu(status).map(Arc::new),
            pools: spec.pools().iter().map(|pool| (pool.pool.clone(), pool_summary(status, pool))).collect(),
            networks: networks.collect(),
            images,
            occupants: Occupants::Summed(unbound(spec, status, bound)),
            // A status does not tell these.
            file_systems: BTreeMap::new(),
            copy_lengths: BTreeMap::new(),
            keeps_failing: false,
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

fn pool_summary(status: &LibvirtHostStatus, pool: &HostPool) -> PoolSummary {
    let Some(part) = existing(&status.storage_pools, &pool.name) else {
        return PoolSummary { state: PoolState::Missing, space: None };
    };
    let state = match part.state {
        // A full pool is told by its free space.
        PartState::Active | PartState::Full => PoolState::Usable,
        PartState::Inactive => PoolState::Inactive,
        PartState::Missing => PoolState::Missing,
        PartState::Shared => PoolState::Shared,
        PartState::Unsupported => PoolState::Unsupported(PoolKind::Other("other".to_owned())),
    };
    let space = PoolSpace { capacity: storage(&status.capacity, pool), available: part.free.unwrap_or_default() };
    PoolSummary { state, space: Some(space) }
}

fn network_state(spec: &LibvirtHostSpec, status: &LibvirtHostStatus, network: &HostNetwork) -> NetworkState {
    let report_of = |network: &HostNetwork| existing(&status.networks, &network.name).map(|part| part.state);
    // A name that is not applied yet has no report. It fares as its libvirt network does, or as the other bridges do.
    let alike = spec.networks().iter().filter(|other| other.network == network.network);
    let of_alike = alike.filter_map(report_of).max_by_key(|state| *state == PartState::Unsupported);
    let is_bridge = network.network.is_none();
    match report_of(network).or(of_alike) {
        None if !is_bridge => NetworkState::Missing,
        Some(PartState::Inactive) if !is_bridge => NetworkState::Inactive,
        Some(PartState::Unsupported) if network.vlan.is_some() => NetworkState::CannotTag,
        _ => NetworkState::Usable,
    }
}

fn image_on(image: &LibvirtImage, host: &str) -> Option<ImageSummary> {
    let size = match &image.status {
        Some(status) => status.hosts.iter().find(|each| each.name == host && each.state == ImageState::Present)?.size,
        // An image that is not applied yet is taken to be there.
        None => None,
    };
    Some(ImageSummary { size: size.unwrap_or_default(), unsupported_format: None })
}

/// Returns what the status says is allocated, less what is `bound`.
fn unbound(spec: &LibvirtHostSpec, status: &LibvirtHostStatus, bound: &Resources) -> Resources {
    let mut rest = Resources { shape: shape(&status.allocated) - bound.shape, ..Resources::default() };
    for pool in spec.pools() {
        // Two names may lead to one pool, and then both report all of it.
        rest.storage.insert(pool.pool.clone(), storage(&status.allocated, pool) - bound.in_pool(&pool.pool));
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
