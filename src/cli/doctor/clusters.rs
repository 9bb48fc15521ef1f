//! Checks the LibvirtClusters and their endpoints.

use super::problem::{Component, Problem};
use super::scope::Scope;
use super::waits::{fix_for_address, is_recent};
use crate::api::capi::Machine;
use crate::api::latest::LibvirtCluster;
use crate::api::{
    BOOTSTRAPPED, Condition, ConditionExt, Conditioned, ENDPOINT_REACHABLE, Object, PAUSED, READY, Reason,
};
use crate::model::Key;

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for cluster in scope.clusters() {
        for condition in cluster.conditions() {
            if condition.is_false() && condition.type_ != PAUSED && condition.type_ != ENDPOINT_REACHABLE {
                problems.push(unmet(cluster, condition));
            }
        }
        if cluster.condition(PAUSED).is_some_and(Condition::is_true) {
            problems.push(paused(cluster));
        }
    }
    problems
}

pub(super) fn check_endpoints(scope: &Scope<'_>) -> Vec<Problem> {
    scope.clusters().filter_map(|cluster| unreachable_endpoint(scope, cluster)).collect()
}

fn subject(cluster: &LibvirtCluster) -> String {
    format!("LibvirtCluster {}", cluster.key())
}

fn unmet(cluster: &LibvirtCluster, condition: &Condition) -> Problem {
    let Key { namespace, name } = cluster.key();
    let reason = Reason::named(&condition.reason);
    let fix = match reason {
        Some(Reason::WaitingForIPAddress) => fix_for_address(&namespace),
        Some(Reason::WaitingForCluster) => {
            format!("name it in a Cluster's spec.infrastructureRef: kubectl -n {namespace} get clusters")
        }
        Some(Reason::WaitingForEndpoint) => format!("kubectl -n {namespace} edit libvirtcluster {name}"),
        Some(Reason::InvalidConfiguration) if condition.type_ == READY => {
            let (kind, name) = match cluster.capi_owner("Cluster") {
                Some(owner) if cluster.spec.control_plane_endpoint.is_none() => ("cluster", owner.name),
                _ => ("libvirtcluster", name),
            };
            format!("correct spec.controlPlaneEndpoint: kubectl -n {namespace} edit {kind} {name}")
        }
        _ => format!("kubectl -n {namespace} describe libvirtcluster {name}"),
    };
    let is_minor = reason == Some(Reason::WaitingForCluster) && is_recent(&condition.last_transition_time);
    let broken = Component::Cluster(cluster.capi_owner("Cluster").unwrap_or_else(|| cluster.key()));
    Problem::of(subject(cluster), condition, fix).breaking(broken).warning_if(is_minor)
}

fn paused(cluster: &LibvirtCluster) -> Problem {
    let Key { namespace, name } = cluster.capi_owner("Cluster").unwrap_or_else(|| cluster.key());
    let fix =
        format!(r#"kubectl -n {namespace} patch cluster {name} --type merge -p '{{"spec": {{"paused": false}}}}'"#);
    Problem::fault(subject(cluster), Reason::Paused, "nothing is done for it, deletion included", fix).warning()
}

fn unreachable_endpoint(scope: &Scope<'_>, cluster: &LibvirtCluster) -> Option<Problem> {
    let condition = cluster.condition(ENDPOINT_REACHABLE)?;
    if !condition.has_reason(Reason::EndpointUnreachable) || cluster.is_deleting() {
        return None;
    }
    let capi_cluster = cluster.capi_owner("Cluster")?;
    let is_control_plane = |owner: &Machine| owner.is_control_plane() && owner.cluster() == capi_cluster;
    let first = scope.machines().find(|machine| scope.snapshot.owner_of(machine).is_some_and(is_control_plane))?;
    let Key { namespace, name } = first.key();
    let fix = format!(
        "check that the address is free on the control plane's subnet, that kube-vip or your load balancer holds it, \
         and that the management cluster has a route to it:\ncapi-libvirt -n {namespace} console {name}"
    );
    let mut problem =
        Problem::of(subject(cluster), condition, fix).depending_on(vec![Component::Cluster(capi_cluster)]);
    if first.condition(BOOTSTRAPPED).is_some_and(|boot| boot.has_reason(Reason::Booting)) {
        problem.message += "; its first machine is still booting, so it may yet";
    }
    Some(problem)
}
