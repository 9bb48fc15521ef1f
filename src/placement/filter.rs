//! Checks whether one host can take one machine. The first check that fails names the obstacle.

use kube::ResourceExt;

use super::dedicated;
use super::demand::Demand;
use super::devices::pick_devices;
use super::image::WantedImage;
use super::obstacle::{Checked, Obstacle, Part};
use super::summary::{HostState, HostSummary, ImageSummary, LEAST_FREE_SPACE, PoolState};
use super::view::HostView;
use crate::api::latest::{HostPool, LibvirtHost, LibvirtHostSpec, LibvirtInstanceTypeSpec};
use crate::api::{AntiAffinity, Object, Tenant, selects};
use crate::model::{Architecture, Bytes, DOWNLOAD_HEADROOM, VolumeRef};

/// A host that would take the machine if it had room.
pub(super) struct Eligible<'a> {
    pub view: &'a HostView,
    pub summary: &'a HostSummary,
    pub image: &'a VolumeRef,
    /// The size of the machine's root disk on this host.
    pub root_size: Bytes,
    demand: &'a Demand,
    /// This is zero until the image has been downloaded to some host.
    image_size: Bytes,
    /// The room that the image has yet to take in its pool, as far as that is known.
    download: Bytes,
    /// The machine's disks are in these pools already, since its present host shares them.
    pub shared_pools: Vec<&'a str>,
}

impl<'a> Eligible<'a> {
    /// Makes the checks that do not depend on the instance type.
    pub(super) fn check(view: &'a HostView, demand: &'a Demand, image: &mut WantedImage<'a>) -> Checked<'a, Self> {
        let summary = check_host(view, demand, image.spec.architecture.unwrap_or_default())?;
        let spec = &view.host.spec;
        let (volume, present) = find_image(spec, summary, image)?;
        check_anti_affinity(view, demand)?;

        let image_size = match present {
            Some(found) => found.size,
            None => image.size_elsewhere(&volume.name).unwrap_or_default(),
        };
        let download = match present {
            Some(_) => Bytes(0),
            None => image.length_elsewhere(&volume.name).unwrap_or_default(),
        };
        let root_size = demand.spec.root_disk.size_for(image_size);
        Ok(Self { view, summary, image: volume, root_size, demand, image_size, download, shared_pools: Vec::new() })
    }

    /// Does as [`Self::check`] for a VM whose root disk comes whole, so that it needs nothing of `image`.
    pub(super) fn check_without_image(
        view: &'a HostView,
        demand: &'a Demand,
        image: &'a VolumeRef,
        architecture: Architecture,
    ) -> Checked<'a, Self> {
        let summary = check_host(view, demand, architecture)?;
        check_anti_affinity(view, demand)?;
        let root_size = demand.spec.root_disk.size_for(Bytes(0));
        Ok(Self {
            view,
            summary,
            image,
            root_size,
            demand,
            image_size: Bytes(0),
            download: Bytes(0),
            shared_pools: Vec::new(),
        })
    }

