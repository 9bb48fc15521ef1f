//! How much of a host is left.

use std::fmt;
use std::sync::Arc;

use super::{Demand, Usage};
use crate::api::{AntiAffinity, HostDevice, LibvirtHost, LibvirtInstanceTypeSpec};
use crate::model::{Bytes, Link};

/// A host as placement sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostView {
    pub host: Arc<LibvirtHost>,
    pub link: Link,
    /// The LibvirtHost that was first to stand for the same libvirt host.
    pub duplicate_of: Option<String>,
    pub usage: Usage,
}

/// How much of one resource a host offers, and how much of that is taken. Memory and storage are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amount {
    pub resource: Resource,
    pub allocatable: u64,
    pub allocated: u64,
}

/// Something that a host offers. It prints as its name in a LibvirtHost's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    /// The pool that has this name in the host's spec.
    Storage(String),
    Device(String),
}

impl Resource {
    /// Writes an amount of this resource as a Kubernetes quantity.
    pub fn quantity(&self, amount: u64) -> String {
        match self {
            Self::Memory | Self::Storage(_) => Bytes(amount).to_string(),
            Self::Cpu | Self::Device(_) => amount.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Memory => write!(f, "memory"),
            Self::Storage(pool) => write!(f, "storage/{pool}"),
            Self::Device(name) => write!(f, "devices/{name}"),
        }
    }
}

impl HostView {
    /// Returns a row for each resource of the host, or no rows while it is not connected.
    pub fn amounts(&self) -> Vec<Amount> {
        let (Some(inventory), Some((cpu, memory))) = (self.link.inventory(), self.allocatable()) else {
            return Vec::new();
        };
        let mut amounts = vec![
            Amount { resource: Resource::Cpu, allocatable: cpu, allocated: self.usage.cpu },
            Amount { resource: Resource::Memory, allocatable: memory.0, allocated: self.usage.memory.0 },
        ];
        for pool in self.host.spec.pools() {
            let capacity = inventory.pool(&pool.pool).map(|facts| facts.capacity).unwrap_or_default();
            amounts.push(Amount {
                resource: Resource::Storage(pool.name.clone()),
                allocatable: pool.allocatable(capacity).0,
                allocated: self.usage.on_file_system_of(&pool.pool, inventory).0,
            });
        }
        for device in &self.host.spec.devices {
            let all = device.units.len();
            let free = self.usage.free_units(device).count();
            amounts.push(Amount {
                resource: Resource::Device(device.name.clone()),
                allocatable: all as u64,
                allocated: (all - free) as u64,
            });
        }
        amounts
    }

    pub fn name(&self) -> &str {
        self.host.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn allocatable(&self) -> Option<(u64, Bytes)> {
        let facts = &self.link.inventory()?.facts;
        Some((self.host.spec.allocatable_cpu(facts.cpu), self.host.spec.allocatable_memory(facts.memory)))
    }

    pub(super) fn keeps_failing(&self) -> bool {
        self.link.inventory().is_some_and(|inventory| inventory.keeps_failing().is_some())
    }

    pub(super) fn free(&self) -> (u64, Bytes) {
        if self.usage.has_domain_of_unknown_size {
            return (0, Bytes(0));
        }
        let (cpu, memory) = self.allocatable().unwrap_or_default();
        (cpu.saturating_sub(self.usage.cpu), memory - self.usage.memory)
    }

    pub(super) fn rivals_of(&self, demand: &Demand) -> usize {
        self.usage.rivals_of(demand.peer.filter(|_| demand.spec.placement.anti_affinity != Some(AntiAffinity::None)))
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
        self.room_in(self.free(), size)
    }

    pub(super) fn room_in(&self, (cpu, memory): (u64, Bytes), size: &LibvirtInstanceTypeSpec) -> u64 {
        let by_device = size.devices.iter().map(|wanted| {
            let free = self.device(&wanted.name).map_or(0, |device| self.usage.free_units(device).count());
            (free / wanted.units().max(1)) as u64
        });
        by_device.fold((cpu / size.vcpus().max(1)).min(memory.0 / size.ram().0.max(1)), u64::min)
    }
}
