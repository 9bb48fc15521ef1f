//! Whether the fleet survives the loss of one host.

use std::collections::BTreeMap;

use super::snapshot::Snapshot;
use super::trial::Trial;
use crate::api::capi::Machine;
use crate::api::{LibvirtMachine, Object};
use crate::model::Key;
use crate::placement::{HostState, HostView};

/// A machine that would be lost with the host.
struct Lost<'a> {
    machine: &'a LibvirtMachine,
    owner: &'a Machine,
}

/// The zones of a control plane's machines, by its cluster.
type ControlPlaneZones = BTreeMap<Key, Vec<String>>;

/// Returns why the fleet would not survive the loss of this host. It leaves `trial` as it found it.
pub(super) fn problem(snapshot: &Snapshot, trial: &mut Trial<'_>, view: &HostView) -> Option<String> {
    let mut lost = Vec::new();
    for machine in snapshot.machines_on(view.name()) {
        if let Some(owner) = snapshot.owner_of(machine)
            && !machine.is_deleting()
        {
            lost.push(Lost { machine, owner });
        }
    }
    lost.sort_by_key(|each| !each.owner.is_control_plane());

    trial.set_host(&view.host, HostState::Unreachable);
    for each in &lost {
        trial.remove(&each.machine.key());
    }
    let outcome = surviving_zones(snapshot, &lost, view.name()).and_then(|zones| replace(trial, &lost, zones));
    for each in &lost {
        trial.restore(each.machine);
    }
    trial.set_host(&view.host, view.state.clone());
    outcome.err()
}

/// Returns what is left of each control plane that loses a machine. It fails if one loses its quorum.
fn surviving_zones(snapshot: &Snapshot, lost: &[Lost<'_>], host: &str) -> Result<ControlPlaneZones, String> {
    let mut zones = BTreeMap::new();
    for each in lost.iter().filter(|each| each.owner.is_control_plane()) {
        let cluster = each.owner.cluster();
        let mut members = 0;
        let mut left = Vec::new();
        for machine in snapshot.control_plane_of(&cluster) {
            let Some(resolved) = machine.resolved() else { continue };
            members += 1;
            if machine.host() != Some(host) {
                left.push(resolved.zone.clone());
            }
        }
        if left.len() * 2 <= members {
            let left = left.len();
            return Err(format!(
                "the control plane of {cluster} keeps {left} of {members} machines, which is no quorum"
            ));
        }
        zones.insert(cluster, left);
    }
    Ok(zones)
}

/// Places the machines again as Cluster API would have them replaced.
fn replace(trial: &mut Trial<'_>, lost: &[Lost<'_>], mut zones: ControlPlaneZones) -> Result<(), String> {
    for &Lost { machine, owner } in lost {
        let mut successor = owner.clone();
        if owner.is_control_plane()
            && let Some(taken) = zones.get_mut(&owner.cluster())
        {
            let names: Vec<_> = taken.iter().map(String::as_str).collect();
            successor.spec.failure_domain = trial.next_zone(&owner.cluster(), &names);
            taken.extend(successor.spec.failure_domain.clone());
        }
        if let Err(refusal) = trial.place(&machine.key(), &machine.spec, &successor) {
            return Err(format!("{} finds no room: {refusal}", machine.key()));
        }
    }
    Ok(())
}
