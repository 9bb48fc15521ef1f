//! Lays the pools and networks that flags name over those of a registered host. No other setting of theirs changes.
//!
//! One that the host already offers under some name is left alone, since a second name would not have its restrictions.

use crate::api::HostNetwork;
use crate::api::latest::HostPool;

pub(super) fn pools(existing: &[HostPool], named: Vec<HostPool>) -> Vec<HostPool> {
    let mut merged = existing.to_vec();
    for new in named {
        if merged.iter().any(|old| old.pool == new.pool) {
            continue;
        }
        match merged.iter_mut().find(|old| old.name == new.name) {
            Some(old) => old.pool.clone_from(&new.pool),
            None => merged.push(new),
        }
    }
    merged
}

pub(super) fn networks(existing: &[HostNetwork], named: Vec<HostNetwork>) -> Vec<HostNetwork> {
    let mut merged = existing.to_vec();
    for new in named {
        if merged.iter().any(|old| old.bridge == new.bridge && old.network == new.network) {
            continue;
        }
        match merged.iter_mut().find(|old| old.name == new.name) {
            Some(old) => {
                old.bridge = new.bridge;
                old.network = new.network;
            }
            None => merged.push(new),
        }
    }
    merged
}
