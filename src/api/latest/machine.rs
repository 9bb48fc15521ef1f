//! LibvirtMachine, whose status says what it clashes with.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The VM to make. Only `driftPolicy` can change afterwards.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtMachine", namespaced)]
#[kube(status = "LibvirtMachineStatus", derive = "PartialEq")]
#[kube(doc = "The VM of a Cluster API Machine.")]
#[kube(printcolumn(
    name = "Cluster",
    type_ = "string",
    json_path = ".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
))]
#[kube(printcolumn(name = "Host", type_ = "string", json_path = ".spec.binding.host"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.binding.instanceType"))]
#[kube(printcolumn(
    name = "Address",
    type_ = "string",
    json_path = ".status.addresses[?(@.type=='InternalIP')].address"
))]
#[kube(printcolumn(
    name = "Boot",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Bootstrapped')].reason"
))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtMachineSpec {
    // The spec dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtMachineSpec,
}

/// What Cluster API reads. All of it can be rebuilt from the spec and from libvirt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtMachineStatus {
    // The status dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtMachineStatus,
    /// What keeps a new guest from starting, while that is an address in use or an earlier VM of this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clash: Option<Clash>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Clash {
    /// The IP address that is in use on the same network.
    #[schemars(length(max = 45))]
    pub address: Option<String>,
    /// The UUID of the VM that is in the way, if no machine claims it.
    pub vm: Option<Uuid>,
}

impl LibvirtMachine {
    pub fn clash(&self) -> Option<&Clash> {
        self.status.as_ref()?.clash.as_ref()
    }

    /// Makes a copy for the functions that take a machine in its first form.
    pub fn to_first(&self) -> crate::api::LibvirtMachine {
        crate::api::LibvirtMachine {
            metadata: self.metadata.clone(),
            spec: self.spec.first.clone(),
            status: self.status.as_ref().map(|status| status.first.clone()),
        }
    }
}

impl From<crate::api::LibvirtMachineSpec> for LibvirtMachineSpec {
    fn from(first: crate::api::LibvirtMachineSpec) -> Self {
        Self { first }
    }
}

dereferences_to_first!(LibvirtMachineSpec);
dereferences_to_first!(LibvirtMachineStatus);
