//! What the provider asks of a host, and libvirt's way of doing it.
//!
//! Every call blocks, and one that fails may still take effect later.

#[macro_use]
mod forward;

mod endpoint;
#[cfg(feature = "testing")]
pub mod fake;
mod libvirt;
mod measured;
mod pool_watch;
pub mod xml;

use std::collections::BTreeMap;
use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

pub use endpoint::{Credentials, Endpoint};
pub use libvirt::Libvirt;
pub use measured::{Measured, Recorder};
pub use pool_watch::{PoolWatch, StoppedPools};
use uuid::Uuid;

use crate::model::{
    Bytes, DiskFile, Domain, DomainSpec, DomainState, HostFacts, LinkProblem, Network, Owner, Pool, Shape, VolumeRef,
};

/// Sorted by remedy, once, where libvirt's error codes are read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The connection broke, so the call's outcome is unknown.
    #[error("{0}")]
    Disconnected(String),
    /// The host answered, and did not do it.
    #[error("{0}")]
    Refused(String),
}

impl HostError {
    /// For what a host may refuse while it is otherwise well. Nothing is deleted on such an answer.
    pub fn or_default<T: Default>(result: HostResult<T>) -> HostResult<T> {
        match result {
            Err(Self::Refused(_)) => Ok(T::default()),
            other => other,
        }
    }
}

pub type HostResult<T> = Result<T, HostError>;

/// Events only say where to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    Domain(Uuid),
    Started(Uuid),
    MigratedAway(Uuid),
    /// A guest agent came or went, so the guest's addresses may have changed.
    Agent(Uuid),
    PoolsOrNetworks,
    Closed,
}

pub type EventSink = Arc<dyn Fn(HostEvent) + Send + Sync>;

pub trait Connector: Send + Sync {
    /// Blocks for as long as a frozen host stays frozen. Without a sink, no events are asked for.
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DomainCommand {
    StartPaused,
    Resume,
    Wake,
    SetAutostart(bool),
    /// Changes the definition, and not a guest that runs.
    Resize(Shape),
    /// Only asks the guest.
    ShutDown,
    WriteMetadata(Owner),
    Destroy,
    /// With its NVRAM, TPM state, snapshots, checkpoints and managed save.
    Undefine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressSource {
    Agent,
    Lease,
    Arp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenAddress {
    pub mac: String,
    pub ip: IpAddr,
    pub prefix: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub file: DiskFile,
    pub capacity: Bytes,
    /// Its backing file, that file's, and so on.
    pub backing: Vec<DiskFile>,
    /// The chain may go on, since its last file is in no pool.
    pub is_open_ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeSpec {
    /// Raw and empty; it grows as it is written.
    File,
    /// Raw, with all of its room taken at once.
    Filler(Bytes),
    Qcow2 {
        size: Bytes,
        backing: Option<DiskFile>,
    },
    /// A qcow2 copy that does not depend on its source.
    CopyOf {
        source: VolumeRef,
        size: Bytes,
    },
}

/// How much of a domain to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Full,
    /// Every file that it uses now or at its next start, with all that pools know of their backing files, and not how large any is.
    Files,
}

/// A lookup gives `None` only when the host says that the thing does not exist.
pub trait Hypervisor: Send + Sync {
    fn facts(&self) -> HostResult<HostFacts>;
    /// The same few calls however many domains there are.
    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>>;
    fn domain(&self, uuid: Uuid) -> HostResult<Option<Domain>>;
    /// Those that exist, in fewer calls than one by one.
    fn domains(&self, uuids: &[Uuid], detail: Detail) -> HostResult<BTreeMap<Uuid, Domain>>;
    fn define(&self, spec: &DomainSpec) -> HostResult<()>;
    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()>;
    fn addresses(&self, uuid: Uuid, source: AddressSource) -> HostResult<Vec<SeenAddress>>;
    fn networks(&self) -> HostResult<BTreeMap<String, Network>>;
    fn pool_names(&self) -> HostResult<Vec<String>>;
    fn pool(&self, name: &str) -> HostResult<Option<Pool>>;
    /// Fails while a volume is being created in the pool. If it fails on the pool's files, libvirt stops the pool.
    fn refresh_pool(&self, name: &str) -> HostResult<()>;
    fn start_pool(&self, name: &str) -> HostResult<()>;
    /// Does what is left to do for an active pool on the folder `path` that starts with its host.
    fn create_pool(&self, name: &str, path: &str) -> HostResult<()>;
    /// Fails for a pool that is missing or inactive: its volumes are unknown, not gone.
    fn volume_names(&self, pool: &str) -> HostResult<Vec<String>>;
    fn volume(&self, volume: &VolumeRef) -> HostResult<Option<Volume>>;
    /// The volume that is this file, in any active pool.
    fn volume_at(&self, path: &str) -> HostResult<Option<VolumeRef>>;
    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()>;
    /// Overwrites in place, from `offset` on.
    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()>;
    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>>;
    /// The length of the volume's file.
    fn volume_length(&self, volume: &VolumeRef) -> HostResult<u64>;
    /// Succeeds if the volume is gone already.
    fn delete_volume(&self, volume: &VolumeRef) -> HostResult<()>;
}
