//! What a cloud's controller would do for a workload cluster, done from outside through that cluster's kubeconfig.
//!
//! `controller` says when a round is due, and `round` makes one: the `nodes`, the `services`, the kubelets'
//! `certificates` and the CSI `driver`. Each cluster's round has a task of its own, so one that hangs holds up no other.

mod certificates;
mod controller;
mod driver;
mod nodes;
mod round;
mod services;
mod workload;

pub(super) use controller::CloudController;
pub(super) use services::release_all as release_service_addresses;
