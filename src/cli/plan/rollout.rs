//! Plays a group's way from the machines that it has to those that it should have.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::group::{Group, Members};
use crate::api::capi::Machine;
use crate::api::latest::LibvirtMachine;
use crate::api::{Binding, Object};
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;
use crate::model::Key;
use crate::placement::Peer;

/// Where one new machine would go.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Placement {
    pub host: String,
    zone: String,
    pub instance_type: String,
}

/// What would happen to one group.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Outcome {
    pub cluster: String,
    pub name: String,
    pub existing: usize,
    pub replicas: usize,
    /// How many existing machines a rollout replaces.
    pub replaced: usize,
    pub surge: usize,
    pub placements: Vec<Placement>,
    /// Why the next machine does not fit.
    pub refusal: Option<String>,
    /// For a control plane, the network on which it holds the endpoint.
    #[serde(skip)]
    pub endpoint_network: Option<String>,
}

/// A placed machine of the group.
struct Member {
    key: Key,
    zone: String,
}

/// A group on its way, in a [`Trial`].
pub(super) struct Rollout {
    group: Group,
    /// The Machine that Cluster API would make next.
    owner: Machine,
    /// The machines that are as the files want them.
    current: Vec<Member>,
    /// The machines that have yet to be replaced.
    outgoing: Vec<Member>,
    pub outcome: Outcome,
}

impl Rollout {
    /// Sorts the group's machines into current and outgoing ones, and removes those that scaling down removes.
    pub(super) fn begin(group: Group, snapshot: &Snapshot, trial: &mut Trial<'_>) -> Result<Self> {
        let members = machines_of(&group, snapshot);
        let replicas = match group.replicas {
            Some(replicas) => replicas,
            None if members.is_empty() => group.least_replicas,
            None => members.len(),
        };
        let mut current = Vec::new();
        let mut outgoing = Vec::new();
        let mut sibling = None;
        for (machine, owner) in members {
            let Some(resolved) = machine.resolved() else { continue };
            let member = Member { key: machine.key(), zone: resolved.zone.clone() };
            if group.is_current(machine, owner) {
                current.push(member);
                sibling = Some(owner);
            } else {
                trial.restore_as(machine, Peer::of(owner).map(|peer| Peer { outgoing: true, ..peer }));
                outgoing.push(member);
            }
        }
        let outcome = Outcome {
            cluster: group.cluster.to_string(),
            name: group.key.name.clone(),
            existing: current.len() + outgoing.len(),
            replicas,
            endpoint_network: (group.members == Members::ControlPlane)
                .then(|| group.spec.endpoint_network().to_owned()),
            ..Outcome::default()
        };
        let mut rollout = Self { owner: group.new_owner(sibling), group, current, outgoing, outcome };
        while rollout.count() > replicas {
            rollout.remove_one(trial);
        }
        rollout.outcome.replaced = rollout.outgoing.len();
        rollout.outcome.surge = rollout.group.surge(replicas)?.min(rollout.outgoing.len());
        Ok(rollout)
    }

    fn count(&self) -> usize {
        self.current.len() + self.outgoing.len()
    }

    pub(super) fn is_control_plane(&self) -> bool {
        self.group.members == Members::ControlPlane
    }

    /// Returns whether there is nothing more to replace, or no room to do so.
    pub(super) fn has_ended(&self) -> bool {
        self.outcome.refusal.is_some() || self.outgoing.is_empty()
    }

    /// Replaces one more outgoing machine.
    pub(super) fn advance(&mut self, trial: &mut Trial<'_>) {
        self.remove_one(trial);
        self.fill(trial);
    }

    /// Removes a machine from the zone that has most. It takes an outgoing one if there is any.
    fn remove_one(&mut self, trial: &mut Trial<'_>) {
        let mut in_zone: BTreeMap<String, usize> = BTreeMap::new();
        for member in self.current.iter().chain(&self.outgoing) {
            *in_zone.entry(member.zone.clone()).or_default() += 1;
        }
        let candidates = if self.outgoing.is_empty() { &mut self.current } else { &mut self.outgoing };
        if let Some(index) = (0..candidates.len()).max_by_key(|index| in_zone.get(&candidates[*index].zone)) {
            trial.remove(&candidates.swap_remove(index).key);
        }
    }

    /// Adds machines up to the replicas and the surge.
    pub(super) fn fill(&mut self, trial: &mut Trial<'_>) {
        let replicas = self.outcome.replicas;
        let most = replicas + self.outcome.surge;
        while self.outcome.refusal.is_none() && self.current.len() < replicas && self.count() < most {
            if self.is_control_plane() {
                let taken: Vec<_> = self.current.iter().map(|member| member.zone.as_str()).collect();
                self.owner.spec.failure_domain = trial.next_zone(&self.group.cluster, &taken);
            }
            // No real object has a slash in its name. A control plane and a MachineDeployment may have the same.
            let Group { cluster, key, members, .. } = &self.group;
            let key =
                key.sibling(&format!("{}/{members:?}/{}/{}", cluster.name, key.name, self.outcome.placements.len()));
            match trial.place(&key, &self.group.spec, &self.owner) {
                Ok(binding) => self.record(key, &binding),
                Err(refusal) => self.outcome.refusal = Some(refusal),
            }
        }
    }

    fn record(&mut self, key: Key, binding: &Binding) {
        let zone = binding.resolved.as_ref().map(|resolved| resolved.zone.clone()).unwrap_or_default();
        self.outcome.placements.push(Placement {
            host: binding.host.clone(),
            zone: zone.clone(),
            instance_type: binding.instance_type.clone(),
        });
        self.current.push(Member { key, zone });
    }
}

/// Returns the group's machines that are not being deleted, each with its owner.
fn machines_of<'a>(group: &Group, snapshot: &'a Snapshot) -> Vec<(&'a LibvirtMachine, &'a Machine)> {
    let mut members = Vec::new();
    for machine in snapshot.machines.values() {
        if let Some(owner) = snapshot.owner_of(machine)
            && group.has(owner)
            && !owner.is_deleting()
        {
            members.push((machine.as_ref(), owner));
        }
    }
    members
}
