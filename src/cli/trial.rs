//! The manager's own scheduler, on the fleet as its objects report it. It needs no access to a host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::snapshot::Snapshot;
use crate::api::capi::Machine;
use crate::api::*;
use crate::lifecycle::drain::emptiest_zones;
use crate::model::*;
use crate::placement::{Catalog, Demand, MachineFacts, Peer, Request, Scheduler, zones};

pub struct Trial<'a> {
    pub scheduler: Scheduler,
    snapshot: &'a Snapshot,

    now: Instant,
}

impl<'a> Trial<'a> {
    /// With every machine that is placed, and none that waits.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut trial = Self { scheduler: Scheduler::default(), snapshot, now: Instant::now() };
        fn all<K>(objects: &BTreeMap<Key, Arc<K>>) -> Vec<Arc<K>> {
            objects.values().cloned().collect()
        }
        trial.scheduler.set_catalog(Catalog::new(
            "",
            all(&snapshot.instance_types),
            all(&snapshot.images),
            all(&snapshot.quotas),
        ));
        let mut by_host: BTreeMap<_, Vec<_>> = BTreeMap::new();
        snapshot
            .machines
            .values()
            .for_each(|machine| by_host.entry(machine.host()).or_default().extend(machine.resolved()));
        snapshot.machines.values().for_each(|machine| trial.restore(machine));
        for (key, host) in &snapshot.hosts {
            let bound = by_host.remove(&Some(&key.name)).unwrap_or_default();
            trial.set_link(host, link(snapshot, host, &bound));
        }
        trial
    }

    /// Puts the machine where it really is.
    pub fn restore(&mut self, machine: &LibvirtMachine) {
        let peer = self.snapshot.owner_of(machine).and_then(|owner| Peer::of(owner));
        self.settle(&machine.key(), machine.spec.binding.clone().map(Arc::new), peer);
    }

    pub fn settle(&mut self, key: &Key, binding: Option<Arc<Binding>>, peer: Option<Peer>) {
        self.scheduler.set_machine(
            key,
            Some(MachineFacts { binding, peer, is_settled: true, ..MachineFacts::default() }),
            self.now,
        );
    }

    pub fn remove(&mut self, machine: &Key) {
        self.scheduler.set_machine(machine, None, self.now);
    }

    pub fn set_link(&mut self, host: &Arc<LibvirtHost>, link: Link) {
        self.scheduler.set_host(&host.key().name, Some((host.clone(), link)));
    }

    /// Where a control plane that has machines in the zones `taken` puts its next.
    pub fn next_zone(&self, cluster: &Key, taken: &[&str]) -> Option<String> {
        let settings = self.snapshot.infrastructure(cluster).map(|object| object.spec.clone()).unwrap_or_default();
        let hosts = self.scheduler.hosts().map(|view| (&*view.host, view.link.inventory().is_some()));
        let domains = zones::failure_domains(&settings, &self.snapshot.tenant(&cluster.namespace), hosts);
        let offered = domains.iter().filter(|domain| domain.control_plane).map(|domain| &*domain.name);
        emptiest_zones(offered, taken).first().map(|zone| (*zone).to_owned())
    }

    /// The error is the message that the machine would show.
    pub fn place(&mut self, key: &Key, spec: &LibvirtMachineSpec, owner: &Machine) -> Result<Arc<Binding>, String> {
        let settings = self.snapshot.infrastructure(&owner.cluster()).map(|object| &object.spec);
        let demand = Demand::of(spec, owner, settings, self.snapshot.tenant(&key.namespace));
        let facts = MachineFacts {
            peer: demand.peer,
            request: Some(Request::for_now(demand, owner.is_control_plane())),
            ..MachineFacts::default()
        };
        self.scheduler.set_machine(key, Some(facts), self.now);
        self.scheduler.pass(self.now);
        let refusal = match self.scheduler.verdict(key) {
            Some((_, Verdict::Granted(binding))) => return Ok(binding.clone()),
            Some((_, Verdict::Refused(finding))) => finding.message.clone(),
            _ => "the manager has not reported on a host that could take it".to_owned(),
        };
        self.remove(key);
        Err(refusal)
    }
}

pub fn down() -> Link {
    Link::Down { problem: LinkProblem::new(LinkProblemKind::Unreachable, ""), since: Instant::now() }
}

fn amount(amounts: &Amounts, name: &str) -> u64 {
    amounts.get(name).and_then(|text| text.parse().ok()).map_or(0, Quantity::floor)
}

/// The manager is connected to it, whatever else is wrong.
pub fn is_connected(host: &LibvirtHost) -> bool {
    let reasons = [
        Reason::Ready,
        Reason::VirtualizationUnavailable,
        Reason::StoragePoolUnavailable,
        Reason::NetworkUnavailable,
        Reason::ProvisioningFailed,
    ];
    host.ready().is_some_and(|ready| reasons.iter().any(|reason| reason.as_str() == ready.reason))
}

