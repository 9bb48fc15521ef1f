//! LibvirtTombstone: a VM that may still exist, though its machine has let go of it.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Condition, LibvirtMachine, MIGRATED_ANNOTATION, Object, schema};
use crate::model::{Claimant, Key, VmId};
use crate::safeguard::Safeguard;

/// The names of the VM's data disks, with commas between them. They tell its disks from copies that are named alike.
pub const DATA_DISKS_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/data-disks";

/// What to remove. The controller writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtTombstone")]
#[kube(status = "LibvirtTombstoneStatus", derive = "PartialEq")]
#[kube(doc = "A VM to remove when its host answers. It holds the VM's address claims until then.")]
#[kube(printcolumn(name = "Host", type_ = "string", json_path = ".spec.host"))]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".spec.machineNamespace"))]
#[kube(printcolumn(name = "Machine", type_ = "string", json_path = ".spec.machineName"))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtTombstoneSpec {
    /// The LibvirtHost.
    #[schemars(transform = schema::object_name)]
    pub host: String,
    /// The UUID that libvirt reports for the host.
    #[serde(rename = "hostUUID")]
    #[schemars(transform = schema::uuid)]
    pub host_uuid: Uuid,
    /// The domain's UUID.
    #[schemars(transform = schema::uuid)]
    pub uuid: Uuid,
    /// The namespace of the LibvirtMachine.
    #[schemars(transform = schema::alias)]
    pub machine_namespace: String,
    /// The name of the LibvirtMachine.
    #[schemars(transform = schema::object_name)]
    pub machine_name: String,
    /// The libvirt pools that may hold its volumes.
    #[schemars(transform = schema::list_of(17, schema::libvirt_name))]
    pub pools: Vec<String>,
    /// The machine came by a move or a restore, so the domain may still carry another management cluster's stamp.
    #[serde(default)]
    pub may_adopt: bool,
}

impl LibvirtTombstone {
    /// Makes the tombstone of a machine's VM, unless the machine has no binding that was resolved.
    pub fn of(machine: &LibvirtMachine) -> Option<Self> {
        let spec = LibvirtTombstoneSpec::of(machine)?;
        let mut tombstone = Self::new(&spec.vm().tag(), spec);
        let annotations = tombstone.metadata.annotations.get_or_insert_default();
        let data_disks: Vec<_> = machine.spec.data_disks.iter().map(|disk| &*disk.name).collect();
        if !data_disks.is_empty() {
            annotations.insert(DATA_DISKS_ANNOTATION.to_owned(), data_disks.join(","));
        }
        if let Some(migrated) = machine.migrated() {
            annotations.insert(MIGRATED_ANNOTATION.to_owned(), migrated.as_str().to_owned());
        }
        Some(tombstone)
    }

    /// Returns the names of the VM's data disks. A tombstone of the first release names none.
    pub fn data_disks(&self) -> Vec<String> {
        match self.annotations().get(DATA_DISKS_ANNOTATION) {
            Some(names) => names.split(',').map(str::to_owned).collect(),
            None => Vec::new(),
        }
    }
}

impl LibvirtTombstoneSpec {
    pub fn of(machine: &LibvirtMachine) -> Option<Self> {
        let binding = machine.spec.binding.as_ref()?;
        let resolved = binding.resolved.as_ref()?;
        let Key { namespace, name } = machine.key();
        Some(Self {
            host: binding.host.clone(),
            host_uuid: resolved.host_uuid,
            uuid: binding.uuid,
            machine_namespace: namespace,
            machine_name: name,
            pools: resolved.pools().into_iter().collect(),
            may_adopt: !machine.has_adopted() && Safeguard::TombstoneMayAdopt.is_on(),
        })
    }

    /// Returns the identity under which the VM is removed.
    pub fn claim(&self, management_cluster: &str) -> Claimant {
        Claimant { id: self.vm(), management_cluster: management_cluster.to_owned(), may_adopt: self.may_adopt }
    }

    pub fn vm(&self) -> VmId {
        VmId { uuid: self.uuid, machine: Key::new(&self.machine_namespace, &self.machine_name) }
    }
}

/// What the removal waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtTombstoneStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}
