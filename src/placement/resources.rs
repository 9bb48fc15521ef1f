//! An amount of room on one host.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use crate::api::{DeviceUnit, HostDevice, Resolved};
use crate::model::{Bytes, Shape};

/// The vCPUs, memory, storage and devices that something takes of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub shape: Shape,
    /// The storage in each pool, by libvirt's name for it. Thin disks count at their full size.
    pub storage: BTreeMap<String, Bytes>,
    /// The PCI functions, in lower case. Each has one user at a time.
    pub pci_addresses: BTreeSet<String>,
}

impl Resources {
    /// Adds what a binding takes.
    pub fn add_bound(&mut self, resolved: &Resolved) {
        self.shape += resolved.shape();
        for disk in resolved.disks() {
            self.add_storage(&disk.pool, disk.size);
        }
        self.pci_addresses.extend(resolved.pci_addresses().cloned());
    }

    pub fn add_storage(&mut self, pool: &str, size: Bytes) {
        // This runs for every disk of a host at each change, so the name is copied only once.
        if let Some(total) = self.storage.get_mut(pool) {
            *total += size;
        } else {
            self.storage.insert(pool.to_owned(), size);
        }
    }

    pub(super) fn remove_storage(&mut self, pool: &str, size: Bytes) {
        if let Some(total) = self.storage.get_mut(pool) {
            *total = *total - size;
        }
    }

    pub(super) fn add_unit(&mut self, unit: &DeviceUnit) {
        self.pci_addresses.extend(unit.pci_addresses.iter().map(|address| address.to_lowercase()));
    }

    pub fn total_storage(&self) -> Bytes {
        self.storage.values().copied().sum()
    }

    /// Returns the units of `device` of which this takes no function.
    pub(super) fn free_units<'a>(&self, device: &'a HostDevice) -> impl Iterator<Item = &'a DeviceUnit> {
        let is_taken = |address: &String| self.pci_addresses.contains(&address.to_lowercase());
        device.units.iter().filter(move |unit| !unit.pci_addresses.iter().any(is_taken))
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, more: &Self) {
        self.shape += more.shape;
        for (pool, size) in &more.storage {
            self.add_storage(pool, *size);
        }
        self.pci_addresses.extend(more.pci_addresses.iter().cloned());
    }
}
