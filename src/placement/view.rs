//! A host together with what is taken of it, and so how much of it is left.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::amount::{Amount, Resource};
use super::dedicated::{self, Cells};
use super::demand::Demand;
use super::summary::{HostState, HostSummary};
use super::usage::Usage;
use crate::api::latest::{LibvirtHost, LibvirtInstanceTypeSpec};
use crate::api::{AntiAffinity, HostDevice};
use crate::model::{Bytes, Link, Shape};

/// A host as the scheduler sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostView {
    pub host: Arc<LibvirtHost>,
    /// The connection from which `state` was made. It is kept for the controllers, and placement never reads it.
    /// A command opens no connection, so there it stays `Connecting`.
    pub link: Link,
    pub state: HostState,
    /// The LibvirtHost that was first to stand for the same libvirt host.
    pub duplicate_of: Option<String>,
    pub usage: Usage,
    /// What other hosts have been promised of each shared pool, by libvirt's name for it here.
    pub taken_elsewhere: BTreeMap<String, Bytes>,
    /// How many machines that have yet to ask for room are expected here, by the name of their image.
    pub expected: BTreeMap<String, usize>,
}

impl HostView {
    pub(super) fn cells(&self) -> Cells<'_> {
        Cells { offered: self.summary().map_or(&[], |summary| &summary.cells), usage: &self.usage }
    }

    /// Returns a row for the dedicated CPUs, and one for each size of huge page, as far as the host has any.
    pub fn dedicated_amounts(&self) -> Vec<Amount> {
        self.cells().amounts()
    }

    pub(super) fn new(host: Arc<LibvirtHost>, link: Link, state: HostState) -> Self {
        Self {
            host,
            link,
            state,
            duplicate_of: None,
            usage: Usage::default(),
            taken_elsewhere: BTreeMap::new(),
            expected: BTreeMap::new(),
        }
    }

    pub fn name(&self) -> &str {
        self.host.metadata.name.as_deref().unwrap_or_default()
    }

    /// Returns the host's summary, if it answers.
    pub fn summary(&self) -> Option<&HostSummary> {
        match &self.state {
            HostState::Up(summary) => Some(summary),
            HostState::Connecting | HostState::Unreachable => None,
        }
    }

    /// Returns a row for each resource of the host, or no rows while it does not answer.
    pub fn amounts(&self) -> Vec<Amount> {
        let Some(summary) = self.summary() else { return Vec::new() };
        let allocatable = self.allocatable();
        let taken = &self.usage.taken;
        let allocated = self.allocated();
        let mut amounts = vec![
            Amount { resource: Resource::Cpu, allocatable: allocatable.vcpus, allocated: allocated.vcpus },
            Amount { resource: Resource::Memory, allocatable: allocatable.memory.0, allocated: allocated.memory.0 },
        ];
        amounts.extend(self.dedicated_amounts());
        for pool in self.host.spec.pools() {
            let capacity = summary.pool_space(&pool.pool).map(|space| space.capacity).unwrap_or_default();
            amounts.push(Amount {
                resource: Resource::Storage(pool.name.clone()),
                allocatable: summary.allocatable_of(pool, capacity).0,
                allocated: self.taken_of_file_system(summary, &pool.pool).0,
            });
        }
        for device in &self.host.spec.devices {
            let all = device.units.len();
            let free = taken.free_units(device).count();
            amounts.push(Amount {
                resource: Resource::Device(device.name.clone()),
                allocatable: all as u64,
                allocated: (all - free) as u64,
            });
        }
        amounts
    }

    /// Returns the vCPUs and the memory that the host offers to be shared. It offers none while it does not answer.
    pub fn allocatable(&self) -> Shape {
        let Some(summary) = self.summary() else { return Shape::default() };
        let spec = &self.host.spec;
        let dedicated = summary.cells.iter().flat_map(|cell| &cell.cores).map(|core| core.cpus.len() as u64).sum();
        let vcpus = spec.allocatable_cpu(summary.size.vcpus.saturating_sub(dedicated));
        Shape { vcpus, memory: spec.allocatable_memory(summary.size.memory) }
    }

    /// Returns what is taken of [`Self::allocatable`].
    pub fn allocated(&self) -> Shape {
        self.usage.taken.shape - dedicated::set_apart(self.cells().offered, self.usage.dedications())
    }

    pub fn free(&self) -> Shape {
        if self.usage.has_domain_of_unknown_size {
            return Shape::default();
        }
        self.allocatable() - self.allocated()
    }

    /// Returns what is promised in `pool`, and in the host's other pools on the same file system.
    pub(super) fn taken_of_file_system(&self, summary: &HostSummary, pool: &str) -> Bytes {
        let storage = self.usage.taken.storage.iter().chain(&self.taken_elsewhere);
        storage.filter(|(other, _)| summary.share_a_file_system(pool, other)).map(|(_, size)| *size).sum()
    }

    pub(super) fn keeps_failing(&self) -> bool {
        self.summary().is_some_and(|summary| summary.keeps_failing)
    }

    /// Counts the machines here that the demand's machine should keep away from.
    pub fn rivals_of(&self, demand: &Demand) -> usize {
        if demand.spec.placement.anti_affinity == Some(AntiAffinity::None) {
            return 0;
        }
        let Some(peer) = demand.peer else { return 0 };
        self.usage.peers.iter().filter(|other| peer.avoids(other)).count()
    }

    pub(super) fn device(&self, name: &str) -> Option<&HostDevice> {
        self.host.spec.devices.iter().find(|device| device.name == name)
    }

    pub(super) fn admits_type(&self, name: &str) -> bool {
        let allowed = &self.host.spec.instance_types;
        allowed.is_empty() || allowed.iter().any(|each| each == name)
    }

    /// Returns how many more machines of an instance type the host takes, if their disks fit.
    pub fn room_for(&self, name: &str, size: &LibvirtInstanceTypeSpec) -> u64 {
        if !self.admits_type(name) || !self.host.spec.is_active() || self.duplicate_of.is_some() {
            return 0;
        }
        self.count_fitting(self.free(), size)
    }

    /// Returns how many machines of that size fit in `free` and in the host's free devices.
    pub(super) fn count_fitting(&self, free: Shape, size: &LibvirtInstanceTypeSpec) -> u64 {
        let shared = dedicated::shared_part(size);
        let by_cpu = free.vcpus.checked_div(shared.vcpus).unwrap_or(u64::MAX);
        let by_memory = free.memory.0.checked_div(shared.memory.0).unwrap_or(u64::MAX);
        let mut count = by_cpu.min(by_memory);
        if dedicated::is_wanted_by(size) {
            count = count.min(self.cells().count(size));
        }
        for wanted in &size.devices {
            let free_units = self.device(&wanted.name).map_or(0, |device| self.usage.taken.free_units(device).count());
            count = count.min((free_units / wanted.units().max(1)) as u64);
        }
        count
    }
}
