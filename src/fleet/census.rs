//! What all the snapshots have between them, so that a machine's pass need not ask every host.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::model::{Domain, Link, Mark};

/// A session keeps the census current under the lock of its snapshot.
#[derive(Default)]
pub(super) struct Census {
    counts: Mutex<Counts>,
    hasher: RandomState,
}

#[derive(Default)]
struct Counts {
    /// How many hosts are up or down, rather than still connecting.
    settled_hosts: usize,
    /// How many snapshots have each domain.
    domains: BTreeMap<Uuid, u32>,
    /// How many have it with a certain mark. Only the mark's hash is kept, to save memory.
    marks: BTreeMap<(u64, Uuid), u32>,
}

impl Census {
    pub(super) fn count(&self, uuid: Uuid) -> u32 {
        self.counts.lock().domains.get(&uuid).copied().unwrap_or(0)
    }

    pub(super) fn count_settled_hosts(&self) -> usize {
        self.counts.lock().settled_hosts
    }

    /// Returns every domain that has the mark, and rarely one that does not.
    pub(super) fn domains_with(&self, mark: Mark<'_>) -> Vec<Uuid> {
        let hash = self.hasher.hash_one(mark);
        let counts = self.counts.lock();
        counts.marks.range((hash, Uuid::nil())..=(hash, Uuid::max())).map(|((_, uuid), _)| *uuid).collect()
    }

    /// Follows a change of a host's link. The new domains are counted first, so that one that stays is never missed.
    pub(super) fn replace_link(&self, old: &Link, new: &Link) {
        for (uuid, domain) in new.inventory().iter().flat_map(|inventory| &inventory.domains) {
            self.add(*uuid, domain);
        }
        for (uuid, domain) in old.inventory().iter().flat_map(|inventory| &inventory.domains) {
            self.remove(*uuid, domain);
        }
        match (old, new) {
            (Link::Connecting, Link::Up(_) | Link::Down { .. }) => self.counts.lock().settled_hosts += 1,
            (Link::Up(_) | Link::Down { .. }, Link::Connecting) => self.counts.lock().settled_hosts -= 1,
            _ => {}
        }
    }

    pub(super) fn add(&self, uuid: Uuid, domain: &Domain) {
        let mut counts = self.counts.lock();
        *counts.domains.entry(uuid).or_default() += 1;
        for mark in domain.marks() {
            *counts.marks.entry((self.hasher.hash_one(mark), uuid)).or_default() += 1;
        }
    }

    pub(super) fn remove(&self, uuid: Uuid, domain: &Domain) {
        let mut counts = self.counts.lock();
        count_down(&mut counts.domains, uuid);
        for mark in domain.marks() {
            count_down(&mut counts.marks, (self.hasher.hash_one(mark), uuid));
        }
    }
}

fn count_down<K: Ord>(counts: &mut BTreeMap<K, u32>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}
