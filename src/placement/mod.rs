//! Who goes where: filter, score, explain, and the ledger behind them. No I/O.

mod choose;
mod explain;
mod filter;
mod ledger;
mod room;
mod scheduler;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use explain::SURGE_ADVICE;
pub use filter::{Obstacle, network_obstacle, pool_obstacle};
pub use ledger::{Peer, Tally};
pub use room::{HostView, Usage};
pub use scheduler::{Changes, MachineFacts, Request, Scheduler};

use crate::api::{LabelSelector, LibvirtImage, LibvirtInstanceType, LibvirtMachineSpec, LibvirtQuota, Tenant};

/// All that decides where a machine may go. Machines with equal demands get equal answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub tenant: Tenant,
    /// Without its binding.
    pub spec: LibvirtMachineSpec,
    pub kubernetes_version: Option<String>,
    /// Empty means any.
    pub zones: Vec<String>,
    pub cluster_selector: Option<LabelSelector>,
    pub peer: Option<Peer>,
}

/// What the administrator has defined, hosts aside.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub management_cluster: String,
    pub instance_types: BTreeMap<String, Arc<LibvirtInstanceType>>,
    pub images: BTreeMap<String, Arc<LibvirtImage>>,
    /// By namespace.
    pub quotas: BTreeMap<String, Vec<Arc<LibvirtQuota>>>,
}

#[cfg(test)]
mod tests;
