//! A Cluster API infrastructure provider for libvirt. `docs/architecture.md` has the map.
//!
//! Other programs may use [`api`], and the types of [`model`] that it names.

// The feature opens some private modules to the tests, so only with it is it known what is used outside.
#![cfg_attr(feature = "testing", warn(unreachable_pub))]

pub mod api;
mod cache;
mod cli;
mod command;
mod controllers;
mod csi;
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
