//! An interface's addresses, of which each family comes in its own time and from its own source.

use std::net::IpAddr;

/// Takes from `other` the addresses of each family that `addresses` has none of. IPv4 comes first in the result.
pub fn fill_in_missing_families(addresses: &mut Vec<IpAddr>, other: &[IpAddr]) {
    let is_missing = |ip: &&IpAddr| addresses.iter().all(|known| known.is_ipv4() != ip.is_ipv4());
    let missing: Vec<IpAddr> = other.iter().filter(is_missing).copied().collect();
    addresses.extend(missing);
    addresses.sort();
}
