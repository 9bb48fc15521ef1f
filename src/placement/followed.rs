//! The binding of a VM that an administrator has migrated. It is there already, so nothing is checked for room.

use super::demand::Demand;
use super::summary::PoolState;
use super::target::resolved_on;
use super::view::HostView;
use crate::api::{Binding, BoundDevice};
use crate::model::{Domain, VmId, VolumeRole, file_name, folder_of};

/// Returns the binding that describes the VM on the host of `view`. The error says why it is not followed there.
pub fn followed_binding(view: &HostView, demand: &Demand, from: &Binding, vm: &VmId) -> Result<Binding, String> {
    let (Some(old), Some(summary), Some(inventory)) = (&from.resolved, view.summary(), view.link.inventory()) else {
        return Err("its host does not answer".to_owned());
    };
    let domain = summary.domain(vm.uuid).ok_or("its domain has gone")?;
    let spec = &view.host.spec;
    let pool_of = |path: &String| {
        let mut pools = spec.pools().iter().map(|pool| &pool.pool);
        pools.find(|pool| inventory.pool(pool).is_some_and(|facts| facts.path == folder_of(path)))
    };
    // The old host's files are removed afterwards, unless they are declared shared. So no others may be shared.
    let pool_with = |name: String| {
        let path = domain.files.iter().find(|path| file_name(path) == name);
        let pool = path.and_then(pool_of).filter(|pool| *summary.pool_state(pool) == PoolState::Usable);
        pool.cloned().ok_or("its disks are not all in pools that the LibvirtHost names and can use")
    };
    let own_pool = |role: VolumeRole<'_>| pool_with(vm.volume_name(role));
    for volume in &domain.volumes {
        pool_with(volume.serial.file_name())?;
    }

    let mut resolved = resolved_on(spec, demand, old);
    resolved.host_uuid = summary.uuid;
    own_pool(VolumeRole::Seed)?;
    resolved.root_disk.pool = own_pool(VolumeRole::Root)?;
    for disk in &mut resolved.data_disks {
        disk.pool = own_pool(VolumeRole::Data(&disk.name))?;
    }
    if let Some(pool) = domain.files.iter().find(|path| file_name(path) == old.image.volume).and_then(pool_of) {
        resolved.image.pool.clone_from(pool);
    }
    resolved.devices = attached_devices(view, domain);
    Ok(Binding { host: view.name().to_owned(), resolved: Some(resolved), ..from.clone() })
}

fn attached_devices(view: &HostView, domain: &Domain) -> Vec<BoundDevice> {
    let mut attached = Vec::new();
    for device in &view.host.spec.devices {
        for unit in device.units.iter().filter(|unit| domain.pci_addresses.iter().any(|address| unit.has(address))) {
            let pci_addresses = unit.pci_addresses.iter().map(|address| address.to_lowercase()).collect();
            attached.push(BoundDevice { name: device.name.clone(), pci_addresses });
        }
    }
    attached
}
