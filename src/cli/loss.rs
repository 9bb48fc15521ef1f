//! Whether the fleet survives the loss of some hosts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::members::{is_quorum, serves};
use super::snapshot::Snapshot;
use super::trial::Trial;
use crate::api::Object;
use crate::api::capi::Machine;
use crate::api::latest::LibvirtMachine;
use crate::model::{Bytes, Key};
use crate::placement::HostState;

/// A machine that would be lost with the hosts.
#[derive(Clone, Copy, PartialEq)]
struct Lost<'a> {
    machine: &'a LibvirtMachine,
    owner: &'a Machine,
}

impl Lost<'_> {
    fn size(&self) -> Option<(Bytes, u64, Bytes)> {
        self.machine.resolved().map(|resolved| (resolved.memory, resolved.cpu, resolved.storage()))
    }
}

/// Returns a sentence for each cluster that would not survive the loss of these hosts.
pub(super) fn problems(snapshot: &Snapshot, hosts: &[&str]) -> Vec<String> {
    let mut lost = Vec::new();
    for machine in hosts.iter().flat_map(|host| snapshot.machines_on(host)) {
        if let Some(owner) = snapshot.owner_of(machine)
            && !machine.is_deleting()
        {
            lost.push(Lost { machine, owner });
        }
    }
    let mut problems = BTreeMap::new();
    let control_planes = lost.iter().filter(|each| each.owner.is_control_plane());
    for cluster in control_planes.map(|each| each.owner.cluster()).collect::<BTreeSet<_>>() {
        if let Some(problem) = lost_quorum(snapshot, &cluster, hosts) {
            problems.insert(cluster, problem);
        }
    }
    for order in orders(lost) {
        for (cluster, problem) in replace(snapshot, hosts, &order) {
            problems.entry(cluster).or_insert(problem);
        }
    }
    problems.into_values().collect()
}

fn is_on(machine: &LibvirtMachine, hosts: &[&str]) -> bool {
    machine.host().is_some_and(|host| hosts.contains(&host))
}

fn lost_quorum(snapshot: &Snapshot, cluster: &Key, hosts: &[&str]) -> Option<String> {
    let members: Vec<_> =
        snapshot.control_plane_of(cluster).into_iter().filter(|machine| machine.resolved().is_some()).collect();
    let elsewhere: Vec<_> = members.iter().filter(|machine| !is_on(machine, hosts)).collect();
    let left = elsewhere.iter().filter(|machine| serves(snapshot, machine)).count();
    if is_quorum(left, members.len()) {
        return None;
    }
    let mut problem =
        format!("the control plane of {cluster} keeps {left} of {} machines, which is no quorum", members.len());
    if elsewhere.len() > left {
        problem += &format!(" (not counting {} that cannot serve now)", elsewhere.len() - left);
    }
    Some(problem)
}

/// No one knows in which order the replacements will ask for room, and that can decide whether all of them fit.
fn orders(lost: Vec<Lost<'_>>) -> Vec<Vec<Lost<'_>>> {
    let mut smallest_first = lost.clone();
    smallest_first.sort_by_key(Lost::size);
    let mut largest_first = lost.clone();
    largest_first.sort_by_key(|each| Reverse(each.size()));
    let mut orders = vec![lost, smallest_first, largest_first];
    for order in &mut orders {
        order.sort_by_key(|each| !each.owner.is_control_plane());
    }
    orders.dedup();
    orders
}

/// Places the machines again as Cluster API would have them replaced, and returns the first refusal of each cluster.
fn replace(snapshot: &Snapshot, hosts: &[&str], lost: &[Lost<'_>]) -> BTreeMap<Key, String> {
    let mut refusals = BTreeMap::new();
    if lost.is_empty() {
        return refusals;
    }
    let mut trial = Trial::new(snapshot);
    for host in hosts.iter().filter_map(|name| snapshot.hosts.get(&Key::global(*name))) {
        trial.set_host(host, HostState::Unreachable);
    }
    for each in lost {
        trial.remove(&each.machine.key());
    }
    trial.add_waiting(|_| true);

    let mut zones = BTreeMap::new();
    for &Lost { machine, owner } in lost {
        let cluster = owner.cluster();
        let mut successor = owner.clone();
        if owner.is_control_plane() {
            let taken = zones.entry(cluster.clone()).or_insert_with(|| zones_left(snapshot, &cluster, hosts));
            let names: Vec<_> = taken.iter().map(String::as_str).collect();
            successor.spec.failure_domain = trial.next_zone(&cluster, &names);
            taken.extend(successor.spec.failure_domain.clone());
        }
        if let Err(refusal) = trial.place(&machine.key(), &machine.spec, &successor) {
            refusals.entry(cluster).or_insert(format!("{} finds no room: {refusal}", machine.key()));
        }
    }
    refusals
}

/// Returns the zone of each control-plane machine that is on none of `hosts`.
fn zones_left(snapshot: &Snapshot, cluster: &Key, hosts: &[&str]) -> Vec<String> {
    let left = snapshot.control_plane_of(cluster).into_iter().filter(|machine| !is_on(machine, hosts));
    left.filter_map(|machine| Some(machine.resolved()?.zone.clone())).collect()
}
