//! Whether Cluster API may be asked to replace a Machine that is on a draining host.

use std::sync::Arc;

use crate::api::Object;
use crate::api::capi::{Cluster, Machine, OwnerCondition, OwnerMachine};

const SMALLEST_SAFE_CONTROL_PLANE: usize = 3;

/// Says what keeps the whole cluster from losing a machine now. `machines` are all of its Machines.
pub fn cluster_obstacle(cluster: &Cluster, machines: &[Arc<OwnerMachine>]) -> Option<&'static str> {
    let desired = cluster.status.control_plane.desired_replicas + cluster.status.workers.desired_replicas;
    if cluster.spec.paused {
        Some("its cluster is paused")
    } else if cluster.is_deleting() {
        Some("its cluster is being deleted")
    } else if machines.len() < desired || machines.iter().any(|machine| machine.is_deleting()) {
        Some("another machine of its cluster is being replaced")
    } else if machines.iter().any(|machine| machine.is_outdated()) {
        Some("its cluster is in a rollout")
    } else if machines.iter().any(|machine| !machine.has(OwnerCondition::Ready)) {
        Some("its cluster has a Machine that is not Ready")
    } else {
        None
    }
}

/// Gives the zones in which Cluster API may put the replacement, each of which must have room.
/// A zone of `None` leaves the choice to the provider.
pub fn replacement_zones(
    cluster: &Cluster,
    machines: &[Arc<OwnerMachine>],
    leaving: &Machine,
) -> Result<Vec<Option<String>>, &'static str> {
    if !leaving.has_controller() {
        return Err("no MachineSet or control plane would replace it; delete its Machine by hand");
    }
    if !leaving.is_control_plane() {
        return Ok(vec![leaving.zone().map(str::to_owned)]);
    }
    let staying: Vec<_> =
        machines.iter().filter(|each| each.is_control_plane() && each.key() != leaving.key()).collect();
    if staying.len() + 1 < SMALLEST_SAFE_CONTROL_PLANE {
        return Err("its control plane has fewer than three machines; scale that up, or roll it");
    }
    let offered =
        cluster.status.failure_domains.iter().filter(|domain| domain.control_plane).map(|domain| &*domain.name);
    let taken: Vec<_> = staying.iter().filter_map(|machine| machine.zone()).collect();
    let zones = emptiest_zones(offered, &taken);
    if zones.is_empty() {
        return Ok(vec![None]);
    }
    Ok(zones.into_iter().map(|zone| Some(zone.to_owned())).collect())
}

/// A control plane puts its next machine in any one of these.
pub fn emptiest_zones<'a>(offered: impl Iterator<Item = &'a str> + Clone, taken: &[&str]) -> Vec<&'a str> {
    let count = |zone: &str| taken.iter().filter(|other| **other == zone).count();
    let fewest = offered.clone().map(count).min();
    offered.filter(|zone| Some(count(zone)) == fewest).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::capi::CONTROL_PLANE_LABEL;

    fn control_plane(zones: &[&str]) -> (Cluster, Vec<Arc<OwnerMachine>>) {
        let owner =
            json!({"apiVersion": "v1", "kind": "KubeadmControlPlane", "name": "c", "uid": "u", "controller": true});
        let machine = |(index, zone): (usize, &&str)| {
            let metadata =
                json!({"name": index.to_string(), "labels": {CONTROL_PLANE_LABEL: ""}, "ownerReferences": [owner]});
            from_value(json!({"metadata": metadata, "spec": {"failureDomain": zone}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})).unwrap()
        };
        let domains = ["a", "b", "c"].map(|name| json!({"name": name, "controlPlane": name != "a"}));
        let cluster = json!({"status": {"failureDomains": domains, "controlPlane": {"desiredReplicas": zones.len()}}});
        (from_value(cluster).unwrap(), zones.iter().enumerate().map(machine).collect())
    }

    #[test]
    fn the_replacement_must_fit_in_every_zone_that_could_be_picked() {
        for (zones, wanted) in [(["a", "b", "c"], vec!["b", "c"]), (["a", "b", "b"], vec!["c"])] {
            let (cluster, machines) = control_plane(&zones);
            assert_eq!(
                replacement_zones(&cluster, &machines, &machines[0]).unwrap().into_iter().flatten().collect::<Vec<_>>(),
                wanted
            );
        }
        let (cluster, machines) = control_plane(&["a", "b"]);
        assert!(replacement_zones(&cluster, &machines, &machines[0]).unwrap_err().contains("fewer than three"));
    }

    #[test]
    fn the_gap_before_a_replacement_is_made_is_not_health() {
        let (cluster, mut machines) = control_plane(&["a", "b", "c"]);
        assert_eq!(cluster_obstacle(&cluster, &machines), None);
        assert!(cluster_obstacle(&cluster, &machines[1..]).unwrap().contains("being replaced"));
        Arc::make_mut(&mut machines[2]).status.conditions.clear();
        assert!(cluster_obstacle(&cluster, &machines).unwrap().contains("not Ready"));
    }
}
