//! One placement: the first instance type that fits, on the best host for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use uuid::Uuid;

use super::catalog::Catalog;
use super::demand::Demand;
use super::devices::pick_devices;
use super::explain::{Obstacles, Refusal, join_refusals, not_found};
use super::filter::Eligible;
use super::image::WantedImage;
use super::names;
use super::obstacle::Obstacle;
use super::tally::Tally;
use super::view::HostView;
use crate::api::latest::{LibvirtHostSpec, LibvirtImageSpec, LibvirtInstanceTypeSpec};
use crate::api::{Binding, BoundDisk, BoundImage, BoundInterface, Finding, Interface, Reason, Resolved};
use crate::model::Bytes;

/// The outcome of a [`Search`].
pub(super) enum Choice {
    Bind(Arc<Binding>),
    Refuse(Finding),
    /// A host that is still loading could change the answer.
    Undecided,
}

/// A search of all hosts for one machine. It changes nothing.
pub(super) struct Search<'a> {
    pub catalog: &'a Catalog,
    pub hosts: &'a BTreeMap<String, HostView>,
    pub demand: &'a Demand,
    /// What the namespace takes without this machine.
    pub tally: Tally,
    /// A binding to check. If there is one, only its host and its instance type are tried.
    pub existing: Option<&'a Binding>,
    /// The hosts to use only when no other will do.
    pub avoided: &'a [String],
    pub new_uuid: fn() -> Uuid,
}

/// How good a host is for a machine. The least is the best, and each field counts for more than the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_avoided: bool,
    keeps_failing: bool,
    rivals: usize,
    lacks_volumes: bool,
    machines_that_fit: Reverse<u64>,
    free_memory: Reverse<Bytes>,
    /// The host's place among the candidates, which are in the order of their names.
    index: usize,
}

impl<'a> Search<'a> {
    pub(super) fn run(&self) -> Choice {
        let mut image = match self.check_names() {
            Ok(spec) => WantedImage::new(spec, &self.catalog.management_cluster, self.hosts),
            Err(finding) => return Choice::Refuse(finding),
        };
        let quotas = self.catalog.quotas_of(&self.demand.tenant.namespace);

        let mut refusals = Vec::new();
        for type_name in self.demand.spec.instance_types() {
            if self.existing.is_some_and(|binding| binding.instance_type != *type_name) {
                continue;
            }
            let Some(instance_type) = self.catalog.instance_types.get(type_name) else {
                refusals.push(Refusal::unknown_type(type_name));
                continue;
            };
            let size = &instance_type.spec;
            let best = self.best_host(&mut image, type_name, size);
            let wanted = self.tally_of_machine(size, best.as_ref().ok());
            if let Some(limit) = self.tally.limit_exceeded_by(&wanted, quotas) {
                refusals.push(Refusal::over_quota(type_name, size, &limit));
                continue;
            }
            match best {
                Ok(host) => return Choice::Bind(Arc::new(self.bind(&host, image.spec, type_name, size))),
                Err(obstacles) if obstacles.is_undecided() => return Choice::Undecided,
                Err(obstacles) => refusals.push(Refusal::no_host(type_name, size, &obstacles)),
            }
        }
        let mut finding = join_refusals(refusals, || self.is_surge());
        if finding.reason == Reason::NoEligibleHost {
            for sentence in names::unknown(self.demand, self.hosts.values().map(|view| &*view.host)) {
                finding.message += &format!("; {sentence}");
            }
        }
        Choice::Refuse(finding)
    }

    /// Checks that the instance type and the image exist and suit the machine, and returns the image.
    fn check_names(&self) -> Result<&'a LibvirtImageSpec, Finding> {
        let catalog = self.catalog;
        let spec = &self.demand.spec;
        if !catalog.instance_types.contains_key(&spec.instance_type) {
            let known = catalog.instance_types.keys();
            return Err(not_found(Reason::InstanceTypeNotFound, "LibvirtInstanceType", &spec.instance_type, known));
        }
        if let Some(Binding { instance_type, .. }) = self.existing
            && spec.instance_types().all(|name| name != instance_type)
        {
            let message =
                format!("spec.binding.instanceType {instance_type} is not one of the machine's instance types");
            return Err(Finding::not_ready(Reason::InvalidConfiguration, message));
        }
        let Some(image) = catalog.images.get(&spec.image) else {
            return Err(not_found(Reason::ImageNotFound, "LibvirtImage", &spec.image, catalog.images.keys()));
        };
        if let Some(has) = &image.spec.kubernetes_version
            && let Some(wants) = &self.demand.kubernetes_version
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

