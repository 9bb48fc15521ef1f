//! The addresses of a machine's interfaces.

use std::net::IpAddr;

/// A static address, with the name that machines use for its network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkAddress {
    pub network: String,
    pub ip: IpAddr,
}

/// Takes from `other` the addresses of each family that `addresses` has none of. IPv4 comes first in the result.
///
/// Each family comes in its own time and from its own source.
pub fn fill_in_missing_families(addresses: &mut Vec<IpAddr>, other: &[IpAddr]) {
    let is_missing = |ip: &&IpAddr| addresses.iter().all(|known| known.is_ipv4() != ip.is_ipv4());
    let missing: Vec<IpAddr> = other.iter().filter(is_missing).copied().collect();
    addresses.extend(missing);
    addresses.sort();
}
