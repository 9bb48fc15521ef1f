//! LibvirtMigration. Each stage of its record has a file: `pending`, `preparing`, `copying`, `cleaning` and `finished`.
//!
//! `evacuation` and `following` are the two controllers that make migrations.

mod attempts;
mod cleaning;
mod controller;
mod copying;
mod evacuation;
mod finished;
mod following;
mod jobs;
mod memory;
mod objection;
mod pass;
mod pending;
mod preparing;
mod request;
mod watch;

pub use controller::MigrationController;
pub use evacuation::EvacuationController;
pub(super) use evacuation::obstacle as evacuation_obstacle;
pub use following::FollowingController;
pub use jobs::{MigrationJob, Party};
pub use memory::MigrationMemory;
#[cfg(feature = "testing")]
pub use memory::Task as MigrationTask;
