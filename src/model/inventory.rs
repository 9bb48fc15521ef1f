//! What was last seen on a host. It may be stale: a job looks again before it acts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Architecture, Bytes, Cell, Domain, HostCpu, Image, LogAccess, PoolKind, Transfer, Virtualization, VolumeRef,
};

/// The state of the connection to a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// The first attempt has not ended, so nothing may be concluded yet.
    Connecting,
    Down {
        problem: LinkProblem,
        since: Instant,
    },
    Up(Arc<Inventory>),
}

impl Link {
    /// No job runs while the host is not up, so the answer then does not matter.
    pub fn log_access(&self) -> LogAccess {
        self.inventory().map(|inventory| inventory.facts.log_access).unwrap_or_default()
    }

    pub fn inventory(&self) -> Option<&Inventory> {
        match self {
            Self::Up(inventory) => Some(inventory),
            _ => None,
        }
    }
}

/// Why a host cannot be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkProblem {
    pub kind: LinkProblemKind,
    pub message: String,
    /// Nothing came back. Only this counts towards `lostAfterSeconds`.
    pub is_silence: bool,
}

impl LinkProblem {
    pub fn new(kind: LinkProblemKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_silence: kind == LinkProblemKind::Unreachable }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkProblemKind {
    InvalidUri,
    CredentialsNotFound,
    InvalidCredentials,
    AuthenticationFailed,
    HostIdentityRejected,
    Unreachable,
}

/// What holds for as long as a connection does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFacts {
    pub uuid: Uuid,
    /// The version, as major × 1,000,000 + minor × 1,000 + patch.
    pub libvirt_version: u32,
    pub cpu: u64,
    pub memory: Bytes,
    /// The part of `memory` that is set aside as huge pages, which only guests that ask for them can use.
    pub huge_pages: Bytes,
    pub cells: Arc<Vec<Cell>>,
    pub guests: BTreeSet<(Virtualization, Architecture)>,
    /// There is no entry where libvirt would not say.
    pub cpus: BTreeMap<Virtualization, Arc<HostCpu>>,
    /// The versions of `q35` and `virt` that its QEMU knows.
    pub machine_types: Arc<BTreeSet<String>>,
    pub qemu_is_root: bool,
    pub log_access: LogAccess,
}

impl HostFacts {
    /// Before 9.0, QEMU can crash when a migration has copied a disk that has an I/O thread.
    ///
    /// A new VM gets its QEMU's newest machine type, so it can never be migrated to an older QEMU.
    pub fn can_migrate_with_io_threads(&self) -> bool {
        let major_version = |name: &String| name.rsplit_once('-')?.1.split_once('.')?.0.parse::<u32>().ok();
        self.machine_types.iter().filter_map(major_version).any(|version| version >= 9)
    }

    pub fn version_text(&self) -> String {
        let version = self.libvirt_version;
        format!("{}.{}.{}", version / 1_000_000, version / 1000 % 1000, version % 1000)
    }
}

/// Everything that was last seen on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub facts: HostFacts,
    pub domains: BTreeMap<Uuid, Arc<Domain>>,
    /// The pools that have been looked for. An absent one is `None`.
    pub pools: BTreeMap<String, Option<Pool>>,
    /// The images that have been looked for. An absent one is `None`.
    pub images: BTreeMap<VolumeRef, Option<Image>>,
    /// libvirt's words about each pool that it refused to read or to list.
    pub unreadable_pools: BTreeMap<String, String>,
    /// The result for each active pool that has been checked for sharing.
    pub sharing: BTreeMap<String, Sharing>,
    /// Each pool that is on the same file system as another of this host maps to the first of them by name.
    pub file_systems: BTreeMap<String, String>,
    pub networks: BTreeMap<String, Network>,
    /// libvirt's words, if it refused to list the networks.
    pub unreadable_networks: Option<String>,
    /// The VMs that volumes in those pools are named for.
    pub volume_owners: BTreeSet<Uuid>,
    /// The downloads that have not ended well yet, by the name of the copy.
    pub transfers: BTreeMap<String, Transfer>,
    /// The room that each downloaded image takes, by the name of the copy.
    pub copy_lengths: BTreeMap<String, Bytes>,
    /// Domains whose last event was that they were migrated away. One that was undefined leaves no other sign.
    pub departed: BTreeSet<Uuid>,
    /// Why the pool of the console logs cannot be made or started.
    pub log_pool_failure: Option<String>,
    pub failures: Option<Failures>,
}

/// Whether a pool's files are this host's alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sharing {
    Alone,
    /// Another host has the same files, and the two LibvirtHosts do not both say so.
    Shared,
    /// It is declared shared, and has the same files as most hosts that answer and declare the same.
    AsDeclared,
    /// It is declared shared, and does not have the files that those hosts have.
    Separate,
    /// The check failed, for this cause, and is being tried again.
    Unchecked(String),
}

/// The creations that have failed on a host since one last succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failures {
    pub count: usize,
    pub first_machine: Uuid,
    /// One machine may ask for the impossible. Several point at the host.
    pub are_of_several_machines: bool,
    pub last_cause: String,
    pub last_at: Instant,
}

impl Inventory {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.get(name)?.as_ref()
    }

    pub fn image(&self, volume: &VolumeRef) -> Option<&Image> {
        self.images.get(volume)?.as_ref()
    }

    /// Returns the host's failures, once there are too many to be chance.
    pub fn keeps_failing(&self) -> Option<&Failures> {
        self.failures.as_ref().filter(|failures| failures.count >= 3)
    }
}

/// A storage pool on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    pub kind: PoolKind,
    /// The folder that holds its volumes. Not every type of pool has one.
    pub path: String,
    pub active: bool,
    pub autostart: bool,
    pub capacity: Bytes,
    /// What QEMU can write.
    pub available: Bytes,
    /// Free space beyond that, which the file system may be keeping for root.
    pub withheld: Bytes,
}

impl Pool {
    /// libvirt counts as free what ext4 keeps back: 5% of the device for root, and up to 16 MiB for itself.
    /// It does not name the file system, so every pool is taken to do the same.
    pub fn withhold_root_reserve(&mut self) {
        // The capacity lacks ext4's own tables, so 5% of the device is a little more of it.
        let reserve = Bytes(self.capacity.0 / 1000 * 55) + Bytes(self.capacity.0 / 50).min(Bytes::mib(16));
        self.withheld = reserve.min(self.available);
        self.available = self.available - self.withheld;
    }

    /// Returns all of the free space, as libvirt reports it.
    pub fn free(&self) -> Bytes {
        self.available + self.withheld
    }
}

/// A libvirt network on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub active: bool,
    pub autostart: bool,
    pub kind: NetworkKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NetworkKind {
    // libvirt makes the bridge, for a network that is NAT, routed or isolated.
    #[default]
    Managed,
    HostBridge,
    OpenVswitch,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qemu_that_is_known_to_be_new_enough_gets_io_threads() {
        let gets_them = |name: &str| {
            let machine_types = Arc::new(["q35".to_owned(), "pc-q35-2.4".to_owned(), name.to_owned()].into());
            HostFacts { machine_types, ..HostFacts::default() }.can_migrate_with_io_threads()
        };
        let names = ["pc-q35-8.2", "pc-q35-rhel9.2.0", "pc-q35-9.0", "virt-10.0"];
        assert_eq!(names.map(gets_them), [false, false, true, true]);
    }
}
