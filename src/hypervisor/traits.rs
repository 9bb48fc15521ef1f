//! The two traits that libvirt and the fake host implement.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::endpoint::Endpoint;
use super::error::HostResult;
use super::event::EventSink;
use super::migration::{Departure, LiveMigration, Outgoing, Relocation};
use super::types::{AddressSource, Detail, DomainCommand, Extent, Holes, SeenAddress, Volume, VolumeSpec};
use crate::model::{Bytes, Domain, DomainSpec, DomainState, HostFacts, LinkProblem, Network, Pool, VolumeRef};

/// A connector opens connections to hosts.
pub trait Connector: Send + Sync {
    /// Connects to a host, and blocks for as long as a frozen host stays frozen.
    ///
    /// Without a sink, no events are asked for.
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem>;

    /// Migrates a running domain, over connections of its own. The source keeps its definition.
    ///
    /// `may_go_on` is asked a few times a second, and both connections are cut when it says no. After a failure the
    /// guest runs on at most one host, and only the hosts can tell which has it.
    fn migrate(
        &self,
        source: &Endpoint,
        target: &Endpoint,
        migration: &LiveMigration<'_>,
        may_go_on: &mut dyn FnMut() -> bool,
    ) -> HostResult<()>;
}

/// A hypervisor is one connected host.
///
/// A lookup gives `None` only when the host says that the thing does not exist.
pub trait Hypervisor: Send + Sync {
    /// Returns the host's identity, size and abilities.
    fn facts(&self) -> HostResult<HostFacts>;

    /// Returns the state of every domain, in the same few calls however many there are.
    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>>;

    /// Reads one domain.
    fn domain(&self, uuid: Uuid, detail: Detail) -> HostResult<Option<Domain>>;

    /// Reads those of the domains that exist, in fewer calls than one by one.
    fn domains(&self, uuids: &[Uuid], detail: Detail) -> HostResult<BTreeMap<Uuid, Domain>>;

    /// Defines a domain, and does not start it.
    fn define(&self, spec: &DomainSpec) -> HostResult<()>;

    /// Makes one change to a domain.
    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()>;

    /// Reads all that it takes to make a running domain again on another host.
    fn departure(&self, uuid: Uuid) -> HostResult<Departure>;

    /// Defines a domain from another host, and does not start it.
    fn define_relocated(&self, departure: &Departure, relocation: &Relocation) -> HostResult<()>;

    /// Returns how far the domain's migration to another host has come, if libvirt is still working on one.
    fn outgoing(&self, uuid: Uuid) -> HostResult<Option<Outgoing>>;

    /// Returns for how long the migration that brought the domain here paused it, if libvirt still knows.
    fn last_downtime(&self, uuid: Uuid) -> HostResult<Option<Duration>>;

    /// Reads a file of UEFI variables, which is in no pool of ours.
    fn read_variables(&self, path: &str) -> HostResult<Vec<u8>>;

    /// Replaces a file of UEFI variables. Without `content`, it only deletes the file, if there is one.
    fn replace_variables(&self, path: &str, content: Option<&[u8]>) -> HostResult<()>;

    /// Returns the addresses that one source knows for a guest.
    fn addresses(&self, uuid: Uuid, source: AddressSource) -> HostResult<Vec<SeenAddress>>;

    /// Returns every network by its name.
    fn networks(&self) -> HostResult<BTreeMap<String, Network>>;

    /// Returns the name of every pool, active or not.
    fn pool_names(&self) -> HostResult<Vec<String>>;

    /// Reads one pool.
    fn pool(&self, name: &str) -> HostResult<Option<Pool>>;

    /// Has libvirt read a pool's files again.
    ///
    /// This fails while a volume is being created in the pool. If it fails on the pool's files, libvirt stops the pool.
    fn refresh_pool(&self, name: &str) -> HostResult<()>;

    /// Starts a pool that is inactive.
    fn start_pool(&self, name: &str) -> HostResult<()>;

    /// Ensures that there is an active pool on the folder `path`, and that it starts with its host.
    fn create_pool(&self, name: &str, path: &str) -> HostResult<()>;

    /// Lists a pool's volumes. This fails for a missing or inactive pool, whose volumes are unknown and not gone.
    fn volume_names(&self, pool: &str) -> HostResult<Vec<String>>;

    /// Reads one volume and its backing chain.
    fn volume(&self, volume: &VolumeRef) -> HostResult<Option<Volume>>;

    /// Finds the volume whose file is `path`, in any active pool.
    fn volume_at(&self, path: &str) -> HostResult<Option<VolumeRef>>;

    /// Creates a volume, and fails if the name is taken.
    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()>;

    /// Overwrites a volume in place, from `offset` on.
    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()>;

    /// Reads at most `limit` bytes of a volume, from `offset` on.
    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>>;

    /// Reads as [`Self::read_volume`] does, but in pieces, of which some may be holes.
    fn read_extents(&self, volume: &VolumeRef, offset: u64, limit: u64, holes: Holes) -> HostResult<Vec<Extent>>;

    /// Writes at the end of a volume's file, or beyond it. A hole cuts off whatever follows it.
    fn append_extents(
        &self,
        volume: &VolumeRef,
        offset: u64,
        extents: &mut dyn Iterator<Item = Extent>,
    ) -> HostResult<()>;

    /// Gives a qcow2 volume that no domain has open this size, which may be the one that it has.
    ///
    /// Its whole file is then on stable storage. libvirt has no other way to ask for that, and an upload does not do it.
    fn resize_volume(&self, volume: &VolumeRef, size: Bytes) -> HostResult<()>;

    /// Returns the length of a volume's file.
    fn volume_length(&self, volume: &VolumeRef) -> HostResult<u64>;

    /// Deletes a volume, and succeeds if it is gone already.
    fn delete_volume(&self, volume: &VolumeRef) -> HostResult<()>;
}
