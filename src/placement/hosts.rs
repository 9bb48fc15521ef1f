//! The hosts and the ledger together, so that each host's usage follows every change of the ledger.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::ledger::{BoundRoom, Holder, Holding, Ledger};
use super::resources::Resources;
use super::rights::Rights;
use super::tally::Tally;
use super::usage::Usage;
use super::view::HostView;
use crate::model::Bytes;

/// Every host, and who holds room on it.
#[derive(Default)]
pub(super) struct Hosts {
    pub views: BTreeMap<String, HostView>,
    /// After a change to these, the hosts that it bears on must be measured again.
    pub rights: Rights,
    ledger: Ledger,
}

impl Hosts {
    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Returns what a namespace takes: its holdings, and whatever its domains have beyond those.
    pub(super) fn tally(&self, namespace: &str) -> Tally {
        let mut tally = self.ledger.tally(namespace);
        for view in self.views.values() {
            if let Some(unbound) = view.usage.unbound.get(namespace) {
                tally += unbound;
            }
        }
        tally
    }

    /// Replaces the room that `holder` has through a binding, and returns the room that it had.
    pub(super) fn replace_bound_room(&mut self, holder: &Holder, room: Option<BoundRoom>) -> Option<BoundRoom> {
        let previous = self.ledger.bound_room(holder).cloned();
        let new_host = room.as_ref().map(BoundRoom::host);
        if let Some(previous) = &previous
            && Some(previous.host()) != new_host
        {
            self.ledger.remove(holder, previous.host());
            self.measure(previous.host());
        }
        if let Some(room) = room {
            let host = room.host().to_owned();
            self.ledger.insert(holder, &host, Holding::Bound(room));
            self.measure(&host);
        }
        previous
    }

    pub(super) fn set_reservation(&mut self, holder: &Holder, host: &str, resources: Option<Resources>) {
        match resources {
            Some(resources) => self.ledger.insert(holder, host, Holding::Reserved(Box::new(resources))),
            None => self.ledger.remove(holder, host),
        }
        self.measure(host);
    }

    /// Adds up anew what is taken of a host.
    pub(super) fn measure(&mut self, name: &str) {
        if let Some(view) = self.views.get_mut(name) {
            view.usage = Usage::of(&view.host.spec, view.summary(), self.ledger.on(name), &self.rights);
        }
        if self.views.get(name).is_some_and(|view| view.host.spec.shared_pools().next().is_some()) {
            self.measure_shared_pools();
        }
    }

    /// Tells each host with a shared pool what the others have been promised of it.
    pub(super) fn measure_shared_pools(&mut self) {
        let own_part = |view: &HostView, pool: &str| view.usage.taken.storage.get(pool).copied().unwrap_or_default();
        let mut totals: BTreeMap<String, Bytes> = BTreeMap::new();
        for view in self.views.values().filter(|view| view.duplicate_of.is_none()) {
            for pool in view.host.spec.shared_pools() {
                *totals.entry(pool.name.clone()).or_default() += own_part(view, &pool.pool);
            }
        }
        for view in self.views.values_mut() {
            let mut elsewhere = BTreeMap::new();
            for pool in view.host.spec.shared_pools() {
                let total = totals.get(&pool.name).copied().unwrap_or_default();
                elsewhere.insert(pool.pool.clone(), total - own_part(view, &pool.pool));
            }
            view.taken_elsewhere = elsewhere;
        }
    }

    /// Returns the names of the hosts that have a shared pool.
    pub(super) fn with_shared_pools(&self) -> impl Iterator<Item = &str> {
        self.views.values().filter(|view| view.host.spec.shared_pools().next().is_some()).map(HostView::name)
    }

    /// Marks each LibvirtHost that stands for the same libvirt host as another, and returns those whose mark changed.
    ///
    /// The name that already reports the UUID keeps it. If none does, the oldest gets it.
    pub(super) fn mark_duplicates(&mut self) -> Vec<String> {
        let mut views: Vec<_> = self.views.values_mut().collect();
        views.sort_by_key(|view| {
            (reported_uuid(view) != libvirt_uuid(view), view.host.metadata.creation_timestamp.clone())
        });
        let mut first_names: HashMap<Uuid, String> = HashMap::new();
        let mut changed = Vec::new();
        for view in views {
            let mut duplicate_of = None;
            if let Some(uuid) = libvirt_uuid(view) {
                let first = first_names.entry(uuid).or_insert_with(|| view.name().to_owned());
                if first != view.name() {
                    duplicate_of = Some(first.clone());
                }
            }
            if view.duplicate_of != duplicate_of {
                view.duplicate_of = duplicate_of;
                changed.push(view.name().to_owned());
            }
        }
        changed
    }
}

/// Returns the UUID of the libvirt host behind a LibvirtHost, as it was last known.
pub(super) fn libvirt_uuid(view: &HostView) -> Option<Uuid> {
    match view.summary() {
        Some(summary) => Some(summary.uuid),
        None => reported_uuid(view),
    }
}

fn reported_uuid(view: &HostView) -> Option<Uuid> {
    view.host.status.as_ref()?.host_uuid
}
