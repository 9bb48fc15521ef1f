//! libvirt behind the `Hypervisor` trait.
//!
//! A call takes one `connection` from the `connection_pool`, and `calls` makes it there through libvirt's `client`.
//! The client talks only to a `tunnel` of ours, which reaches the host by `ssh`, `tls` or a plain socket (`dial`).

mod calls;
mod client;
mod connection;
mod connection_pool;
mod connector;
mod departure;
mod descriptors;
mod dial;
mod domains;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod gnutls;
mod hotplug;
mod listener;
mod migrate;
#[allow(unsafe_code)]
mod migrate_ffi;
mod pacing;
mod power;
mod problem;
mod relay_ports;
#[allow(unsafe_code)]
mod sparse;
mod ssh;
mod tls;
mod tunnel;
mod variables;

pub use connector::Libvirt;
pub use ffi::exit_at_once;
