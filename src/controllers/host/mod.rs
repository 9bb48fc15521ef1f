//! LibvirtHost: keeps its session configured, reports it, and holds the object while it has work.

mod clearance;
mod config;
mod controller;
mod orphans;
mod silence;
mod status;

pub(super) use controller::HostController;
pub use silence::Silences;
#[cfg(test)]
pub(crate) use status::derive as derive_host_status;
