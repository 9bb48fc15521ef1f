//! The table of sessions.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockWriteGuard};

use super::session::Session;

/// The table holds each session under the name of its LibvirtHost.
#[derive(Default)]
pub struct Sessions(RwLock<BTreeMap<String, Arc<Session>>>);

impl Sessions {
    pub fn get(&self, host: &str) -> Option<Arc<Session>> {
        self.0.read().get(host).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.0.read().values().cloned().collect()
    }

    /// Locks the table for a change.
    pub fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<String, Arc<Session>>> {
        self.0.write()
    }
}
