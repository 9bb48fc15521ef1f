//! Chooses the host that a machine migrates to. It is checked like a placement, and must also be able to take the guest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::catalog::Catalog;
use super::choose::{bind_disk, bind_interface};
use super::dedicated::ask_for_the_like;
use super::demand::Demand;
use super::devices::pick_devices;
use super::explain::{Obstacles, Refusal, join_refusals};
use super::filter::{Eligible, require};
use super::image::WantedImage;
use super::obstacle::{Checked, Obstacle};
use super::view::HostView;
use crate::api::latest::{LibvirtHostSpec, LibvirtImageSpec, LibvirtInstanceTypeSpec, MigrationTransport};
use crate::api::{
    Binding, BoundDisk, BoundImage, BoundInterface, CloneMode, DeviceRequest, Finding, LibvirtMachineSpec,
    MigrationMethod, Reason, Resolved, Tpm,
};
use crate::model::{Dedication, Quantity, VolumeRef, default_cpu_model, is_same_download};
use crate::safeguard::Safeguard;

/// A machine's request for another host.
#[derive(Clone, Debug)]
pub struct MoveRequest {
    pub demand: Demand,
    pub from: Binding,
    pub method: MigrationMethod,
    /// The only host that will do.
    pub host: Option<String>,
    /// The guest's CPU model, or `None` for its host's own CPU.
    pub cpu_model: Option<String>,
    pub machine_type: Option<String>,
    /// What the VM has to itself now. It gets the like on the target.
    pub dedication: Option<Dedication>,
    /// An earlier migration has made the root disk stand alone, whatever the machine's spec says.
    pub stands_alone: bool,
    /// The hosts to which it has failed to move, which are used only when no other will do.
    pub avoided: BTreeSet<String>,
    /// The hosts that take no further migration now.
    pub busy: BTreeSet<String>,
    /// The hosts on which an earlier migration of this VM has yet to clean up.
    pub unclean: BTreeSet<String>,
}

/// Where a machine is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub binding: Binding,
    pub uses_image: bool,
    pub dedication: Option<Dedication>,
}

/// Why a machine goes nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoTarget {
    /// Waiting would not help.
    Never(String),
    NotNow(Finding),
}

impl NoTarget {
    pub fn message(&self) -> &str {
        match self {
            Self::Never(cause) => cause,
            Self::NotNow(finding) => &finding.message,
        }
    }
}

/// Says what keeps a machine from moving in this way to any host at all.
pub fn immovable(spec: &LibvirtMachineSpec, resolved: &Resolved, method: MigrationMethod) -> Option<String> {
    let has_tpm = spec.tpm == Some(Tpm::Enabled);
    match (resolved.devices.first(), method) {
        (Some(device), _) if has_tpm => {
            Some(format!("its device {} rules out a live migration, and its TPM a cold one", device.name))
        }
        (Some(device), MigrationMethod::Live) => {
            Some(format!("it has the passed-through device {}, so it can only be moved cold", device.name))
        }
        (None, MigrationMethod::Cold) if has_tpm => {
            Some("it has a TPM, whose state only a live migration can carry".to_owned())
        }
        _ => None,
    }
}

/// Returns the safer of two hosts' transports. `None` means that one wants encryption and there is no way to give it.
pub fn transport_between(source: &LibvirtHostSpec, target: &LibvirtHostSpec) -> Option<MigrationTransport> {
    let wanted = [source.migration_transport(), target.migration_transport()];
    let can_relay = source.is_reached_by_ssh() && target.is_reached_by_ssh();
    if wanted.contains(&MigrationTransport::Relayed) && can_relay {
        Some(MigrationTransport::Relayed)
    } else if wanted.contains(&MigrationTransport::Tls) {
        Some(MigrationTransport::Tls)
    } else if wanted.contains(&MigrationTransport::Relayed) {
        None
    } else {
        Some(MigrationTransport::Plaintext)
    }
}

