//! A Cluster API infrastructure provider for libvirt. `docs/architecture.md` has the map.

// The model host is shared with `tests/`, and names the crate as they do.
#[cfg(test)]
extern crate self as capi_libvirt;

pub mod api;
pub mod cache;
pub mod cli;
pub mod controllers;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod guest;
pub mod hypervisor;
pub mod lifecycle;
pub mod manager;
pub mod model;
pub mod placement;
pub mod process;
