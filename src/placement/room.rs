//! How much of a host is taken, and how much is left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ledger::{Holding, Peer};
use crate::api::{DeviceUnit, HostDevice, LibvirtHost, LibvirtInstanceTypeSpec};
use crate::model::{Bytes, Inventory, Key, Link};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub machines: usize,
    pub cpu: u64,
    pub memory: Bytes,
    /// By libvirt's name for the pool. Thin disks count at their full size.
    pub storage: BTreeMap<String, Bytes>,
    pub pci_addresses: BTreeSet<String>,
    pub(super) peers: Vec<Peer>,
}

impl Usage {
    /// Every holding, and every other domain that runs or is set to autostart.
    pub(super) fn of(holdings: Option<&BTreeMap<Key, Holding>>, inventory: Option<&Inventory>) -> Self {
        let mut usage = Self::default();
        let mut counted = BTreeSet::new();
        for (key, holding) in holdings.into_iter().flatten() {
            // A binding that merely copies a domain's UUID must not hide that domain.
            let domain = inventory
                .and_then(|inventory| inventory.domains.get(&holding.binding.uuid))
                .filter(|domain| domain.is_for(key));
            counted.extend(domain.map(|_| holding.binding.uuid));
            let Some(resolved) = &holding.binding.resolved else { continue };
            let (cpu, memory) = domain.map_or((0, Bytes(0)), |domain| (domain.cpu, domain.memory));
            usage.add(
                resolved.cpu.max(cpu),
                resolved.memory.max(memory),
                resolved.disks().map(|disk| (&disk.pool, disk.size)),
            );
            usage.pci_addresses.extend(resolved.pci_addresses().cloned());
            usage.machines += usize::from(holding.is_machine);
            usage.peers.extend(holding.peer);
        }
        for (uuid, domain) in inventory.into_iter().flat_map(|inventory| &inventory.domains) {
            if domain.takes_room() && !counted.contains(uuid) {
                usage.add(domain.cpu, domain.memory, domain.disks.iter().map(|disk| (&disk.pool, disk.size)));
                usage.pci_addresses.extend(domain.pci_addresses.iter().cloned());
            }
        }
        usage
    }

    fn add<'a>(&mut self, cpu: u64, memory: Bytes, disks: impl Iterator<Item = (&'a String, Bytes)>) {
        self.cpu = self.cpu.saturating_add(cpu);
        self.memory += memory;
        for (pool, size) in disks {
            *self.storage.entry(pool.clone()).or_default() += size;
        }
    }

    pub fn in_pool(&self, pool: &str) -> Bytes {
        self.storage.get(pool).copied().unwrap_or_default()
    }

    pub fn free_units<'a>(&self, device: &'a HostDevice) -> impl Iterator<Item = &'a DeviceUnit> {
        device.units.iter().filter(|unit| {
            unit.pci_addresses.iter().all(|address| !self.pci_addresses.contains(&address.to_lowercase()))
        })
    }

    /// The machines here that `peer` should keep away from. Those on their way out do not count, or a rollout would deadlock.
    pub(super) fn rivals_of(&self, peer: Option<Peer>) -> usize {
        let is_rival = |other: &&Peer| {
            peer.is_some_and(|peer| (peer.group, peer.revision) == (other.group, other.revision) && !other.outgoing)
        };
        self.peers.iter().filter(is_rival).count()
    }
}

/// A host as placement sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostView {
    pub host: Arc<LibvirtHost>,
    pub link: Link,
    /// The LibvirtHost that was first to stand for the same libvirt host.
    pub duplicate_of: Option<String>,
    pub usage: Usage,
}

impl HostView {
    pub fn name(&self) -> &str {
        self.host.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn allocatable(&self) -> Option<(u64, Bytes)> {
        let facts = &self.link.inventory()?.facts;
        Some((self.host.spec.allocatable_cpu(facts.cpu), self.host.spec.allocatable_memory(facts.memory)))
    }

    pub(super) fn free(&self) -> (u64, Bytes) {
        let (cpu, memory) = self.allocatable().unwrap_or_default();
        (cpu.saturating_sub(self.usage.cpu), memory - self.usage.memory)
    }

    pub(super) fn device(&self, name: &str) -> Option<&HostDevice> {
        self.host.spec.devices.iter().find(|device| device.name == name)
    }

    pub(super) fn admits_type(&self, name: &str) -> bool {
        self.host.spec.instance_types.is_empty() || self.host.spec.instance_types.iter().any(|allowed| allowed == name)
    }

    /// How many more of that type fit, disks aside.
    pub fn room_for(&self, name: &str, size: &LibvirtInstanceTypeSpec) -> u64 {
        if !self.admits_type(name) || !self.host.spec.is_active() || self.duplicate_of.is_some() {
            return 0;
        }
        let (cpu, memory) = self.free();
        let by_device = size.devices.iter().map(|wanted| {
            let free = self.device(&wanted.name).map_or(0, |device| self.usage.free_units(device).count());
            (free / wanted.units().max(1)) as u64
        });
        by_device.fold((cpu / size.vcpus().max(1)).min(memory.0 / size.ram().0.max(1)), u64::min)
    }
}
