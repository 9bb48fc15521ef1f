//! What the manager has decided about a migration. It is a stored format, and an annotation since a status can be lost.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Binding, FOR_FOLLOWING, LibvirtMigration, MADE_FOR_LABEL, MigrationPhase, Object};
use crate::model::VmId;

pub const RECORD_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/record";

/// Each stage is written before anything of it is done on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MigrationStage {
    #[default]
    Pending,
    /// The target is being made ready. The VM itself is untouched.
    Preparing,
    /// The VM may be on either host, and only they can tell.
    Copying,
    /// The VM is on the target, and the machine's binding has yet to say so.
    Arrived,
    CleaningSource,
    /// The VM has stayed on the source.
    CleaningTarget,
    Succeeded,
    Failed,
}

/// The two bindings between which a machine moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationRoute {
    pub from: Binding,
    pub to: Binding,
    /// The root disk on the target is an overlay on the image in `to`. Otherwise it stands alone.
    pub uses_image: bool,
    /// The domain was set to start with its host.
    pub autostart: bool,
    /// The storage that both hosts have. No file in it is copied, and none is removed.
    #[serde(default)]
    pub shared_pools: Vec<SharedPool>,
}

/// libvirt's names for one shared pool on the two hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedPool {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MigrationRecord {
    pub stage: MigrationStage,
    /// There is none until a target has been chosen.
    pub route: Option<MigrationRoute>,
    /// It has reached [`MigrationStage::Copying`], so a domain on the target is of its making.
    pub has_copied: bool,
    /// The path of the guest's UEFI variables, which a failed migration leaves on its target.
    pub uefi_variables: Option<String>,
    /// Why it failed, or what it had to leave.
    pub cause: Option<String>,
    pub downtime_ms: Option<u64>,
    /// A manager that ran in this very VM gave up the Lease then.
    pub yielded_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl MigrationStage {
    /// Returns whether the migration has the machine to itself.
    pub fn holds_machine(self) -> bool {
        matches!(self, Self::Preparing | Self::Copying | Self::Arrived)
    }

    /// Returns whether it is known on which host the machine stays. The other may have yet to be cleaned.
    pub fn is_decided(self) -> bool {
        self != Self::Pending && !self.holds_machine()
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl MigrationRecord {
    pub fn phase(&self) -> MigrationPhase {
        match self.stage {
            MigrationStage::Pending => MigrationPhase::Pending,
            MigrationStage::Preparing => MigrationPhase::Preparing,
            MigrationStage::CleaningTarget if !self.has_copied => MigrationPhase::Preparing,
            MigrationStage::Copying
            | MigrationStage::Arrived
            | MigrationStage::CleaningSource
            | MigrationStage::CleaningTarget => MigrationPhase::Copying,
            MigrationStage::Succeeded => MigrationPhase::Succeeded,
            MigrationStage::Failed => MigrationPhase::Failed,
        }
    }

    /// Returns the route while the migration has work on its hosts.
    pub fn open_route(&self) -> Option<&MigrationRoute> {
        self.route.as_ref().filter(|_| !self.stage.is_finished())
    }

    /// Returns the binding whose copy of the VM is to be removed, once that is decided.
    pub fn obsolete(&self) -> Option<&Binding> {
        let route = self.route.as_ref()?;
        match self.stage {
            MigrationStage::CleaningSource => Some(&route.from),
            MigrationStage::CleaningTarget => Some(&route.to),
            _ => None,
        }
    }
}

impl MigrationRoute {
    pub fn touches(&self, host: &str) -> bool {
        self.from.host == host || self.to.host == host
    }

    /// Returns libvirt's names for the shared pools on one of the two hosts.
    pub fn shared_pools_on(&self, host: &str) -> BTreeSet<String> {
        let name = |pool: &SharedPool| if host == self.from.host { pool.from.clone() } else { pool.to.clone() };
        self.shared_pools.iter().map(name).collect()
    }
}

#[doc(hidden)]
impl LibvirtMigration {
    /// A record that cannot be read counts as a failure, since nothing can safely be done on its word.
    pub fn record(&self) -> MigrationRecord {
        let Some(text) = self.annotations().get(RECORD_ANNOTATION) else { return MigrationRecord::default() };
        serde_json::from_str(text).unwrap_or_else(|error| MigrationRecord {
            stage: MigrationStage::Failed,
            cause: Some(format!("its annotation {RECORD_ANNOTATION} cannot be read: {error}")),
            ..MigrationRecord::default()
        })
    }

    pub fn is_following(&self) -> bool {
        self.label(MADE_FOR_LABEL) == Some(FOR_FOLLOWING)
    }

    pub fn vm(&self, route: &MigrationRoute) -> VmId {
        VmId { uuid: route.from.uuid, machine: self.spec.machine() }
    }
}
