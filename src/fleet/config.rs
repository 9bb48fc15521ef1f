//! What the controllers ask of a host's session.

use std::collections::{BTreeMap, BTreeSet};

use super::images::supply::Supply;
use crate::hypervisor::Endpoint;
use crate::model::{LinkProblem, VolumeRef};

/// A configuration says what a host's session is to do. The session converges on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostConfig {
    /// The session connects to this endpoint, or reports why there is none.
    pub endpoint: Result<Endpoint, LinkProblem>,
    /// These pools are kept in the snapshot.
    pub pools: BTreeSet<String>,
    /// Those of them that are declared shared, each with the name that all of its hosts give it.
    pub shared_pools: BTreeMap<String, String>,
    /// These images are kept in the snapshot. Copies that are not listed are removed, once nothing is backed by them.
    pub images: BTreeSet<VolumeRef>,
    /// This is false for a second name of a host, which does not know what the first one wants.
    pub may_remove_images: bool,
    /// These copies are made if the host lacks them.
    pub downloads: BTreeMap<VolumeRef, Supply>,
}
