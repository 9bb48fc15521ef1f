//! Image copies on one host: brings the wanted ones, and removes those that nothing needs.

mod body;
mod claim;
mod cleanup;
mod digest;
mod fetch;
mod http;
mod layers;
mod limits;
mod registry;
mod store;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use fetch::{Download, Origin};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use uuid::Uuid;

use super::{HostConfig, Lane, Notice, Session, on_thread};
use crate::hypervisor::Hypervisor;
use crate::model::{Image, Inventory, Sharing, Transfer, VolumeRef, backoff, copy_prefix};

pub struct Copies {
    session: Arc<Session>,
    /// One transfer or clean-up at a time, so that no copy is removed while it is written.
    turn: Arc<Mutex<()>>,
    transfers: BTreeMap<VolumeRef, (Download, DropGuard)>,
    last_cleanup: Option<Cleanup>,
}

/// A clean-up reads the whole host, so one that leaves copies behind is repeated less and less often.
struct Cleanup {
    unwanted: BTreeSet<VolumeRef>,
    /// How many domains the host had. When one goes, it may have been the last user.
    domains: usize,
    attempts: usize,
    again_at: Instant,
}

impl Copies {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, turn: Arc::default(), transfers: BTreeMap::new(), last_cleanup: None }
    }

    /// `found` are the copies and markers on the host. Those that were in use are tried again only if `insist`.
    pub fn converge(&mut self, config: &HostConfig, found: &BTreeSet<VolumeRef>, insist: bool) {
        let link = self.session.link();
        let Some(inventory) = link.inventory() else { return };
        let is_needed = |copy: &VolumeRef| {
            inventory.image(copy).is_none() && inventory.pool(&copy.pool).is_some_and(|pool| pool.active)
        };
        self.transfers.retain(|copy, (download, _)| config.downloads.get(copy) == Some(download) && is_needed(copy));
        for (copy, download) in config.downloads.iter().filter(|(copy, _)| is_needed(copy)) {
            self.transfers.entry(copy.clone()).or_insert_with(|| {
                let cancel = CancellationToken::new();
                let task =
                    bring(self.session.clone(), self.turn.clone(), copy.clone(), download.clone(), cancel.clone());
                tokio::spawn(cancel.clone().run_until_cancelled_owned(task));
                (download.clone(), cancel.drop_guard())
            });
        }
        let is_wanted = |name: &String| self.transfers.keys().any(|copy| copy.name == *name);
        self.session.amend(
            Notice::Images,
            |known| !known.transfers.keys().all(is_wanted),
            |known| known.transfers.retain(|name, _| is_wanted(name)),
        );

        self.clean_up(config, inventory, found, insist);
    }

    fn clean_up(&mut self, config: &HostConfig, inventory: &Inventory, found: &BTreeSet<VolumeRef>, insist: bool) {
        let prefix = copy_prefix(&self.session.shared.management_cluster);
        // Nothing here says what another host's domains are backed by.
        let is_ours_alone = |volume: &&VolumeRef| {
            volume.name.starts_with(&prefix) && inventory.sharing.get(&volume.pool) == Some(&Sharing::Alone)
        };
        let unwanted: BTreeSet<_> =
            found.iter().filter(is_ours_alone).map(copy_of).filter(|copy| !config.images.contains(copy)).collect();
        let domains = inventory.domains.len();
        self.last_cleanup.take_if(|last| last.unwanted != unwanted || last.domains > domains);
        let is_due = self.last_cleanup.as_ref().is_none_or(|last| insist && last.again_at <= Instant::now());
        if unwanted.is_empty() || !config.may_remove_images || !is_due {
            return;
        }
        let Ok(turn) = self.turn.clone().try_lock_owned() else { return };
        let attempts = self.last_cleanup.as_ref().map_or(0, |last| last.attempts) + 1;
        let again_at = Instant::now() + backoff(Duration::from_secs(1), Duration::from_secs(600), attempts);
        self.last_cleanup = Some(Cleanup { unwanted: unwanted.clone(), domains, attempts, again_at });
        let (session, host_uuid, pools) = (self.session.clone(), inventory.facts.uuid, config.pools.clone());
        tokio::spawn(async move {
            if let Err(error) = remove(&session, host_uuid, unwanted, pools).await {
                tracing::info!(host = session.name, "keeping unwanted image copies for now: {error:#}");
            }
            drop(turn);
            session.look_at_storage();
        });
    }
}

