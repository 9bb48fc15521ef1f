//! The watch on the addresses that a guest gets by DHCP.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::model::{backoff, fill_in_missing_families};

const SECOND: Duration = Duration::from_secs(1);
const SLOW_LOOK: Duration = Duration::from_secs(300);
/// This many looks, a few seconds apart, cover a slow first boot.
const EAGER_LOOKS: usize = 60;
/// An IPv6 address may follow the IPv4 one, and most guests never get one.
const LOOKS_AFTER_A_CHANGE: usize = 6;

/// The addresses that were last seen, and when to look again.
#[derive(Clone, Debug, Default)]
pub struct AddressWatch {
    found: Option<Vec<Vec<IpAddr>>>,
    next_look: Option<Instant>,
    /// This counts the looks since the guest started or its addresses last changed.
    unchanged_looks: usize,
}

impl AddressWatch {
    /// Gives one list for each interface, or `None` before the first look.
    pub fn found(&self) -> Option<&Vec<Vec<IpAddr>>> {
        self.found.as_ref()
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    pub(super) fn record(&mut self, mut found: Vec<Vec<IpAddr>>, now: Instant) {
        let has_ipv4 = found.iter().all(|addresses| addresses.iter().any(IpAddr::is_ipv4));
        // A silent agent is no proof that an address is gone.
        for (addresses, known) in found.iter_mut().zip(self.found.iter().flatten()) {
            fill_in_missing_families(addresses, known);
        }
        let has_ipv6 = found.iter().all(|addresses| addresses.iter().any(IpAddr::is_ipv6));
        self.unchanged_looks = if self.found.as_ref() == Some(&found) { self.unchanged_looks + 1 } else { 1 };
        self.found = Some(found);
        let eager_looks = match (has_ipv4, has_ipv6) {
            (false, _) => EAGER_LOOKS,
            (true, false) => LOOKS_AFTER_A_CHANGE,
            (true, true) => 1,
        };
        let is_eager = self.unchanged_looks <= eager_looks;
        let wait = if is_eager { backoff(SECOND, SECOND * 5, self.unchanged_looks) } else { SLOW_LOOK };
        self.next_look = Some(now + wait);
    }

    /// The guest has started, or its agent came or went.
    pub fn expect_change(&mut self, not_before: Option<Instant>) {
        self.next_look = not_before;
        self.unchanged_looks = 0;
    }

    pub(super) fn has_any(&self) -> bool {
        self.found.iter().flatten().any(|addresses| !addresses.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_comes_after_one_of_the_other_family_is_found_within_seconds() {
        let [v4, v6] = ["192.0.2.5", "2001:db8::5"].map(|text| text.parse::<IpAddr>().unwrap());
        for first in [v4, v6] {
            let mut watch = AddressWatch::default();
            let began = Instant::now();
            let mut now = began;
            while now < began + SECOND * 12 {
                watch.record(vec![vec![first]], now);
                now = watch.next_look.unwrap();
            }
            assert!(now <= began + SECOND * 17);
            watch.record(vec![vec![if first == v4 { v6 } else { v4 }]], now);
            assert_eq!(watch.found, Some(vec![vec![v4, v6]]));
        }
    }
}
