//! The few fields that we read of Cluster API's kinds. Anything else is dropped while parsing.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Endpoint, FailureDomain, Object, PoolRef};
use crate::model::Key;

pub const GROUP: &str = "cluster.x-k8s.io";
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub const DEPLOYMENT_NAME_LABEL: &str = "cluster.x-k8s.io/deployment-name";
pub const SET_NAME_LABEL: &str = "cluster.x-k8s.io/set-name";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
pub const SKIP_REMEDIATION_ANNOTATION: &str = "cluster.x-k8s.io/skip-remediation";
/// Its value when we set it, so that we never remove someone else's.
pub const SKIP_FOR_MAINTENANCE: &str = "capi-libvirt: host maintenance";
pub const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
/// How `clusterctl move` finds objects that no Cluster owns.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";
pub const MOVE_HIERARCHY_LABEL: &str = "clusterctl.cluster.x-k8s.io/move-hierarchy";
pub const DELETE_FOR_MOVE_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// Declares a view in which every field is optional.
macro_rules! views {
    ($(struct $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $type),* }
    )*};
}

macro_rules! resource {
    ($view:ty, $group:literal, $kind:literal, $plural:literal) => {
        impl Resource for $view {
            type DynamicType = ();
            type Scope = NamespaceResourceScope;

            fn kind(_: &()) -> Cow<'_, str> {
                $kind.into()
            }
            fn group(_: &()) -> Cow<'_, str> {
                $group.into()
            }
            fn version(_: &()) -> Cow<'_, str> {
                "v1beta2".into()
            }
            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Cluster, "cluster.x-k8s.io", "Cluster", "clusters");
resource!(Machine, "cluster.x-k8s.io", "Machine", "machines");
resource!(IpAddressClaim, "ipam.cluster.x-k8s.io", "IPAddressClaim", "ipaddressclaims");
resource!(IpAddress, "ipam.cluster.x-k8s.io", "IPAddress", "ipaddresses");

views! {
    struct Reference { kind: String, name: String }
    struct ConditionView { #[serde(rename = "type")] kind: String, status: String }

    struct Cluster { metadata: ObjectMeta, spec: ClusterSpec, status: ClusterStatus }
    struct ClusterSpec { paused: bool, infrastructure_ref: Reference, control_plane_ref: Reference, control_plane_endpoint: PartialEndpoint, cluster_network: ClusterNetwork }
    struct PartialEndpoint { host: String, port: u16 }
    struct ClusterNetwork { api_server_port: Option<u16> }
    struct ClusterStatus { initialization: ClusterInitialization, failure_domains: Vec<FailureDomain>, control_plane: Replicas, workers: Replicas }
    struct Replicas { desired_replicas: usize }
    struct ClusterInitialization { infrastructure_provisioned: bool }

    struct Machine { metadata: ObjectMeta, spec: MachineSpec, status: MachineStatus }
    struct MachineSpec { cluster_name: String, infrastructure_ref: Reference, bootstrap: Bootstrap, version: Option<String>, failure_domain: Option<String>, #[serde(rename = "providerID")] provider_id: Option<String> }
    struct Bootstrap { config_ref: Reference, data_secret_name: Option<String> }
    struct MachineStatus { node_ref: Option<Reference>, conditions: Vec<ConditionView> }

    struct IpAddressClaim { metadata: ObjectMeta, spec: IpAddressClaimSpec, status: IpAddressClaimStatus }
    struct IpAddressClaimSpec { pool_ref: PoolRef }
    struct IpAddressClaimStatus { address_ref: Reference, conditions: Vec<ClaimCondition> }
    struct ClaimCondition { #[serde(rename = "type")] kind: String, status: String, reason: String, message: String }

    struct IpAddress { metadata: ObjectMeta, spec: IpAddressSpec }
    struct IpAddressSpec { address: String, prefix: u8, gateway: String, claim_ref: Reference }
}

impl Cluster {
    pub fn endpoint(&self) -> Option<Endpoint> {
        let PartialEndpoint { host, port } = &self.spec.control_plane_endpoint;
        (!host.is_empty() && *port != 0).then(|| Endpoint { host: host.clone(), port: *port })
    }

    /// Its LibvirtCluster, unless another provider makes the cluster's infrastructure.
    pub fn libvirt_cluster(&self) -> Option<Key> {
        let reference = &self.spec.infrastructure_ref;
        (reference.kind == "LibvirtCluster").then(|| self.key().sibling(&reference.name))
    }
}

impl Machine {
    pub fn cluster(&self) -> Key {
        self.key().sibling(&self.spec.cluster_name)
    }

    pub fn is_control_plane(&self) -> bool {
        self.label(CONTROL_PLANE_LABEL).is_some()
    }

    pub fn runs_kubeadm(&self) -> bool {
        self.spec.bootstrap.config_ref.kind == "KubeadmConfig"
    }

    pub fn zone(&self) -> Option<&str> {
        self.spec.failure_domain.as_deref().filter(|zone| !zone.is_empty())
    }

    pub fn has(&self, condition: &str, status: &str) -> bool {
        self.status.conditions.iter().any(|each| each.kind == condition && each.status == status)
    }

    /// A rollout is going to replace it.
    pub fn is_outdated(&self) -> bool {
        self.has("UpToDate", "False")
    }

    /// Something makes another when it goes.
    pub fn has_controller(&self) -> bool {
        self.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| owner.controller == Some(true) && owner.kind != "Cluster")
    }

    pub fn skips_remediation(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(SKIP_REMEDIATION_ANNOTATION).map(String::as_str)
    }

    pub fn skips_remediation_for_us(&self) -> bool {
        self.skips_remediation() == Some(SKIP_FOR_MAINTENANCE)
    }
}

/// Whether Cluster API's pause applies to `object`.
pub fn is_paused(object: &impl Object, cluster: Option<&Cluster>) -> bool {
    object.is_annotated(PAUSED_ANNOTATION) || cluster.is_some_and(|cluster| cluster.spec.paused)
}