/// The copy itself, given it or its marker.
fn copy_of(volume: &VolumeRef) -> VolumeRef {
    let name = Image::from_marker(&volume.name).map_or(&*volume.name, |(copy, _)| copy);
    VolumeRef { pool: volume.pool.clone(), name: name.to_owned() }
}

/// Long work gets a connection of its own, so that it does not hold up the machines' jobs.
async fn on_own_connection(
    session: &Arc<Session>,
    work: impl FnOnce(&dyn Hypervisor) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let endpoint = session.config.borrow().as_ref().and_then(|config| config.endpoint.clone().ok());
    let endpoint = endpoint.ok_or_else(|| anyhow::anyhow!("the host is not connected"))?;
    let session = session.clone();
    on_thread(move || work(&*session.connect(&endpoint, None).map_err(|problem| anyhow::anyhow!(problem.message))?))
        .await?
}

async fn remove(
    session: &Arc<Session>,
    host_uuid: Uuid,
    copies: BTreeSet<VolumeRef>,
    pools: BTreeSet<String>,
) -> anyhow::Result<()> {
    let this = session.clone();
    let work = move |host: &dyn Hypervisor| {
        // A copy that is wanted again since the survey may be getting an overlay right now.
        let is_still_unwanted =
            |copy: &VolumeRef| this.config.borrow().as_ref().is_some_and(|config| !config.images.contains(copy));
        cleanup::remove_unused(host, &copies, &pools, &*this.shared.is_leader, &is_still_unwanted)
    };
    session.run(host_uuid, Lane::Storage, None, work).await?
}

async fn bring(
    session: Arc<Session>,
    turn: Arc<Mutex<()>>,
    copy: VolumeRef,
    download: Download,
    cancel: CancellationToken,
) {
    let report = {
        let (session, name, cancel) = (session.clone(), copy.name.clone(), cancel.clone());
        move |transfer: Transfer| {
            session.amend(
                Notice::Images,
                |known| !cancel.is_cancelled() && known.transfers.get(&name) != Some(&transfer),
                |known| drop(known.transfers.insert(name.clone(), transfer.clone())),
            );
        }
    };
    report(Transfer::Queued);
    let mut failures = 0;
    loop {
        // The thread holds the turn, since it outlives this task when that is cancelled.
        let turn = turn.clone().lock_owned().await;
        let (target, download, progress, cancel) = (copy.clone(), download.clone(), report.clone(), cancel.clone());
        let (runtime, is_leader) = (Handle::current(), session.shared.is_leader.clone());
        let work = move |host: &dyn Hypervisor| {
            let _turn = turn;
            let source = fetch::Source {
                download: &download,
                runtime,
                cancel,
                progress: &|text| progress(Transfer::Running(text)),
            };
            store::bring(host, &target, &*is_leader, |write| source.read(write))
        };
        match on_own_connection(&session, work).await {
            Ok(()) => tracing::info!(host = session.name, volume = copy.name, "image copy is whole"),
            Err(error) => {
                tracing::warn!(host = session.name, volume = copy.name, "image transfer failed: {error:#}");
                let cause = format!("{error:#}");
                report(if error.is::<store::NoRoom>() { Transfer::NoRoom(cause) } else { Transfer::Failed(cause) });
            }
        }
        // On success, the survey that finds the copy ends this task.
        session.look_at_storage();
        failures += 1;
        sleep(backoff(Duration::from_secs(5), Duration::from_secs(600), failures)).await;
    }
}
