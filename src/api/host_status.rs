//! What a LibvirtHost reports. It is enough to try a placement without reaching the host.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Condition, schema};
use crate::model::{Architecture, Bytes};

/// A host's status lists at most this many orphans.
pub const MOST_ORPHANS: usize = 512;

/// Quantities by name: `cpu`, `memory`, `storage/<pool>`, `devices/<name>`.
pub type Amounts = BTreeMap<String, String>;

/// What the host was last seen to have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtHostStatus {
    /// The UUID that libvirt reports for the host.
    #[serde(rename = "hostUUID")]
    pub host_uuid: Option<Uuid>,
    /// The version of libvirt on the host.
    pub libvirt_version: Option<String>,
    /// The architectures that it can run under `spec.virtualization`.
    #[schemars(transform = schema::list(8))]
    pub architectures: Vec<Architecture>,
    /// What the host itself reports, as `cpu`, `memory`, `storage/<pool>` and, if it has any, `hugepages`.
    pub capacity: Amounts,
    /// (capacity − reserved) × overcommit, as `cpu`, `memory`, `storage/<pool>` and `devices/<name>`.
    pub allocatable: Amounts,
    /// What machines take, with every other domain that runs or is set to autostart.
    pub allocated: Amounts,
    /// How many more machines of each instance type fit, by vCPUs, memory and devices.
    #[schemars(transform = schema::keyed(1024, "instanceType"))]
    pub available: Vec<Room>,
    /// Each of the spec's pools.
    #[schemars(transform = schema::keyed(16, "name"))]
    pub storage_pools: Vec<PartStatus>,
    /// Each of the spec's networks. libvirt cannot say whether a plain bridge exists.
    #[schemars(transform = schema::keyed(32, "name"))]
    pub networks: Vec<PartStatus>,
    /// This management cluster's VMs that no machine claims. Only `capi-libvirt orphans --delete` removes them.
    #[schemars(transform = schema::keyed(MOST_ORPHANS as u32, "uuid"))]
    pub orphans: Vec<Orphan>,
    /// VMs that are another management cluster's, though nothing on the host says so.
    #[schemars(transform = schema::list(MOST_ORPHANS as u32))]
    pub handed_over: Vec<Uuid>,
    /// How many machines are bound to the host.
    pub machines: i64,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    /// The instance type's name.
    pub instance_type: String,
    /// How many more fit.
    pub count: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    /// Its name in the spec.
    pub name: String,
    /// `Active`, or why it cannot be used.
    pub state: PartState,
    /// A pool's free space, rounded down by up to an eighth so that it seldom changes.
    pub free: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PartState {
    #[default]
    Active,
    Full,
    Inactive,
    Missing,
    Shared,
    Unsupported,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    /// The VM's UUID, which also begins its volumes' names after `capi-`.
    pub uuid: Uuid,
    /// The domain's name. Without one, only volumes are left.
    pub domain: Option<String>,
    /// The LibvirtMachine that the domain was made for.
    pub machine: Option<String>,
    /// Whether the domain runs or is paused.
    #[serde(default)]
    pub running: bool,
}
