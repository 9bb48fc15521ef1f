//! A machine's next step and its status, from what was observed. This does no I/O, and has no clock of its own.
//!
//! Start with `phase/mod.rs`, which lists the phases in the order of a machine's life.

mod boot;
pub mod drain;
mod drift;
mod elsewhere;
mod job;
mod migration;
mod observed;
mod owners;
mod phase;
mod plan;
mod planner;
mod progress;
mod relocation;
mod remediation;
mod removal;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod whereabouts;

pub use elsewhere::{Elsewhere, OtherHost};
pub use job::Job;
pub use migration::{Migration, Migrations};
pub use observed::{AddressClaims, Conflict, HostPolicy, Observed};
pub use owners::Owners;
pub use plan::{Step, Wait};
pub use planner::plan;
pub use progress::{ConsoleSample, Outcome, Progress};
pub use removal::{Candidate, Removal, RemovalStep};
pub use status::status;
pub use task::Task;
