//! `clusterctl describe cluster` folds failing Machines into one row and drops their reasons. The
//! LibvirtCluster's message is always shown, so it sums them up.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::api::latest::LibvirtMachine;
use crate::api::{ConditionExt, Conditioned, Finding, Object, Reason, counted};
use crate::cache::Cache;
use crate::placement::{Peer, SURGE_ADVICE};

/// Every healthy machine passes through these.
const PASSING: [Reason; 4] =
    [Reason::WaitingForClusterInfrastructure, Reason::WaitingForBootstrapData, Reason::Provisioning, Reason::Deleting];

/// Gives a line for each reason and for each of the cluster's own `faults`, and nothing when nothing is stuck.
pub(super) fn of<'a>(
    machines: &[Arc<LibvirtMachine>],
    rollout_waits: bool,
    faults: impl IntoIterator<Item = &'a Finding>,
) -> String {
    let mut by_reason: BTreeMap<&str, Vec<(&LibvirtMachine, &str)>> = BTreeMap::new();
    for machine in machines {
        let Some(ready) = machine.ready() else { continue };
        let is_passing = PASSING.iter().any(|reason| reason.as_str() == ready.reason);
        if ready.status != "True" && !is_passing {
            by_reason.entry(&ready.reason).or_default().push((machine, &ready.message));
        }
    }
    let mut lines: Vec<_> = by_reason.into_iter().map(|(reason, stuck)| line(reason, &stuck, rollout_waits)).collect();
    lines.extend(faults.into_iter().map(|fault| fault.message.clone()));
    lines.join("\n")
}

/// Returns whether a rollout waits for one of the machines that have no room.
pub(super) fn rollout_waits_for_room(cache: &Cache, machines: &[Arc<LibvirtMachine>]) -> bool {
    let peer_of = |machine: &Arc<LibvirtMachine>| Peer::of(&*cache.owner_of(machine)?);
    let without_room: HashSet<Peer> =
        machines.iter().filter(|machine| has_no_room(machine)).filter_map(peer_of).collect();
    if without_room.is_empty() {
        return false;
    }
    let placed: Vec<Peer> =
        machines.iter().filter(|machine| machine.resolved().is_some()).filter_map(peer_of).collect();
    without_room.iter().any(|peer| peer.is_surge(placed.iter()))
}

fn has_no_room(machine: &LibvirtMachine) -> bool {
    machine.ready().is_some_and(|ready| ready.has_reason(Reason::InstanceTypeUnavailable))
}

/// Describes one of the Nodes that are in trouble, and says how many more there are. They mostly share one cause.
pub(super) fn of_nodes(machines: &[Arc<LibvirtMachine>], troubles: &BTreeMap<Uuid, String>) -> Option<String> {
    let staying = machines.iter().filter(|machine| !machine.is_deleting());
    let troubles: Vec<_> = staying.filter_map(|machine| troubles.get(&machine.vm()?.uuid)).collect();
    let example = troubles.iter().min()?;
    Some(match troubles.len() {
        1 => example.to_string(),
        count => format!("{count} Nodes cannot be used. {example}"),
    })
}

fn line(reason: &str, stuck: &[(&LibvirtMachine, &str)], rollout_waits: bool) -> String {
    let count = counted(stuck.len(), "machine");
    if reason == Reason::InstanceTypeUnavailable.as_str() {
        let types: BTreeSet<_> = stuck.iter().map(|(machine, _)| machine.spec.instance_type.as_str()).collect();
        let verb = if stuck.len() == 1 { "waits" } else { "wait" };
        let advice = if rollout_waits { format!("; {SURGE_ADVICE}") } else { String::new() };
        return format!("{reason}: {count} {verb} for {}{advice}", types.into_iter().collect::<Vec<_>>().join(", "));
    }
    let example = stuck.iter().map(|(_, message)| *message).min().unwrap_or_default();
    format!("{reason}: {count}{}", example.strip_prefix(reason).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn machine(status: &str, reason: &str) -> Arc<LibvirtMachine> {
        let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": format!("{reason}: why"), "lastTransitionTime": "2030-01-01T00:00:00Z"});
        from_value(json!({"metadata": {}, "spec": {"instanceType": "kvm.large", "image": "i"}, "status": {"conditions": [ready]}})).unwrap()
    }

    #[test]
    fn stuck_machines_are_summed_up_by_reason() {
        let healthy = [machine("True", "Ready"), machine("False", "Provisioning")];
        assert_eq!(of(&healthy, false, []), "");
        let stuck = ["InstanceTypeUnavailable", "DomainMissing", "InstanceTypeUnavailable"]
            .map(|reason| machine("False", reason));
        assert_eq!(
            of(&stuck, false, []),
            "DomainMissing: 1 machine: why\nInstanceTypeUnavailable: 2 machines wait for kvm.large"
        );
    }
}
