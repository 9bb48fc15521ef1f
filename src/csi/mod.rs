//! The CSI driver. Its `controller` half runs in the management cluster, and only writes LibvirtVolumes. Its `node`
//! half runs in each guest, and needs no credential at all.

// tonic's Status is large, and every function here returns one.
#![allow(clippy::result_large_err)]

mod capability;
mod controller;
mod identity;
mod node;
mod server;
mod volume_id;

pub(crate) use controller::serve as serve_controller;
pub(crate) use node::{NodeOptions, serve as serve_node};
pub(crate) use server::Endpoint;
