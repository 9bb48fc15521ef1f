//! A Cluster API infrastructure provider for libvirt. `docs/architecture.md` has the map.
//!
//! Other programs may use [`api`], and the types of [`model`] that it names.

pub mod api;
mod cache;
mod cli;
mod command;
mod controllers;
mod fleet;
#[cfg(test)]
mod fuzz;
mod guest;
mod hypervisor;
mod lifecycle;
mod manager;
pub mod model;
mod placement;
mod process;
mod safeguard;
#[cfg(feature = "testing")]
pub mod testing;

#[doc(hidden)]
pub use command::main;
