//! LibvirtHost, with what it has gained for migration and for shared pools.

use std::sync::LazyLock;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::LibvirtHostStatus;
use crate::api::schema;
use crate::model::{Architecture, Bytes, CpuSet, DiskCache, default_cpu_model};

/// How to reach the host, and what it offers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtHost")]
#[kube(status = "LibvirtHostStatus", derive = "PartialEq")]
#[kube(doc = "A libvirt hypervisor that machines may be placed on.")]
#[kube(printcolumn(name = "Zone", type_ = "string", json_path = ".spec.zone"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".status.columns.mode"))]
#[kube(printcolumn(name = "Machines", type_ = "integer", json_path = ".status.machines"))]
#[kube(printcolumn(name = "vCPUs", type_ = "string", json_path = ".status.columns.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".status.columns.memory"))]
#[kube(printcolumn(name = "Cleared", type_ = "string", json_path = ".status.conditions[?(@.type=='Cleared')].status"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtHostSpec {
    // The spec dereferences to these fields. Their own `mode` and `storage_pools` are never set.
    #[serde(flatten)]
    first: crate::api::LibvirtHostSpec,
    /// Only an `Active` host, the default, takes new machines. `Cordoned` keeps those that it has, `Evacuating` migrates them live, `Draining` has them replaced, `Maintenance` shuts them down until it ends, and `Lost` lets them be deleted without an answer.
    pub mode: Option<HostMode>,
    /// The CPU model of new machines, such as `EPYC-Milan`. They can move live to every host that offers it. Default: `host-passthrough`, which moves only between equal CPUs.
    #[schemars(transform = schema::text(63, "^[A-Za-z0-9][-A-Za-z0-9_.]*$"))]
    pub cpu_model: Option<String>,
    /// How machines are migrated to and from the host.
    #[serde(default)]
    pub migration: HostMigration,
    /// The pools that tenants may name. Downloaded images go in the first. Default: libvirt's pool `default`.
    #[serde(default)]
    #[schemars(transform = schema::keyed(16, "name"))]
    pub storage_pools: Vec<HostPool>,
    /// The CPUs that only machines with `cpuPolicy: Dedicated` get, such as `8-31,40-63`. List every thread of a core. New shared machines run on the rest.
    #[serde(rename = "dedicatedCPUs")]
    #[schemars(transform = schema::text(512, "^[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*$"))]
    pub dedicated_cpus: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostPool {
    // The pool dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::HostPool,
    /// The pool is the same storage on each host that lists this name as shared. The manager verifies that. Default: false.
    pub shared: Option<bool>,
    /// `None` keeps new disks out of the host's page cache, and `WriteBack` uses it. Both honour a guest's flushes. Default: `None` where the file system allows it.
    pub cache: Option<DiskCache>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum HostMode {
    #[default]
    Active,
    Cordoned,
    Evacuating,
    Draining,
    Maintenance,
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostMigration {
    /// `Relayed` goes through the manager's SSH logins. `TLS` and `Plaintext` go from host to host. Of two hosts' transports the safer is used. Default: `Relayed` for an SSH URI, `Plaintext` for TCP, and else `TLS`.
    pub transport: Option<MigrationTransport>,
    /// The name or IP address at which other hosts reach this one. Default: the URI's host.
    #[schemars(transform = schema::text(253, "^[A-Za-z0-9:]([-A-Za-z0-9.:]*[A-Za-z0-9])?$"))]
    pub address: Option<String>,
    /// The most that a live migration sends in a second, for its memory and for each disk, such as `500Mi`. Default: no limit.
    #[schemars(transform = schema::bandwidth)]
    pub bandwidth: Option<Bytes>,
    /// How many migrations may run at once, coming and going together. Default: 2.
    #[schemars(range(min = 1, max = 16))]
    pub max_concurrent: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MigrationTransport {
    Relayed,
    #[serde(rename = "TLS")]
    Tls,
    Plaintext,
}

impl HostMode {
    /// Returns whether the host is being emptied or taken down, so that nothing may go on arriving there.
    pub fn turns_machines_away(self) -> bool {
        !matches!(self, Self::Active | Self::Cordoned)
    }
}

impl LibvirtHostSpec {
    pub fn mode(&self) -> HostMode {
        self.mode.unwrap_or_default()
    }

    pub fn is_active(&self) -> bool {
        self.mode() == HostMode::Active
    }

    /// Returns the pools that the host offers. Without any in the spec, that is libvirt's pool `default`.
    pub fn pools(&self) -> &[HostPool] {
        static FALLBACK: LazyLock<[HostPool; 1]> =
            LazyLock::new(|| [crate::api::LibvirtHostSpec::default().pools()[0].clone().into()]);
        if self.storage_pools.is_empty() { &*FALLBACK } else { &self.storage_pools }
    }

    /// Finds a pool by the name that tenants use.
    pub fn pool(&self, name: &str) -> Option<&HostPool> {
        self.pools().iter().find(|pool| pool.name == name)
    }

    pub fn shared_pools(&self) -> impl Iterator<Item = &HostPool> {
        self.storage_pools.iter().filter(|pool| pool.is_shared())
    }

    /// Returns libvirt's name on this host for the storage that `other` has as the shared pool `pool`.
    pub fn pool_shared_with(&self, other: &Self, pool: &str) -> Option<&str> {
        let theirs = other.shared_pools().find(|each| each.pool == pool)?;
        self.shared_pools().find(|own| own.name == theirs.name).map(|own| &*own.pool)
    }

    pub(crate) fn dedicated_cpu_set(&self) -> CpuSet {
        self.dedicated_cpus.as_deref().map(CpuSet::parse).unwrap_or_default()
    }

    /// Returns the named model of new machines, or `None` if they get the host's own CPU.
    pub fn named_cpu_model(&self) -> Option<&str> {
        self.cpu_model.as_deref().filter(|model| *model != HOST_PASSTHROUGH)
    }

    /// Returns the model that a new guest of that architecture gets. `None` is the host's own CPU.
    pub fn cpu_model_for(&self, architecture: Architecture) -> Option<&str> {
        self.named_cpu_model().or(default_cpu_model(self.virtualization.unwrap_or_default(), architecture))
    }

    pub fn is_reached_by_ssh(&self) -> bool {
        self.uri.starts_with("qemu+ssh:") || self.uri.starts_with("qemu+libssh:")
    }

    pub fn migration_transport(&self) -> MigrationTransport {
        match self.migration.transport {
            Some(transport) => transport,
            None if self.is_reached_by_ssh() => MigrationTransport::Relayed,
            None if self.uri.starts_with("qemu+tcp:") => MigrationTransport::Plaintext,
            None => MigrationTransport::Tls,
        }
    }

    /// Returns where other hosts reach this one. The URI of a local socket does not tell.
    pub fn migration_address(&self) -> Option<String> {
        if let Some(address) = &self.migration.address {
            return Some(address.clone());
        }
        let url = Url::parse(&self.uri).ok()?;
        Some(url.host_str()?.trim_matches(['[', ']']).to_owned())
    }

    pub fn most_migrations(&self) -> usize {
        self.migration.max_concurrent.unwrap_or(2).into()
    }
}

/// This stands where a CPU model's name would, for a guest that sees the host's own CPU.
pub const HOST_PASSTHROUGH: &str = "host-passthrough";

impl From<crate::api::LibvirtHostSpec> for LibvirtHostSpec {
    fn from(mut first: crate::api::LibvirtHostSpec) -> Self {
        use crate::api::HostMode as First;
        let mode = first.mode.take().map(|mode| match mode {
            First::Active => HostMode::Active,
            First::Cordoned => HostMode::Cordoned,
            First::Draining => HostMode::Draining,
            First::Maintenance => HostMode::Maintenance,
            First::Lost => HostMode::Lost,
        });
        let storage_pools = first.storage_pools.drain(..).map(HostPool::from).collect();
        Self { first, mode, storage_pools, ..Self::default() }
    }
}

impl HostPool {
    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }
}

impl From<crate::api::HostPool> for HostPool {
    fn from(first: crate::api::HostPool) -> Self {
        Self { first, shared: None, cache: None }
    }
}

dereferences_to_first!(HostPool);

dereferences_to_first!(LibvirtHostSpec);
