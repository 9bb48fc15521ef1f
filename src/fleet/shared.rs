//! What all sessions have in common.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::census::Census;
use super::images::gathering::Gatherings;
use super::notice::NoticeSink;
use crate::hypervisor::Connector;

/// A permit says whether a host may still be changed. It is asked before each change.
pub type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

/// The fleet makes one of these, and each of its sessions refers to it.
pub(super) struct Shared {
    pub connector: Arc<dyn Connector>,
    pub management_cluster: String,
    pub is_leader: Permit,
    pub notify: NoticeSink,
    /// This wakes the task that looks for pools which two hosts share.
    pub pools_changed: Notify,
    /// Hosts take turns to put images into a shared pool, which is known here by its name on all of them.
    pub turns_in_shared_pools: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub gatherings: Gatherings,
    pub census: Arc<Census>,
}
