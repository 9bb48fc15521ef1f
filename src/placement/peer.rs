//! Which machines belong together, for anti-affinity and for rollouts.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use crate::api::Object;
use crate::api::capi::{DEPLOYMENT_NAME_LABEL, Machine, SET_NAME_LABEL};

/// A machine's place in a control plane or a MachineDeployment. Names are hashed, so that they compare quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// The control plane or the MachineDeployment.
    pub group: u64,
    /// The MachineSet.
    pub revision: u64,
    /// The machine is being deleted, or a rollout is going to replace it.
    pub outgoing: bool,
    pub is_deleting: bool,
}

impl Peer {
    /// Returns `None` for a Machine that belongs to no group.
    pub fn of(owner: &Machine) -> Option<Self> {
        let set = owner.label(SET_NAME_LABEL);
        let workers = if owner.is_control_plane() { None } else { Some(owner.label(DEPLOYMENT_NAME_LABEL).or(set)?) };
        Some(Self {
            group: hash((owner.cluster(), workers)),
            revision: hash(set),
            outgoing: owner.is_deleting() || owner.is_outdated(),
            is_deleting: owner.is_deleting(),
        })
    }

    /// Returns whether a rollout has made this machine, and removes none of the `placed` ones until it runs.
    pub fn is_surge<'a>(&self, placed: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let mut group = placed.filter(|peer| peer.group == self.group);
        let is_rolling = group.clone().any(|peer| peer.outgoing);
        !self.outgoing && is_rolling && !group.any(|peer| peer.is_deleting)
    }

    /// Returns whether this machine should keep away from `other`.
    ///
    /// Machines on their way out do not count, or a rollout would deadlock.
    pub(super) fn avoids(&self, other: &Self) -> bool {
        self.group == other.group && self.revision == other.revision && !other.outgoing
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
