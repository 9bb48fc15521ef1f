//! A host in memory, for unit tests, fault injection and the benchmark. A release does not contain it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "only tests run this")]

pub mod conformance;
mod connector;
mod host;
mod migration;

pub use connector::{CallFault, FakeConnector};
pub use host::*;
pub use migration::Cut;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Virtualization;

    #[test]
    fn the_fake_host_behaves_as_libvirt_does() {
        conformance::check(&FakeHost::with_golden_image(), GOLDEN, Virtualization::Kvm);
    }
}
