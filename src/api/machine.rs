//! LibvirtMachine: Cluster API's InfraMachine.

use std::sync::LazyLock;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressing, Binding, Condition, DEFAULT, Initialization, LabelSelector, Object, schema};
use crate::model::Bytes;

/// This annotation holds the UID of the object that last claimed the domain. An object with another UID is a copy,
/// made by a move or a restore, and may adopt the domain once.
pub const ADOPTED_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/adopted-by";

/// This annotation holds the UID that the machine first had. A move or a restore keeps it, and its VM has it too.
pub const ORIGIN_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/origin";

/// This annotation records that an administrator has migrated or copied the VM to another host, as `away` or `gone`.
pub const MIGRATED_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/migrated";

/// What [`MIGRATED_ANNOTATION`] says of a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migrated {
    /// It may run on another host.
    Away,
    /// It runs nowhere, so what is left of it may be removed.
    Gone,
}

impl Migrated {
    /// Reads an object's annotation. Any value but `gone` is taken the safe way.
    pub fn of(object: &impl Object) -> Option<Self> {
        let value = object.meta().annotations.as_ref()?.get(MIGRATED_ANNOTATION)?;
        Some(if value == Self::Gone.as_str() { Self::Gone } else { Self::Away })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Away => "away",
            Self::Gone => "gone",
        }
    }
}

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
pub struct LibvirtMachineSpec {
    /// The name of a LibvirtInstanceType.
    #[schemars(transform = schema::object_name)]
    pub instance_type: String,
    /// Instance types to try, in order, when `instanceType` does not fit.
    #[serde(default)]
    #[schemars(transform = schema::list_of(8, schema::object_name))]
    pub instance_type_preference: Vec<String>,
    /// The name of a LibvirtImage.
    #[schemars(transform = schema::object_name)]
    pub image: String,
    /// The disk cloned from the image.
    #[serde(default)]
    pub root_disk: RootDisk,
    /// Empty disks, which the guest sees as `/dev/disk/by-id/virtio-<name>`.
    #[serde(default)]
    #[schemars(transform = schema::keyed(16, "name"))]
    pub data_disks: Vec<DataDisk>,
    /// Network interfaces. Default: `eth0` on the network `default`.
    #[serde(default)]
    #[schemars(transform = schema::keyed(8, "name"))]
    pub interfaces: Vec<Interface>,
    /// Which hosts the machine may go on.
    #[serde(default)]
    pub placement: Placement,
    /// `Enabled` gives the guest an emulated TPM 2.0. Default: `Disabled`.
    pub tpm: Option<Tpm>,
    /// `Repair` (the default) starts a domain that has stopped, and restores its size and autostart; `Report` only tells.
    pub drift_policy: Option<DriftPolicy>,
    /// Where the machine is placed. The controller writes it.
    pub binding: Option<Binding>,
    /// `libvirt://<domain uuid>`. The controller writes it, before the guest first runs.
    #[serde(rename = "providerID")]
    #[schemars(transform = schema::text(512, "^libvirt://.+$"))]
    pub provider_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RootDisk {
    /// Default: `20Gi`, or the image's size if that is larger.
    #[schemars(transform = schema::disk_size)]
    pub size: Option<Bytes>,
    /// The pool, as the LibvirtHost names it. Default: `default`.
    #[schemars(transform = schema::alias)]
    pub storage_pool: Option<String>,
    /// `Linked` (the default) is an overlay on the image; `Full` is a copy of it.
    pub clone: Option<CloneMode>,
}

impl RootDisk {
    pub fn pool(&self) -> &str {
        self.storage_pool.as_deref().unwrap_or(DEFAULT)
    }

    /// Returns the disk's size, given the size of its image.
    pub fn size_for(&self, image: Bytes) -> Bytes {
        self.size.unwrap_or(image.max(Bytes::gib(20))).rounded_up_to_mib()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataDisk {
    /// The disk's serial number, at most 20 characters.
    #[schemars(transform = schema::text(20, "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Such as `10Gi`.
    #[schemars(transform = schema::disk_size)]
    pub size: Bytes,
    /// The pool, as the LibvirtHost names it. Default: `default`.
    #[schemars(transform = schema::alias)]
    pub storage_pool: Option<String>,
}

impl DataDisk {
    pub fn pool(&self) -> &str {
        self.storage_pool.as_deref().unwrap_or(DEFAULT)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// The interface's name in the guest.
    #[schemars(transform = schema::text(15, "^[a-z][-a-z0-9]*$"))]
    #[schemars(transform = schema::rule("self != 'lo'", "lo is the loopback interface"))]
    pub name: String,
    /// The network, as the LibvirtHost names it. Default: `default`.
    #[schemars(transform = schema::alias)]
    pub network: Option<String>,
    #[serde(flatten)]
    pub addressing: Addressing,
}

impl Interface {
    pub fn network(&self) -> &str {
        self.network.as_deref().unwrap_or(DEFAULT)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// Only hosts with these labels.
    pub host_selector: Option<LabelSelector>,
    /// Keeps the machines of one control plane or MachineDeployment on different hosts: `Preferred` (the default), `Required` or `None`.
    pub anti_affinity: Option<AntiAffinity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AntiAffinity {
    #[default]
    Preferred,
    Required,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum CloneMode {
    #[default]
    Linked,
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Tpm {
    #[default]
    Disabled,
    Enabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    #[default]
    Repair,
    Report,
}

impl LibvirtMachineSpec {
    /// Returns the instance type, and then its fallbacks.
    pub fn instance_types(&self) -> impl Iterator<Item = &String> {
        let fallbacks = self.instance_type_preference.iter().filter(|name| **name != self.instance_type);
        std::iter::once(&self.instance_type).chain(fallbacks)
    }

    /// Returns the spec without what the controller writes.
    pub fn as_templated(&self) -> Self {
        Self { binding: None, provider_id: None, ..self.clone() }
    }

    /// Returns the interfaces. Without any in the spec, that is `eth0` on the network `default`.
    pub fn interfaces(&self) -> &[Interface] {
        static FALLBACK: LazyLock<[Interface; 1]> =
            LazyLock::new(|| [Interface { name: "eth0".into(), ..Interface::default() }]);
        if self.interfaces.is_empty() { &*FALLBACK } else { &self.interfaces }
    }

    /// Returns the network of the first interface, on which a control plane holds its endpoint.
    pub fn endpoint_network(&self) -> &str {
        self.interfaces.first().map_or(DEFAULT, Interface::network)
    }
}

/// What Cluster API reads. All of it can be rebuilt from the spec and from libvirt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtMachineStatus {
    /// Whether the first provisioning is done.
    pub initialization: Option<Initialization>,
    /// The host name, and the addresses of the machine's own interfaces.
    #[schemars(transform = schema::list(256))]
    pub addresses: Vec<MachineAddress>,
    /// The zone that the machine was placed in.
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineAddress {
    /// `Hostname` or `InternalIP`.
    #[serde(rename = "type")]
    pub kind: AddressKind,
    /// The name or the address.
    #[schemars(length(min = 1, max = 256))]
    pub address: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AddressKind {
    #[default]
    Hostname,
    InternalIP,
}
