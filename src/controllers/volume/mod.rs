//! LibvirtVolume. `plan` lists what a volume needs, in order, from `attachment`, `moving`, `migration` and `files`.
//!
//! Each file and each attachment is written to the binding before it is made on a host. It leaves the binding only
//! after a job has seen it gone. So whatever is cut short, the binding names all that may exist.

mod attachment;
mod controller;
mod files;
mod job;
mod memory;
mod migration;
mod moving;
mod observed;
mod ownership;
mod plan;
mod runner;
mod status;
mod step;
mod watch;

pub use controller::VolumeController;
#[cfg(feature = "testing")]
pub use job::Task as VolumeTask;
pub(super) use migration::{awaited_at_the_end, awaited_at_the_start, pool_on_target};
pub(super) use moving::hosts_with_volumes_for;
pub use runner::VolumeJob;
