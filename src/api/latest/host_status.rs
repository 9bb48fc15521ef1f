//! A LibvirtHost's status, with what it has gained since v0.1.0.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api::{Amounts, MOST_ORPHANS, schema};
use crate::model::{Cell, Dedication, NetworkKind};

/// A host's status lists at most this many CPU models.
pub const MOST_CPU_MODELS: usize = 256;
/// A host's status lists at most this many of libvirt's networks.
pub const MOST_NETWORKS: usize = 256;
/// A host's status lists at most this many addresses of VMs that no machine claims.
pub const MOST_STRAY_ADDRESSES: usize = 2048;

/// What the host was last seen to have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtHostStatus {
    // The status dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtHostStatus,
    /// The CPU that guests can have, under `spec.virtualization`.
    pub cpu: Option<HostCpuStatus>,
    /// The rest of what the scheduler knows of the host, so that `plan` and `capacity` come to the same answers.
    pub placement: Option<HostPlacement>,
    /// The VMs of other management clusters, such as the one that a backup was made of.
    #[serde(rename = "foreignVMs")]
    #[schemars(transform = schema::keyed(MOST_ORPHANS as u32, "uuid"))]
    pub foreign_vms: Vec<ForeignVm>,
    /// The static addresses of `orphans` and `foreignVMs`. No new VM starts with one of them.
    #[schemars(transform = schema::list(MOST_STRAY_ADDRESSES as u32))]
    pub stray_addresses: Vec<StrayAddress>,
    /// What `kubectl get` shows. It is for people, and its form may change.
    pub columns: HostColumns,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HostPlacement {
    /// For each pool that shares its file system with another, the first pool on that. Both are libvirt's names.
    pub file_systems: BTreeMap<String, String>,
    /// libvirt's names of the usable pools of type `logical`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 255)), extend("x-kubernetes-list-type" = "set"))]
    pub thick_pools: Vec<String>,
    /// libvirt's networks, whether or not the spec names them.
    #[schemars(transform = schema::keyed(MOST_NETWORKS as u32, "name"))]
    pub networks: Vec<LibvirtNetwork>,
    /// Whether its libvirt can tag a VLAN on a Linux bridge.
    pub tags_on_bridges: bool,
    /// The format of each LibvirtImage that is here in one from which no disk is made.
    pub unsupported_images: BTreeMap<String, String>,
    /// The room that the copy of each downloaded LibvirtImage takes.
    pub download_sizes: Amounts,
    /// What each namespace's VMs take beyond their machines' bindings, as orphans do. It counts against quotas.
    pub unbound: BTreeMap<String, Amounts>,
    /// Whether a domain of unknown size may be taking all the room that is left.
    pub has_domain_of_unknown_size: bool,
    /// Whether so many creations have failed that the host is used last.
    pub keeps_failing: bool,
    /// What other hosts have been promised of each shared pool, by libvirt's name for it here.
    pub taken_elsewhere: Amounts,
    /// Its NUMA nodes, if it has dedicated CPUs or huge pages. Only the dedicated cores are listed.
    #[schemars(transform = schema::list(1024))]
    pub cells: Vec<Cell>,
    /// What each VM has to itself.
    #[schemars(transform = schema::list(8192))]
    pub dedications: Vec<Dedication>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtNetwork {
    /// libvirt's name for it.
    pub name: String,
    /// Whether it is started.
    pub active: bool,
    /// A `Managed` network is NAT, routed or isolated, so it is this host's alone.
    pub kind: NetworkKind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ForeignVm {
    /// The VM's UUID.
    pub uuid: Uuid,
    /// The domain's name.
    pub domain: String,
    /// The LibvirtMachine that the domain was made for.
    pub machine: String,
    /// The UID of the namespace `kube-system` in the management cluster that has it.
    pub management_cluster: String,
    /// Whether the domain runs or is paused.
    pub running: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StrayAddress {
    /// The VM's UUID.
    pub uuid: Uuid,
    /// The network, as the LibvirtHost names it.
    pub network: String,
    /// The IP address.
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HostColumns {
    /// The mode, even if the spec leaves it out.
    pub mode: String,
    /// The vCPUs that are allocated, and all that are allocatable.
    pub cpu: String,
    /// The same for memory, rounded.
    pub memory: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HostCpuStatus {
    /// libvirt's name for the model that is nearest to the host's CPU.
    pub model: String,
    /// A hash of the CPU's model and features. A `host-passthrough` guest moves live only between hosts with the same.
    pub fingerprint: String,
    /// The values that `spec.cpuModel` can have here.
    #[schemars(transform = schema::list(MOST_CPU_MODELS as u32))]
    pub usable_models: Vec<String>,
    /// The model of each machine that has another than a new one would get, by its UUID.
    pub other_guests: BTreeMap<String, String>,
}

dereferences_to_first!(LibvirtHostStatus);
