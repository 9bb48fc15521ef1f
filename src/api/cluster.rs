//! LibvirtCluster: Cluster API's InfraCluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, LabelSelector, PoolRef, schema};

/// The cluster's endpoint, and the hosts that it may use.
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
pub struct LibvirtClusterSpec {
    /// Where the API server will answer. It may be set on the Cluster instead, and cannot change once set.
    pub control_plane_endpoint: Option<Endpoint>,
    /// An IPAM pool that gives the endpoint its address, when none is set.
    pub control_plane_endpoint_from_pool: Option<PoolRef>,
    /// The cluster's machines go only on hosts with these labels.
    pub host_selector: Option<LabelSelector>,
    /// Keeps the control plane in the zones where its endpoint can live. Default: all zones.
    #[serde(default)]
    #[schemars(transform = schema::list_of(100, schema::zone))]
    pub control_plane_zones: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// An IP address or a DNS name.
    #[schemars(transform = schema::text(512, "^[A-Za-z0-9:]([-A-Za-z0-9_.:]*)$"))]
    pub host: String,
    /// The port, usually 6443.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
}

/// What Cluster API reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtClusterStatus {
    /// Whether the first provisioning is done.
    pub initialization: Option<Initialization>,
    /// The zones that have a host which the cluster may use.
    #[schemars(transform = schema::keyed(100, "name"))]
    pub failure_domains: Vec<FailureDomain>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True once provisioned. It never goes back.
    #[serde(default)]
    pub provisioned: bool,
}

impl Initialization {
    pub const DONE: Option<Self> = Some(Self { provisioned: true });
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The zone.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Whether control-plane machines may go there.
    #[serde(default)]
    pub control_plane: bool,
}
