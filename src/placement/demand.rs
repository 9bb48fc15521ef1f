//! What placement is asked, gathered from a machine and the objects around it.

use std::collections::BTreeSet;

use super::peer::Peer;
use crate::api::capi::Machine;
use crate::api::latest::LibvirtClusterSpec;
use crate::api::{LabelSelector, LibvirtMachineSpec, Tenant};
use crate::model::Bytes;

/// Everything that decides where a machine may go. Machines with equal demands get equal answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub tenant: Tenant,
    /// The machine's spec, without its binding and its provider ID.
    pub spec: LibvirtMachineSpec,
    pub kubernetes_version: Option<String>,
    /// The zones that it may go in. An empty list allows all.
    pub zones: Vec<String>,
    pub cluster_selector: Option<LabelSelector>,
    pub peer: Option<Peer>,
    /// These hosts have volumes that the machine is likely to be given.
    pub volume_hosts: BTreeSet<String>,
    /// The pool and the size of each volume that it takes along, if it is migrated.
    pub volumes: Vec<(String, Bytes)>,
}

impl Demand {
    pub fn of(
        spec: &LibvirtMachineSpec,
        owner: &Machine,
        cluster: Option<&LibvirtClusterSpec>,
        tenant: Tenant,
    ) -> Self {
        let zones = match (owner.zone(), cluster) {
            (Some(zone), _) => vec![zone.to_owned()],
            (None, Some(cluster)) if owner.is_control_plane() => cluster.control_plane_zones.clone(),
            (None, _) => Vec::new(),
        };
        Self {
            tenant,
            spec: spec.as_templated(),
            kubernetes_version: owner.spec.version.clone(),
            zones,
            cluster_selector: cluster.and_then(|cluster| cluster.host_selector.clone()),
            peer: Peer::of(owner),
            ..Self::default()
        }
    }
}
