//! Dedicated cores and huge pages. A machine gets all of its own from one NUMA node.

use std::collections::{BTreeMap, BTreeSet};

use super::amount::{Amount, Resource};
use super::obstacle::{Checked, Obstacle};
use super::usage::Usage;
use crate::api::latest::{CpuPolicy, HugePageSize, LibvirtHostSpec, LibvirtInstanceTypeSpec};
use crate::model::{Bytes, Cell, Core, Dedication, Shape};

/// Returns the host's cells with only the cores that it gives out whole, or none if it has nothing to give.
pub(super) fn offered_cells(spec: &LibvirtHostSpec, cells: &[Cell]) -> Vec<Cell> {
    let dedicated = spec.dedicated_cpu_set();
    if dedicated.0.is_empty() && cells.iter().all(|cell| cell.huge_pages.is_empty()) {
        return Vec::new();
    }
    let mut cells = cells.to_vec();
    for cell in &mut cells {
        cell.cores.retain(|core| dedicated.contains_all(&core.cpus));
    }
    cells
}

/// Returns the vCPUs and the memory of VMs which take nothing from the shared ones, since they have their own.
pub(super) fn set_apart<'a>(cells: &[Cell], dedications: impl Iterator<Item = &'a Dedication>) -> Shape {
    let is_dedicated = |cpu: &&u32| cells.iter().flat_map(|cell| &cell.cores).any(|core| core.cpus.contains(cpu));
    let mut shape = Shape::default();
    for dedication in dedications {
        let memory = if dedication.page_size.is_some() { dedication.memory } else { Bytes(0) };
        shape += Shape { vcpus: dedication.cpus.iter().filter(is_dedicated).count() as u64, memory };
    }
    shape
}

/// Returns whether a machine of this type has anything to itself.
pub(super) fn is_wanted_by(size: &LibvirtInstanceTypeSpec) -> bool {
    size.has_dedicated_cpus() || size.huge_page_size.is_some()
}

/// Returns what a machine of this type takes of a host's shared vCPUs and its ordinary memory.
pub(super) fn shared_part(size: &LibvirtInstanceTypeSpec) -> Shape {
    Shape {
        vcpus: if size.has_dedicated_cpus() { 0 } else { size.vcpus() },
        memory: if size.huge_page_size.is_some() { Bytes(0) } else { size.ram() },
    }
}

/// Has `size` ask for the like of what a VM has.
pub(super) fn ask_for_the_like(size: &mut LibvirtInstanceTypeSpec, dedication: &Dedication) {
    size.cpu_policy = (!dedication.cpus.is_empty()).then_some(CpuPolicy::Dedicated);
    size.huge_page_size = dedication.page_size.and_then(HugePageSize::of);
}

/// What is left of one NUMA node.
struct FreeCell<'a> {
    id: u32,
    cores: Vec<&'a Core>,
    /// By the size of its pages. `None` stands for the ordinary ones.
    memory: BTreeMap<Option<Bytes>, Bytes>,
}

impl FreeCell<'_> {
    fn cpus(&self) -> u64 {
        self.cores.iter().map(|core| core.cpus.len() as u64).sum()
    }

    fn memory_for(&self, size: &LibvirtInstanceTypeSpec) -> Bytes {
        self.memory.get(&size.page_size()).copied().unwrap_or_default()
    }

    fn has_cpus_for(&self, size: &LibvirtInstanceTypeSpec) -> bool {
        !size.has_dedicated_cpus() || self.cpus() >= size.vcpus()
    }

    /// Takes what one machine needs, if that is there. A core's spare thread goes to nobody.
    fn take(&mut self, size: &LibvirtInstanceTypeSpec) -> Option<Dedication> {
        if !self.has_cpus_for(size) || self.memory_for(size) < size.ram().max(Bytes(1)) {
            return None;
        }
        let mut cpus = Vec::new();
        while size.has_dedicated_cpus() && (cpus.len() as u64) < size.vcpus() {
            cpus.extend(&self.cores.remove(0).cpus);
        }
        cpus.truncate(size.vcpus() as usize);
        self.memory.insert(size.page_size(), self.memory_for(size) - size.ram());
        Some(Dedication { cell: self.id, cpus, memory: size.ram(), page_size: size.page_size() })
    }
}

/// A host's NUMA nodes, and what is taken of them.
pub(super) struct Cells<'a> {
    pub offered: &'a [Cell],
    pub usage: &'a Usage,
}

impl Cells<'_> {
    fn free_cells(&self) -> Vec<FreeCell<'_>> {
        let taken_cpus: BTreeSet<_> = self.usage.dedications().flat_map(|dedication| &dedication.cpus).collect();
        let mut free = Vec::new();
        for cell in self.offered {
            let mut memory = BTreeMap::from([(None, cell.memory)]);
            memory.extend(cell.huge_pages.iter().map(|pages| (Some(pages.size), pages.total)));
            for dedication in self.usage.dedications().filter(|dedication| dedication.cell == cell.id) {
                memory.entry(dedication.page_size).and_modify(|left| *left = *left - dedication.memory);
            }
            let cores = cell.cores.iter().filter(|core| core.cpus.iter().all(|cpu| !taken_cpus.contains(cpu)));
            free.push(FreeCell { id: cell.id, cores: cores.collect(), memory });
        }
        free
    }

    /// Picks what a machine of this type is to have to itself. The fullest node that will do leaves the most for others.
    pub(super) fn pick(&self, size: &LibvirtInstanceTypeSpec) -> Checked<'static, Option<Dedication>> {
        if !is_wanted_by(size) {
            return Ok(None);
        }
        let mut cells = self.free_cells();
        cells.sort_by_key(|cell| (cell.cpus(), cell.memory_for(size)));
        if let Some(dedication) = cells.iter_mut().find_map(|cell| cell.take(size)) {
            return Ok(Some(dedication));
        }
        Err(match size.page_size() {
            _ if size.has_dedicated_cpus() && !cells.iter().any(|cell| cell.has_cpus_for(size)) => {
                Obstacle::ShortOfCores
            }
            Some(page_size) => Obstacle::ShortOfHugePages(page_size),
            None => Obstacle::ShortOfCellMemory,
        })
    }

    /// Counts the machines of this type for which the cores and the huge pages suffice.
    pub(super) fn count(&self, size: &LibvirtInstanceTypeSpec) -> u64 {
        let count = |mut cell: FreeCell<'_>| std::iter::from_fn(|| cell.take(size)).count() as u64;
        self.free_cells().into_iter().map(count).sum()
    }

    pub(super) fn amounts(&self) -> Vec<Amount> {
        let free = self.free_cells();
        let mut amounts = Vec::new();
        let cpus: u64 = self.offered.iter().flat_map(|cell| &cell.cores).map(|core| core.cpus.len() as u64).sum();
        if cpus > 0 {
            let allocated = cpus - free.iter().map(FreeCell::cpus).sum::<u64>();
            amounts.push(Amount { resource: Resource::DedicatedCpu, allocatable: cpus, allocated });
        }
        let mut totals: BTreeMap<Bytes, Bytes> = BTreeMap::new();
        for pages in self.offered.iter().flat_map(|cell| &cell.huge_pages) {
            *totals.entry(pages.size).or_default() += pages.total;
        }
        for (size, total) in totals {
            let left: Bytes = free.iter().filter_map(|cell| cell.memory.get(&Some(size)).copied()).sum();
            amounts.push(Amount {
                resource: Resource::PagesOf(size),
                allocatable: total.0,
                allocated: (total - left).0,
            });
        }
        amounts
    }
}
