//! When a connected host is surveyed, and how deep.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::config::HostConfig;
use super::session::Session;
use super::survey::Depth;
use crate::model::StopCause;

pub(super) const RESYNC_EVERY: Duration = Duration::from_secs(5);
const REFRESH_EVERY: Duration = Duration::from_secs(30);

/// A schedule waits for the next reason to survey a host: an event, a nudge, a new configuration or a timer.
pub(super) struct Schedule {
    configs: watch::Receiver<Option<Arc<HostConfig>>>,
    /// The next survey is made for this configuration.
    pub config: Arc<HostConfig>,
    /// This counts the resyncs so far.
    pub resyncs: u128,
    next_resync: Instant,
    next_refresh: Instant,
}

impl Schedule {
    /// Starts the timers. `config` is the last value that was taken from `configs`.
    pub(super) fn start(configs: watch::Receiver<Option<Arc<HostConfig>>>, config: Arc<HostConfig>) -> Self {
        Self {
            configs,
            config,
            resyncs: 0,
            next_resync: Instant::now() + RESYNC_EVERY,
            next_refresh: Instant::now() + REFRESH_EVERY,
        }
    }

    /// Waits until a survey is due, and returns its depth. Returns `None` when the session ends.
    pub(super) async fn next(&mut self, session: &Session) -> Option<Depth> {
        tokio::select! {
            () = session.has_work.notified() => Some(Depth::Stale),
            () = session.nudged.notified() => {
                session.mark_all_domains_stale();
                Some(Depth::Refresh)
            }
            _ = self.configs.changed() => self.on_new_config(session),
            () = sleep_until(self.next_resync) => Some(self.on_timer(session)),
        }
    }

    fn on_new_config(&mut self, session: &Session) -> Option<Depth> {
        let config = self.configs.borrow_and_update().clone()?;
        let has_same_storage = config.images == self.config.images && config.pools == self.config.pools;
        self.config = config;
        session.state.lock().storage_is_stale = true;
        Some(if has_same_storage { Depth::Stale } else { Depth::Refresh })
    }

    fn on_timer(&mut self, session: &Session) -> Depth {
        self.next_resync = Instant::now() + RESYNC_EVERY;
        self.resyncs += 1;
        if self.next_refresh > Instant::now() && !waits_for_a_pool(session) {
            return Depth::Resync;
        }
        self.next_refresh = Instant::now() + REFRESH_EVERY;
        Depth::Refresh
    }
}

/// Only a refresh shows that a full pool has room again, or starts one that a refresh stopped.
fn waits_for_a_pool(session: &Session) -> bool {
    if let Some(inventory) = session.link().inventory()
        && inventory.domains.values().any(|domain| domain.cause == Some(StopCause::DiskError))
    {
        return true;
    }
    !session.stopped_pools.lock().is_empty()
}
