//! The few fields that we read of Cluster API's kinds. Anything else is dropped while parsing.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::names::CAPI_GROUP;
use super::{Endpoint, FailureDomain, Object, PoolRef};
use crate::model::Key;

pub const GROUP: &str = CAPI_GROUP;
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub const DEPLOYMENT_NAME_LABEL: &str = "cluster.x-k8s.io/deployment-name";
pub const SET_NAME_LABEL: &str = "cluster.x-k8s.io/set-name";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
pub const SKIP_REMEDIATION_ANNOTATION: &str = "cluster.x-k8s.io/skip-remediation";
/// We give that annotation this value, so that we never remove someone else's.
pub const SKIP_FOR_MAINTENANCE: &str = "capi-libvirt: host maintenance";
pub const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
/// `clusterctl move` finds the objects that no Cluster owns by these labels.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";
pub const MOVE_HIERARCHY_LABEL: &str = "clusterctl.cluster.x-k8s.io/move-hierarchy";
/// `clusterctl move` pauses the cluster, and then waits until no object has this annotation.
pub const BLOCK_MOVE_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// We give that annotation this value, so that we never remove someone else's.
pub const BLOCK_FOR_MIGRATION: &str = "capi-libvirt: migration";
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
resource!(OwnerMachine, "cluster.x-k8s.io", "Machine", "machines");
resource!(IpAddressClaim, "ipam.cluster.x-k8s.io", "IPAddressClaim", "ipaddressclaims");
resource!(IpAddress, "ipam.cluster.x-k8s.io", "IPAddress", "ipaddresses");

views! {
    struct Reference { kind: String, name: String }
    struct ConditionView { #[serde(rename = "type")] kind: String, status: String }

    struct Cluster { metadata: ObjectMeta, spec: ClusterSpec, status: ClusterStatus }
    struct ClusterSpec {
        paused: bool,
        infrastructure_ref: Reference,
        control_plane_ref: Reference,
        control_plane_endpoint: PartialEndpoint,
        cluster_network: ClusterNetwork,
    }
    struct PartialEndpoint { host: String, port: u16 }
    struct ClusterNetwork { api_server_port: Option<u16> }
    struct ClusterStatus {
        initialization: ClusterInitialization,
        failure_domains: Vec<FailureDomain>,
        control_plane: Replicas,
        workers: Replicas,
    }
    struct Replicas { desired_replicas: usize }
    struct ClusterInitialization { infrastructure_provisioned: bool }

    struct Machine { metadata: ObjectMeta, spec: MachineSpec, status: MachineStatus }
    struct MachineSpec {
        cluster_name: String,
        infrastructure_ref: Reference,
        bootstrap: Bootstrap,
        version: Option<String>,
        failure_domain: Option<String>,
    }
    struct Bootstrap { data_secret_name: Option<String> }
    struct MachineStatus { node_ref: Option<Reference>, conditions: Vec<ConditionView> }

    struct IpAddressClaim { metadata: ObjectMeta, spec: IpAddressClaimSpec, status: IpAddressClaimStatus }
    struct IpAddressClaimSpec { pool_ref: PoolRef }
    struct IpAddressClaimStatus { address_ref: Reference, conditions: Vec<ClaimCondition> }
    struct ClaimCondition { #[serde(rename = "type")] kind: String, status: String, reason: String, message: String }

    struct IpAddress { metadata: ObjectMeta, spec: IpAddressSpec }
    struct IpAddressSpec { address: String, prefix: u8, gateway: String, claim_ref: Reference }
}

impl Cluster {
    /// Returns the control plane's endpoint, once both of its parts are set.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let PartialEndpoint { host, port } = &self.spec.control_plane_endpoint;
        if host.is_empty() || *port == 0 {
            return None;
        }
        Some(Endpoint { host: host.clone(), port: *port })
    }

    /// Returns its LibvirtCluster, unless another provider makes the cluster's infrastructure.
    pub fn libvirt_cluster(&self) -> Option<Key> {
        let reference = &self.spec.infrastructure_ref;
        if reference.kind == "LibvirtCluster" { Some(self.key().sibling(&reference.name)) } else { None }
    }
}

impl Machine {
    pub fn cluster(&self) -> Key {
        self.key().sibling(&self.spec.cluster_name)
    }

    pub fn is_control_plane(&self) -> bool {
        self.label(CONTROL_PLANE_LABEL).is_some()
    }

    pub fn zone(&self) -> Option<&str> {
        self.spec.failure_domain.as_deref().filter(|zone| !zone.is_empty())
    }

    /// Returns whether it has a condition of that type with that status.
    pub fn has(&self, condition: &str, status: &str) -> bool {
        self.status.conditions.iter().any(|each| each.kind == condition && each.status == status)
    }

    /// Returns whether a rollout is going to replace it.
    pub fn is_outdated(&self) -> bool {
        self.has("UpToDate", "False")
    }

    /// Returns whether a MachineSet or a control plane makes another when it goes.
    pub fn has_controller(&self) -> bool {
        self.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| owner.controller == Some(true) && owner.kind != "Cluster")
    }

    /// Returns the value of its [`SKIP_REMEDIATION_ANNOTATION`].
    pub fn skips_remediation(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(SKIP_REMEDIATION_ANNOTATION).map(String::as_str)
    }

    pub fn skips_remediation_for_us(&self) -> bool {
        self.skips_remediation() == Some(SKIP_FOR_MAINTENANCE)
    }
}

