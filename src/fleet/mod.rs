//! A live session for each host: its connection, its queue, its snapshot and its image copies.
//!
//! A [`Session`] holds what is known of one host, and runs the jobs for it. Each session has a task in `supervisor`,
//! which connects and keeps the snapshot current by surveys. `job` has the work that is done on a VM.

mod census;
mod config;
mod connection;
pub(crate) mod console;
mod domains;
mod file_systems;
mod images;
pub mod in_use;
pub mod job;
mod lanes;
pub mod logs;
mod notice;
mod pair;
mod schedule;
mod session;
mod sessions;
mod shared;
mod sharing;
mod snapshot;
mod stray_logs;
mod supervisor;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
mod threads;

use std::sync::Arc;

pub use config::HostConfig;
pub use images::download::{Download, Origin};
pub(crate) use images::metered::Meter;
pub use images::supply::{Original, Supply};
pub(crate) use images::{import, pin};
pub use lanes::Lane;
pub use notice::{Notice, NoticeSink};
pub use pair::{End, HostPair, run_on_pair};
pub use session::Session;
use sessions::Sessions;
pub use shared::Permit;
use shared::Shared;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::hypervisor::Connector;
use crate::model::{Link, Mark};

/// The fleet is the controllers' way to the hosts. It has a session for each host that they have configured.
pub struct Fleet {
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
}

impl Fleet {
    pub fn start(
        connector: Arc<dyn Connector>,
        management_cluster: String,
        is_leader: Permit,
        notify: NoticeSink,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            connector,
            management_cluster,
            is_leader,
            notify,
            pools_changed: Notify::new(),
            turns_in_shared_pools: Default::default(),
            gatherings: Default::default(),
            census: Default::default(),
        });
        let sessions = Arc::new(Sessions::default());
        tokio::spawn(sharing::watch(shared.clone(), sessions.clone()));
        Arc::new(Self { shared, sessions })
    }

    /// Starts a session for the host, or gives a new configuration to the one that it has.
    pub fn configure(&self, host: &str, config: HostConfig) {
        let mut sessions = self.sessions.write();
        if let Some(session) = sessions.get(host) {
            session.configure(Some(config));
        } else {
            let session = Arc::new(Session::new(host, config, self.shared.clone()));
            tokio::spawn(supervisor::supervise(session.clone(), self.sessions.clone()));
            sessions.insert(host.to_owned(), session);
        }
    }

    /// Ends the host's session, if it has one.
    pub fn forget(&self, host: &str) {
        if let Some(session) = self.sessions.write().remove(host) {
            session.configure(None);
            self.shared.pools_changed.notify_one();
        }
    }

    pub fn session(&self, host: &str) -> Option<Arc<Session>> {
        self.sessions.get(host)
    }

    /// Returns whether more than one host's snapshot has the domain.
    pub fn is_on_several_hosts(&self, uuid: Uuid) -> bool {
        self.shared.census.count(uuid) > 1
    }

    /// Returns the domains of all snapshots that may have the mark.
    pub fn domains_with(&self, mark: Mark<'_>) -> Vec<Uuid> {
        self.shared.census.domains_with(mark)
    }

    /// Counts the hosts that are up or down, rather than still connecting.
    pub fn count_settled(&self) -> usize {
        self.shared.census.count_settled_hosts()
    }

    /// Returns what is known of the host. One that has no session yet counts as connecting.
    pub fn link(&self, host: &str) -> Link {
        match self.session(host) {
            Some(session) => session.link(),
            None => Link::Connecting,
        }
    }
}
