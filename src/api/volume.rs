//! LibvirtVolume: a disk that outlives the machines that it is attached to.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Condition, DEFAULT, Object, schema};
use crate::model::{Bytes, Key, Serial, VmId, VolumeRef};

/// The name under which Kubernetes knows the CSI driver.
pub const CSI_DRIVER: &str = "csi.libvirt.infrastructure.cluster.x-k8s.io";
/// A machine takes at most this many volumes.
pub const MOST_VOLUMES: usize = 64;

/// The reasons of a volume's `Ready` condition, beyond those of [`super::Reason`].
pub mod volume_reason {
    pub const STORAGE_UNAVAILABLE: &str = "StorageUnavailable";
    pub const WAITING_FOR_MACHINE: &str = "WaitingForMachine";
    pub const ATTACHING: &str = "Attaching";
    pub const DETACHING: &str = "Detaching";
    pub const GROWING: &str = "Growing";
    pub const COPYING: &str = "Copying";
    pub const MIGRATING: &str = "Migrating";
    pub const VOLUME_CONFLICT: &str = "VolumeConflict";
    pub const VOLUME_MISSING: &str = "VolumeMissing";
    pub const VOLUME_FAILED: &str = "VolumeFailed";

    /// Those of them that a healthy volume never has.
    pub const FAULTS: [&str; 4] = [STORAGE_UNAVAILABLE, VOLUME_CONFLICT, VOLUME_MISSING, VOLUME_FAILED];
}

/// The disk, and the machine that is to have it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtVolume", namespaced)]
#[kube(status = "LibvirtVolumeStatus", derive = "PartialEq")]
#[kube(doc = "A disk that is attached to one machine at most, and outlives it.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"))]
#[kube(printcolumn(name = "Size", type_ = "string", json_path = ".status.size"))]
#[kube(printcolumn(name = "Host", type_ = "string", json_path = ".status.host"))]
#[kube(printcolumn(name = "Attached-To", type_ = "string", json_path = ".status.attachedTo"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtVolumeSpec {
    /// The Cluster that it belongs to. This can change only while the volume is detached.
    #[schemars(transform = schema::alias)]
    pub cluster_name: String,
    /// Such as `10Gi`. It can grow, and cannot shrink below what has been granted.
    #[schemars(transform = schema::disk_size)]
    pub size: Bytes,
    /// The pool, as the LibvirtHost names it. Default: `default`.
    #[schemars(transform = schema::alias)]
    pub storage_pool: Option<String>,
    /// The zone that it stays in. Default: it follows its machine to any zone.
    #[schemars(transform = schema::zone)]
    pub zone: Option<String>,
    /// The LibvirtMachine of that cluster to attach it to. Omitted: it is detached.
    #[schemars(transform = schema::object_name)]
    pub machine: Option<String>,
    /// `Delete`, the default, deletes it with its Cluster. With `Retain` it stays until it is deleted itself.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Where the data is. Only the controller may write it.
    pub binding: Option<VolumeBinding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

