//! `clusterctl describe cluster` folds failing Machines into one row and drops their reasons. The
//! LibvirtCluster's message is always shown, so it sums them up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::api::{Conditioned, Finding, LibvirtMachine, Object, Reason, Remark, counted};

/// Every healthy machine passes through these.
const PASSING: [Reason; 4] =
    [Reason::WaitingForClusterInfrastructure, Reason::WaitingForBootstrapData, Reason::Provisioning, Reason::Deleting];

/// Gives a line for each reason and for each of the cluster's own `faults`, and nothing when nothing is stuck.
pub(super) fn of<'a>(machines: &[Arc<LibvirtMachine>], faults: impl IntoIterator<Item = &'a Finding>) -> String {
    let mut by_reason: BTreeMap<&str, Vec<(&LibvirtMachine, &str)>> = BTreeMap::new();
    for machine in machines {
        let Some(ready) = machine.ready() else { continue };
        let is_passing = PASSING.iter().any(|reason| reason.as_str() == ready.reason);
        if ready.status != "True" && !is_passing {
            by_reason.entry(&ready.reason).or_default().push((machine, &ready.message));
        }
    }
    let mut lines: Vec<_> = by_reason.into_iter().map(|(reason, stuck)| line(reason, &stuck)).collect();
    lines.extend(faults.into_iter().map(|fault| fault.message.clone()));
    lines.join("\n")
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

fn line(reason: &str, stuck: &[(&LibvirtMachine, &str)]) -> String {
    let count = counted(stuck.len(), "machine");
    if reason == Reason::InstanceTypeUnavailable.as_str() {
        let types: BTreeSet<_> = stuck.iter().map(|(machine, _)| machine.spec.instance_type.as_str()).collect();
        let verb = if stuck.len() == 1 { "waits" } else { "wait" };
        let is_surge = stuck.iter().any(|(_, message)| Remark::SurgeAdvice.is_in(message));
        let advice = if is_surge { format!("; {}", Remark::SurgeAdvice) } else { String::new() };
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
        assert_eq!(of(&healthy, []), "");
        let stuck = ["InstanceTypeUnavailable", "DomainMissing", "InstanceTypeUnavailable"]
            .map(|reason| machine("False", reason));
        assert_eq!(
            of(&stuck, []),
            "DomainMissing: 1 machine: why\nInstanceTypeUnavailable: 2 machines wait for kvm.large"
        );
    }
}
