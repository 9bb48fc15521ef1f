//! How much of a host is left.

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

impl HostView {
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
