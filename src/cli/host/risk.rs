//! Which clusters would lose their quorum, all their workers or a whole MachineDeployment while a host is cleared.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::api::Object;
use crate::api::capi::{DEPLOYMENT_NAME_LABEL, Machine};
use crate::api::latest::HostMode;
use crate::cli::members::{is_quorum, serves};
use crate::cli::snapshot::Snapshot;
use crate::model::Key;

/// A part of a cluster that could no longer do its work.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(super) struct Risk {
    /// This is `namespace/name`.
    cluster: String,
    #[serde(flatten)]
    loses: Part,
    /// How many of that part's machines would still serve.
    left: usize,
    total: usize,
}

/// Some machines of one cluster. A worker counts among the workers, and in its MachineDeployment too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase", tag = "loses", content = "deployment")]
pub(super) enum Part {
    #[serde(rename = "quorum")]
    ControlPlane,
    Workers,
    Deployment(String),
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, loses, left, total } = self;
        match loses {
            Part::ControlPlane => {
                write!(f, "the control plane of {cluster} would keep {left} of {total} machines, which is no quorum")
            }
            Part::Workers => write!(f, "{cluster} would keep none of its workers"),
            Part::Deployment(name) => write!(f, "{cluster} would keep no machine of its MachineDeployment {name}"),
        }
    }
}

/// The counts of one part of a cluster.
#[derive(Default)]
pub(super) struct Group {
    /// A machine without a provider ID has never run, so it is no member of etcd, has no Pods, and is not counted.
    pub total: usize,
    pub serving: usize,
    /// How many are on the host, and are not being deleted.
    pub on_host: usize,
    serving_on_host: usize,
}

fn parts_of(owner: &Machine) -> Vec<Part> {
    if owner.is_control_plane() {
        return vec![Part::ControlPlane];
    }
    let mut parts = vec![Part::Workers];
    parts.extend(owner.label(DEPLOYMENT_NAME_LABEL).map(|name| Part::Deployment(name.to_owned())));
    parts
}

/// Counts each part of each cluster.
pub(super) fn groups(snapshot: &Snapshot, host: &str) -> BTreeMap<(Key, Part), Group> {
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for machine in snapshot.machines.values().filter(|machine| machine.spec.provider_id.is_some()) {
        let Some(owner) = snapshot.owner_of(machine) else { continue };
        let is_on_host = machine.host() == Some(host);
        for part in parts_of(owner) {
            let group = groups.entry((owner.cluster(), part)).or_default();
            group.total += 1;
            group.on_host += usize::from(is_on_host && !owner.is_deleting());
            if serves(snapshot, machine) {
                group.serving += 1;
                group.serving_on_host += usize::from(is_on_host);
            }
        }
    }
    groups
}

/// Returns what putting `host` into `mode` would cost.
pub(super) fn of_clearing(snapshot: &Snapshot, host: &str, mode: HostMode) -> Vec<Risk> {
    let mut risks: Vec<Risk> = Vec::new();
    for ((cluster, loses), group) in groups(snapshot, host).into_iter().filter(|(_, group)| group.on_host > 0) {
        let cluster = cluster.to_string();
        // A drain takes one machine of a cluster at a time, and waits for its replacement.
        let stopped = if mode == HostMode::Draining { group.serving_on_host.min(1) } else { group.serving_on_host };
        let left = group.serving - stopped;
        let loses_all_workers = risks.iter().any(|risk| risk.cluster == cluster && risk.loses == Part::Workers);
        let is_lost = match loses {
            Part::ControlPlane => !is_quorum(left, group.total),
            Part::Workers => left == 0,
            Part::Deployment(_) => left == 0 && !loses_all_workers,
        };
        if is_lost {
            risks.push(Risk { cluster, loses, left, total: group.total });
        }
    }
    risks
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

    fn losses(snapshot: &Snapshot, mode: HostMode) -> Vec<Part> {
        of_clearing(snapshot, "a", mode).iter().map(|risk| risk.loses.clone()).collect()
    }

    #[test]
    fn maintenance_stops_all_of_a_hosts_machines_and_a_drain_one_at_a_time() {
        use Part::*;
        let cases: [(&str, &str, &[Part], &[Part]); 7] = [
            ("abc", "ab", &[], &[]),
            ("aabcd", "", &[], &[]),
            ("b", "b", &[], &[]),
            ("a", "a", &[ControlPlane, Workers], &[ControlPlane, Workers]),
            ("ab", "b", &[ControlPlane], &[ControlPlane]),
            ("aab", "b", &[ControlPlane], &[]),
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
            let risk = Risk { cluster: "n/c".to_owned(), loses: Part::ControlPlane, left: 1, total: 3 };
            assert_eq!(of_clearing(&snapshot, "a", HostMode::Maintenance), [risk]);
        }
    }

    #[test]
    fn a_deployment_of_one_is_named_though_its_cluster_keeps_other_workers() {
        let mut snapshot = fleet("", "ab");
        let owner = Arc::make_mut(snapshot.capi_machines.get_mut(&Key::new("n", "w-0")).unwrap());
        owner.metadata.labels = Some([(DEPLOYMENT_NAME_LABEL.to_owned(), "gpu".to_owned())].into());
        let risk = json!({"cluster": "n/c", "loses": "deployment", "deployment": "gpu", "left": 0, "total": 1});
        assert_eq!(json!(of_clearing(&snapshot, "a", HostMode::Draining)), json!([risk]));
        let risk = json!({"cluster": "n/c", "loses": "quorum", "left": 0, "total": 1});
        assert_eq!(json!(of_clearing(&fleet("a", ""), "a", HostMode::Draining)), json!([risk]));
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
