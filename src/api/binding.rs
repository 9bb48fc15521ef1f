//! The record of a placement, written before anything is done on a host.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Addressing, Finding, schema};
use crate::model::{Architecture, Bytes, Firmware, Shape, VolumeRef};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// The LibvirtHost.
    #[schemars(transform = schema::object_name)]
    pub host: String,
    /// The domain's UUID.
    #[schemars(transform = schema::uuid)]
    pub uuid: Uuid,
    /// The instance type that was chosen.
    #[schemars(transform = schema::object_name)]
    pub instance_type: String,
    /// What the names stood for at placement, so that editing a host, type or image never changes or loses a machine.
    pub resolved: Option<Resolved>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    /// The UUID that libvirt reports for the host.
    #[serde(rename = "hostUUID")]
    #[schemars(transform = schema::uuid)]
    pub host_uuid: Uuid,
    /// The host's zone.
    #[schemars(transform = schema::zone)]
    pub zone: String,
    /// vCPUs.
    #[schemars(range(min = 1, max = 4096))]
    pub cpu: u64,
    /// Memory.
    #[schemars(transform = schema::memory)]
    pub memory: Bytes,
    /// The image that the root disk is cloned from.
    pub image: BoundImage,
    /// The root disk.
    pub root_disk: BoundDisk,
    /// The data disks.
    #[serde(default)]
    #[schemars(transform = schema::list(16))]
    pub data_disks: Vec<BoundDisk>,
    /// The network interfaces.
    #[serde(default)]
    #[schemars(transform = schema::list(8))]
    pub interfaces: Vec<BoundInterface>,
    /// The PCI devices, one entry for each unit.
    #[serde(default)]
    #[schemars(transform = schema::list(128))]
    pub devices: Vec<BoundDevice>,
}

impl Resolved {
    pub fn shape(&self) -> Shape {
        Shape { vcpus: self.cpu, memory: self.memory }
    }

    /// Returns the root disk, and then the data disks.
    pub fn disks(&self) -> impl Iterator<Item = &BoundDisk> {
        std::iter::once(&self.root_disk).chain(&self.data_disks)
    }

    /// Returns the full size of all of its disks.
    pub fn storage(&self) -> Bytes {
        self.disks().map(|disk| disk.size).sum()
    }

    /// Returns libvirt's names for the pools that hold its disks.
    pub fn pools(&self) -> BTreeSet<String> {
        self.disks().map(|disk| disk.pool.clone()).collect()
    }

    pub fn pci_addresses(&self) -> impl Iterator<Item = &String> {
        self.devices.iter().flat_map(|device| &device.pci_addresses)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundImage {
    /// libvirt's name for the pool.
    #[schemars(transform = schema::libvirt_name)]
    pub pool: String,
    /// The volume.
    #[schemars(transform = schema::libvirt_name)]
    pub volume: String,
    /// The guest's architecture.
    pub architecture: Architecture,
    /// The guest's firmware.
    pub firmware: Firmware,
}

impl BoundImage {
    pub fn volume_ref(&self) -> VolumeRef {
        VolumeRef { pool: self.pool.clone(), name: self.volume.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundDisk {
    /// The disk's name.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// libvirt's name for the pool.
    #[schemars(transform = schema::libvirt_name)]
    pub pool: String,
    /// The disk's full size.
    #[schemars(transform = schema::disk_size)]
    pub size: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundInterface {
    /// The interface's name in the guest.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// The Linux bridge.
    #[schemars(transform = schema::libvirt_name)]
    pub bridge: Option<String>,
    /// The libvirt network.
    #[schemars(transform = schema::libvirt_name)]
    pub network: Option<String>,
    /// The VLAN.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    #[serde(flatten)]
    pub addressing: Addressing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundDevice {
    /// The device's name on the LibvirtHost.
    #[schemars(transform = schema::alias)]
    pub name: String,
    /// The unit's PCI functions.
    #[schemars(transform = schema::list_of(8, schema::pci_address))]
    pub pci_addresses: Vec<String>,
}

/// The scheduler's decision about a machine that has no provider ID yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The room is reserved. Nothing is done on a host for any other binding.
    Granted(Arc<Binding>),
    /// The machine has to wait, for this cause.
    Refused(Arc<Finding>),
    /// The binding with this UUID is to be given up.
    Revoked(Uuid),
}
