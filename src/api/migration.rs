//! LibvirtMigration: one move of one machine to another host.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, schema};
use crate::model::Key;

/// A machine has this condition only while a migration holds it.
pub const MIGRATING: &str = "Migrating";
/// The reason of that condition once the VM is on the target. Only then can the machine's binding change.
pub const ARRIVED: &str = "Arrived";
/// A machine that is ready to be moved has this annotation, with the UID of its LibvirtMigration.
pub const MIGRATION_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/migration";
/// A migration that no person asked for has this label, with one of the values below. It is removed after a day.
pub const MADE_FOR_LABEL: &str = "libvirt.infrastructure.cluster.x-k8s.io/made-for";
pub const FOR_EVACUATION: &str = "evacuation";
pub const FOR_ROLL: &str = "roll";
/// Such a migration copies nothing. It follows a VM that an administrator has migrated.
pub const FOR_FOLLOWING: &str = "following";

/// What to move. It cannot be changed, and deleting an unfinished migration aborts it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtMigration")]
#[kube(status = "LibvirtMigrationStatus", derive = "PartialEq")]
#[kube(doc = "One move of a machine to another host of its zone.")]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".spec.machine.namespace"))]
#[kube(printcolumn(name = "Machine", type_ = "string", json_path = ".spec.machine.name"))]
#[kube(printcolumn(name = "From", type_ = "string", json_path = ".status.from"))]
#[kube(printcolumn(name = "To", type_ = "string", json_path = ".status.to"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Progress", type_ = "string", json_path = ".status.progress"))]
#[kube(printcolumn(name = "Downtime", type_ = "string", json_path = ".status.downtime", priority = 1))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtMigrationSpec {
    /// The LibvirtMachine.
    pub machine: MachineRef,
    /// The LibvirtHost to move it to. Default: the scheduler picks one.
    #[schemars(transform = schema::object_name)]
    pub host: Option<String>,
    /// `Live`, the default, keeps the guest running. `Cold` drains its Node, shuts it down, copies it and starts it.
    pub method: Option<MigrationMethod>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineRef {
    /// Its namespace.
    #[schemars(transform = schema::alias)]
    pub namespace: String,
    /// Its name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MigrationMethod {
    #[default]
    Live,
    Cold,
}

impl LibvirtMigrationSpec {
    pub fn new(machine: Key, host: Option<String>, method: MigrationMethod) -> Self {
        let Key { namespace, name } = machine;
        Self { machine: MachineRef { namespace, name }, host, method: Some(method) }
    }

    pub fn machine(&self) -> Key {
        Key::new(&self.machine.namespace, &self.machine.name)
    }

    pub fn method(&self) -> MigrationMethod {
        self.method.unwrap_or_default()
    }

    pub fn is_cold(&self) -> bool {
        self.method() == MigrationMethod::Cold
    }
}

/// How far the migration has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtMigrationStatus {
    /// `Failed` means that the machine is where it was, and that the target is clean.
    pub phase: Option<MigrationPhase>,
    /// The LibvirtHost that the machine leaves.
    pub from: Option<String>,
    /// The LibvirtHost that it goes to.
    pub to: Option<String>,
    /// How much has been copied, such as `40%`.
    pub progress: Option<String>,
    /// For how long a live migration paused the guest, such as `180ms`.
    pub downtime: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` is True once it has succeeded, and until then names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MigrationPhase {
    Pending,
    Preparing,
    Copying,
    Succeeded,
    Failed,
}

impl MigrationPhase {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Preparing, Self::Copying, Self::Succeeded, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Preparing => "Preparing",
            Self::Copying => "Copying",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
        }
    }
}
