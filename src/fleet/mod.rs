//! A live session for each host: its connection, its queue, its snapshot and its image copies.

mod domains;
mod file_systems;
mod images;
pub mod in_use;
pub mod job;
mod lanes;
pub mod logs;
mod session;
mod sharing;
mod snapshot;
mod supervisor;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use images::{Download, Origin};
pub use lanes::Lane;
use parking_lot::RwLock;
pub use session::Session;
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use crate::hypervisor::{Connector, Endpoint, HostError, HostResult};
use crate::model::{Link, LinkProblem, VolumeRef};

/// Asked before each change on a host.
pub type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

/// What a host's session is to do. The session converges on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostConfig {
    pub endpoint: Result<Endpoint, LinkProblem>,
    /// The pools and images to keep in the snapshot.
    pub pools: BTreeSet<String>,
    /// Copies that are not listed here are removed, once nothing is backed by them.
    pub images: BTreeSet<VolumeRef>,
    /// False for a second name of a host, which does not know what the first one wants.
    pub may_remove_images: bool,
    pub downloads: BTreeMap<VolumeRef, Download>,
}

/// Which part of a host's snapshot changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Link,
    Domain(Uuid),
    /// Nothing in the snapshot, but the guest may have new addresses.
    Agent(Uuid),
    PoolsOrNetworks,
    Images,
    Volumes,
    Failures,
}

/// Called with a host's name. It must not block.
pub type NoticeSink = Box<dyn Fn(&str, Notice) + Send + Sync>;

/// What all sessions share.
struct Shared {
    connector: Arc<dyn Connector>,
    management_cluster: String,
    is_leader: Permit,
    notify: NoticeSink,
    pools_changed: Notify,
}

pub struct Fleet {
    shared: Arc<Shared>,
    sessions: RwLock<BTreeMap<String, Arc<Session>>>,
}

impl Fleet {
    pub fn start(
        connector: Arc<dyn Connector>,
        management_cluster: String,
        is_leader: Permit,
        notify: NoticeSink,
    ) -> Arc<Self> {
        let shared =
            Arc::new(Shared { connector, management_cluster, is_leader, notify, pools_changed: Notify::new() });
        let fleet = Arc::new(Self { shared, sessions: RwLock::default() });
        tokio::spawn(sharing::watch(fleet.clone()));
        fleet
    }

    pub fn configure(&self, host: &str, config: HostConfig) {
        let mut sessions = self.sessions.write();
        if let Some(session) = sessions.get(host) {
            session.configure(Some(config));
        } else {
            let session = Arc::new(Session::new(host, config, self.shared.clone()));
            tokio::spawn(supervisor::supervise(session.clone()));
            sessions.insert(host.to_owned(), session);
        }
    }

    pub fn forget(&self, host: &str) {
        if let Some(session) = self.sessions.write().remove(host) {
            session.configure(None);
            self.shared.pools_changed.notify_one();
        }
    }

    pub fn session(&self, host: &str) -> Option<Arc<Session>> {
        self.sessions.read().get(host).cloned()
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.read().values().cloned().collect()
    }

    pub fn link(&self, host: &str) -> Link {
        self.session(host).map_or(Link::Connecting, |session| session.link())
    }
}

/// Blocking calls get a thread of their own, never one of a shared pool: a hung host then holds only
/// as many threads as its session lets it start.
async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> HostResult<T> {
    let (sender, receiver) = oneshot::channel();
    let lost = |cause: String| HostError::Disconnected(format!("the manager could not run the call: {cause}"));
    std::thread::Builder::new()
        .name("libvirt".into())
        .spawn(|| sender.send(work()).is_ok())
        .map_err(|error| lost(error.to_string()))?;
    receiver.await.map_err(|error| lost(error.to_string()))
}
