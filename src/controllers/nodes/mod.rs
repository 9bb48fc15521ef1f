//! Gives a provider ID to Nodes that registered without one, as they do where the kubelet cannot be told it, and
//! notes those that cannot serve their Machine.

mod controller;
mod kubeconfig;
mod trouble;

pub(super) use controller::{NodesController, Workload};
