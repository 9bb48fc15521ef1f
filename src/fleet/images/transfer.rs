//! The task that brings one image copy to one host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::download::Download;
use super::fetch::Source;
use super::store;
use super::writer::NoRoom;
use crate::fleet::notice::Notice;
use crate::fleet::session::Session;
use crate::fleet::threads::on_thread;
use crate::model::{Transfer, VolumeRef, backoff};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);

/// The task tries to make `copy` from `download` until it is cancelled, and shows its progress in the snapshot.
#[derive(Clone)]
pub(super) struct TransferTask {
    pub session: Arc<Session>,
    pub copy: VolumeRef,
    pub download: Download,
    pub cancel: CancellationToken,
}

impl TransferTask {
    /// Holds `turn` during each attempt. After one that succeeds, the survey that finds the copy cancels the task.
    pub(super) async fn run(self, turn: Arc<Mutex<()>>) {
        self.report(Transfer::Queued);
        let host = self.session.name();
        for attempts in 1.. {
            let turn = turn.clone().lock_owned().await;
            match self.clone().attempt(turn).await {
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

    async fn attempt(self, turn: OwnedMutexGuard<()>) -> Result<()> {
        let endpoint = self.session.current_config().and_then(|config| config.endpoint.clone().ok());
        let endpoint = endpoint.context("the host is not connected")?;
        let runtime = Handle::current();
        on_thread(move || {
            // A transfer gets a connection of its own, so that it does not hold up the machines' jobs.
            let host = self.session.connect(&endpoint, None).map_err(|problem| anyhow!(problem.message))?;
            // The thread holds the turn, since it outlives the task when that is cancelled.
            let _turn = turn;
            let source = Source {
                download: &self.download,
                runtime,
                cancel: self.cancel.clone(),
                progress: &|text| self.report(Transfer::Running(text)),
            };
            store::make_copy(&*host, &self.copy, &*self.session.shared.is_leader, |write| source.read(write))
        })
        .await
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