/// A Machine as the manager reads it: the [`Machine`] view, to which it dereferences, and some more facts.
///
/// Other programs write the views as struct literals, so a view cannot gain a field. New facts go here.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "StoredMachine")]
pub struct OwnerMachine {
    pub machine: Machine,
    /// Cluster API copies this from the LibvirtMachine once that is provisioned.
    pub provider_id: Option<String>,
    runs_kubeadm: bool,
}

/// The conditions of a Machine that the manager asks about. Its cache keeps no others.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum OwnerCondition {
    Ready,
    NodeReady,
    Outdated,
}

impl OwnerCondition {
    fn matches(self, condition: &ConditionView) -> bool {
        let (kind, status) = match self {
            Self::Ready => ("Ready", "True"),
            Self::NodeReady => ("NodeReady", "True"),
            Self::Outdated => ("UpToDate", "False"),
        };
        condition.kind == kind && condition.status == status
    }
}

impl OwnerMachine {
    /// This hides [`Machine::has`], which would be silently false for a condition that the cache has dropped.
    pub fn has(&self, wanted: OwnerCondition) -> bool {
        self.status.conditions.iter().any(|condition| wanted.matches(condition))
    }

    pub fn drop_other_conditions(&mut self) {
        let kept = [OwnerCondition::Ready, OwnerCondition::NodeReady, OwnerCondition::Outdated];
        self.status.conditions.retain(|condition| kept.iter().any(|kept| kept.matches(condition)));
        self.status.conditions.shrink_to_fit();
    }

    /// Returns whether its bootstrap data comes from a KubeadmConfig.
    pub fn runs_kubeadm(&self) -> bool {
        self.runs_kubeadm
    }
}

impl Deref for OwnerMachine {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for OwnerMachine {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}

/// The form in which the API server gives an [`OwnerMachine`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredMachine {
    metadata: ObjectMeta,
    spec: StoredMachineSpec,
    status: MachineStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredMachineSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    bootstrap: StoredBootstrap,
    #[serde(flatten)]
    rest: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredBootstrap {
    config_ref: Reference,
    #[serde(flatten)]
    rest: Bootstrap,
}

impl From<StoredMachine> for OwnerMachine {
    fn from(stored: StoredMachine) -> Self {
        let StoredMachineSpec { provider_id, bootstrap, rest } = stored.spec;
        let spec = MachineSpec { bootstrap: bootstrap.rest, ..rest };
        Self {
            machine: Machine { metadata: stored.metadata, spec, status: stored.status },
            provider_id,
            runs_kubeadm: bootstrap.config_ref.kind == "KubeadmConfig",
        }
    }
}

/// Returns whether Cluster API's pause applies to `object`.
pub fn is_paused(object: &impl Object, cluster: Option<&Cluster>) -> bool {
    object.is_annotated(PAUSED_ANNOTATION) || cluster.is_some_and(|cluster| cluster.spec.paused)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_owner_has_all_that_the_view_has_and_its_own_facts() {
        let stored = json!({
            "metadata": {"namespace": "team", "name": "web-0"},
            "spec": {
                "clusterName": "web",
                "infrastructureRef": {"kind": "LibvirtMachine", "name": "web-0"},
                "bootstrap": {"configRef": {"kind": "KubeadmConfig", "name": "web-0"}, "dataSecretName": "data"},
                "version": "v1.34.3",
                "failureDomain": "a",
                "providerID": "libvirt://1",
                "minReadySeconds": 5,
            },
            "status": {"nodeRef": {"name": "web-0"}, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let owner: OwnerMachine = from_value(stored.clone()).unwrap();
        assert_eq!(owner.machine, from_value::<Machine>(stored).unwrap());
        assert_eq!(owner.spec.bootstrap.data_secret_name.as_deref(), Some("data"));
        assert_eq!(owner.provider_id.as_deref(), Some("libvirt://1"));
        assert!(owner.runs_kubeadm());
        assert_eq!(from_value::<OwnerMachine>(json!({"spec": {"bootstrap": {}}})).unwrap(), OwnerMachine::default());
    }
}