    /// Ranking a host is cheap and checking it is not, so the hosts are checked best first until one passes.
    fn best_host(
        &self,
        image: &mut WantedImage<'a>,
        type_name: &str,
        size: &'a LibvirtInstanceTypeSpec,
    ) -> Result<Eligible<'a>, Obstacles<'a>> {
        let candidates: Vec<&HostView> = match self.existing {
            Some(binding) => self.hosts.values().filter(|view| view.name() == binding.host).collect(),
            None => self.hosts.values().collect(),
        };
        let mut obstacles = Obstacles::default();
        obstacles.add(Obstacle::OtherHost, self.hosts.len() - candidates.len());

        let mut ranks: BinaryHeap<_> =
            candidates.iter().enumerate().map(|(index, view)| Reverse(self.rank(index, view, size))).collect();
        while let Some(Reverse(rank)) = ranks.pop() {
            match Eligible::check(candidates[rank.index], self.demand, image) {
                Ok(host) => match host.check_room(type_name, size) {
                    Ok(()) => return Ok(host),
                    Err(obstacle) => obstacles.add(obstacle, 1),
                },
                Err(obstacle) => obstacles.add(obstacle, 1),
            }
        }
        Err(obstacles)
    }

    fn rank(&self, index: usize, view: &HostView, size: &LibvirtInstanceTypeSpec) -> Rank {
        let free = view.free();
        Rank {
            is_avoided: self.avoided.iter().any(|name| name == view.name()),
            keeps_failing: view.keeps_failing(),
            rivals: view.rivals_of(self.demand),
            lacks_volumes: !self.demand.volume_hosts.contains(view.name()),
            machines_that_fit: Reverse(view.count_fitting(free, size)),
            free_memory: Reverse(free.memory),
            index,
        }
    }

    /// Returns what the machine would count as against a quota. Its root disk may depend on the host's image.
    fn tally_of_machine(&self, size: &LibvirtInstanceTypeSpec, host: Option<&Eligible<'_>>) -> Tally {
        let spec = &self.demand.spec;
        let root_disk = match host {
            Some(host) => host.root_size,
            None => spec.root_disk.size_for(Bytes(0)),
        };
        let data_disks: Bytes = spec.data_disks.iter().map(|disk| disk.size.rounded_up_to_mib()).sum();
        let mut tally = Tally::new(1, size.shape(), root_disk + data_disks);
        for device in &size.devices {
            tally.add_devices(&device.name, device.units());
        }
        tally
    }

    fn is_surge(&self) -> bool {
        let placed = self.hosts.values().flat_map(|view| &view.usage.peers);
        self.demand.peer.is_some_and(|own| own.is_surge(placed))
    }

    /// Writes down what each of the machine's names stands for on the host.
    fn bind(
        &self,
        host: &Eligible<'a>,
        image: &LibvirtImageSpec,
        type_name: &str,
        size: &LibvirtInstanceTypeSpec,
    ) -> Binding {
        let machine = &self.demand.spec;
        let host_spec = &host.view.host.spec;
        let existing = self.existing.and_then(|binding| binding.resolved.as_ref());
        let preferred_devices = existing.map(|resolved| resolved.devices.as_slice()).unwrap_or_default();
        let data_disks = machine.data_disks.iter().map(|disk| bind_disk(host_spec, &disk.name, disk.pool(), disk.size));
        let resolved = Resolved {
            host_uuid: host.summary.uuid,
            zone: host_spec.zone().to_owned(),
            cpu: size.vcpus(),
            memory: size.ram(),
            image: BoundImage {
                pool: host.image.pool.clone(),
                volume: host.image.name.clone(),
                architecture: image.architecture.unwrap_or_default(),
                firmware: image.firmware(),
            },
            root_disk: bind_disk(host_spec, "root", machine.root_disk.pool(), host.root_size),
            data_disks: data_disks.collect(),
            interfaces: machine.interfaces().iter().filter_map(|wanted| bind_interface(host_spec, wanted)).collect(),
            devices: pick_devices(host.view, size, preferred_devices).unwrap_or_default(),
        };
        let uuid = match self.existing {
            Some(binding) => binding.uuid,
            None => (self.new_uuid)(),
        };
        Binding {
            host: host.view.name().to_owned(),
            uuid,
            instance_type: type_name.to_owned(),
            resolved: Some(resolved),
        }
    }
}

pub(super) fn bind_disk(host: &LibvirtHostSpec, name: &str, pool_name: &str, size: Bytes) -> BoundDisk {
    BoundDisk {
        name: name.to_owned(),
        pool: host.pool(pool_name).map(|pool| pool.pool.clone()).unwrap_or_default(),
        size: size.rounded_up_to_mib(),
    }
}

pub(super) fn bind_interface(host: &LibvirtHostSpec, wanted: &Interface) -> Option<BoundInterface> {
    let network = host.network(wanted.network())?;
    Some(BoundInterface {
        name: wanted.name.clone(),
        bridge: network.bridge.clone(),
        network: network.network.clone(),
        vlan: network.vlan,
        addressing: wanted.addressing.or(&network.addressing),
    })
}
