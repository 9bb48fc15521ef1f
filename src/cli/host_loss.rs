//! Whether the fleet survives the loss of one host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::snapshot::Snapshot;
use super::trial::{Trial, down};
use crate::api::capi::Machine;
use crate::api::{LibvirtMachine, Object};
use crate::model::Key;
use crate::placement::HostView;

type Owned<'a> = (&'a Arc<LibvirtMachine>, &'a Arc<Machine>);

/// Leaves `trial` as it found it.
pub fn problem(snapshot: &Snapshot, trial: &mut Trial<'_>, view: &HostView) -> Option<String> {
    let staying = snapshot.machines_on(view.name()).filter(|machine| !machine.is_deleting());
    let mut lost: Vec<_> = staying.filter_map(|machine| Some((machine, snapshot.owner_of(machine)?))).collect();
    lost.sort_by_key(|(_, owner)| !owner.is_control_plane());
    trial.set_link(&view.host, down());
    lost.iter().for_each(|(machine, _)| trial.remove(&machine.key()));
    let outcome = surviving_zones(snapshot, &lost, view.name()).and_then(|zones| replace(trial, &lost, zones));
    lost.iter().for_each(|(machine, _)| trial.restore(machine));
    trial.set_link(&view.host, view.link.clone());
    outcome.err()
}

/// For each control plane that loses a machine, the zones of those that are left.
fn surviving_zones(snapshot: &Snapshot, lost: &[Owned<'_>], host: &str) -> Result<BTreeMap<Key, Vec<String>>, String> {
    let mut zones = BTreeMap::new();
    for cluster in lost.iter().filter(|(_, owner)| owner.is_control_plane()).map(|(_, owner)| owner.cluster()) {
        let is_member = |machine: &&Arc<LibvirtMachine>| {
            snapshot.owner_of(machine).is_some_and(|owner| owner.is_control_plane() && owner.cluster() == cluster)
        };
        let neighbours =
            snapshot.machines.range(cluster.sibling("")..).take_while(|(key, _)| key.namespace == cluster.namespace);
        let members = neighbours.map(|(_, machine)| machine).filter(is_member);
        let members: Vec<_> = members.filter_map(|machine| machine.host().zip(machine.resolved())).collect();
        let left: Vec<_> =
            members.iter().filter(|(own, _)| *own != host).map(|(_, bound)| bound.zone.clone()).collect();
        if left.len() * 2 <= members.len() {
            return Err(format!(
                "the control plane of {cluster} keeps {} of {} machines, which is no quorum",
                left.len(),
                members.len()
            ));
        }
        zones.insert(cluster, left);
    }
    Ok(zones)
}

/// Places the machines again as Cluster API would have them replaced.
fn replace(trial: &mut Trial<'_>, lost: &[Owned<'_>], mut zones: BTreeMap<Key, Vec<String>>) -> Result<(), String> {
    for (machine, owner) in lost {
        let mut successor = Machine::clone(owner);
        if let Some(taken) = zones.get_mut(&owner.cluster()).filter(|_| owner.is_control_plane()) {
            successor.spec.failure_domain =
                trial.next_zone(&owner.cluster(), &taken.iter().map(String::as_str).collect::<Vec<_>>());
            taken.extend(successor.spec.failure_domain.clone());
        }
        trial
            .place(&machine.key(), &machine.spec, &successor)
            .map_err(|refusal| format!("{} finds no room: {refusal}", machine.key()))?;
    }
    Ok(())
}
