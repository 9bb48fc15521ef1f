//! Everything that can wake a controller. A trigger only says where to look, and the pass reads the facts afresh.

use tokio::sync::mpsc;

use crate::api::latest::LibvirtHost;
use crate::cache::{Change, Delta};
use crate::fleet::Notice;
use crate::model::Key;

/// Something that has changed. Every controller's `watch` is shown every trigger.
pub enum Trigger {
    /// An object in the cache has changed.
    Object(Change),
    /// A part of this host's snapshot has changed.
    Snapshot(String, Notice),
    /// The scheduler has a new verdict on this machine.
    Verdict(Key),
    /// The scheduler's view of a host has changed.
    HostView {
        host: String,
        /// It has turned out to be a second name of another host, or has ceased to be one.
        has_changed_identity: bool,
    },
    /// The scheduler has counted this namespace's machines anew.
    Tally(String),
    /// A job of this machine has begun or ended.
    MachineJob(Key),
    /// This machine wants another host.
    HostAvoided(Key),
    /// A job of one of this machine's migrations has ended, or has got further.
    MigrationJob(Key),
    /// A job of this volume, or one that was in its way, has ended or has got further.
    VolumeJob(Key),
    /// The job of this tombstone has ended.
    TombstoneJob(Key),
    /// This host has been silent for `lostAfterSeconds`, or no longer counts as such.
    Silence(String),
    /// What keeps a machine on this draining host has changed.
    DrainObstacle(String),
    /// The endpoint of this LibvirtCluster answers differently.
    Probe(Key),
    /// A round of a cloud's duties for this Cluster has ended.
    Round(Key),
    /// There is news of this Cluster's Nodes, of its kubeconfig, or of those duties.
    Workload(Key),
    /// The server of this LibvirtImage answers differently.
    ImageSource(Key),
}

impl Trigger {
    /// Gives the host that this is about, and what changed. An edit of a LibvirtHost counts as a new connection.
    pub fn host_notice(&self) -> Option<(String, Notice)> {
        match self {
            Self::Snapshot(host, notice) => Some((host.clone(), *notice)),
            Self::Object(Change::LibvirtHost(delta)) if is_host_edit(delta) => Some((delta.key().name, Notice::Link)),
            _ => None,
        }
    }

    /// Says whether an image or an instance type was made, edited or deleted.
    pub fn changes_catalog(&self) -> bool {
        match self {
            Self::Object(Change::LibvirtImage(delta)) => delta.differs_beyond_status(),
            Self::Object(Change::LibvirtInstanceType(delta)) => delta.differs_beyond_status(),
            _ => false,
        }
    }
}

/// Of a host's status, only the UUID is an input to others.
pub(super) fn is_host_edit(delta: &Delta<LibvirtHost>) -> bool {
    delta.differs_beyond_status() || delta.differs(|host| host.status.as_ref().map(|status| status.host_uuid))
}

/// The sending end of the one channel that all triggers take.
#[derive(Clone)]
pub struct Triggers(mpsc::UnboundedSender<Trigger>);

impl Triggers {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Trigger>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, trigger: Trigger) {
        // The receiver goes only when the process ends.
        let _ = self.0.send(trigger);
    }
}
