//! Picks the PCI devices of a machine.

use super::obstacle::{Checked, Obstacle};
use super::view::HostView;
use crate::api::BoundDevice;
use crate::api::latest::LibvirtInstanceTypeSpec;

/// Picks free units for each device of the instance type, and takes those in `preferred` first.
///
/// No address is given twice, even if two of the host's devices list it.
pub(super) fn pick_devices<'a>(
    view: &HostView,
    size: &'a LibvirtInstanceTypeSpec,
    preferred: &[BoundDevice],
) -> Checked<'a, Vec<BoundDevice>> {
    let mut picked: Vec<BoundDevice> = Vec::new();
    for wanted in &size.devices {
        let mut free = free_units(view, &wanted.name);
        free.sort_by_key(|unit| !preferred.contains(unit));
        for _ in 0..wanted.units() {
            let unit = free.iter().find(|unit| !picked.iter().any(|other| overlap(unit, other)));
            picked.push(unit.ok_or(Obstacle::ShortOfDevice(&wanted.name))?.clone());
        }
    }
    Ok(picked)
}

fn free_units(view: &HostView, name: &str) -> Vec<BoundDevice> {
    let Some(device) = view.device(name) else { return Vec::new() };
    let mut units = Vec::new();
    for unit in view.usage.taken.free_units(device) {
        let pci_addresses = unit.pci_addresses.iter().map(|address| address.to_lowercase()).collect();
        units.push(BoundDevice { name: name.to_owned(), pci_addresses });
    }
    units
}

fn overlap(unit: &BoundDevice, other: &BoundDevice) -> bool {
    unit.pci_addresses.iter().any(|address| other.pci_addresses.contains(address))
}
