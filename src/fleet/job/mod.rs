//! The things done to one machine's VM, or to one LibvirtVolume. Each looks first, touches only what is ours, and may be repeated.

mod attach;
mod console;
mod copy;
mod create;
mod direct_io;
mod error;
mod files;
mod guest;
pub mod migrate;
mod ops;
mod power;
mod remove;
#[cfg(test)]
mod tests;
mod thick;
mod volumes;

pub use create::{Blueprint, DiskPlan};
pub use error::{JobError, JobResult};
pub use ops::{HostOps, VmOps};
pub use remove::{Eraser, IfMigrated};
pub use volumes::Belongings;
