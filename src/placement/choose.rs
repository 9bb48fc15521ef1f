//! One placement: the first instance type that fits, on the best host for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use uuid::Uuid;

use super::explain::{Obstacles, SURGE_ADVICE, described, not_found};
use super::filter::{Eligible, Filtered, Obstacle, eligible};
use super::image::WantedImage;
use super::{Catalog, Demand, HostView, Tally};
use crate::api::*;
use crate::model::Bytes;

pub enum Choice {
    Bind(Arc<Binding>),
    Refuse(Finding),
    /// A host that is still loading could change the answer.
    Undecided,
}

pub struct Search<'a> {
    pub catalog: &'a Catalog,
    pub hosts: &'a BTreeMap<String, HostView>,
    pub demand: &'a Demand,
    /// What the namespace takes without this machine.
    pub tally: Tally,
    /// A binding to check: only its host and its type are tried.
    pub claim: Option<&'a Binding>,
    /// Hosts to use only when no other will do.
    pub avoided: &'a [String],
    pub new_uuid: fn() -> Uuid,
}

impl<'a> Search<'a> {
    pub fn run(&self) -> Choice {
        self.try_types().unwrap_or_else(Choice::Refuse)
    }

    fn try_types(&self) -> Result<Choice, Finding> {
        let (catalog, spec) = (self.catalog, &self.demand.spec);
        let mut image = WantedImage::new(self.checked_image()?, &catalog.management_cluster, self.hosts);
        let quotas = catalog.quotas.get(&self.demand.tenant.namespace).map_or(&[][..], Vec::as_slice);

        let mut refusals = Vec::new();
        for type_name in
            spec.instance_types().filter(|name| self.claim.is_none_or(|claim| claim.instance_type == **name))
        {
            let Some(size) = catalog.instance_types.get(type_name).map(|found| &found.spec) else {
                refusals.push((Reason::InstanceTypeNotFound, format!("there is no LibvirtInstanceType {type_name}")));
                continue;
            };
            let best = self.best(&mut image, type_name, size);
            let root_size = best.as_ref().map_or(spec.root_disk.size_for(Bytes(0)), |host| host.root_size(self.demand));
            let storage = root_size + spec.data_disks.iter().map(|disk| disk.size.rounded_up_to_mib()).sum();
            let more = Tally::of(
                1,
                size.vcpus(),
                size.ram(),
                storage,
                size.devices.iter().map(|device| (&device.name, device.units())),
            );
            match (self.tally.exceeded(&more, quotas), best) {
                (Some(limit), _) => {
                    refusals.push((Reason::QuotaExceeded, format!("{} {limit}", described(type_name, size))))
                }
                (None, Ok(host)) => return Ok(Choice::Bind(Arc::new(self.bind(&host, image.spec, type_name, size)))),
                (None, Err(obstacles)) if obstacles.find(|each| each == Obstacle::Loading).is_some() => {
                    return Ok(Choice::Undecided);
                }
                (None, Err(obstacles)) => refusals.push(refusal(&obstacles, type_name, size)),
            }
        }
        // The reason is the one that is nearest to letting the machine in.
        let nearest_first = [
            Reason::InvalidConfiguration,
            Reason::InstanceTypeUnavailable,
            Reason::QuotaExceeded,
            Reason::NoEligibleHost,
        ];
        let reason = nearest_first.into_iter().find(|reason| refusals.iter().any(|(each, _)| each == reason));
        let mut sentences: Vec<_> = refusals.into_iter().map(|(_, sentence)| sentence).collect();
        sentences.dedup();
        if matches!(reason, Some(Reason::InstanceTypeUnavailable | Reason::QuotaExceeded)) && self.is_surge() {
            sentences.push(SURGE_ADVICE.to_owned());
        }
        Err(Finding::not_ready(reason.unwrap_or(Reason::InstanceTypeNotFound), sentences.join("; ")))
    }

    /// A rollout has made this machine, and removes no old one until it runs.
    fn is_surge(&self) -> bool {
        let Some(own) = self.demand.peer.filter(|own| !own.outgoing) else { return false };
        let mut peers = self.hosts.values().flat_map(|view| &view.usage.peers).filter(|peer| peer.group == own.group);
        peers.clone().any(|peer| peer.outgoing) && !peers.any(|peer| peer.is_deleting)
    }

