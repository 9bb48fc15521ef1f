//! Whether two machines are on one network, so that they cannot have the same address.

use super::view::HostView;
use crate::api::HostNetwork;

/// A network of one host, by the name that machines use for it.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub host: &'a HostView,
    pub network: &'a str,
}

impl Segment<'_> {
    /// Returns false only for two networks that are known to be separate.
    ///
    /// No host can tell where its bridges lead. On two hosts they are taken to meet if they have the same VLAN, and
    /// the same name for machines or on the hosts.
    pub fn may_meet(self, other: Segment<'_>) -> bool {
        let is_same_host = self.host.name() == other.host.name();
        if !is_same_host && (self.is_local() || other.is_local()) {
            return false;
        }
        let (Some(one), Some(another)) = (self.definition(), other.definition()) else { return true };
        let is_same_attachment = one.bridge == another.bridge && one.network == another.network;
        one.vlan == another.vlan && (is_same_attachment || one.name == another.name)
    }

    fn definition(&self) -> Option<&HostNetwork> {
        self.host.host.spec.network(self.network)
    }

    fn is_local(&self) -> bool {
        self.host.summary().is_some_and(|summary| summary.local_networks.contains(self.network))
    }
}
