//! LibvirtMachine: observe, plan, take one step, report. `lifecycle` makes every decision.

mod addresses;
mod blueprint;
mod controller;
mod jobs;
mod memory;
mod notes;
mod steps;
mod watch;
mod work;

pub use controller::MachineController;
pub use memory::MachineMemory;
