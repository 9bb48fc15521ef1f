//! The task that brings one image copy to one host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::fetch::Source;
use super::gathering::Company;
use super::holders::{self, Holder};
use super::metered::Meter;
use super::store;
use super::supply::{Original, Supply};
use super::writer::{NoRoom, Writer};
use crate::fleet::notice::Notice;
use crate::fleet::session::Session;
use crate::fleet::sessions::Sessions;
use crate::fleet::threads::on_thread;
use crate::model::{Transfer, VolumeRef, backoff};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
const LOOK_FOR_HOLDERS_EVERY: Duration = Duration::from_millis(500);
/// The other hosts are asked about a new image at the same time as this one, and need a moment to answer.
const HOLDERS_KNOWN_WITHIN: Duration = Duration::from_secs(10);

/// The task tries to make `copy` from `supply` until it is cancelled, and shows its progress in the snapshot.
#[derive(Clone)]
pub(super) struct TransferTask {
    pub session: Arc<Session>,
    pub copy: VolumeRef,
    pub supply: Supply,
    pub sessions: Arc<Sessions>,
    pub cancel: CancellationToken,
}

impl TransferTask {
    /// Holds `turn` during each attempt. After one that succeeds, the survey that finds the copy cancels the task.
    pub(super) async fn run(self, turn: Arc<Mutex<()>>) {
        self.report(Transfer::Queued);
        let host = self.session.name();
        for attempts in 1.. {
            match self.clone().attempt(turn.clone(), attempts).await {
                Ok(()) => tracing::info!(host, volume = self.copy.name, "image copy is whole"),
                Err(error) => {
                    tracing::warn!(host, volume = self.copy.name, "image transfer failed: {error:#}");
                    let cause = format!("{error:#}");
                    self.report(if error.is::<NoRoom>() { Transfer::NoRoom(cause) } else { Transfer::Failed(cause) });
                }
            }
            self.session.look_at_storage();
            sleep(backoff(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, attempts)).await;
        }
    }

    async fn attempt(self, turn: Arc<Mutex<()>>, number: usize) -> Result<()> {
        match self.supply.clone() {
            Supply::Server(download) => {
                let runtime = Handle::current();
                let task = self.clone();
                self.make_copy(turn, move |Meter { cancel, progress }, write| {
                    let company =
                        Company { gatherings: &task.session.shared.gatherings, expected: task.others_in_need() };
                    Source { download: &download, company, runtime, cancel: cancel.clone(), progress }.read(write)
                })
                .await
            }
            Supply::Hosts(original) => {
                let holders = self.wait_for_holders(&original).await;
                // Each attempt takes the next, since one holder's file may be damaged.
                let holder = holders[(number - 1) % holders.len()].clone();
                self.make_copy(turn, move |meter, write| holder.read(&original.digest, meter, write)).await
            }
        }
    }

    /// Counts the other hosts that are about to fetch the same image.
    fn others_in_need(&self) -> usize {
        let shared_pool = shared_pool_of(&self.session, &self.copy);
        let is_in_need = |session: &&Arc<Session>| {
            let link = session.link();
            let (Some(config), Some(inventory)) = (session.current_config(), link.inventory()) else { return false };
            config.downloads.iter().any(|(copy, supply)| {
                let has_failed =
                    matches!(inventory.transfers.get(&copy.name), Some(Transfer::Failed(_) | Transfer::NoRoom(_)));
                let gets_this_copy = shared_pool.is_some() && shared_pool_of(session, copy) == shared_pool;
                *supply == self.supply && inventory.image(copy).is_none() && !has_failed && !gets_this_copy
            })
        };
        self.sessions.all().iter().filter(|session| session.name() != self.session.name()).filter(is_in_need).count()
    }

    /// Returns at least one holder. A look reads only the snapshots, so it costs no call to a host.
    async fn wait_for_holders(&self, original: &Original) -> Vec<Holder> {
        let began = Instant::now();
        loop {
            let found = holders::find(&self.sessions.all(), original, &self.copy.name, self.session.name());
            if !found.is_empty() {
                return found;
            }
            if began.elapsed() >= HOLDERS_KNOWN_WITHIN {
                let cause = format!("no host that answers has the volume {}, or a copy of it", original.name);
                self.report(Transfer::Failed(cause));
            }
            sleep(LOOK_FOR_HOLDERS_EVERY).await;
        }
    }

    async fn make_copy(
        self,
        turn: Arc<Mutex<()>>,
        read: impl FnOnce(Meter<'_>, Writer<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let turn = turn.lock_owned().await;
        let turn_in_pool = self.turn_in_shared_pool().await;
        on_thread(move || {
            let host = self.session.connect_for_transfer()?;
            // The host before this one may have made the copy, which only a refresh shows.
            if turn_in_pool.is_some() {
                host.refresh_pool(&self.copy.pool)?;
            }
            // The thread holds the turns, since it outlives the task when that is cancelled.
            let _turns = (turn, turn_in_pool);
            let meter = Meter { cancel: &self.cancel, progress: &|text| self.report(Transfer::Running(text)) };
            store::make_copy(&*host, &self.copy, &*self.session.shared.is_leader, |write| read(meter, write))
        })
        .await
    }

    async fn turn_in_shared_pool(&self) -> Option<OwnedMutexGuard<()>> {
        let name = shared_pool_of(&self.session, &self.copy)?;
        let turn = self.session.shared.turns_in_shared_pools.lock().entry(name).or_default().clone();
        Some(turn.lock_owned().await)
    }

    fn report(&self, transfer: Transfer) {
        let name = &self.copy.name;
        self.session.update_if(
            Notice::Images,
            |known| !self.cancel.is_cancelled() && known.transfers.get(name) != Some(&transfer),
            |known| {
                known.transfers.insert(name.clone(), transfer.clone());
            },
        );
    }
}

fn shared_pool_of(session: &Session, copy: &VolumeRef) -> Option<String> {
    session.current_config()?.shared_pools.get(&copy.pool).cloned()
}