    /// Checks the names that the machine uses.
    fn checked_image(&self) -> Result<&'a LibvirtImageSpec, Finding> {
        let (catalog, spec) = (self.catalog, &self.demand.spec);
        if !catalog.instance_types.contains_key(&spec.instance_type) {
            return Err(not_found(
                Reason::InstanceTypeNotFound,
                "LibvirtInstanceType",
                &spec.instance_type,
                catalog.instance_types.keys(),
            ));
        }
        if let Some(claim) = self.claim.filter(|claim| spec.instance_types().all(|name| *name != claim.instance_type)) {
            let message =
                format!("spec.binding.instanceType {} is not one of the machine's instance types", claim.instance_type);
            return Err(Finding::not_ready(Reason::InvalidConfiguration, message));
        }
        let Some(image) = catalog.images.get(&spec.image) else {
            return Err(not_found(Reason::ImageNotFound, "LibvirtImage", &spec.image, catalog.images.keys()));
        };
        if let (Some(has), Some(wants)) = (&image.spec.kubernetes_version, &self.demand.kubernetes_version)
            && has.trim_start_matches('v') != wants.trim_start_matches('v')
        {
            let message = format!(
                "LibvirtImage {} has Kubernetes {has}, but the Machine's version is {wants}; use an image of that version",
                spec.image
            );
            return Err(Finding::not_ready(Reason::InvalidConfiguration, message));
        }
        Ok(&image.spec)
    }

    /// Ranking a host is cheap and checking it is not, so they are checked best first until one passes.
    fn best(
        &self,
        image: &mut WantedImage<'a>,
        type_name: &str,
        size: &'a LibvirtInstanceTypeSpec,
    ) -> Result<Eligible<'a>, Obstacles<'a>> {
        let is_allowed = |view: &&HostView| self.claim.is_none_or(|claim| claim.host == view.name());
        let views: Vec<_> = self.hosts.values().filter(is_allowed).collect();
        let mut obstacles = Obstacles::default();
        (views.len()..self.hosts.len()).for_each(|_| obstacles.add(Obstacle::OtherHost));
        let rank = |(index, view): (usize, &&HostView)| {
            let (is_shunned, free) = (self.avoided.iter().any(|name| name == view.name()), view.free());
            Reverse((
                is_shunned,
                view.keeps_failing(),
                view.rivals_of(self.demand),
                Reverse((view.room_in(free, size), free.1)),
                index,
            ))
        };
        let mut ranked: BinaryHeap<_> = views.iter().enumerate().map(rank).collect();
        while let Some(view) = ranked.pop().and_then(|Reverse((.., index))| views.get(index)) {
            let host = eligible(view, self.demand, image);
            match host.and_then(|host| host.takes(self.demand, type_name, size).map(|()| host)) {
                Ok(host) => return Ok(host),
                Err(obstacle) => obstacles.add(obstacle),
            }
        }
        Err(obstacles)
    }

    fn bind(
        &self,
        host: &Eligible<'a>,
        image: &LibvirtImageSpec,
        type_name: &str,
        size: &LibvirtInstanceTypeSpec,
    ) -> Binding {
        let (spec, settings) = (&self.demand.spec, &host.view.host.spec);
        let disk = |name: &str, alias: &str, size: Bytes| BoundDisk {
            name: name.to_owned(),
            pool: settings.pool(alias).map(|pool| pool.pool.clone()).unwrap_or_default(),
            size: size.rounded_up_to_mib(),
        };
        let interface = |wanted: &Interface| {
            let network = settings.network(wanted.network())?;
            Some(BoundInterface {
                name: wanted.name.clone(),
                bridge: network.bridge.clone(),
                network: network.network.clone(),
                vlan: network.vlan,
                addressing: wanted.addressing.or(&network.addressing),
            })
        };
        let claimed_devices =
            self.claim.and_then(|claim| claim.resolved.as_ref()).map_or(&[][..], |resolved| &resolved.devices);
        let resolved = Resolved {
            host_uuid: host.inventory.facts.uuid,
            zone: settings.zone().to_owned(),
            cpu: size.vcpus(),
            memory: size.ram(),
            image: BoundImage {
                pool: host.image.pool.clone(),
                volume: host.image.name.clone(),
                architecture: image.architecture.unwrap_or_default(),
                firmware: image.firmware(),
            },
            root_disk: disk("root", spec.root_disk.pool(), host.root_size(self.demand)),
            data_disks: spec.data_disks.iter().map(|each| disk(&each.name, each.pool(), each.size)).collect(),
            interfaces: spec.interfaces().iter().filter_map(interface).collect(),
            devices: pick_devices(host.view, size, claimed_devices).unwrap_or_default(),
        };
        Binding {
            host: host.view.name().to_owned(),
            uuid: self.claim.map_or_else(self.new_uuid, |claim| claim.uuid),
            instance_type: type_name.to_owned(),
            resolved: Some(resolved),
        }
    }
}

fn refusal(obstacles: &Obstacles<'_>, type_name: &str, size: &LibvirtInstanceTypeSpec) -> (Reason, String) {
    if obstacles.find(Obstacle::is_lack_of_room).is_some() {
        (Reason::InstanceTypeUnavailable, obstacles.sentence(type_name, size))
    } else if let Some(Obstacle::RootTooSmall(image)) =
        obstacles.find(|obstacle| matches!(obstacle, Obstacle::RootTooSmall(_)))
    {
        (
            Reason::InvalidConfiguration,
            format!("rootDisk.size is smaller than the image, which is {}", image.rounded_up_to_mib()),
        )
    } else {
        (Reason::NoEligibleHost, obstacles.sentence(type_name, size))
    }
}

/// Free units for each device of the type, those in `preferred` first. No address is given twice, even if two devices list it.
pub fn pick_devices<'a>(
    view: &HostView,
    size: &'a LibvirtInstanceTypeSpec,
    preferred: &[BoundDevice],
) -> Filtered<'a, Vec<BoundDevice>> {
    let mut picked: Vec<BoundDevice> = Vec::new();
    for wanted in &size.devices {
        let free = view.device(&wanted.name).into_iter().flat_map(|device| view.usage.free_units(device));
        let lowercase = |unit: &DeviceUnit| unit.pci_addresses.iter().map(|address| address.to_lowercase()).collect();
        let mut units: Vec<_> =
            free.map(|unit| BoundDevice { name: wanted.name.clone(), pci_addresses: lowercase(unit) }).collect();
        units.sort_by_key(|unit| !preferred.contains(unit));
        for _ in 0..wanted.units() {
            let is_unpicked = |unit: &&BoundDevice| {
                picked.iter().flat_map(|each| &each.pci_addresses).all(|address| !unit.pci_addresses.contains(address))
            };
            picked.push(units.iter().find(is_unpicked).ok_or(Obstacle::ShortOfDevice(&wanted.name))?.clone());
        }
    }
    Ok(picked)
}
