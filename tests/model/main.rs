//! The real jobs, planner and scheduler, against models of the hosts and of the API server.

#![cfg(test)]

mod conformance;
mod host;
mod jobs;
mod simulation;

#[test]
fn the_model_host_behaves_as_libvirt_does() {
    conformance::check(&host::ModelHost::with_golden_image(), host::GOLDEN, capi_libvirt::model::Virtualization::Kvm);
}
