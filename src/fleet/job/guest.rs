//! Asking what addresses a guest has.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::error::JobResult;
use super::ops::VmOps;
use crate::hypervisor::{AddressSource, HostError, Hypervisor, SeenAddress};
use crate::model::fill_in_missing_families;

/// The guest decides what its agent says, so the list of an interface is bounded.
const MAX_ADDRESSES: usize = 16;

impl VmOps<'_> {
    /// Returns whether any of these interfaces has an address, or `None` if no agent answers.
    pub fn agent_has_address(&self, macs: &[String]) -> Option<bool> {
        let seen = self.host.addresses(self.claimant.id.uuid, AddressSource::Agent).ok()?;
        Some(macs.iter().any(|mac| !node_addresses(&seen, mac, None).is_empty()))
    }

    /// Returns, for each MAC and family, the addresses from the first source that has any. One source's error hides no
    /// other.
    pub fn find_addresses(&self, macs: &[String], endpoint: Option<IpAddr>) -> JobResult<Vec<Vec<IpAddr>>> {
        let mut found: Vec<Vec<IpAddr>> = vec![Vec::new(); macs.len()];
        for source in [AddressSource::Agent, AddressSource::Lease, AddressSource::Arp] {
            if found.iter().all(|addresses| addresses.iter().any(IpAddr::is_ipv4)) {
                break;
            }
            let ask = |host: &dyn Hypervisor| HostError::or_default(host.addresses(self.claimant.id.uuid, source));
            let seen = self.read("looking for addresses", ask)?;
            for (mac, addresses) in macs.iter().zip(&mut found) {
                fill_in_missing_families(addresses, &node_addresses(&seen, mac, endpoint));
            }
        }
        Ok(found)
    }
}

/// Returns the addresses of the interface `mac` that are the Node's own.
fn node_addresses(seen: &[SeenAddress], mac: &str, endpoint: Option<IpAddr>) -> Vec<IpAddr> {
    let mut own: Vec<_> = seen
        .iter()
        .filter(|address| address.mac == mac && is_routable(address.ip) && Some(address.ip) != endpoint)
        .collect();
    // A /32 beside an ordinary address is a virtual IP: a Service's, or an endpoint's that we know only by name.
    if own.iter().any(|address| address.ip.is_ipv4() && address.prefix < 32) {
        own.retain(|address| address.ip.is_ipv6() || address.prefix != 32);
    }
    let sorted: BTreeSet<_> = own.iter().map(|address| address.ip).collect();
    sorted.into_iter().take(MAX_ADDRESSES).collect()
}

fn is_routable(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_loopback(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local() && !ip.is_loopback(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_own_addresses_are_reported() {
        let seen = [
            ("m", "192.0.2.5", 24),
            ("m", "192.0.2.10", 24),
            ("m", "192.0.2.77", 32),
            ("m", "fe80::1", 64),
            ("m", "2001:db8::5", 128),
            ("cni", "10.244.0.1", 24),
        ]
        .map(|(mac, ip, prefix)| SeenAddress { mac: mac.into(), ip: ip.parse().unwrap(), prefix });
        let found = node_addresses(&seen, "m", "192.0.2.10".parse().ok());
        assert_eq!(found, ["192.0.2.5", "2001:db8::5"].map(|ip| ip.parse::<IpAddr>().unwrap()));
    }
}
