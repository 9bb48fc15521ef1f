//! Removing the console logs whose VMs are gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::lanes::Lane;
use super::session::Session;
use crate::hypervisor::Hypervisor;
use crate::model::{Inventory, LOG_POOL, LogAccess, VolumeRef, file_name, volume_owner};

/// A log is stray when neither a domain nor a disk is left for it. This remembers those that the last refresh found.
#[derive(Default)]
pub(super) struct StrayLogs(BTreeSet<String>);

impl StrayLogs {
    /// Takes the logs that a refresh listed, and removes those that were stray at the refresh before it too.
    pub(super) fn sweep(&mut self, session: &Arc<Session>, logs: &[String]) {
        let link = session.link();
        let Some(inventory) = link.inventory().filter(|inventory| inventory.facts.log_access == LogAccess::Full) else {
            self.0.clear();
            return;
        };
        let stray = find_stray(logs, inventory);
        for name in stray.intersection(&self.0) {
            tokio::spawn(remove(session.clone(), inventory.facts.uuid, name.clone()));
        }
        self.0 = stray;
    }
}

fn find_stray(logs: &[String], inventory: &Inventory) -> BTreeSet<String> {
    let paths = inventory.domains.values().filter_map(|domain| domain.console_log.as_deref());
    let in_use: BTreeSet<_> = paths.filter_map(|path| volume_owner(file_name(path))).collect();
    let is_gone = |vm: Uuid| {
        !inventory.domains.contains_key(&vm) && !inventory.volume_owners.contains(&vm) && !in_use.contains(&vm)
    };
    logs.iter().filter(|name| volume_owner(name).is_some_and(is_gone)).cloned().collect()
}

async fn remove(session: Arc<Session>, host_uuid: Uuid, name: String) {
    let log = VolumeRef { pool: LOG_POOL.to_owned(), name };
    let is_leader = session.shared.is_leader.clone();
    let delete = move |host: &dyn Hypervisor| if is_leader() { host.delete_volume(&log) } else { Ok(()) };
    // If this fails, the next refresh finds the log again.
    let _ = session.try_run(host_uuid, Lane::Storage, delete).await;
}
