//! Which clusters would lose their quorum, or all their workers, while a host is cleared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::api::capi::Machine;
use crate::api::latest::HostMode;
use crate::api::{ConditionExt, Conditioned, LibvirtMachine, Object};
use crate::cli::snapshot::Snapshot;
use crate::model::Key;

/// A control plane that would have no quorum, or a cluster that would have no worker.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(super) struct Risk {
    /// This is `namespace/name`.
    cluster: String,
    loses: Loss,
    /// How many of the control plane's machines, or of the workers, would still serve.
    left: usize,
    total: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Loss {
    Quorum,
    Workers,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, loses, left, total } = self;
        match loses {
            Loss::Quorum => {
                write!(f, "the control plane of {cluster} would keep {left} of {total} machines, which is no quorum")
            }
            Loss::Workers => write!(f, "{cluster} would keep none of its workers"),
        }
    }
}

/// The counts of one cluster's control plane, or of its workers.
#[derive(Default)]
struct Group {
    total: usize,
    serving: usize,
    serving_on_host: usize,
}

/// Returns what putting `host` into `mode` would cost.
pub(super) fn of_clearing(snapshot: &Snapshot, host: &str, mode: HostMode) -> Vec<Risk> {
    let mut groups: BTreeMap<(Key, Loss), Group> = BTreeMap::new();
    let mut affected = BTreeSet::new();
    // A machine without a provider ID has never run, so it is no member of etcd and has no Pods.
    for machine in snapshot.machines.values().filter(|machine| machine.spec.provider_id.is_some()) {
        let Some(owner) = snapshot.owner_of(machine) else { continue };
        let id = (owner.cluster(), if owner.is_control_plane() { Loss::Quorum } else { Loss::Workers });
        let is_on_host = machine.host() == Some(host);
        if is_on_host && !owner.is_deleting() {
            affected.insert(id.clone());
        }
        let group = groups.entry(id).or_default();
        group.total += 1;
        if serves(snapshot, machine, owner) {
            group.serving += 1;
            group.serving_on_host += usize::from(is_on_host);
        }
    }

    let mut risks = Vec::new();
    for ((cluster, loses), group) in groups.into_iter().filter(|(id, _)| affected.contains(id)) {
        // A drain takes one machine of a cluster at a time, and waits for its replacement.
        let stopped = if mode == HostMode::Draining { group.serving_on_host.min(1) } else { group.serving_on_host };
        let left = group.serving - stopped;
        let is_lost = match loses {
            Loss::Quorum => left * 2 <= group.total,
            Loss::Workers => left == 0,
        };
        if is_lost {
            risks.push(Risk { cluster: cluster.to_string(), loses, left, total: group.total });
        }
    }
    risks
}

