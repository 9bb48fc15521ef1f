//! LibvirtCluster: the endpoint, the failure domains, and a summary of its machines' troubles.

mod controller;
mod endpoint;
mod probe;
mod summary;

pub(super) use controller::ClusterController;
pub(super) use probe::ProbeController;
