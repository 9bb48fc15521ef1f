//! Holds what `plan` and `capacity` foresee from the statuses against what the manager's scheduler then does.

mod fleet;

use std::sync::Arc;

use serde_json::{Value, json};

use self::fleet::{Fleet, NAMESPACES, worker_of};
use super::plan::group::{Description, Group, Members};
use super::snapshot::Snapshot;
use super::{loss, plan};
use crate::api::LibvirtMachineSpec;
use crate::api::capi::DEPLOYMENT_NAME_LABEL;
use crate::controllers::as_seen_by;
use crate::model::Key;

const SEEDS: u64 = 400;

fn group(cluster: &Key, members: Members, spec: &LibvirtMachineSpec, replicas: usize) -> Group {
    let settings = json!({"replicas": replicas});
    let description = Description { object: &Value::Null, settings: &settings, machine: &Value::Null };
    Group::new(cluster.sibling("group"), cluster.clone(), members, spec.clone(), description).unwrap()
}

/// Returns the hosts of the new machines, if all of them fit.
fn foreseen(groups: &[Group], snapshot: &Snapshot) -> Option<Vec<String>> {
    let outcomes = plan::play(groups.to_vec(), snapshot).unwrap();
    let placements = outcomes.iter().flat_map(|outcome| &outcome.placements);
    let fits = outcomes.iter().all(|outcome| outcome.refusal.is_none());
    fits.then(|| placements.map(|placement| placement.host.clone()).collect())
}

fn of_tenant(snapshot: &Snapshot, namespace: &str) -> Snapshot {
    let mut own = snapshot.clone();
    own.machines.retain(|key, _| key.namespace == namespace);
    own.quotas.retain(|key, _| key.namespace == namespace);
    for host in own.hosts.values_mut() {
        *host = Arc::new(as_seen_by(&snapshot.tenant(namespace), host));
    }
    own
}

#[test]
fn plan_says_that_it_fits_just_when_the_scheduler_places_it_and_names_the_same_hosts() {
    let mut fitting = 0;
    for seed in 0..SEEDS {
        let mut fleet = Fleet::new(seed);
        let cluster = Key::new(NAMESPACES[fleet.random.usize(..2)], "new");
        let (control_plane, workers) = (fleet.any_spec(), fleet.any_spec());
        let (members, replicas) = (fleet.random.usize(1..4), fleet.random.usize(1..5));
        let groups = [
            group(&cluster, Members::ControlPlane, &control_plane, members),
            group(&cluster, Members::Labelled(DEPLOYMENT_NAME_LABEL), &workers, replicas),
        ];
        let snapshot = fleet.snapshot();

        let mut keys: Vec<_> =
            (0..members).map(|_| fleet.add_control_plane_machine(&cluster, &control_plane)).collect();
        keys.extend((0..replicas).map(|_| fleet.add(&workers, worker_of(&cluster))));
        fleet.settle();
        let placed: Option<Vec<_>> = keys.iter().map(|key| fleet.machines[key].0.host().map(str::to_owned)).collect();

        assert_eq!(foreseen(&groups, &snapshot), placed, "seed {seed}");
        assert_eq!(foreseen(&groups, &of_tenant(&snapshot, &cluster.namespace)), placed, "seed {seed}, as a tenant");
        fitting += u64::from(placed.is_some());
    }
    assert!((SEEDS / 5..SEEDS * 4 / 5).contains(&fitting), "{fitting} fit, so one of the answers is hardly tested");
}

/// Loses the hosts, and has their machines replaced in a random order.
fn really_survives(mut fleet: Fleet, hosts: &[&str]) -> bool {
    let mut lost = fleet.lose(hosts);
    fleet.random.shuffle(&mut lost);
    let (control_planes, workers): (Vec<_>, Vec<_>) = lost.into_iter().partition(|(_, owner)| owner.is_control_plane());
    for (_, owner) in &control_planes {
        let is_member = |other: &&(_, crate::api::capi::Machine)| {
            other.1.is_control_plane() && other.1.cluster() == owner.cluster()
        };
        let left: Vec<_> =
            fleet.machines.values().filter(is_member).filter(|(machine, _)| machine.host().is_some()).collect();
        let members = left.len() + control_planes.iter().filter(is_member).count();
        if left.iter().filter(|(machine, _)| fleet.runs(machine)).count() < members / 2 + 1 {
            return false;
        }
    }
    let mut keys = Vec::new();
    for (machine, owner) in control_planes {
        keys.push(fleet.add_control_plane_machine(&owner.cluster(), &machine.spec));
    }
    for (machine, owner) in workers {
        keys.push(fleet.add(&machine.spec, owner));
    }
    fleet.settle();
    keys.iter().all(|key| fleet.machines[key].0.host().is_some())
}

#[test]
fn capacity_says_that_the_fleet_survives_only_when_it_does() {
    let (mut yes, mut no, mut too_careful) = (0, 0, 0);
    for seed in 0..SEEDS {
        let fleet = Fleet::new(seed);
        let snapshot = fleet.snapshot();
        let mut losses: Vec<_> = fleet.hosts.keys().map(|name| vec![name.as_str()]).collect();
        let in_one_zone = fleet.hosts.iter().filter(|(_, (host, _))| host.spec.zone() == "z0");
        losses.push(in_one_zone.map(|(name, _)| name.as_str()).collect());
        losses.retain(|hosts| hosts.iter().any(|host| snapshot.machines_on(host).next().is_some()));
        for hosts in losses {
            let survives = really_survives(Fleet::new(seed), &hosts);
            if loss::problems(&snapshot, &hosts).is_empty() {
                assert!(survives, "seed {seed}: it does not survive without {hosts:?}");
                yes += 1;
            } else {
                no += 1;
                too_careful += u64::from(survives);
            }
        }
    }
    println!("{yes} losses are survived and {no} are not, of which {too_careful} were after all");
    assert!(yes > SEEDS / 2 && no > SEEDS / 2 && too_careful < no / 20);
}
