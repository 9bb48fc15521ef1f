//! A cluster's failure domains.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::latest::LibvirtHost;
use crate::api::{FailureDomain, LibvirtClusterSpec, Object, Tenant, selects};

const MOST_FAILURE_DOMAINS: usize = 100;

/// Returns whether the cluster selects the host, and the host allows the cluster's namespace.
pub fn may_use(cluster: &LibvirtClusterSpec, tenant: &Tenant, host: &LibvirtHost) -> bool {
    selects(&cluster.host_selector, host.labels()) && tenant.is_in(&host.spec.allowed_namespaces)
}

/// Returns the zones of the hosts that the cluster may use. Each host comes with whether it is reachable.
///
/// A zone is offered to the control plane while it has a host that is reachable and active, or no zone has one.
pub fn failure_domains<'a>(
    cluster: &LibvirtClusterSpec,
    tenant: &Tenant,
    hosts: impl Iterator<Item = (&'a LibvirtHost, bool)>,
) -> Vec<FailureDomain> {
    let mut health: BTreeMap<&str, bool> = BTreeMap::new();
    for (host, is_reachable) in hosts {
        if may_use(cluster, tenant, host) {
            let takes_machines = is_reachable && host.spec.is_active() && !host.is_deleting();
            *health.entry(host.spec.zone()).or_default() |= takes_machines;
        }
    }
    let allowed = &cluster.control_plane_zones;
    let is_allowed = |zone: &str| allowed.is_empty() || allowed.iter().any(|each| each == zone);
    let any_is_healthy = health.iter().any(|(zone, is_healthy)| *is_healthy && is_allowed(zone));
    health
        .into_iter()
        .take(MOST_FAILURE_DOMAINS)
        .map(|(zone, is_healthy)| FailureDomain {
            name: zone.to_owned(),
            control_plane: is_allowed(zone) && (is_healthy || !any_is_healthy),
        })
        .collect()
}
