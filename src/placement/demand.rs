//! From a machine and the objects around it to what placement is asked.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::Peer;
use crate::api::capi::{DEPLOYMENT_NAME_LABEL, Machine, SET_NAME_LABEL};
use crate::api::{LabelSelector, LibvirtClusterSpec, LibvirtMachineSpec, Object, Tenant};

/// All that decides where a machine may go. Machines with equal demands get equal answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub tenant: Tenant,
    /// Without its binding and its provider ID.
    pub spec: LibvirtMachineSpec,
    pub kubernetes_version: Option<String>,
    /// Empty means any.
    pub zones: Vec<String>,
    pub cluster_selector: Option<LabelSelector>,
    pub peer: Option<Peer>,
}

impl Demand {
    pub fn of(
        spec: &LibvirtMachineSpec,
        owner: &Machine,
        cluster: Option<&LibvirtClusterSpec>,
        tenant: Tenant,
    ) -> Self {
        let control_plane_zones =
            cluster.filter(|_| owner.is_control_plane()).map(|cluster| cluster.control_plane_zones.clone());
        Self {
            tenant,
            spec: spec.as_templated(),
            kubernetes_version: owner.spec.version.clone(),
            zones: owner.zone().map(|zone| vec![zone.to_owned()]).or(control_plane_zones).unwrap_or_default(),
            cluster_selector: cluster.and_then(|cluster| cluster.host_selector.clone()),
            peer: Peer::of(owner),
        }
    }
}

impl Peer {
    pub fn of(owner: &Machine) -> Option<Self> {
        fn hash(value: impl Hash) -> u64 {
            BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
        }
        let set = owner.label(SET_NAME_LABEL);
        let group = if owner.is_control_plane() { None } else { Some(owner.label(DEPLOYMENT_NAME_LABEL).or(set)?) };
        Some(Self {
            group: hash((owner.cluster(), group)),
            revision: hash(set),
            outgoing: owner.is_deleting() || owner.is_outdated(),
            is_deleting: owner.is_deleting(),
        })
    }
}
