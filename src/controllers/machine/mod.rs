//! LibvirtMachine: observe, plan, take one step, report. `lifecycle` makes every decision.

mod addresses;
mod blueprint;
mod conflicts;
mod controller;
mod hardware;
mod jobs;
mod memory;
mod migrations;
mod notes;
mod steps;
mod watch;
mod work;

pub use controller::MachineController;
pub(super) use hardware::{hardware, tuning_on};
pub use memory::MachineMemory;