    /// Checks that a machine of this instance type is allowed here, and fits.
    pub(super) fn check_room(&self, type_name: &str, size: &'a LibvirtInstanceTypeSpec) -> Checked<'a> {
        require(self.root_size >= self.image_size, Obstacle::RootTooSmall(self.image_size))?;
        require(self.view.admits_type(type_name), Obstacle::TypeNotAllowed)?;
        for wanted in &size.devices {
            let device = self.view.device(&wanted.name).ok_or(Obstacle::Missing(Part::Device, &wanted.name))?;
            let is_allowed = self.demand.tenant.is_in(&device.allowed_namespaces);
            require(is_allowed, Obstacle::Forbidden(Part::Device, &wanted.name))?;
        }

        let free = self.view.free();
        let shared = dedicated::shared_part(size);
        require(free.memory >= shared.memory, Obstacle::ShortOfMemory)?;
        require(free.vcpus >= shared.vcpus, Obstacle::ShortOfCpu)?;
        self.view.cells().pick(size)?;
        pick_devices(self.view, size, &[])?;
        for (pool, _) in self.disks() {
            self.check_room_in(pool)?;
        }
        self.check_room_for_download()
    }

    /// Returns the pool and the size of each of the machine's disks.
    fn disks(&self) -> impl Iterator<Item = (&'a HostPool, Bytes)> {
        let machine = &self.demand.spec;
        let host = &self.view.host.spec;
        let root_disk = (machine.root_disk.pool(), self.root_size);
        let data_disks = machine.data_disks.iter().map(|disk| (disk.pool(), disk.size.rounded_up_to_mib()));
        let volumes = self.demand.volumes.iter().map(|(pool, size)| (pool.as_str(), *size));
        let all = std::iter::once(root_disk).chain(data_disks).chain(volumes);
        all.filter(|(name, _)| !self.shared_pools.contains(name))
            .filter_map(|(name, size)| Some((host.pool(name)?, size)))
    }

    fn check_room_in(&self, pool: &'a HostPool) -> Checked<'a> {
        let takes_from_it = |other: &str| self.summary.share_a_file_system(other, &pool.pool);
        let needed: Bytes = self.disks().filter(|(other, _)| takes_from_it(&other.pool)).map(|(_, size)| size).sum();
        let download = if takes_from_it(&self.image.pool) { self.download } else { Bytes(0) };
        check_storage(self.view, pool, needed, download)
    }

    fn check_room_for_download(&self) -> Checked<'a> {
        if self.download == Bytes(0) {
            return Ok(());
        }
        let Some(pool) = self.view.host.spec.pools().first() else { return Ok(()) };
        let space = self.summary.pool_space(&self.image.pool).ok_or(Obstacle::Loading)?;
        require(space.available >= self.download + DOWNLOAD_HEADROOM, Obstacle::PoolFull(&pool.name))
    }
}

/// Checks that `needed` more can be promised in a pool, once a `download` has taken some of its free space.
pub(super) fn check_storage<'a>(view: &HostView, pool: &'a HostPool, needed: Bytes, download: Bytes) -> Checked<'a> {
    let summary = view.summary().ok_or(Obstacle::Loading)?;
    let space = summary.pool_space(&pool.pool).ok_or(Obstacle::Loading)?;
    let promised = view.taken_of_file_system(summary, &pool.pool);
    require(promised + needed <= summary.allocatable_of(pool, space.capacity), Obstacle::ShortOfStorage(&pool.name))?;

    // Files that no running domain owns are in no sum, so the real free space must cover the new disks too.
    let available = space.available - download;
    require(
        available >= LEAST_FREE_SPACE && needed <= summary.allocatable_of(pool, available),
        Obstacle::PoolFull(&pool.name),
    )
}

pub(super) fn require(holds: bool, otherwise: Obstacle<'_>) -> Checked<'_> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn check_host<'a>(view: &'a HostView, demand: &'a Demand, architecture: Architecture) -> Checked<'a, &'a HostSummary> {
    let spec = &view.host.spec;
    check_is_open(&view.host, demand)?;
    let summary = check_answers(view)?;
    if !summary.architectures.contains(&architecture) {
        return Err(Obstacle::CannotRun(spec.virtualization.unwrap_or_default(), architecture));
    }
    if let Some(model) = spec.named_cpu_model() {
        require(summary.offers_cpu_model(model, architecture), Obstacle::UnusableCpuModel)?;
    }
    check_pools(spec, summary, demand)?;
    check_networks(spec, summary, demand)?;
    Ok(summary)
}

pub(super) fn check_answers(view: &HostView) -> Checked<'static, &HostSummary> {
    let summary = match &view.state {
        HostState::Up(summary) => summary,
        HostState::Connecting => return Err(Obstacle::Loading),
        HostState::Unreachable => return Err(Obstacle::Unreachable),
    };
    require(view.duplicate_of.is_none(), Obstacle::Duplicate)?;
    Ok(summary)
}

fn check_anti_affinity(view: &HostView, demand: &Demand) -> Checked<'static> {
    let is_required = demand.spec.placement.anti_affinity == Some(AntiAffinity::Required);
    require(!is_required || view.rivals_of(demand) == 0, Obstacle::AntiAffinity)
}