/// Searches all hosts for one request, and changes nothing.
pub(super) fn find_target(
    catalog: &Catalog,
    hosts: &BTreeMap<String, HostView>,
    request: &MoveRequest,
) -> Result<Target, NoTarget> {
    let (Some(resolved), Some(source)) = (&request.from.resolved, hosts.get(&request.from.host)) else {
        return Err(NoTarget::Never("its binding does not lead to a registered host".to_owned()));
    };
    if let Some(cause) = immovable(&request.demand.spec, resolved, request.method) {
        return Err(NoTarget::Never(cause));
    }
    if let Some(name) = request.host.as_ref().filter(|name| !hosts.contains_key(*name)) {
        return Err(NoTarget::Never(format!("spec.host: there is no LibvirtHost {name}")));
    }
    // Without the source's CPU, every other would seem to differ from it.
    let Some(source_summary) = source.summary() else {
        let message = format!("LibvirtHost {} does not answer", source.name());
        return Err(NoTarget::NotNow(Finding::not_ready(Reason::Connecting, message)));
    };
    let mut demand = request.demand.clone();
    demand.zones = vec![resolved.zone.clone()];
    demand.spec.root_disk.size = Some(resolved.root_disk.size);
    let is_thick = |disk: &BoundDisk| source_summary.is_thick(&disk.pool);
    if request.method == MigrationMethod::Cold && resolved.disks().any(is_thick) {
        return Err(NoTarget::Never("it has a disk in a logical pool, so it can only be moved live".to_owned()));
    }
    let stands_alone = request.stands_alone || is_thick(&resolved.root_disk);
    let is_overlay = demand.spec.root_disk.clone != Some(CloneMode::Full) && !stands_alone;
    let image = if is_overlay { offered_image(catalog, &demand, resolved) } else { None };
    if is_overlay && image.is_none() && request.method == MigrationMethod::Cold {
        let name = &demand.spec.image;
        return Err(NoTarget::Never(format!("LibvirtImage {name} no longer offers the image under its root disk")));
    }
    let mut size = size_of(resolved);
    if let Some(dedication) = &request.dedication {
        ask_for_the_like(&mut size, dedication);
    }
    let old_image = resolved.image.volume_ref();
    let search = TargetSearch { request, resolved, source, demand: &demand, size: &size, old_image: &old_image };
    search.run(hosts, image.map(|spec| WantedImage::new(spec, &catalog.management_cluster, hosts)))
}

/// Returns the machine's LibvirtImage, unless that has been deleted or now stands for other content.
fn offered_image<'a>(catalog: &'a Catalog, demand: &Demand, resolved: &Resolved) -> Option<&'a LibvirtImageSpec> {
    let image = &catalog.images.get(&demand.spec.image)?.spec;
    let name = image.volume_name(image.source_in(&resolved.zone), &catalog.management_cluster);
    let is_same = name == resolved.image.volume || is_same_download(&name, &resolved.image.volume);
    (is_same && image.architecture.unwrap_or_default() == resolved.image.architecture).then_some(image)
}

/// The instance type may have been edited or deleted since, so the size is the binding's.
fn size_of(resolved: &Resolved) -> LibvirtInstanceTypeSpec {
    let mut units: BTreeMap<&str, u8> = BTreeMap::new();
    for device in &resolved.devices {
        *units.entry(&device.name).or_default() += 1;
    }
    let request =
        |(name, count): (&str, u8)| DeviceRequest { name: name.into(), count: Some(count), resource_name: None };
    let size = crate::api::LibvirtInstanceTypeSpec {
        cpu: Quantity::whole(resolved.cpu),
        memory: resolved.memory,
        devices: units.into_iter().map(request).collect(),
    };
    size.into()
}

struct TargetSearch<'a> {
    request: &'a MoveRequest,
    resolved: &'a Resolved,
    source: &'a HostView,
    demand: &'a Demand,
    size: &'a LibvirtInstanceTypeSpec,
    old_image: &'a VolumeRef,
}

impl<'a> TargetSearch<'a> {
    fn run(
        &self,
        hosts: &'a BTreeMap<String, HostView>,
        mut image: Option<WantedImage<'a>>,
    ) -> Result<Target, NoTarget> {
        let request = self.request;
        let mut obstacles = Obstacles::default();
        let mut fitting = Vec::new();
        for view in hosts.values().filter(|view| request.host.as_deref().is_none_or(|name| name == view.name())) {
            match self.check(view, image.as_mut()) {
                Ok(host) => fitting.push(host),
                Err(obstacle) => obstacles.add(obstacle, 1),
            }
        }
        // It waits for a busy host rather than join one of its own group.
        let best = fitting.iter().min_by_key(|host| {
            let view = host.view;
            let is_bad = (request.avoided.contains(view.name()), view.keeps_failing());
            let room = view.count_fitting(view.free(), self.size);
            (is_bad, view.rivals_of(self.demand), request.busy.contains(view.name()), Reverse(room))
        });
        match best {
            Some(host) if request.busy.contains(host.view.name()) => {
                let message = format!("LibvirtHost {} is {}", host.view.name(), Obstacle::Busy);
                Err(NoTarget::NotNow(Finding::not_ready(Reason::NoEligibleHost, message)))
            }
            _ if obstacles.is_undecided() => {
                Err(NoTarget::NotNow(Finding::not_ready(Reason::Connecting, "a host is still connecting")))
            }
            Some(host) => Ok(Target {
                binding: self.bind(host),
                uses_image: image.is_some(),
                dedication: host.view.cells().pick(self.size).unwrap_or_default(),
            }),
            None => {
                let refusal = Refusal::no_host(&request.from.instance_type, self.size, &obstacles);
                if request.host.is_some() && obstacles.are_lasting() {
                    return Err(NoTarget::Never(refusal.into_sentence()));
                }
                Err(NoTarget::NotNow(join_refusals(vec![refusal], || false)))
            }
        }
    }

