//! The hosts as one tenant may see them: enough to try a placement, with no address and no other namespace's name.
//!
//! Each field is copied by name, so that one which is added later stays hidden.

use anyhow::Result;
use kube::ResourceExt;

use crate::api::latest::{HostCpuStatus, HostPlacement, HostPool, LibvirtHost, LibvirtHostSpec, LibvirtHostStatus};
use crate::api::request::pruned;
use crate::api::{AllowedNamespaces, Condition, Conditioned, DEFAULT, HostDevice, HostNetwork, Object, Tenant};
use crate::cache::Cache;

/// Returns the JSON of the hosts that the namespace may use, or has a machine on.
pub(super) fn answer(cache: &Cache, namespace: &str) -> Result<String> {
    let tenant = cache.tenant(namespace);
    let machines = cache.machines.in_namespace(namespace);
    let mut hosts = Vec::new();
    for host in cache.hosts.all() {
        let name = host.name_any();
        if tenant.is_in(&host.spec.allowed_namespaces) || machines.iter().any(|each| each.host() == Some(&name)) {
            hosts.push(as_seen_by(&tenant, &host));
        }
    }
    Ok(serde_json::to_string(&pruned(hosts))?)
}

pub(crate) fn as_seen_by(tenant: &Tenant, host: &LibvirtHost) -> LibvirtHost {
    let mut seen = LibvirtHost::new(&host.key().name, spec(tenant, &host.spec));
    seen.metadata.labels.clone_from(&host.metadata.labels);
    seen.metadata.deletion_timestamp.clone_from(&host.metadata.deletion_timestamp);
    if let Some(reported) = &host.status {
        let mut status = status(tenant, &seen.spec, reported);
        status.conditions.extend(host.ready().map(|ready| Condition { message: String::new(), ..ready.clone() }));
        seen.status = Some(status);
    }
    seen
}

/// Says only whether this tenant is allowed. An empty list allows no one.
fn verdict(tenant: &Tenant, allowed: &Option<AllowedNamespaces>) -> Option<AllowedNamespaces> {
    if tenant.is_in(allowed) { None } else { Some(AllowedNamespaces::default()) }
}

fn spec(tenant: &Tenant, spec: &LibvirtHostSpec) -> LibvirtHostSpec {
    let pool = |pool: &HostPool| {
        let mut seen = pool.clone();
        seen.allowed_namespaces = verdict(tenant, &pool.allowed_namespaces);
        seen
    };
    let open_devices = spec.devices.iter().filter(|device| tenant.is_in(&device.allowed_namespaces));
    let mut seen = LibvirtHostSpec::from(crate::api::LibvirtHostSpec {
        zone: spec.zone.clone(),
        virtualization: spec.virtualization,
        capacity: spec.capacity.clone(),
        reserved: spec.reserved.clone(),
        overcommit: spec.overcommit.clone(),
        networks: networks(tenant, spec),
        devices: open_devices.map(|device| HostDevice { allowed_namespaces: None, ..device.clone() }).collect(),
        instance_types: spec.instance_types.clone(),
        allowed_namespaces: verdict(tenant, &spec.allowed_namespaces),
        ..Default::default()
    });
    // A closed pool may still hold the image.
    seen.storage_pools = spec.pools().iter().map(pool).collect();
    seen.mode = spec.mode;
    seen.cpu_model.clone_from(&spec.cpu_model);
    seen.dedicated_cpus.clone_from(&spec.dedicated_cpus);
    seen
}

fn networks(tenant: &Tenant, spec: &LibvirtHostSpec) -> Vec<HostNetwork> {
    let open = spec.networks().iter().filter(|network| tenant.is_in(&network.allowed_namespaces));
    let mut networks: Vec<_> =
        open.map(|network| HostNetwork { allowed_namespaces: None, ..network.clone() }).collect();
    // A spec without networks would offer libvirt's default one.
    if networks.is_empty() {
        let allowed_namespaces = Some(AllowedNamespaces::default());
        networks.push(HostNetwork { name: DEFAULT.to_owned(), allowed_namespaces, ..HostNetwork::default() });
    }
    networks
}

/// `spec` is the one that the tenant sees.
fn status(tenant: &Tenant, spec: &LibvirtHostSpec, reported: &LibvirtHostStatus) -> LibvirtHostStatus {
    let mut status = LibvirtHostStatus::default();
    status.host_uuid = reported.host_uuid;
    status.architectures.clone_from(&reported.architectures);
    status.capacity.clone_from(&reported.capacity);
    status.allocated.clone_from(&reported.allocated);
    status.storage_pools.clone_from(&reported.storage_pools);
    status.cpu = reported.cpu.as_ref().map(|cpu| {
        let wanted = cpu.usable_models.iter().filter(|model| Some(model.as_str()) == spec.named_cpu_model());
        HostCpuStatus { usable_models: wanted.cloned().collect(), ..HostCpuStatus::default() }
    });
    status.placement = reported.placement.as_ref().map(|reported| placement(tenant, spec, reported));
    status
}

fn placement(tenant: &Tenant, spec: &LibvirtHostSpec, reported: &HostPlacement) -> HostPlacement {
    let is_offered = |name: &String| spec.networks().iter().any(|network| network.network.as_ref() == Some(name));
    let has_pool = |name: &String| spec.pools().iter().any(|pool| pool.pool == *name);
    let own_unbound = reported.unbound.get_key_value(&tenant.namespace);
    HostPlacement {
        file_systems: reported.file_systems.clone(),
        thick_pools: reported.thick_pools.iter().filter(|pool| has_pool(pool)).cloned().collect(),
        networks: reported.networks.iter().filter(|network| is_offered(&network.name)).cloned().collect(),
        tags_on_bridges: reported.tags_on_bridges,
        unsupported_images: reported.unsupported_images.clone(),
        download_sizes: reported.download_sizes.clone(),
        unbound: own_unbound.map(|(namespace, amounts)| (namespace.clone(), amounts.clone())).into_iter().collect(),
        has_domain_of_unknown_size: reported.has_domain_of_unknown_size,
        keeps_failing: reported.keeps_failing,
        taken_elsewhere: reported.taken_elsewhere.clone(),
        cells: reported.cells.clone(),
        dedications: reported.dedications.clone(),
    }
}
