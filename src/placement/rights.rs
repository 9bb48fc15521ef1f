//! Which bindings are believed. Tenants can write them, so each is compared with what its tenant may use.

use std::collections::{HashMap, HashSet};

use crate::api::latest::LibvirtHostSpec;
use crate::api::{BoundDevice, BoundDisk, Resolved, Tenant};

/// What decides whether a namespace may hold room.
#[derive(Default)]
pub(super) struct Rights {
    pub management_cluster: String,
    pub tenants: HashMap<String, Tenant>,
    /// The namespaces that take more than a quota allows.
    pub over_quota: HashSet<String>,
}

impl Rights {
    /// Returns whether placement could have given the namespace this much of the host.
    pub(super) fn allow(&self, namespace: &str, host: &LibvirtHostSpec, resolved: &Resolved) -> bool {
        let Some(tenant) = self.tenants.get(namespace) else { return true };
        !self.over_quota.contains(namespace)
            && tenant.is_in(&host.allowed_namespaces)
            && resolved.disks().all(|disk| may_use_pool(tenant, host, disk))
            && resolved.devices.iter().all(|device| may_use_device(tenant, host, device))
    }
}

fn may_use_pool(tenant: &Tenant, host: &LibvirtHostSpec, disk: &BoundDisk) -> bool {
    host.pools().iter().any(|pool| pool.pool == disk.pool && tenant.is_in(&pool.allowed_namespaces))
}

fn may_use_device(tenant: &Tenant, host: &LibvirtHostSpec, bound: &BoundDevice) -> bool {
    host.devices
        .iter()
        .filter(|device| device.name == bound.name && tenant.is_in(&device.allowed_namespaces))
        .flat_map(|device| &device.units)
        .any(|unit| bound.pci_addresses.iter().all(|address| unit.has(address)))
}
