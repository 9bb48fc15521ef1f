//! The table of sessions.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockWriteGuard};

use super::session::Session;

/// The table holds each session under the name of its LibvirtHost.
#[derive(Default)]
pub(super) struct Sessions(RwLock<BTreeMap<String, Arc<Session>>>);

impl Sessions {
    pub(super) fn get(&self, host: &str) -> Option<Arc<Session>> {
        self.0.read().get(host).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Session>> {
        self.0.read().values().cloned().collect()
    }

    /// Locks the table for a change.
    pub(super) fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<String, Arc<Session>>> {
        self.0.write()
    }
}
