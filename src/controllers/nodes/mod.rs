//! Gives a provider ID to Nodes that registered without one, as they do where the kubelet cannot be told it, and
//! notes those that cannot serve their Machine. It also drains a Node for a cold migration.

mod controller;
mod cordon;
mod kubeconfig;
mod trouble;

pub(super) use controller::{NodesController, Workload};
pub(super) use cordon::{Return, drain, uncordon};
pub(super) use kubeconfig::{Access, access};
