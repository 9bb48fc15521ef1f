//! LibvirtQuota: a limit on what one namespace may take from the fleet.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, Condition, schema};
use crate::model::Quantity;

/// The limits. Lowering one stops new machines and removes none.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtQuota", namespaced)]
#[kube(status = "LibvirtQuotaStatus", derive = "PartialEq", plural = "libvirtquotas")]
#[kube(doc = "A limit on what the machines of one namespace may take.")]
#[kube(printcolumn(name = "Machines", type_ = "string", json_path = ".status.used.machines"))]
#[kube(printcolumn(name = "Max-Machines", type_ = "string", json_path = ".spec.hard.machines"))]
#[kube(printcolumn(name = "CPU", type_ = "string", json_path = ".status.used.cpu"))]
#[kube(printcolumn(name = "Max-CPU", type_ = "string", json_path = ".spec.hard.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".status.used.memory"))]
#[kube(printcolumn(name = "Max-Memory", type_ = "string", json_path = ".spec.hard.memory"))]
#[kube(printcolumn(name = "Storage", type_ = "string", json_path = ".status.used.storage", priority = 1))]
#[kube(printcolumn(name = "Max-Storage", type_ = "string", json_path = ".spec.hard.storage", priority = 1))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtQuotaSpec {
    /// Limits on `cpu`, `memory`, `storage`, `machines` and `devices/<name>`.
    #[schemars(extend("maxProperties" = 32))]
    #[schemars(transform = schema::rule("self.all(key, key in ['cpu', 'memory', 'storage', 'machines'] || key.startsWith('devices/'))", "the limits are cpu, memory, storage, machines and devices/<name>"))]
    #[schemars(transform = schema::rule("self.all(key, type(self[key]) != int || self[key] >= 0)", "a limit cannot be negative"))]
    #[schemars(transform = schema::rule("['memory', 'storage'].all(key, !(key in self) || type(self[key]) != int || self[key] == 0 || self[key] >= 1048576)", "memory and storage need a unit such as Gi: a bare number is bytes"))]
    pub hard: BTreeMap<String, Quantity>,
}

/// What the namespace takes now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtQuotaStatus {
    /// The use of each resource that has a limit.
    pub used: Amounts,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}
