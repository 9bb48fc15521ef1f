//! Finds another cluster with the same endpoint. A control plane holds that on the network of its first interface.

use std::sync::Arc;

use super::Search;
use crate::api::latest::LibvirtMachine;
use crate::api::{Endpoint, Finding, Object, Reason};
use crate::cache::Cache;
use crate::lifecycle::Conflict;
use crate::model::Key;

pub(super) fn find(search: &Search<'_>) -> Option<Conflict> {
    let owner = search.owners.machine.as_ref().filter(|owner| owner.is_control_plane())?;
    // A cluster that has begun must be able to go on, whoever has come since.
    if control_plane(&search.services.cache, &owner.cluster()).iter().any(|each| each.spec.provider_id.is_some()) {
        return None;
    }
    let own = search.owners.endpoint()?;
    let other = holder(search, search.machine.spec.endpoint_network(), |endpoint| endpoint.is_same_as(&own))?;
    let message = format!("{} already has the endpoint {own} on the same network", search.describe("cluster", &other));
    Some(Conflict::Found { finding: Finding::not_ready(Reason::WaitingForEndpoint, message), clash: None })
}

/// Returns another Cluster that holds a wanted endpoint on `network`, or is ahead of this machine in getting to.
pub(super) fn holder(search: &Search<'_>, network: &str, is_wanted: impl Fn(&Endpoint) -> bool) -> Option<Key> {
    let cache = &search.services.cache;
    let own_cluster = cache.cluster_of(search.machine);
    let holds_it = |other: &Arc<LibvirtMachine>| {
        let meets = other.host().is_some_and(|host| search.may_meet(network, host, other.spec.endpoint_network()));
        meets && search.gives_way_to(other)
    };
    for cluster in cache.capi_clusters.all() {
        if cluster.endpoint().is_some_and(|endpoint| is_wanted(&endpoint))
            && own_cluster != Some(cluster.key())
            && control_plane(cache, &cluster.key()).iter().any(holds_it)
        {
            return Some(cluster.key());
        }
    }
    None
}

fn control_plane(cache: &Cache, cluster: &Key) -> Vec<Arc<LibvirtMachine>> {
    let mut machines = cache.machines_of(cluster);
    machines.retain(|machine| cache.owner_of(machine).is_some_and(|owner| owner.is_control_plane()));
    machines
}
