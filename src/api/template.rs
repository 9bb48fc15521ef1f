//! The templates that Cluster API clones.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, Labels, LibvirtClusterSpec, LibvirtMachineSpec, schema};
use crate::model::Architecture;

/// The template. To change machines, make a new template and refer to it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtMachineTemplate", namespaced)]
#[kube(status = "LibvirtMachineTemplateStatus", derive = "PartialEq")]
#[kube(doc = "A template for LibvirtMachines.")]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.template.spec.instanceType"))]
#[kube(printcolumn(name = "Image", type_ = "string", json_path = ".spec.template.spec.image"))]
#[kube(printcolumn(name = "CPU", type_ = "string", json_path = ".status.capacity.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".status.capacity.memory"))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtMachineTemplateSpec {
    /// What each LibvirtMachine is made from.
    pub template: MachineTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineTemplate {
    /// Labels and annotations for each LibvirtMachine.
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each LibvirtMachine.
    #[schemars(transform = schema::rule("!has(self.binding) && !has(self.providerID)", "binding and providerID belong to one machine, so a template cannot have them"))]
    pub spec: LibvirtMachineSpec,
}

/// What cluster-autoscaler needs to scale from zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtMachineTemplateStatus {
    /// What a Node is sure to have: the least of each resource over the instance type and its fallbacks.
    pub capacity: Amounts,
    /// The Node's platform.
    pub node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// The image's architecture.
    pub architecture: Architecture,
    /// Always `linux`.
    pub operating_system: String,
}

/// The template.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtClusterTemplate", namespaced)]
#[kube(derive = "PartialEq")]
#[kube(doc = "A template for LibvirtClusters, for use in a ClusterClass.")]
#[serde(rename_all = "camelCase")]
pub struct LibvirtClusterTemplateSpec {
    /// What each LibvirtCluster is made from.
    pub template: ClusterTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTemplate {
    /// Labels and annotations for each LibvirtCluster.
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each LibvirtCluster.
    #[serde(default)]
    pub spec: LibvirtClusterSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateMetadata {
    /// Labels.
    #[serde(default)]
    pub labels: Labels,
    /// Annotations.
    #[serde(default)]
    pub annotations: Labels,
}
