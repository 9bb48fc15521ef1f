//! A LibvirtHost's status, with what it has gained for migration.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::schema;

/// A host's status lists at most this many CPU models.
pub const MOST_CPU_MODELS: usize = 256;

/// What the host was last seen to have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtHostStatus {
    // The status dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtHostStatus,
    /// The CPU that guests can have, under `spec.virtualization`.
    pub cpu: Option<HostCpuStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HostCpuStatus {
    /// libvirt's name for the model that is nearest to the host's CPU.
    pub model: String,
    /// A hash of the CPU's model and features. A `host-passthrough` guest moves live only between hosts with the same.
    pub fingerprint: String,
    /// The values that `spec.cpuModel` can have here.
    #[schemars(transform = schema::list(MOST_CPU_MODELS as u32))]
    pub usable_models: Vec<String>,
    /// The model of each machine that has another than a new one would get, by its UUID.
    pub other_guests: BTreeMap<String, String>,
}

impl Deref for LibvirtHostStatus {
    type Target = crate::api::LibvirtHostStatus;

    fn deref(&self) -> &Self::Target {
        &self.first
    }
}

impl DerefMut for LibvirtHostStatus {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.first
    }
}
