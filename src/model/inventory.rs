//! What was last seen on a host. It may be stale: a job looks again before it acts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::{Architecture, Bytes, Domain, Image, Transfer, Virtualization, VolumeRef};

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
    pub fn inventory(&self) -> Option<&Inventory> {
        match self {
            Self::Up(inventory) => Some(inventory),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkProblem {
    pub kind: LinkProblemKind,
    pub message: String,
}

impl LinkProblem {
    pub fn new(kind: LinkProblemKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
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
    /// major × 1,000,000 + minor × 1,000 + patch
    pub libvirt_version: u32,
    pub cpu: u64,
    pub memory: Bytes,
    /// The part of `memory` that is set aside as huge pages, which our guests cannot use.
    pub huge_pages: Bytes,
    pub guests: BTreeSet<(Virtualization, Architecture)>,
}

impl HostFacts {
    pub fn version_text(&self) -> String {
        let version = self.libvirt_version;
        format!("{}.{}.{}", version / 1_000_000, version / 1000 % 1000, version % 1000)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub facts: HostFacts,
    pub domains: BTreeMap<Uuid, Arc<Domain>>,
    /// Only what was asked for. No entry: not looked at yet. `None`: looked for and absent.
    pub pools: BTreeMap<String, Option<Pool>>,
    /// As `pools`.
    pub images: BTreeMap<VolumeRef, Option<Image>>,
    /// For each active pool that has been checked: another host that has the same files, if any.
    pub sharing: BTreeMap<String, Option<String>>,
    pub networks: BTreeMap<String, Network>,
    /// The VMs that volumes in those pools are named for.
    pub volume_owners: BTreeSet<Uuid>,
    /// By the name of the copy.
    pub transfers: BTreeMap<String, Transfer>,
}

impl Inventory {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.get(name)?.as_ref()
    }

    pub fn image(&self, volume: &VolumeRef) -> Option<&Image> {
        self.images.get(volume)?.as_ref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// libvirt's pool type, such as `dir`.
    pub kind: String,
    /// The folder that holds its volumes. Not every type of pool has one.
    pub path: String,
    pub active: bool,
    pub autostart: bool,
    pub capacity: Bytes,
    pub available: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub active: bool,
    pub autostart: bool,
    pub kind: NetworkKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NetworkKind {
    /// NAT, routed or isolated.
    #[default]
    Managed,
    HostBridge,
    OpenVswitch,
}
