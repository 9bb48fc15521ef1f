//! A cluster's failure domains.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::{FailureDomain, LibvirtClusterSpec, LibvirtHost, Object, Tenant, selects};

const MOST_FAILURE_DOMAINS: usize = 100;

pub fn may_use(cluster: &LibvirtClusterSpec, tenant: &Tenant, host: &LibvirtHost) -> bool {
    selects(&cluster.host_selector, host.labels()) && tenant.is_in(&host.spec.allowed_namespaces)
}

/// A zone is offered to the control plane while it has a host that is reachable and active, or no zone has.
/// `hosts` are given with whether each is reachable.
pub fn failure_domains<'a>(
    cluster: &LibvirtClusterSpec,
    tenant: &Tenant,
    hosts: impl Iterator<Item = (&'a LibvirtHost, bool)>,
) -> Vec<FailureDomain> {
    let mut is_healthy: BTreeMap<&str, bool> = BTreeMap::new();
    for (host, is_reachable) in hosts.filter(|(host, _)| may_use(cluster, tenant, host)) {
        *is_healthy.entry(host.spec.zone()).or_default() |=
            is_reachable && host.spec.is_active() && !host.is_deleting();
    }
    let is_allowed = |zone: &str| {
        cluster.control_plane_zones.is_empty() || cluster.control_plane_zones.iter().any(|each| each == zone)
    };
    let any_is_healthy = is_healthy.iter().any(|(zone, healthy)| *healthy && is_allowed(zone));
    let domain = |(name, healthy): (&str, bool)| FailureDomain {
        control_plane: is_allowed(name) && (healthy || !any_is_healthy),
        name: name.to_owned(),
    };
    is_healthy.into_iter().take(MOST_FAILURE_DOMAINS).map(domain).collect()
}
