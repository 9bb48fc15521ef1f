//! LibvirtInstanceType: a machine size with a name.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, schema};
use crate::model::{Bytes, Quantity, Shape};

/// What a machine of this type gets. An edit changes no existing machine.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtInstanceType")]
#[kube(status = "LibvirtInstanceTypeStatus", derive = "PartialEq")]
#[kube(doc = "A machine size that tenants choose by name.")]
#[kube(printcolumn(name = "CPU", type_ = "string", json_path = ".spec.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".spec.memory"))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtInstanceTypeSpec {
    /// vCPUs.
    #[schemars(transform = schema::vcpus)]
    pub cpu: Quantity,
    /// Memory, such as `8Gi`. It is rounded up to a whole MiB.
    #[schemars(transform = schema::memory)]
    pub memory: Bytes,
    /// PCI devices, by the names that hosts give them.
    #[serde(default)]
    #[schemars(transform = schema::keyed(8, "name"))]
    pub devices: Vec<DeviceRequest>,
}

impl LibvirtInstanceTypeSpec {
    pub fn vcpus(&self) -> u64 {
        self.cpu.ceil()
    }

    /// Returns the memory that a guest gets, which is a whole number of MiB.
    pub fn ram(&self) -> Bytes {
        self.memory.rounded_up_to_mib()
    }

    pub fn shape(&self) -> Shape {
        Shape { vcpus: self.vcpus(), memory: self.ram() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceRequest {
    /// The device's name on a LibvirtHost.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// How many units. Default: 1.
    #[schemars(range(min = 1, max = 16))]
    pub count: Option<u8>,
    /// The Node resource that it becomes, such as `nvidia.com/gpu`, for the autoscaler.
    #[schemars(transform = schema::text(317, "^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*$"))]
    pub resource_name: Option<String>,
}

impl DeviceRequest {
    pub fn units(&self) -> usize {
        self.count.unwrap_or(1).into()
    }
}

/// Whether the manager has read the type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtInstanceTypeStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}
