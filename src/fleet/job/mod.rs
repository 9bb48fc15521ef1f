//! The things done to one machine's VM. Each looks first, touches only what is ours, and may be repeated.

mod console;
mod create;
mod error;
mod guest;
pub mod migrate;
mod ops;
mod power;
mod remove;
#[cfg(test)]
mod tests;
mod volumes;

pub use create::{Blueprint, DiskPlan};
pub use error::{JobError, JobResult};
pub use ops::VmOps;
pub use remove::{Eraser, IfMigrated};
pub use volumes::Belongings;
