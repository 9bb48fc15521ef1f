//! Starts a transfer for each image copy that a host lacks, and removes the copies that nothing needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::cleanup;
use super::store::copy_of;
use super::supply::Supply;
use super::transfer::TransferTask;
use crate::fleet::config::HostConfig;
use crate::fleet::lanes::Lane;
use crate::fleet::notice::Notice;
use crate::fleet::session::Session;
use crate::fleet::sessions::Sessions;
use crate::fleet::survey::Depth;
use crate::hypervisor::Hypervisor;
use crate::model::{Inventory, Sharing, VolumeRef, backoff, copy_prefix};

const FIRST_CLEANUP_DELAY: Duration = Duration::from_secs(1);
const MAX_CLEANUP_DELAY: Duration = Duration::from_secs(600);

/// This keeps one host's image copies as its configuration wants them. Dropping it cancels the transfers.
pub(crate) struct Copies {
    session: Arc<Session>,
    /// An image may come from any of these.
    sessions: Arc<Sessions>,
    /// Only one transfer or clean-up runs at a time, so that no copy is removed while it is written.
    turn: Arc<Mutex<()>>,
    transfers: BTreeMap<VolumeRef, RunningTransfer>,
    last_cleanup: Option<Cleanup>,
}

struct RunningTransfer {
    supply: Supply,
    _cancel_on_drop: DropGuard,
}

/// A clean-up reads the whole host, so one that leaves copies behind is repeated less and less often.
struct Cleanup {
    unwanted: BTreeSet<VolumeRef>,
    /// The host had this many domains. When one goes, it may have been the last user.
    domains: usize,
    attempts: usize,
    again_at: Instant,
}

impl Copies {
    pub(in crate::fleet) fn new(session: Arc<Session>, sessions: Arc<Sessions>) -> Self {
        Self { session, sessions, turn: Arc::default(), transfers: BTreeMap::new(), last_cleanup: None }
    }

    /// Acts on the copies and markers that a survey of this depth has `found`.
    pub(crate) fn converge(&mut self, config: &HostConfig, found: &BTreeSet<VolumeRef>, depth: Depth) {
        let link = self.session.link();
        let Some(inventory) = link.inventory() else { return };
        self.update_transfers(config, inventory);
        self.clean_up(config, inventory, found, depth);
    }

    fn update_transfers(&mut self, config: &HostConfig, inventory: &Inventory) {
        let is_needed = |copy: &VolumeRef| {
            inventory.image(copy).is_none() && inventory.pool(&copy.pool).is_some_and(|pool| pool.active)
        };
        self.transfers.retain(|copy, running| config.downloads.get(copy) == Some(&running.supply) && is_needed(copy));
        for (copy, supply) in &config.downloads {
            if is_needed(copy) && !self.transfers.contains_key(copy) {
                self.start_transfer(copy, supply);
            }
        }
        let is_running = |name: &String| self.transfers.keys().any(|copy| copy.name == *name);
        self.session.update_if(
            Notice::Images,
            |known| !known.transfers.keys().all(is_running),
            |known| known.transfers.retain(|name, _| is_running(name)),
        );
    }

    fn start_transfer(&mut self, copy: &VolumeRef, supply: &Supply) {
        let cancel = CancellationToken::new();
        let task = TransferTask {
            session: self.session.clone(),
            copy: copy.clone(),
            supply: supply.clone(),
            sessions: self.sessions.clone(),
            cancel: cancel.clone(),
        };
        tokio::spawn(cancel.clone().run_until_cancelled_owned(task.run(self.turn.clone())));
        let running = RunningTransfer { supply: supply.clone(), _cancel_on_drop: cancel.drop_guard() };
        self.transfers.insert(copy.clone(), running);
    }

    fn clean_up(&mut self, config: &HostConfig, inventory: &Inventory, found: &BTreeSet<VolumeRef>, depth: Depth) {
        let unwanted = self.unwanted(config, inventory, found);
        let domains = inventory.domains.len();
        if let Some(last) = &self.last_cleanup
            && (last.unwanted != unwanted || last.domains > domains)
        {
            self.last_cleanup = None;
        }
        // Copies that were in use are tried again only after a refresh.
        let is_due = match &self.last_cleanup {
            Some(last) => depth == Depth::Refresh && last.again_at <= Instant::now(),
            None => true,
        };
        if unwanted.is_empty() || !config.may_remove_images || !is_due {
            return;
        }
        let Ok(turn) = self.turn.clone().try_lock_owned() else { return };
        let attempts = self.last_cleanup.as_ref().map_or(0, |last| last.attempts) + 1;
        let again_at = Instant::now() + backoff(FIRST_CLEANUP_DELAY, MAX_CLEANUP_DELAY, attempts);
        self.last_cleanup = Some(Cleanup { unwanted: unwanted.clone(), domains, attempts, again_at });

        let session = self.session.clone();
        let host_uuid = inventory.facts.uuid;
        let pools = config.pools.clone();
        tokio::spawn(async move {
            if let Err(error) = remove(&session, host_uuid, unwanted, pools).await {
                tracing::info!(host = session.name(), "keeping unwanted image copies for now: {error:#}");
            }
            drop(turn);
            session.look_at_storage();
        });
    }

    /// Returns this management cluster's copies that the configuration does not list.
    fn unwanted(&self, config: &HostConfig, inventory: &Inventory, found: &BTreeSet<VolumeRef>) -> BTreeSet<VolumeRef> {
        let prefix = copy_prefix(&self.session.shared.management_cluster);
        found
            .iter()
            .filter(|volume| volume.name.starts_with(&prefix))
            // In a shared pool, nothing here says what the other host's domains are backed by.
            .filter(|volume| inventory.sharing.get(&volume.pool) == Some(&Sharing::Alone))
            .map(copy_of)
            .filter(|copy| !config.images.contains(copy))
            .collect()
    }
}

async fn remove(
    session: &Arc<Session>,
    host_uuid: Uuid,
    copies: BTreeSet<VolumeRef>,
    pools: BTreeSet<String>,
) -> anyhow::Result<()> {
    let work = {
        let session = session.clone();
        move |host: &dyn Hypervisor| {
            // A copy that is wanted again since the survey may be getting an overlay right now.
            let is_still_unwanted =
                |copy: &VolumeRef| session.current_config().is_some_and(|config| !config.images.contains(copy));
            cleanup::remove_unused(host, &copies, &pools, &*session.shared.is_leader, &is_still_unwanted)
        }
    };
    session.try_run(host_uuid, Lane::Storage, work).await
}