/// Every file and every attachment is written here before it is made, and stays here until it is known to be gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VolumeBinding {
    /// The serial and the file's name follow from this.
    #[schemars(transform = schema::uuid)]
    pub uuid: Uuid,
    /// The room that has been granted.
    #[schemars(transform = schema::disk_size)]
    pub size: Bytes,
    /// The disk's real size, once it has been made. It is never made a second time.
    #[schemars(transform = schema::disk_size)]
    pub created_size: Option<Bytes>,
    /// The copy that has the data.
    pub location: VolumeLocation,
    /// A copy that is being made.
    pub incoming: Option<VolumeLocation>,
    /// Copies that are out of date, and have yet to be removed.
    #[serde(default)]
    #[schemars(transform = schema::list(64))]
    pub obsolete: Vec<VolumeLocation>,
    /// The only VM that may have it.
    pub attachment: Option<VolumeAttachment>,
    /// VMs on Lost hosts, from which it is detached when they answer again.
    #[serde(default)]
    #[schemars(transform = schema::list(64))]
    pub abandoned: Vec<VolumeAttachment>,
    /// The UID of the LibvirtMigration that takes it along.
    #[schemars(length(max = 64))]
    pub migration: Option<String>,
    /// The MachineDeployment of its last machine, whose replacements prefer its host.
    #[schemars(length(max = 253))]
    pub last_group: Option<String>,
    /// Whether any machine has had it before the present one.
    #[serde(default)]
    pub was_attached: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VolumeLocation {
    /// The LibvirtHost.
    #[schemars(transform = schema::object_name)]
    pub host: String,
    /// The UUID that libvirt reports for the host.
    #[serde(rename = "hostUUID")]
    #[schemars(transform = schema::uuid)]
    pub host_uuid: Uuid,
    /// libvirt's name for the pool.
    #[schemars(transform = schema::libvirt_name)]
    pub pool: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VolumeAttachment {
    /// The LibvirtMachine.
    #[schemars(transform = schema::object_name)]
    pub machine: String,
    /// Its domain's UUID.
    #[schemars(transform = schema::uuid)]
    pub uuid: Uuid,
    /// The LibvirtHost.
    #[schemars(transform = schema::object_name)]
    pub host: String,
    /// The UUID that libvirt reports for the host.
    #[serde(rename = "hostUUID")]
    #[schemars(transform = schema::uuid)]
    pub host_uuid: Uuid,
}

/// What the volume is now. All of it can be rebuilt from the spec and from libvirt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtVolumeStatus {
    /// The LibvirtHost that holds it. On a shared pool, that is the one through which it was last used.
    pub host: Option<String>,
    /// That host's zone.
    pub zone: Option<String>,
    /// The disk's size, once it has been made.
    pub size: Option<Bytes>,
    /// The LibvirtMachine that has it. This is set once the attachment is whole, and stays until it is gone.
    pub attached_to: Option<String>,
    /// The guest finds the disk as `/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_<serial>`.
    pub serial: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

impl LibvirtVolumeSpec {
    pub fn new(cluster_name: impl Into<String>, size: Bytes) -> Self {
        Self { cluster_name: cluster_name.into(), size, ..Self::default() }
    }

    pub fn pool(&self) -> &str {
        self.storage_pool.as_deref().unwrap_or(DEFAULT)
    }
}

impl LibvirtVolume {
    pub fn cluster(&self) -> Key {
        self.key().sibling(&self.spec.cluster_name)
    }

    #[doc(hidden)]
    pub fn serial(&self) -> Option<Serial> {
        Some(Serial::of(self.spec.binding.as_ref()?.uuid, &self.key()))
    }

    pub fn attachment(&self) -> Option<&VolumeAttachment> {
        self.spec.binding.as_ref()?.attachment.as_ref()
    }

    /// Returns the VMs on Lost hosts that it has yet to be detached from.
    pub fn abandoned_vms(&self) -> Vec<VmId> {
        let abandoned = self.spec.binding.iter().flat_map(|binding| &binding.abandoned);
        abandoned.map(|attachment| attachment.vm(&self.key().namespace)).collect()
    }
}

impl VolumeBinding {
    /// Returns every place that may have a file of the volume.
    pub fn locations(&self) -> impl Iterator<Item = &VolumeLocation> {
        std::iter::once(&self.location).chain(&self.incoming).chain(&self.obsolete)
    }

    /// Returns the name of every LibvirtHost that the binding mentions.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        let with_vm = self.attachment.iter().chain(&self.abandoned).map(|attachment| &attachment.host);
        self.locations().map(|location| &location.host).chain(with_vm)
    }
}

#[doc(hidden)]
impl VolumeLocation {
    pub fn file(&self, serial: &Serial) -> VolumeRef {
        VolumeRef { pool: self.pool.clone(), name: serial.file_name() }
    }
}

impl VolumeAttachment {
    pub fn vm(&self, namespace: &str) -> VmId {
        VmId { uuid: self.uuid, machine: Key::new(namespace, &self.machine) }
    }
}
