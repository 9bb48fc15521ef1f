//! Says which names exist, when a machine asks for a zone, a network or a pool that no host has.

use std::collections::BTreeSet;

use super::demand::Demand;
use crate::api::latest::LibvirtHost;
use crate::model::nearest;

const MOST_NAMED: usize = 5;

/// Returns a sentence for each name that none of the tenant's hosts has. It names nothing that is closed to the tenant.
pub(super) fn unknown<'a>(demand: &Demand, hosts: impl Iterator<Item = &'a LibvirtHost>) -> Vec<String> {
    let tenant = &demand.tenant;
    let mut zones = Names::default();
    let mut networks = Names::default();
    let mut pools = Names::default();
    for host in hosts {
        let is_open = tenant.is_in(&host.spec.allowed_namespaces);
        zones.add(host.spec.zone(), is_open);
        for network in host.spec.networks() {
            networks.add(&network.name, is_open && tenant.is_in(&network.allowed_namespaces));
        }
        for pool in host.spec.pools() {
            pools.add(&pool.name, is_open && tenant.is_in(&pool.allowed_namespaces));
        }
    }

    let spec = &demand.spec;
    let mut sentences = Vec::new();
    sentences.extend(demand.zones.iter().filter_map(|zone| zones.lack("zone", zone)));
    sentences.extend(spec.interfaces().iter().filter_map(|interface| networks.lack("network", interface.network())));
    sentences.extend(pools.lack("pool", spec.root_disk.pool()));
    sentences.extend(spec.data_disks.iter().filter_map(|disk| pools.lack("pool", disk.pool())));
    sentences.dedup();
    sentences
}

/// The names of one kind of thing, over all hosts.
#[derive(Default)]
struct Names<'a> {
    all: BTreeSet<&'a str>,
    open: BTreeSet<&'a str>,
}

impl<'a> Names<'a> {
    fn add(&mut self, name: &'a str, is_open: bool) {
        self.all.insert(name);
        if is_open {
            self.open.insert(name);
        }
    }

    fn lack(&self, kind: &str, name: &str) -> Option<String> {
        if self.all.contains(name) || self.open.is_empty() {
            return None;
        }
        let mut named = nearest(name, self.open.iter().copied(), MOST_NAMED).join(", ");
        if self.open.len() > MOST_NAMED {
            named += &format!(" and {} more", self.open.len() - MOST_NAMED);
        }
        Some(format!("no host has the {kind} {name}, only {named}"))
    }
}
