//! The virtual hardware that a binding stands for.

use crate::api::latest::LibvirtHost;
use crate::api::{BoundInterface, Resolved};
use crate::model::{Attachment, CpuSet, Dedication, Hardware, Inventory, Nic, Tuning, VmId};

/// Gives the hardware that a binding to `host` describes.
pub(in crate::controllers) fn hardware(
    host: Option<&LibvirtHost>,
    vm: &VmId,
    resolved: &Resolved,
    tpm: bool,
    tuning: Tuning,
) -> Hardware {
    Hardware {
        virtualization: host.and_then(|host| host.spec.virtualization).unwrap_or_default(),
        architecture: resolved.image.architecture,
        firmware: resolved.image.firmware,
        cpu: resolved.cpu,
        cpu_model: host.and_then(|host| host.spec.named_cpu_model()).map(str::to_owned),
        memory: resolved.memory,
        tpm,
        nics: resolved.interfaces.iter().map(|interface| nic(vm, interface)).collect(),
        pci_addresses: resolved.pci_addresses().cloned().collect(),
        tuning,
    }
}

fn nic(vm: &VmId, interface: &BoundInterface) -> Nic {
    let attachment = Attachment::of(interface.bridge.as_deref(), interface.network.as_deref());
    Nic { mac: vm.mac(&interface.name), attachment, vlan: interface.vlan }
}

/// Gives the part of a VM's tuning that depends on its host. `dedication` is what the scheduler has given it there.
pub(in crate::controllers) fn tuning_on(
    host: &LibvirtHost,
    inventory: &Inventory,
    dedication: Option<Dedication>,
) -> Tuning {
    let mut tuning =
        Tuning { dedication, has_io_threads: inventory.facts.can_migrate_with_io_threads(), ..Tuning::default() };
    let dedicated = host.spec.dedicated_cpu_set();
    if !dedicated.0.is_empty() {
        let cores = inventory.facts.cells.iter().flat_map(|cell| &cell.cores);
        let shared = cores.filter(|core| !dedicated.contains_all(&core.cpus));
        tuning.shared_cpus = CpuSet(shared.flat_map(|core| &core.cpus).copied().collect());
    }
    for pool in host.spec.pools() {
        if let (Some(facts), Some(cache)) = (inventory.pool(&pool.pool), pool.cache) {
            tuning.caches.insert(facts.path.clone(), cache);
        }
    }
    tuning
}