    fn check(&self, view: &'a HostView, image: Option<&mut WantedImage<'a>>) -> Checked<'a, Eligible<'a>> {
        let request = self.request;
        require(view.name() != self.source.name(), Obstacle::Source)?;
        require(view.host.spec.zone() == self.resolved.zone, Obstacle::OtherZone)?;
        self.check_guest(view)?;
        let mut host = match image {
            Some(image) => Eligible::check(view, self.demand, image)?,
            None => Eligible::check_without_image(view, self.demand, self.old_image, self.resolved.image.architecture)?,
        };
        self.check_pool_types(&host)?;
        let has_domain = host.summary.domain(request.from.uuid).is_some() && Safeguard::TargetHasNoDomain.is_on();
        require(!has_domain && !request.unclean.contains(view.name()), Obstacle::HasCopy)?;
        if request.method == MigrationMethod::Live {
            let transport = transport_between(&self.source.host.spec, &view.host.spec).ok_or(Obstacle::NoRelay)?;
            let has_address = view.host.spec.migration_address().is_some();
            require(has_address || transport == MigrationTransport::Relayed, Obstacle::NoAddress)?;
        }
        let (here, there) = (&self.source.host.spec, &view.host.spec);
        let shared = there.shared_pools().filter(|pool| here.pool_shared_with(there, &pool.pool).is_some());
        host.shared_pools = shared.map(|pool| pool.name.as_str()).collect();
        host.check_room(&request.from.instance_type, self.size)?;
        Ok(host)
    }

    /// A disk keeps its name and its format, so it cannot change between a file and a logical volume.
    fn check_pool_types(&self, host: &Eligible<'a>) -> Checked<'a> {
        let machine = &self.demand.spec;
        let names = std::iter::once(machine.root_disk.pool()).chain(machine.data_disks.iter().map(|disk| disk.pool()));
        for (name, disk) in names.zip(self.resolved.disks()) {
            let was_thick = self.source.summary().is_some_and(|summary| summary.is_thick(&disk.pool));
            let is_thick = host.view.host.spec.pool(name).is_some_and(|pool| host.summary.is_thick(&pool.pool));
            require(was_thick == is_thick, Obstacle::OtherPoolType(name))?;
        }
        Ok(())
    }

    /// Checks that the guest would find the hardware that it knows. Other checks name a host that does not answer.
    fn check_guest(&self, view: &'a HostView) -> Checked<'a> {
        let request = self.request;
        let virtualization = view.host.spec.virtualization.unwrap_or_default();
        require(
            virtualization == self.source.host.spec.virtualization.unwrap_or_default(),
            Obstacle::OtherVirtualization,
        )?;
        let Some(summary) = view.summary() else { return Ok(()) };
        if let Some(name) = &request.machine_type {
            require(summary.knows_machine_type(name), Obstacle::LacksMachineType(name))?;
        }
        if request.method == MigrationMethod::Cold {
            return Ok(());
        }
        let architecture = self.resolved.image.architecture;
        match request.cpu_model.as_deref() {
            Some(model) if default_cpu_model(virtualization, architecture) == Some(model) => Ok(()),
            Some(model) => require(summary.offers_cpu_model(model, architecture), Obstacle::LacksCpuModel(model)),
            None => {
                let fingerprint = |view: &'a HostView| Some(&view.summary()?.cpu.as_ref()?.fingerprint);
                let is_equal =
                    fingerprint(view).is_some_and(|own| !own.is_empty() && Some(own) == fingerprint(self.source));
                require(is_equal, Obstacle::OtherCpu)
            }
        }
    }

    fn bind(&self, host: &Eligible<'a>) -> Binding {
        let mut resolved = resolved_on(&host.view.host.spec, self.demand, self.resolved);
        resolved.host_uuid = host.summary.uuid;
        resolved.image = BoundImage {
            pool: host.image.pool.clone(),
            volume: host.image.name.clone(),
            ..self.resolved.image.clone()
        };
        resolved.devices = pick_devices(host.view, self.size, &[]).unwrap_or_default();
        Binding { host: host.view.name().to_owned(), resolved: Some(resolved), ..self.request.from.clone() }
    }
}

/// Returns `old` with the pools and the networks that the machine's names stand for on `host`.
pub(super) fn resolved_on(host: &LibvirtHostSpec, demand: &Demand, old: &Resolved) -> Resolved {
    let machine = &demand.spec;
    let data_disks = machine.data_disks.iter().map(|disk| bind_disk(host, &disk.name, disk.pool(), disk.size));
    // The guest has its addresses already, so the host's own addressing does not count.
    let rebind = |old: &BoundInterface| {
        let wanted = machine.interfaces().iter().find(|wanted| wanted.name == old.name);
        let new = wanted.and_then(|wanted| bind_interface(host, wanted)).unwrap_or_else(|| old.clone());
        BoundInterface { addressing: old.addressing.clone(), ..new }
    };
    Resolved {
        zone: host.zone().to_owned(),
        root_disk: bind_disk(host, "root", machine.root_disk.pool(), old.root_disk.size),
        data_disks: data_disks.collect(),
        interfaces: old.interfaces.iter().map(rebind).collect(),
        ..old.clone()
    }
}
