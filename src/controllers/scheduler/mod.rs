//! The one task that runs the scheduler, and the handle through which the controllers reach it.

mod facts;
mod handle;
mod task;

pub use handle::SchedulerHandle;
pub use task::SchedulerTask;
