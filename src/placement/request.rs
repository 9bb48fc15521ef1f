//! What the scheduler is told of a machine.

use std::sync::Arc;

use super::demand::Demand;
use super::peer::Peer;
use crate::api::Binding;

/// Everything that the scheduler knows of one LibvirtMachine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineFacts {
    pub uid: String,
    pub binding: Option<Arc<Binding>>,
    /// The machine has a provider ID or is being deleted, so it will not be placed again.
    pub is_settled: bool,
    pub peer: Option<Peer>,
    /// A rollout is going to replace the machine.
    pub is_being_rolled: bool,
    /// This is `None` while the machine waits for something other than room.
    pub request: Option<Request>,
    /// What it will ask for once it has its bootstrap data, if that is all that it waits for.
    pub forecast: Option<Arc<Demand>>,
}

/// A machine's request for room.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub demand: Arc<Demand>,
    pub is_control_plane: bool,
    /// When the machine was created, in seconds since the epoch.
    pub created: i64,
    /// The hosts on which it has kept failing, with the latest last.
    pub avoided: Vec<String>,
}

impl Request {
    /// Makes the request of a machine that does not exist yet, and so is the youngest.
    pub fn for_now(demand: Demand, is_control_plane: bool) -> Self {
        Self { demand: Arc::new(demand), is_control_plane, created: i64::MAX, avoided: Vec::new() }
    }

    /// Returns whether `host` is the last one on which the machine kept failing.
    pub(super) fn wants_to_leave(&self, host: &str) -> bool {
        self.avoided.last().is_some_and(|last| last == host)
    }
}
