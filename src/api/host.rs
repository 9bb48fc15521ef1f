//! LibvirtHost: a hypervisor that machines may be placed on.

use std::sync::LazyLock;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressing, AllowedNamespaces, DEFAULT, LibvirtHostStatus, schema};
use crate::model::{Bytes, Quantity, Virtualization};

const URI_RULE: &str = r"self.matches('^qemu([+](ssh|libssh|tls|unix|tcp))?://[^/?# ]*/(system|session)([?].*)?$')";
const URI_OPTIONS_RULE: &str =
    r"!self.contains('?') || self.matches('^[^?]*[?]((socket|mode|proxy)=[-A-Za-z0-9_./]+(&|$))+$')";

/// How to reach the host, and what it offers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtHost")]
#[kube(status = "LibvirtHostStatus", derive = "PartialEq")]
#[kube(doc = "A libvirt hypervisor that machines may be placed on.")]
#[kube(printcolumn(name = "Zone", type_ = "string", json_path = ".spec.zone"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Machines", type_ = "integer", json_path = ".status.machines"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".status.allocatable.memory"))]
#[kube(printcolumn(name = "Allocated", type_ = "string", json_path = ".status.allocated.memory"))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtHostSpec {
    /// The libvirt URI, such as `qemu+ssh://capi@host-a.example/system`. Transports: ssh, libssh, tls, unix and tcp.
    #[schemars(length(max = 512))]
    #[schemars(transform = schema::rule(URI_RULE, "must look like qemu+ssh://user@host/system, with the transport ssh, libssh, tls, unix or tcp"))]
    #[schemars(transform = schema::rule(URI_OPTIONS_RULE, "may have only the options socket, mode and proxy; keys and certificates come from credentialsRef"))]
    #[schemars(transform = schema::rule("!self.matches('://[^/@]*:[^/@]*@')", "must not hold a password"))]
    pub uri: String,
    /// A Secret in the provider's namespace: `ssh-privatekey` and `known_hosts` for SSH, or `tls.crt`, `tls.key` and `ca.crt` for TLS.
    pub credentials_ref: Option<SecretRef>,
    /// The failure domain. Default: `default`.
    #[schemars(transform = schema::zone)]
    pub zone: Option<String>,
    /// `KVM` (the default) or `Emulated`. One never stands in for the other.
    pub virtualization: Option<Virtualization>,
    /// Used in place of what the host reports.
    #[serde(default)]
    pub capacity: HostCapacity,
    /// Kept back for the host itself.
    #[serde(default)]
    pub reserved: HostReserve,
    /// Multiplies what is left after the reserve.
    #[serde(default)]
    pub overcommit: HostOvercommit,
    /// The pools that tenants may name. Downloaded images go in the first. Default: libvirt's pool `default`.
    #[serde(default)]
    #[schemars(transform = schema::keyed(16, "name"))]
    pub storage_pools: Vec<HostPool>,
    /// The networks that tenants may name. Default: libvirt's network `default`.
    #[serde(default)]
    #[schemars(transform = schema::keyed(32, "name"))]
    pub networks: Vec<HostNetwork>,
    /// PCI devices that instance types may ask for.
    #[serde(default)]
    #[schemars(transform = schema::keyed(16, "name"))]
    pub devices: Vec<HostDevice>,
    /// If given, only these instance types may run here.
    #[serde(default)]
    #[schemars(transform = schema::list_of(256, schema::object_name))]
    pub instance_types: Vec<String>,
    /// Who may place machines here. Omitted: everyone. Empty: no one.
    pub allowed_namespaces: Option<AllowedNamespaces>,
    /// Only an `Active` host, the default, takes new machines. `Cordoned` keeps those that it has, `Draining` has them replaced, `Maintenance` shuts them down until it ends, and `Lost` lets them be deleted without an answer.
    pub mode: Option<HostMode>,
    /// A host that has not answered for this long counts as `Lost`, unless it is in `Maintenance`. Default: never.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub lost_after_seconds: Option<u32>,
    /// How long a guest has to shut down for `Maintenance`, before its power is cut. Default: 120.
    #[schemars(range(min = 1, max = 86_400))]
    pub shutdown_grace_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostCapacity {
    /// Logical CPUs.
    #[schemars(transform = schema::quantity("1", "65536"))]
    pub cpu: Option<Quantity>,
    /// Memory, such as `64Gi`.
    #[schemars(transform = schema::memory)]
    pub memory: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostReserve {
    /// Logical CPUs. Default: 0.
    #[schemars(transform = schema::quantity("0", "65536"))]
    pub cpu: Option<Quantity>,
    /// Memory. Default: `1Gi`.
    #[schemars(transform = schema::size_or_zero("Mi"))]
    pub memory: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostOvercommit {
    /// vCPUs for each logical CPU. Default: 4. Put a fraction in quotes.
    #[schemars(transform = schema::quantity("0.01", "10000"))]
    pub cpu: Option<Quantity>,
    /// Guest memory for each byte of the host's. Default: 1. Put a fraction in quotes.
    #[schemars(transform = schema::quantity("0.01", "10000"))]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPool {
    /// The name that machines and images use.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// libvirt's name for the pool.
    #[schemars(transform = schema::libvirt_name)]
    pub pool: String,
    /// Kept back for images and for files that belong to no running domain. Default: 0.
    #[schemars(transform = schema::size_or_zero("Gi"))]
    pub reserved: Option<Bytes>,
    /// How far the full sizes of thin disks may exceed the pool. Default: 1.
    #[schemars(transform = schema::quantity("0.01", "10000"))]
    pub overcommit: Option<Quantity>,
    /// Who may put disks here. Omitted: everyone. Empty: no one.
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

impl HostPool {
    /// Returns what may be promised out of `space`.
    pub fn allocatable(&self, space: Bytes) -> Bytes {
        let unreserved = space - self.reserved.unwrap_or_default();
        unreserved.times(self.overcommit.unwrap_or(Quantity::whole(1)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule("has(self.bridge) != has(self.network)", "give exactly one of bridge and network"))]
pub struct HostNetwork {
    /// The name that machines use.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// A Linux bridge on the host.
    #[schemars(transform = schema::text(15, "^[A-Za-z0-9_][-A-Za-z0-9_.]*$"))]
    pub bridge: Option<String>,
    /// A libvirt network.
    #[schemars(transform = schema::libvirt_name)]
    pub network: Option<String>,
    /// The VLAN to tag with. It needs an Open vSwitch network, or libvirt 11 on a Linux bridge.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    #[serde(flatten)]
    pub addressing: Addressing,
    /// Who may attach to it. Omitted: everyone. Empty: no one.
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostDevice {
    /// The name that instance types use.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// Each unit goes to one machine at a time.
    #[schemars(transform = schema::list(128))]
    pub units: Vec<DeviceUnit>,
    /// Who may use it. Omitted: everyone. Empty: no one.
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceUnit {
    /// The PCI functions that travel together, such as `0000:65:00.0`.
    #[schemars(transform = schema::list_of(8, schema::pci_address))]
    #[schemars(length(min = 1))]
    pub pci_addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum HostMode {
    #[default]
    Active,
    // An evacuating host is read as this too, since it takes no machines and stops none.
    #[serde(alias = "Evacuating")]
    Cordoned,
    Draining,
    Maintenance,
    Lost,
}

impl LibvirtHostSpec {
    pub fn zone(&self) -> &str {
        self.zone.as_deref().unwrap_or(DEFAULT)
    }

    pub fn mode(&self) -> HostMode {
        self.mode.unwrap_or_default()
    }

    pub fn shutdown_grace(&self) -> Duration {
        Duration::from_secs(self.shutdown_grace_seconds.unwrap_or(120).into())
    }

    pub fn is_active(&self) -> bool {
        self.mode() == HostMode::Active
    }

    /// Returns the pools that the host offers. Without any in the spec, that is libvirt's pool `default`.
    pub fn pools(&self) -> &[HostPool] {
        static FALLBACK: LazyLock<[HostPool; 1]> =
            LazyLock::new(|| [HostPool { name: DEFAULT.into(), pool: DEFAULT.into(), ..HostPool::default() }]);
        if self.storage_pools.is_empty() { &*FALLBACK } else { &self.storage_pools }
    }

    /// Finds a pool by the name that tenants use.
    pub fn pool(&self, name: &str) -> Option<&HostPool> {
        self.pools().iter().find(|pool| pool.name == name)
    }

    /// Returns the networks that the host offers. Without any in the spec, that is libvirt's network `default`.
    pub fn networks(&self) -> &[HostNetwork] {
        static FALLBACK: LazyLock<[HostNetwork; 1]> = LazyLock::new(|| {
            [HostNetwork { name: DEFAULT.into(), network: Some(DEFAULT.into()), ..HostNetwork::default() }]
        });
        if self.networks.is_empty() { &*FALLBACK } else { &self.networks }
    }

    /// Finds a network by the name that tenants use.
    pub fn network(&self, name: &str) -> Option<&HostNetwork> {
        self.networks().iter().find(|network| network.name == name)
    }

    /// Returns the vCPUs that may be promised, given the number of CPUs that the host reports.
    pub fn allocatable_cpu(&self, reported: u64) -> u64 {
        let capacity = self.capacity.cpu.unwrap_or(Quantity::whole(reported));
        let overcommit = self.overcommit.cpu.unwrap_or(Quantity::whole(4));
        capacity.saturating_sub(self.reserved.cpu.unwrap_or_default()).times(overcommit).floor()
    }

    /// Returns the memory that may be promised, given the memory that the host reports.
    pub fn allocatable_memory(&self, reported: Bytes) -> Bytes {
        let unreserved = self.capacity.memory.unwrap_or(reported) - self.reserved.memory.unwrap_or(Bytes::gib(1));
        unreserved.times(self.overcommit.memory.unwrap_or(Quantity::whole(1)))
    }
}

impl DeviceUnit {
    pub fn has(&self, address: &str) -> bool {
        self.pci_addresses.iter().any(|own| own.eq_ignore_ascii_case(address))
    }
}