/// Rebuilds from a host's status as much of its inventory as placement reads.
fn link(snapshot: &Snapshot, host: &LibvirtHost, bound: &[&Resolved]) -> Link {
    let Some(status) = host.status.as_ref().filter(|_| is_connected(host)) else { return down() };
    let (spec, name) = (&host.spec, host.key().name);
    let facts = HostFacts {
        uuid: status.host_uuid.unwrap_or_default(),
        // The status already says which networks cannot tag.
        libvirt_version: u32::MAX,
        qemu_is_root: false,
        cpu: amount(&status.capacity, "cpu"),
        memory: Bytes(amount(&status.capacity, "memory")),
        huge_pages: Bytes(0),
        guests: status.architectures.iter().map(|each| (spec.virtualization.unwrap_or_default(), *each)).collect(),
    };
    let mut inventory = Inventory { facts, ..Inventory::default() };
    let part = |parts: &[PartStatus], name: &str| {
        parts.iter().find(|part| part.name == name && part.state != PartState::Missing).cloned()
    };
    for pool in spec.pools() {
        let found = part(&status.storage_pools, &pool.name);
        let is_shared = found.as_ref().is_some_and(|part| part.state == PartState::Shared);
        inventory.sharing.insert(pool.pool.clone(), if is_shared { Sharing::Shared } else { Sharing::Alone });
        let facts = found.map(|part| Pool {
            kind: if part.state == PartState::Unsupported { PoolKind::Other("other".into()) } else { PoolKind::Dir },
            path: String::new(),
            active: part.state != PartState::Inactive,
            autostart: true,
            capacity: Bytes(amount(&status.capacity, &format!("storage/{}", pool.name))),
            available: part.free.unwrap_or_default(),
            withheld: Bytes(0),
        });
        inventory.pools.insert(pool.pool.clone(), facts);
    }
    for network in spec.networks() {
        let Some(PartStatus { state, .. }) = part(&status.networks, &network.name) else { continue };
        let mut kind = NetworkKind::OpenVswitch;
        if state == PartState::Unsupported {
            (kind, inventory.facts.libvirt_version) = (NetworkKind::Managed, 0);
        }
        let facts = Network { active: state != PartState::Inactive, autostart: true, kind };
        inventory.networks.extend(network.network.clone().map(|name| (name, facts)));
    }
    for image in snapshot.images.values() {
        let Ok(volume) = image.spec.volume_on(spec, "") else { continue };
        // One that is not applied yet is taken to be there.
        let size = match &image.status {
            Some(status) => status
                .hosts
                .iter()
                .find(|each| each.name == name && each.state == ImageState::Present)
                .map(|each| each.size),
            None => Some(None),
        };
        inventory
            .images
            .insert(volume, size.map(|size| Image { format: DiskFormat::Qcow2, size: size.unwrap_or_default() }));
    }
    inventory.domains.insert(uuid::Uuid::nil(), Arc::new(others(host, status, bound)));
    Link::Up(Arc::new(inventory))
}

/// One domain that stands for all that is allocated and is no machine's.
fn others(host: &LibvirtHost, status: &LibvirtHostStatus, bound: &[&Resolved]) -> Domain {
    let rest = |resource: &str, taken: u64| amount(&status.allocated, resource).saturating_sub(taken);
    let pools: BTreeMap<_, _> = host.spec.pools().iter().map(|pool| (&pool.pool, &pool.name)).collect();
    let disks = pools.into_iter().map(|(pool, alias)| {
        let taken: Bytes =
            bound.iter().flat_map(|each| each.disks()).filter(|disk| disk.pool == *pool).map(|disk| disk.size).sum();
        DiskUse { pool: pool.clone(), size: Bytes(rest(&format!("storage/{alias}"), taken.0)) }
    });
    let addresses = host.spec.devices.iter().flat_map(|device| {
        let is_bound = |unit: &&DeviceUnit| {
            bound
                .iter()
                .flat_map(|each| each.pci_addresses())
                .any(|address| unit.pci_addresses.iter().any(|own| own.eq_ignore_ascii_case(address)))
        };
        let count = rest(&format!("devices/{}", device.name), device.units.iter().filter(is_bound).count() as u64);
        let units: Vec<_> = device.units.iter().filter(|unit| !is_bound(unit)).take(count as usize).collect();
        units.into_iter().flat_map(|unit| unit.pci_addresses.iter().map(|address| address.to_lowercase()))
    });
    let cpu = rest("cpu", bound.iter().map(|each| each.cpu).sum());
    let memory = Bytes(rest("memory", bound.iter().map(|each| each.memory).sum::<Bytes>().0));
    Domain {
        state: DomainState { power: Power::Running, autostart: true, persistent: true },
        cpu,
        memory,
        defined_size: Shape { vcpus: cpu, memory },
        disks: disks.collect(),
        pci_addresses: addresses.collect(),
        ..Domain::default()
    }
}
