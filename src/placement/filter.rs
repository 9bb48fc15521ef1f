//! Why a host cannot take a machine.

use std::fmt;

use super::image::WantedImage;
use super::{Demand, HostView};
use crate::api::{AntiAffinity, HostMode, HostNetwork, LibvirtInstanceTypeSpec, Object, selects};
use crate::model::{
    Architecture, Bytes, DOWNLOAD_HEADROOM, DiskFormat, Inventory, Link, NetworkKind, PoolKind, Sharing,
    Virtualization, VolumeRef,
};

/// A seed and a few qcow2 headers must fit, or the guest is paused at its first write.
pub const LEAST_FREE_SPACE: Bytes = Bytes::mib(16);
const LIBVIRT_WITH_BRIDGE_VLANS: u32 = 11_000_000;

/// Reads after a count of hosts: "2 short of memory". Names are the tenant's own, never a path or a bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle<'a> {
    ShortOfMemory,
    ShortOfCpu,
    ShortOfStorage(&'a str),
    PoolFull(&'a str),
    ShortOfDevice(&'a str),

    /// Not an answer yet: the host, or a part of it, has not been looked at.
    Loading,
    OtherHost,
    OtherZone,
    Selector,
    Namespace,
    Mode(HostMode),
    Deleting,
    Unreachable,
    Duplicate,
    CannotRun(Virtualization, Architecture),
    Missing(&'static str, &'a str),
    Forbidden(&'static str, &'a str),
    Inactive(&'static str, &'a str),
    Unreadable(&'static str, &'a str),
    UncheckedPool(&'a str),
    UntestedPool(&'a str, &'a PoolKind),
    SharedPool(&'a str),
    NoVlans(&'a str),
    NoImage(&'a str),
    UnknownFormat(&'a DiskFormat),
    RootTooSmall(Bytes),
    AntiAffinity,
    TypeNotAllowed,
}

impl Obstacle<'_> {
    pub fn is_lack_of_room(self) -> bool {
        self < Self::Loading
    }
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ShortOfMemory => write!(f, "short of memory"),
            Self::ShortOfCpu => write!(f, "short of vCPUs"),
            Self::ShortOfStorage(pool) => write!(f, "short of storage in pool {pool}"),
            Self::PoolFull(pool) => write!(f, "short of free space in pool {pool}"),
            Self::ShortOfDevice(device) => write!(f, "short of device {device}"),
            Self::Loading => write!(f, "still connecting"),
            Self::OtherHost => write!(f, "not named by spec.binding"),
            Self::OtherZone => write!(f, "in another zone"),
            Self::Selector => write!(f, "not matching the host selector"),
            Self::Namespace => write!(f, "closed to this namespace"),
            Self::Mode(HostMode::Maintenance) => write!(f, "in maintenance"),
            Self::Mode(mode) => f.write_str(&format!("{mode:?}").to_lowercase()),
            Self::Deleting => write!(f, "being deleted"),
            Self::Unreachable => write!(f, "unreachable"),
            Self::Duplicate => write!(f, "a duplicate of another host"),
            Self::CannotRun(Virtualization::Kvm, architecture) => write!(f, "without KVM for {architecture}"),
            Self::CannotRun(Virtualization::Emulated, architecture) => {
                write!(f, "without an emulator for {architecture}")
            }
            Self::Missing(kind, name) => write!(f, "without {kind} {name}"),
            Self::Forbidden(kind, name) => write!(f, "with {kind} {name} closed to this namespace"),
            Self::Inactive(kind, name) => write!(f, "with {kind} {name} inactive"),
            Self::Unreadable(kind, name) => write!(f, "with {kind} {name} unreadable"),
            Self::UncheckedPool(name) => write!(f, "with pool {name} not yet checked for being shared"),
            Self::UntestedPool(name, kind) => {
                write!(f, "with pool {name} of type {kind} (only dir pools are supported)")
            }
            Self::SharedPool(name) => {
                write!(f, "with pool {name} shared with another host (a shared pool can only hold staged images)")
            }
            Self::NoVlans(name) => write!(
                f,
                "unable to tag a VLAN on network {name} (that needs Open vSwitch, or libvirt 11 on a Linux bridge)"
            ),
            Self::NoImage(volume) => write!(f, "without the staged image {volume}"),
            Self::UnknownFormat(format) => write!(f, "with the image in format {format} (it must be qcow2 or raw)"),
            Self::RootTooSmall(image) => write!(f, "with an image of {image}, larger than rootDisk.size"),
            Self::AntiAffinity => write!(f, "ruled out by anti-affinity"),
            Self::TypeNotAllowed => write!(f, "closed to this instance type"),
        }
    }
}

pub(super) type Filtered<'a, T = ()> = Result<T, Obstacle<'a>>;

fn require(holds: bool, otherwise: Obstacle<'_>) -> Filtered<'_> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// What keeps us from writing to the pool that libvirt calls `pool` and tenants call `alias`.
pub fn pool_obstacle<'a>(inventory: &'a Inventory, alias: &'a str, pool: &str) -> Filtered<'a> {
    require(!inventory.unreadable_pools.contains_key(pool), Obstacle::Unreadable("pool", alias))?;
    let facts = inventory.pools.get(pool).ok_or(Obstacle::Loading)?.as_ref().ok_or(Obstacle::Missing("pool", alias))?;
    require(facts.kind == PoolKind::Dir, Obstacle::UntestedPool(alias, &facts.kind))?;
    require(facts.active, Obstacle::Inactive("pool", alias))?;
    match inventory.sharing.get(pool) {
        None => Err(Obstacle::Loading),
        Some(Sharing::Unchecked(_)) => Err(Obstacle::UncheckedPool(alias)),
        Some(Sharing::Shared) => Err(Obstacle::SharedPool(alias)),
        Some(Sharing::Alone) => Ok(()),
    }
}

/// libvirt cannot say whether a plain bridge exists; a missing one shows when a domain starts.
pub fn network_obstacle<'a>(inventory: &Inventory, network: &'a HostNetwork) -> Filtered<'a> {
    let mut kind = NetworkKind::HostBridge;
    if let Some(name) = &network.network {
        require(inventory.unreadable_networks.is_none(), Obstacle::Unreadable("network", &network.name))?;
        let facts = inventory.networks.get(name).ok_or(Obstacle::Missing("network", &network.name))?;
        require(facts.active, Obstacle::Inactive("network", &network.name))?;
        kind = facts.kind;
    }
    let can_tag = kind == NetworkKind::OpenVswitch
        || (kind == NetworkKind::HostBridge && inventory.facts.libvirt_version >= LIBVIRT_WITH_BRIDGE_VLANS);
    require(network.vlan.is_none() || can_tag, Obstacle::NoVlans(&network.name))
}

/// A host that would take the machine if it had room.
pub(super) struct Eligible<'a> {
    pub view: &'a HostView,
    pub inventory: &'a Inventory,
    pub image: &'a VolumeRef,
    /// `None` until the image has been downloaded to some host.
    pub image_size: Option<Bytes>,
    /// The room that the image has yet to take in its pool, as far as that is known.
    download: Bytes,
}

pub(super) fn eligible<'a>(
    view: &'a HostView,
    demand: &'a Demand,
    image: &mut WantedImage<'a>,
) -> Filtered<'a, Eligible<'a>> {
    let (host, spec, tenant) = (&view.host.spec, &demand.spec, &demand.tenant);
    let labels = kube::ResourceExt::labels(&*view.host);
    require(demand.zones.is_empty() || demand.zones.iter().any(|zone| zone == host.zone()), Obstacle::OtherZone)?;
    require(
        selects(&demand.cluster_selector, labels) && selects(&spec.placement.host_selector, labels),
        Obstacle::Selector,
    )?;
    require(tenant.is_in(&host.allowed_namespaces), Obstacle::Namespace)?;
    require(!view.host.is_deleting(), Obstacle::Deleting)?;
    require(host.is_active(), Obstacle::Mode(host.mode()))?;
    let inventory = match &view.link {
        Link::Up(inventory) => &**inventory,
        Link::Connecting => return Err(Obstacle::Loading),
        Link::Down { .. } => return Err(Obstacle::Unreachable),
    };
    require(view.duplicate_of.is_none(), Obstacle::Duplicate)?;
    let guest = (host.virtualization.unwrap_or_default(), image.spec.architecture.unwrap_or_default());
    require(inventory.facts.guests.contains(&guest), Obstacle::CannotRun(guest.0, guest.1))?;

    for alias in std::iter::once(spec.root_disk.pool()).chain(spec.data_disks.iter().map(|disk| disk.pool())) {
        let pool = host.pool(alias).ok_or(Obstacle::Missing("pool", alias))?;
        require(tenant.is_in(&pool.allowed_namespaces), Obstacle::Forbidden("pool", alias))?;
        pool_obstacle(inventory, alias, &pool.pool)?;
    }
    for alias in spec.interfaces().iter().map(|interface| interface.network()) {
        let network = host.network(alias).ok_or(Obstacle::Missing("network", alias))?;
        require(tenant.is_in(&network.allowed_namespaces), Obstacle::Forbidden("network", alias))?;
        network_obstacle(inventory, network)?;
    }

    let source = image.spec.source_in(host.zone());
    let pool = source.pool_on(host).map_err(|alias| Obstacle::Missing("pool", alias))?;
    let alias = host.pools().iter().find(|each| each.pool == pool).map_or(pool, |each| &each.name);
    require(!inventory.unreadable_pools.contains_key(pool), Obstacle::Unreadable("pool", alias))?;
    let (volume, present) = inventory.images.get_key_value(&image.volume(source, pool)).ok_or(Obstacle::Loading)?;
    match (present, &source.volume, host.pools().first()) {
        (Some(found), ..) => require(
            matches!(found.format, DiskFormat::Qcow2 | DiskFormat::Raw),
            Obstacle::UnknownFormat(&found.format),
        )?,
        (None, Some(staged), _) => return Err(Obstacle::NoImage(&staged.name)),
        (None, None, first) => first.map_or(Ok(()), |pool| pool_obstacle(inventory, &pool.name, &pool.pool))?,
    }

    let must_be_alone = spec.placement.anti_affinity == Some(AntiAffinity::Required);
    require(!must_be_alone || view.rivals_of(demand) == 0, Obstacle::AntiAffinity)?;
    let image_size = present.as_ref().map(|found| found.size).or_else(|| image.size_elsewhere(&volume.name));
    let download = if present.is_some() { Bytes(0) } else { image.length_elsewhere(&volume.name).unwrap_or_default() };
    Ok(Eligible { view, inventory, image: volume, image_size, download })
}

impl<'a> Eligible<'a> {
    pub fn root_size(&self, demand: &Demand) -> Bytes {
        demand.spec.root_disk.size_for(self.image_size.unwrap_or_default())
    }

    pub fn takes(&self, demand: &'a Demand, type_name: &str, size: &'a LibvirtInstanceTypeSpec) -> Filtered<'a> {
        let (view, spec) = (self.view, &demand.spec);
        let (root_size, image_size) = (self.root_size(demand), self.image_size.unwrap_or_default());
        require(root_size >= image_size, Obstacle::RootTooSmall(image_size))?;
        require(view.admits_type(type_name), Obstacle::TypeNotAllowed)?;
        for wanted in &size.devices {
            let device = view.device(&wanted.name).ok_or(Obstacle::Missing("device", &wanted.name))?;
            require(demand.tenant.is_in(&device.allowed_namespaces), Obstacle::Forbidden("device", &wanted.name))?;
        }

        let (cpu, memory) = view.free();
        require(memory >= size.ram(), Obstacle::ShortOfMemory)?;
        require(cpu >= size.vcpus(), Obstacle::ShortOfCpu)?;
        super::choose::pick_devices(view, size, &[])?;

        let data_disks = spec.data_disks.iter().map(|disk| (disk.pool(), disk.size.rounded_up_to_mib()));
        let disks = std::iter::once((spec.root_disk.pool(), root_size)).chain(data_disks);
        let disks = disks.filter_map(|(alias, size)| Some((view.host.spec.pool(alias)?, size)));
        let share = |pool: &str, other: &str| self.inventory.share_a_file_system(pool, other);
        for (pool, _) in disks.clone() {
            let needed: Bytes =
                disks.clone().filter(|(other, _)| share(&other.pool, &pool.pool)).map(|(_, size)| size).sum();
            let facts = self.inventory.pool(&pool.pool).ok_or(Obstacle::Loading)?;
            require(
                view.usage.on_file_system_of(&pool.pool, self.inventory) + needed <= pool.allocatable(facts.capacity),
                Obstacle::ShortOfStorage(&pool.name),
            )?;
            // Files that no running domain owns are in no sum, so the real free space must cover the new disks too.
            let available =
                facts.available - if share(&self.image.pool, &pool.pool) { self.download } else { Bytes(0) };
            require(
                available >= LEAST_FREE_SPACE && needed <= pool.allocatable(available),
                Obstacle::PoolFull(&pool.name),
            )?;
        }
        if let Some(pool) = view.host.spec.pools().first().filter(|_| self.download > Bytes(0)) {
            let facts = self.inventory.pool(&self.image.pool).ok_or(Obstacle::Loading)?;
            require(facts.available >= self.download + DOWNLOAD_HEADROOM, Obstacle::PoolFull(&pool.name))?;
        }
        Ok(())
    }
}