/// The host's mode counts too, since a machine is still Ready in the moments after its host was told to stop it.
fn serves(snapshot: &Snapshot, machine: &LibvirtMachine, owner: &Machine) -> bool {
    let Some(host) = machine.host().and_then(|name| snapshot.host(name)) else { return false };
    let is_host_in_service = !matches!(host.spec.mode(), HostMode::Maintenance | HostMode::Lost);
    let runs = machine.ready().is_some_and(ConditionExt::is_true);
    is_host_in_service && runs && owner.has("Ready", "True") && !owner.is_deleting()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{from_value, json};
    use uuid::Uuid;

    use super::*;
    use crate::api::capi::CONTROL_PLANE_LABEL;

    /// Makes the cluster `n/c`. Each letter is the host of one machine: `cp-0`, `cp-1` and so on, and `w-0`.
    fn fleet(control_plane: &str, workers: &str) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (prefix, hosts) in [("cp", control_plane), ("w", workers)] {
            for (index, host) in hosts.chars().enumerate() {
                add_machine(&mut snapshot, &format!("{prefix}-{index}"), &host.to_string(), prefix == "cp");
            }
        }
        snapshot
    }

    fn add_machine(snapshot: &mut Snapshot, name: &str, host: &str, is_control_plane: bool) {
        let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let labels = if is_control_plane { json!({CONTROL_PLANE_LABEL: ""}) } else { json!({}) };
        let owner = json!({
            "metadata": {"namespace": "n", "name": name, "labels": labels},
            "spec": {"clusterName": "c"}, "status": {"conditions": [ready]},
        });
        let reference = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "uid": "u"});
        let binding = json!({"host": host, "uuid": Uuid::nil(), "instanceType": "t"});
        let machine = json!({
            "metadata": {"namespace": "n", "name": name, "ownerReferences": [reference]},
            "spec": {"instanceType": "t", "image": "i", "binding": binding, "providerID": format!("libvirt://{}", Uuid::nil())},
            "status": {"conditions": [ready]},
        });
        let object = json!({"metadata": {"name": host}, "spec": {"uri": "qemu+tcp://h/system"}});
        snapshot.capi_machines.insert(Key::new("n", name), from_value(owner).unwrap());
        snapshot.machines.insert(Key::new("n", name), from_value(machine).unwrap());
        snapshot.hosts.insert(Key::global(host), from_value(object).unwrap());
    }

    fn losses(snapshot: &Snapshot, mode: HostMode) -> Vec<Loss> {
        of_clearing(snapshot, "a", mode).iter().map(|risk| risk.loses).collect()
    }

    #[test]
    fn maintenance_stops_all_of_a_hosts_machines_and_a_drain_one_at_a_time() {
        use Loss::*;
        let cases: [(&str, &str, &[Loss], &[Loss]); 7] = [
            ("abc", "ab", &[], &[]),
            ("aabcd", "", &[], &[]),
            ("b", "b", &[], &[]),
            ("a", "a", &[Quorum, Workers], &[Quorum, Workers]),
            ("ab", "b", &[Quorum], &[Quorum]),
            ("aab", "b", &[Quorum], &[]),
            ("abc", "aa", &[Workers], &[]),
        ];
        for (control_plane, workers, by_maintenance, by_drain) in cases {
            let snapshot = fleet(control_plane, workers);
            assert_eq!(losses(&snapshot, HostMode::Maintenance), by_maintenance, "{control_plane} {workers}");
            assert_eq!(losses(&snapshot, HostMode::Draining), by_drain, "{control_plane} {workers}");
        }
    }

    #[test]
    fn a_member_on_another_host_counts_only_while_it_serves() {
        fn member<K: Clone>(objects: &mut BTreeMap<Key, Arc<K>>) -> &mut K {
            Arc::make_mut(objects.get_mut(&Key::new("n", "cp-1")).unwrap())
        }
        fn set_mode(snapshot: &mut Snapshot, mode: HostMode) {
            Arc::make_mut(snapshot.hosts.get_mut(&Key::global("b")).unwrap()).spec.mode = Some(mode);
        }
        let mishaps: [fn(&mut Snapshot); 5] = [
            |snapshot| set_mode(snapshot, HostMode::Maintenance),
            |snapshot| set_mode(snapshot, HostMode::Lost),
            |snapshot| member(&mut snapshot.machines).status = None,
            |snapshot| member(&mut snapshot.capi_machines).status.conditions.clear(),
            |snapshot| {
                let when = from_value(json!("2030-01-01T00:00:00Z")).unwrap();
                member(&mut snapshot.capi_machines).metadata.deletion_timestamp = when;
            },
        ];
        for mishap in mishaps {
            let mut snapshot = fleet("abc", "");
            mishap(&mut snapshot);
            let risk = Risk { cluster: "n/c".to_owned(), loses: Loss::Quorum, left: 1, total: 3 };
            assert_eq!(of_clearing(&snapshot, "a", HostMode::Maintenance), [risk]);
        }
    }

    #[test]
    fn a_machine_that_has_never_run_is_no_member() {
        let mut snapshot = fleet("abcd", "");
        let waiting = Arc::make_mut(snapshot.machines.get_mut(&Key::new("n", "cp-3")).unwrap());
        waiting.spec.provider_id = None;
        waiting.status = None;
        assert_eq!(losses(&snapshot, HostMode::Maintenance), []);
    }
}
