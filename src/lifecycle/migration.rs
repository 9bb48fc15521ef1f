//! What a machine knows of the LibvirtMigrations that move it.

use std::sync::Arc;

use crate::api::{Binding, MigrationStage};

/// The migration that has a machine to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Migration {
    pub name: String,
    pub uid: String,
    pub stage: MigrationStage,
    pub target: Arc<Binding>,
    pub is_cold: bool,
    /// One of its hosts does not answer.
    pub is_stuck: bool,
}

/// All that a machine's unfinished migrations mean for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Migrations {
    pub holder: Option<Migration>,
    /// These hosts have a copy of the VM that a migration is to remove.
    pub obsolete_on: Vec<String>,
    /// A migration has work that it can do now, which `clusterctl move` has to wait for.
    pub is_at_work: bool,
}
