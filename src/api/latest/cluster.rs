//! LibvirtCluster and its template, with the duties of a cloud that they have gained.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{LibvirtClusterStatus, PoolRef, TemplateMetadata, schema};

/// The cluster's endpoint, the hosts that it may use, and what the provider does for its workloads.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtCluster", namespaced)]
#[kube(status = "LibvirtClusterStatus", derive = "PartialEq")]
#[kube(doc = "The infrastructure of a Cluster API Cluster on libvirt hosts.")]
#[kube(printcolumn(
    name = "Cluster",
    type_ = "string",
    json_path = ".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
))]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.controlPlaneEndpoint.host"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtClusterSpec {
    // The spec dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtClusterSpec,
    /// `Enabled` has the manager deploy the CSI driver, with a default StorageClass. Default: `Disabled`.
    pub csi_driver: Option<CsiDriver>,
    /// Gives each Service of type LoadBalancer an address, which kube-vip announces.
    pub load_balancer: Option<LoadBalancer>,
    /// `Approve` approves a kubelet's serving certificate if its names and addresses are its machine's. Default: `Ignore`.
    pub kubelet_certificates: Option<KubeletCertificates>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum CsiDriver {
    #[default]
    Disabled,
    Enabled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LoadBalancer {
    /// IPAM pools, each of which gives a Service one address. A second pool is for the other IP family.
    #[schemars(transform = schema::list(2), length(min = 1))]
    pub addresses_from_pools: Vec<PoolRef>,
    /// How many Services may have an address, so that one cluster cannot empty a pool that others share. Default: 32.
    #[schemars(range(min = 1, max = 1000))]
    pub max_services: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum KubeletCertificates {
    #[default]
    Ignore,
    Approve,
}

/// The template.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtClusterTemplate", namespaced)]
#[kube(derive = "PartialEq")]
#[kube(doc = "A template for LibvirtClusters, for use in a ClusterClass.")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtClusterTemplateSpec {
    /// What each LibvirtCluster is made from.
    pub template: ClusterTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterTemplate {
    /// Labels and annotations for each LibvirtCluster.
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each LibvirtCluster.
    #[serde(default)]
    pub spec: LibvirtClusterSpec,
}

impl LibvirtClusterSpec {
    pub fn has_csi_driver(&self) -> bool {
        self.csi_driver == Some(CsiDriver::Enabled)
    }

    pub fn approves_kubelet_certificates(&self) -> bool {
        self.kubelet_certificates == Some(KubeletCertificates::Approve)
    }
}

impl LoadBalancer {
    pub fn most_services(&self) -> usize {
        self.max_services.unwrap_or(32).into()
    }
}

impl From<crate::api::LibvirtClusterSpec> for LibvirtClusterSpec {
    fn from(first: crate::api::LibvirtClusterSpec) -> Self {
        Self { first, ..Self::default() }
    }
}

dereferences_to_first!(LibvirtClusterSpec);
