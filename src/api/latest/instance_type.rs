//! LibvirtInstanceType, with what a machine has to itself and what it is limited to.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{LibvirtInstanceTypeStatus, schema};
use crate::model::{Bytes, Limits, Shape};

/// What a machine of this type gets. An edit changes no existing machine.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtInstanceType")]
#[kube(status = "LibvirtInstanceTypeStatus", derive = "PartialEq")]
#[kube(doc = "A machine size that tenants choose by name.")]
#[kube(printcolumn(name = "CPU", type_ = "string", json_path = ".spec.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".spec.memory"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtInstanceTypeSpec {
    // The spec dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtInstanceTypeSpec,
    /// `Dedicated` gives it whole cores of a host's `dedicatedCPUs`, with memory from the same NUMA node. Default: `Shared`.
    pub cpu_policy: Option<CpuPolicy>,
    /// Its memory is huge pages of this size, from one NUMA node, and is rounded up to a whole page. Default: ordinary pages.
    pub huge_page_size: Option<HugePageSize>,
    /// What each of its disks and volumes may do. Default: no limit.
    pub disk_limits: Option<DiskLimits>,
    /// What each of its interfaces may send in a second, and may receive, such as `125Mi`. Default: no limit.
    #[schemars(transform = schema::bandwidth)]
    pub network_bandwidth: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum CpuPolicy {
    #[default]
    Shared,
    Dedicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum HugePageSize {
    #[serde(rename = "2Mi")]
    TwoMib,
    #[serde(rename = "1Gi")]
    OneGib,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DiskLimits {
    /// Reads and writes in a second.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub iops: Option<u32>,
    /// What may be read and written in a second, such as `200Mi`.
    #[schemars(transform = schema::bandwidth)]
    pub bandwidth: Option<Bytes>,
}

impl HugePageSize {
    pub fn bytes(self) -> Bytes {
        match self {
            Self::TwoMib => Bytes::mib(2),
            Self::OneGib => Bytes::gib(1),
        }
    }

    pub(crate) fn of(size: Bytes) -> Option<Self> {
        [Self::TwoMib, Self::OneGib].into_iter().find(|each| each.bytes() == size)
    }
}

impl LibvirtInstanceTypeSpec {
    pub fn has_dedicated_cpus(&self) -> bool {
        self.cpu_policy == Some(CpuPolicy::Dedicated)
    }

    pub fn page_size(&self) -> Option<Bytes> {
        self.huge_page_size.map(HugePageSize::bytes)
    }

    /// Returns the memory that a guest gets, which is a whole number of MiB and of its huge pages.
    pub fn ram(&self) -> Bytes {
        let page = self.page_size().unwrap_or(Bytes::mib(1));
        Bytes(self.memory.0.div_ceil(page.0).saturating_mul(page.0))
    }

    pub fn shape(&self) -> Shape {
        Shape { vcpus: self.vcpus(), memory: self.ram() }
    }

    pub(crate) fn limits(&self) -> Limits {
        let disk = self.disk_limits.unwrap_or_default();
        Limits { disk_iops: disk.iops, disk_bandwidth: disk.bandwidth, network_bandwidth: self.network_bandwidth }
    }
}

impl From<crate::api::LibvirtInstanceTypeSpec> for LibvirtInstanceTypeSpec {
    fn from(first: crate::api::LibvirtInstanceTypeSpec) -> Self {
        Self { first, ..Self::default() }
    }
}

dereferences_to_first!(LibvirtInstanceTypeSpec);
