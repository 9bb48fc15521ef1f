//! Plays a group's way from the machines that it has to those that it should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::group::{Group, Members};
use crate::api::capi::Machine;
use crate::api::{Binding, Object};
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;
use crate::model::Key;
use crate::placement::Peer;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub host: String,
    pub zone: String,
    pub instance_type: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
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
}

pub struct Rollout {
    group: Group,
    owner: Machine,
    /// Each with its zone.
    current: Vec<(Key, String)>,
    outgoing: Vec<(Key, String)>,
    pub outcome: Outcome,
}

impl Rollout {
    /// Makes the room that scaling down frees.
    pub fn begin(group: Group, snapshot: &Snapshot, trial: &mut Trial<'_>) -> Result<Self> {
        let members = snapshot.machines.values().filter_map(|machine| Some((machine, snapshot.owner_of(machine)?)));
        let members: Vec<_> = members.filter(|(_, owner)| group.has(owner) && !owner.is_deleting()).collect();
        let unset = if members.is_empty() { group.least_replicas } else { members.len() };
        let replicas = group.replicas.unwrap_or(unset);
        let (mut current, mut outgoing, mut sibling) = (Vec::new(), Vec::new(), None);
        for (machine, owner) in &members {
            let Some(zone) = machine.resolved().map(|bound| bound.zone.clone()) else { continue };
            if group.is_current(machine, owner) {
                current.push((machine.key(), zone));
                sibling = Some(&***owner);
            } else {
                let peer = Peer::of(owner).map(|peer| Peer { outgoing: true, ..peer });
                trial.settle(&machine.key(), machine.spec.binding.clone().map(Arc::new), peer);
                outgoing.push((machine.key(), zone));
            }
        }
        let (cluster, name, existing) =
            (group.cluster.to_string(), group.key.name.clone(), current.len() + outgoing.len());
        let outcome =
            Outcome { cluster, name, existing, replicas, replaced: 0, surge: 0, placements: Vec::new(), refusal: None };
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

    pub fn is_control_plane(&self) -> bool {
        self.group.members == Members::ControlPlane
    }

    /// An old one if there is any, from the zone that has most.
    fn remove_one(&mut self, trial: &mut Trial<'_>) {
        let mut in_zone: BTreeMap<String, usize> = BTreeMap::new();
        self.current.iter().chain(&self.outgoing).for_each(|(_, zone)| *in_zone.entry(zone.clone()).or_default() += 1);
        let from = if self.outgoing.is_empty() { &mut self.current } else { &mut self.outgoing };
        let fullest = (0..from.len()).max_by_key(|index| in_zone.get(&from[*index].1));
        fullest.into_iter().for_each(|index| trial.remove(&from.swap_remove(index).0));
    }

    /// Adds machines up to the replicas and the surge.
    pub fn fill(&mut self, trial: &mut Trial<'_>) {
        let (replicas, surge) = (self.outcome.replicas, self.outcome.surge);
        while self.outcome.refusal.is_none() && self.current.len() < replicas && self.count() < replicas + surge {
            if self.is_control_plane() {
                let taken: Vec<_> = self.current.iter().map(|(_, zone)| &**zone).collect();
                self.owner.spec.failure_domain = trial.next_zone(&self.group.cluster, &taken);
            }
            let key = self.group.key.sibling(&format!(
                "{}/{}/{}",
                self.group.cluster.name,
                self.group.key.name,
                self.outcome.placements.len()
            ));
            match trial.place(&key, &self.group.spec, &self.owner) {
                Ok(binding) => self.record(key, &binding),
                Err(refusal) => self.outcome.refusal = Some(refusal),
            }
        }
    }

    fn record(&mut self, key: Key, binding: &Binding) {
        let zone = binding.resolved.as_ref().map(|bound| bound.zone.clone()).unwrap_or_default();
        self.outcome.placements.push(Placement {
            host: binding.host.clone(),
            zone: zone.clone(),
            instance_type: binding.instance_type.clone(),
        });
        self.current.push((key, zone));
    }

    /// Replaces one more old machine. False when there is nothing more to do.
    pub fn advance(&mut self, trial: &mut Trial<'_>) -> bool {
        let goes_on = self.outcome.refusal.is_none() && !self.outgoing.is_empty();
        if goes_on {
            self.remove_one(trial);
            self.fill(trial);
        }
        goes_on
    }
}
