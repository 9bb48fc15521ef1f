//! Who goes where: filter, score, explain, and the ledger behind them. No I/O.

mod choose;
mod demand;
mod explain;
mod filter;
mod image;
mod ledger;
mod room;
mod scheduler;
mod usage;
pub mod zones;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use demand::Demand;
pub use explain::SURGE_ADVICE;
pub use filter::{LEAST_FREE_SPACE, Obstacle, network_obstacle, pool_obstacle};
pub use ledger::{Peer, Tally};
pub use room::{Amount, HostView, Resource};
pub use scheduler::{Changes, MachineFacts, Request, Scheduler};
pub use usage::Usage;

use crate::api::{LibvirtImage, LibvirtInstanceType, LibvirtQuota, Object};

/// What the administrator has defined, hosts aside.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub management_cluster: String,
    pub instance_types: BTreeMap<String, Arc<LibvirtInstanceType>>,
    pub images: BTreeMap<String, Arc<LibvirtImage>>,
    /// By namespace.
    pub quotas: BTreeMap<String, Vec<Arc<LibvirtQuota>>>,
}

impl Catalog {
    pub fn new(
        management_cluster: &str,
        instance_types: Vec<Arc<LibvirtInstanceType>>,
        images: Vec<Arc<LibvirtImage>>,
        quotas: Vec<Arc<LibvirtQuota>>,
    ) -> Self {
        let mut catalog = Self {
            management_cluster: management_cluster.to_owned(),
            instance_types: instance_types.into_iter().map(|each| (each.key().name, each)).collect(),
            images: images.into_iter().map(|each| (each.key().name, each)).collect(),
            quotas: BTreeMap::new(),
        };
        quotas.into_iter().for_each(|quota| catalog.quotas.entry(quota.key().namespace).or_default().push(quota));
        catalog
    }
}

#[cfg(test)]
mod tests;
