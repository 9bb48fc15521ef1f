//! Checks for VMs that no machine has: orphans, those of other management clusters, and tombstones.

use std::collections::BTreeMap;

use super::problem::Problem;
use super::scope::Scope;
use crate::api::latest::LibvirtHost;
use crate::api::{LibvirtTombstone, Object, counted};
use crate::placement::is_connected;

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for host in scope.snapshot.hosts.values().filter(|host| scope.covers_host(host)) {
        problems.extend(orphans(host));
        problems.extend(foreign(scope, host));
    }
    problems.extend(tombstones(scope));
    problems.into_iter().map(Problem::warning).collect()
}

fn orphans(host: &LibvirtHost) -> Option<Problem> {
    let count = host.status.as_ref()?.orphans.len();
    let message = format!("no machine claims {} there", counted(count, "VM"));
    let fix = "capi-libvirt orphans --delete";
    (count > 0).then(|| Problem::fault(format!("LibvirtHost {}", host.key()), "Orphans", message, fix))
}

/// Two management clusters may share a host. But a VM of a namespace that has clusters here was likely left by a restore.
fn foreign(scope: &Scope<'_>, host: &LibvirtHost) -> Vec<Problem> {
    let mut left: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for vm in host.status.iter().flat_map(|status| &status.foreign_vms) {
        let namespace = vm.machine.split('/').next().unwrap_or_default();
        if scope.clusters().any(|cluster| cluster.key().namespace == namespace) {
            left.entry(&vm.management_cluster).or_default().push(vm.uuid.to_string());
        }
    }
    let problem = |(id, uuids): (&str, Vec<String>)| {
        let message = format!(
            "another management cluster has {} there, for a namespace that is here too",
            counted(uuids.len(), "VM")
        );
        let fix = format!("if that is gone for good: capi-libvirt orphans --delete --from {id} {}", uuids.join(" "));
        Problem::fault(format!("LibvirtHost {}", host.key()), "ForeignVMs", message, fix)
    };
    left.into_iter().map(problem).collect()
}

fn tombstones(scope: &Scope<'_>) -> Vec<Problem> {
    let mut stuck: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
    for (key, tombstone) in &scope.snapshot.tombstones {
        let host = scope.snapshot.host(&tombstone.spec.host);
        if host.map_or(scope.cluster.is_none(), |host| scope.covers_host(host))
            && let Some(wait) = wait_of(scope, tombstone)
        {
            stuck.entry((&tombstone.spec.host, wait)).or_default().push(key.name.clone());
        }
    }
    let problem = |((host, wait), names): ((&str, &str), Vec<String>)| {
        let message = format!("{} cannot be removed, since {wait}", counted(names.len(), "VM"));
        let fix = format!("if they are gone for good: kubectl delete libvirttombstones {}", names.join(" "));
        Problem::fault(format!("LibvirtHost {host}"), "Tombstones", message, fix)
    };
    stuck.into_iter().map(problem).collect()
}

/// Says what keeps the manager from a tombstone's VM. It finds the host by its UUID, under any name.
fn wait_of(scope: &Scope<'_>, tombstone: &LibvirtTombstone) -> Option<&'static str> {
    let has_its_uuid = |host: &LibvirtHost| {
        host.status.as_ref().is_some_and(|status| status.host_uuid == Some(tombstone.spec.host_uuid))
    };
    if scope.snapshot.hosts.values().any(|host| is_connected(host) && has_its_uuid(host)) {
        return None;
    }
    Some(match scope.snapshot.host(&tombstone.spec.host) {
        None => "the host is no longer registered",
        Some(host) if is_connected(host) => "the host now has another UUID, as after a reinstall",
        Some(_) => "the host does not answer",
    })
}
