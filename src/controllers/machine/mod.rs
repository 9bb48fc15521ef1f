//! LibvirtMachine: observe, plan, take one step, report. `lifecycle` makes every decision.

mod addresses;
mod blueprint;
mod conflicts;
mod controller;
mod jobs;
mod memory;
mod migrations;
mod notes;
mod steps;
mod watch;
mod work;

pub(super) use blueprint::hardware;
pub use controller::MachineController;
pub use memory::MachineMemory;
