//! A LibvirtMachine's owners, and the machines that a change to an owner concerns.

use kube::ResourceExt;

use crate::api::Object;
use crate::api::latest::LibvirtMachine;
use crate::cache::{Cache, Change, IndexKey};
use crate::lifecycle::Owners;
use crate::model::Key;

pub(super) fn owners_of(cache: &Cache, machine: &LibvirtMachine) -> Owners {
    let cluster = cache.cluster_of(machine).and_then(|key| cache.capi_clusters.get(&key));
    let infrastructure = cluster.as_ref().and_then(|cluster| cache.clusters.get(&cluster.libvirt_cluster()?));
    Owners { machine: cache.owner_of(machine), cluster, infrastructure }
}

/// Names the LibvirtMachines that have changed themselves, or whose owners or namespace have.
pub(super) fn machines_affected_by(cache: &Cache, change: &Change) -> Vec<Key> {
    let machines = match change {
        Change::LibvirtMachine(delta) => return vec![delta.key()],
        Change::OwnerMachine(delta) => cache.machines.find(&IndexKey::Owner(delta.key())),
        Change::Cluster(delta) => cache.machines_of(&delta.key()),
        Change::LibvirtCluster(delta) if delta.differs(|cluster| (&cluster.spec, cluster.owner_references())) => {
            let clusters = delta.versions().filter_map(|cluster| cluster.capi_owner("Cluster"));
            clusters.flat_map(|cluster| cache.machines_of(&cluster)).collect()
        }
        Change::Namespace(delta) => cache.machines.in_namespace(&delta.key().name),
        _ => Vec::new(),
    };
    machines.iter().map(|machine| machine.key()).collect()
}
