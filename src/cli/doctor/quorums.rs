//! Checks that each control plane has most of its members running.

use super::problem::{Component, Problem};
use super::scope::Scope;
use crate::api::Object;
use crate::api::latest::LibvirtMachine;
use crate::cli::members::{is_quorum, runs};
use crate::model::Key;

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let clusters = scope.clusters().filter(|cluster| !cluster.is_deleting());
    clusters.filter_map(|cluster| examine(scope, cluster.capi_owner("Cluster")?)).collect()
}

fn examine(scope: &Scope<'_>, cluster: Key) -> Option<Problem> {
    let snapshot = scope.snapshot;
    if snapshot.capi_clusters.get(&cluster)?.is_deleting() {
        return None;
    }
    // A machine whose Node has never joined is no member of etcd.
    let has_joined =
        |machine: &&LibvirtMachine| snapshot.owner_of(machine).is_some_and(|owner| owner.status.node_ref.is_some());
    let members: Vec<_> = snapshot.control_plane_of(&cluster).into_iter().filter(has_joined).collect();
    let down: Vec<_> = members.iter().filter(|machine| !runs(snapshot, machine)).collect();
    let running = members.len() - down.len();
    if down.is_empty() || is_quorum(running, members.len()) {
        return None;
    }

    let mut hosts: Vec<_> = down.iter().filter_map(|machine| machine.host()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let message = format!(
        "only {running} of its {} control-plane machines are known to run; the others are on {}",
        members.len(),
        hosts.join(", ")
    );
    let mut fix = "bring those machines back, and delete none of them".to_owned();
    for host in hosts.iter().filter(|_| !snapshot.is_tenants) {
        if snapshot.host(host).is_some_and(|host| !host.spec.is_active()) {
            fix += &format!("\nOnce {host} is up: capi-libvirt host activate {host}");
        }
    }
    let mut depends_on: Vec<_> = hosts.iter().map(|host| Component::Host((*host).to_owned())).collect();
    depends_on.push(Component::Cluster(cluster.clone()));
    let problem = Problem::fault(format!("Cluster {cluster}"), "QuorumLost", message, fix);
    Some(problem.breaking(Component::Cluster(cluster)).depending_on(depends_on))
}