/// Makes the checks that the LibvirtHost object answers by itself.
fn check_is_open(host: &LibvirtHost, demand: &Demand) -> Checked<'static> {
    let is_in_zone = demand.zones.is_empty() || demand.zones.iter().any(|zone| zone == host.spec.zone());
    require(is_in_zone, Obstacle::OtherZone)?;
    require(selects(&demand.cluster_selector, host.labels()), Obstacle::Selector)?;
    require(selects(&demand.spec.placement.host_selector, host.labels()), Obstacle::Selector)?;
    require(demand.tenant.is_in(&host.spec.allowed_namespaces), Obstacle::Namespace)?;
    require(!host.is_deleting(), Obstacle::Deleting)?;
    require(host.spec.is_active(), Obstacle::Mode(host.spec.mode()))
}

fn check_pools<'a>(host: &'a LibvirtHostSpec, summary: &'a HostSummary, demand: &'a Demand) -> Checked<'a> {
    let data_pools = demand.spec.data_disks.iter().map(|disk| disk.pool());
    for name in std::iter::once(demand.spec.root_disk.pool()).chain(data_pools) {
        let pool = allowed_pool(host, &demand.tenant, name)?;
        summary.pool_state(&pool.pool).check_for_disks(name)?;
        // A thick disk is made from a file in the first pool, where the seed goes too.
        if let Some(first) = host.pools().first().filter(|_| summary.is_thick(&pool.pool)) {
            summary.pool_state(&first.pool).check(&first.name)?;
        }
    }
    for (name, _) in &demand.volumes {
        check_pool(host, summary, &demand.tenant, name)?;
    }
    Ok(())
}

fn allowed_pool<'a, 'h>(host: &'h LibvirtHostSpec, tenant: &Tenant, name: &'a str) -> Checked<'a, &'h HostPool> {
    let pool = host.pool(name).ok_or(Obstacle::Missing(Part::Pool, name))?;
    require(tenant.is_in(&pool.allowed_namespaces), Obstacle::Forbidden(Part::Pool, name))?;
    Ok(pool)
}

/// Returns the pool that tenants call `name`, if this one may make files in it.
pub(super) fn check_pool<'a, 'h>(
    host: &'h LibvirtHostSpec,
    summary: &'a HostSummary,
    tenant: &Tenant,
    name: &'a str,
) -> Checked<'a, &'h HostPool> {
    let pool = allowed_pool(host, tenant, name)?;
    summary.pool_state(&pool.pool).check(name)?;
    Ok(pool)
}

fn check_networks<'a>(host: &LibvirtHostSpec, summary: &HostSummary, demand: &'a Demand) -> Checked<'a> {
    for interface in demand.spec.interfaces() {
        let name = interface.network();
        let network = host.network(name).ok_or(Obstacle::Missing(Part::Network, name))?;
        require(demand.tenant.is_in(&network.allowed_namespaces), Obstacle::Forbidden(Part::Network, name))?;
        summary.network_state(name).check(name)?;
    }
    Ok(())
}

/// Returns the image's volume on the host, and the image itself unless that has yet to be downloaded.
fn find_image<'a>(
    host: &'a LibvirtHostSpec,
    summary: &'a HostSummary,
    image: &mut WantedImage<'a>,
) -> Checked<'a, (&'a VolumeRef, Option<&'a ImageSummary>)> {
    let source = image.spec.source_in(host.zone());
    let pool = image.spec.pool_on(source, host).map_err(|name| Obstacle::Missing(Part::Pool, name))?;
    let pool_name = host.pools().iter().find(|each| each.pool == pool).map_or(pool, |each| &each.name);
    let pool_state = summary.pool_state(pool);
    // A staged image is only read, so its pool need not be one that takes disks.
    require(*pool_state != PoolState::Unreadable, Obstacle::Unreadable(Part::Pool, pool_name))?;

    let (volume, present) = summary.images.get_key_value(&image.volume(source, pool)).ok_or(Obstacle::Loading)?;
    match (present, image.spec.staged(source)) {
        (Some(found), _) => {
            if let Some(format) = &found.unsupported_format {
                return Err(Obstacle::UnsupportedFormat(format));
            }
        }
        (None, Some(staged)) => return Err(Obstacle::NoImage(&staged.name)),
        (None, None) => pool_state.check(pool_name)?,
    }
    Ok((volume, present.as_ref()))
}
