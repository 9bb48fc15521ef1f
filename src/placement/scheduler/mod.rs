//! The waiting machines and the ledger, under one owner, so that no room is given twice.

mod migrations;
mod successors;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::catalog::Catalog;
use super::choose::{Choice, Search};
use super::demand::Demand;
use super::filter::Eligible;
use super::forecasts::Forecasts;
use super::holds::Holds;
use super::hosts::{Hosts, libvirt_uuid};
use super::image::WantedImage;
use super::ledger::{BoundRoom, Holder};
use super::obstacle::Obstacle;
use super::request::{MachineFacts, Request};
use super::summary::HostState;
use super::tally::Tally;
use super::view::HostView;
use super::volume::VolumeRoom;
use crate::api::latest::LibvirtHost;
use crate::api::{Binding, Finding, Object, Reason, Tenant, Verdict};
use crate::model::{Key, Link};
use crate::safeguard::Safeguard;

/// Gives each waiting machine a [`Verdict`].
///
/// Its owner reports every change through the `set_` methods, and then calls [`Self::pass`].
#[derive(Default)]
pub struct Scheduler {
    catalog: Catalog,
    hosts: Hosts,
    machines: HashMap<Key, Entry>,
    volumes: HashMap<Key, VolumeRoom>,
    holds: Holds,
    forecasts: Forecasts,
    waiting: BTreeSet<QueuePosition>,
    /// Something has changed that could change a verdict.
    needs_pass: bool,
    changes: Changes,
    hasher: RandomState,
    /// This gives the UUIDs of new bindings, in the place of random ones.
    uuids: Option<fn() -> Uuid>,
}

/// The machines, hosts and namespaces whose verdict, view or tally may have changed since the last pass.
#[derive(Debug, Default)]
pub struct Changes {
    pub machines: BTreeSet<Key>,
    pub hosts: BTreeSet<String>,
    pub namespaces: BTreeSet<String>,
}

/// A machine's place among those that wait. Control-plane machines come first, and then the oldest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    is_worker: bool,
    created: i64,
    key: Key,
}

/// What the scheduler keeps for one machine.
#[derive(Default)]
struct Entry {
    facts: MachineFacts,
    verdict: Option<Verdict>,
    /// The hash of its demand, so that a thousand machines that are alike are refused for the price of one.
    fingerprint: u64,
    position: Option<QueuePosition>,
}

impl Entry {
    fn is_granted(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Granted(_)))
    }

    /// Returns whether the verdict still stands, now that the machine's facts are `new`.
    fn verdict_stands(&self, new: &MachineFacts) -> bool {
        if new.uid != self.facts.uid || new.is_settled {
            return false;
        }
        match &self.verdict {
            Some(Verdict::Granted(granted)) if new.binding.as_ref() == Some(granted) => true,
            Some(Verdict::Refused(_)) if new.request.is_none() => false,
            _ => new.binding == self.facts.binding,
        }
    }

    /// Returns the machine's place in the queue, if a pass has to judge it.
    fn queue_position(&self, key: &Key) -> Option<QueuePosition> {
        let request = self.facts.request.as_ref()?;
        let waits = match &self.verdict {
            Some(Verdict::Granted(granted)) => {
                request.wants_to_leave(&granted.host) && self.facts.binding.as_ref() == Some(granted)
            }
            Some(Verdict::Revoked(_)) => false,
            Some(Verdict::Refused(_)) | None => true,
        };
        if !waits {
            return None;
        }
        Some(QueuePosition { is_worker: !request.is_control_plane, created: request.created, key: key.clone() })
    }

    /// Returns the room that the machine takes. A grant takes room before its binding is written.
    fn room(&self) -> Option<BoundRoom> {
        let binding = match &self.verdict {
            Some(Verdict::Granted(granted)) if Safeguard::ReservationTakesRoom.is_on() => granted,
            _ => self.facts.binding.as_ref()?,
        };
        let room = BoundRoom {
            binding: binding.clone(),
            peer: self.facts.peer,
            is_granted: self.is_granted(),
            dedication: None,
        };
        // An unresolved binding is only a wish.
        if binding.resolved.is_some() { Some(room) } else { None }
    }
}

// What the scheduler is asked.
impl Scheduler {
    /// Makes a scheduler whose runs can be repeated exactly.
    #[cfg(feature = "testing")]
    pub fn with_uuids(source: fn() -> Uuid) -> Self {
        Self { uuids: Some(source), ..Self::default() }
    }

    /// Returns a machine's verdict, after the UID of the object that it is about.
    pub fn verdict(&self, machine: &Key) -> Option<(&str, &Verdict)> {
        let entry = self.machines.get(machine)?;
        Some((&entry.facts.uid, entry.verdict.as_ref()?))
    }

    pub fn host(&self, name: &str) -> Option<&HostView> {
        self.hosts.views.get(name)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostView> + Clone {
        self.hosts.views.values()
    }

    /// Returns what a namespace takes of all hosts.
    pub fn tally(&self, namespace: &str) -> Tally {
        self.hosts.tally(namespace)
    }

    /// Returns what a namespace takes, if it has a quota.
    pub fn tally_for_quota(&self, namespace: &str) -> Option<Tally> {
        if self.catalog.quotas.contains_key(namespace) { Some(self.tally(namespace)) } else { None }
    }

    /// Returns whether the lack of the staged `volume` is what rules out some host for `demand`.
    pub fn lacks_staged_image(&self, demand: &Demand, volume: &str) -> bool {
        let Some(image) = self.catalog.images.get(&demand.spec.image) else { return false };
        let mut image = WantedImage::new(&image.spec, &self.catalog.management_cluster, &self.hosts.views);
        self.hosts().any(|view| Eligible::check(view, demand, &mut image).err() == Some(Obstacle::NoImage(volume)))
    }

    /// Returns the time at which [`Self::pass`] has work even if nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.holds.next_expiry()
    }
}

// What the scheduler is told.
impl Scheduler {
    pub fn set_catalog(&mut self, catalog: Catalog) {
        self.changes.namespaces.extend(catalog.quotas.keys().cloned());
        self.changes.namespaces.extend(self.catalog.quotas.keys().cloned());
        self.hosts.rights.management_cluster.clone_from(&catalog.management_cluster);
        self.catalog = catalog;
        self.needs_pass = true;
    }

    /// Sets or forgets a namespace. The bindings of a namespace that is not known are taken at their word.
    pub fn set_tenant(&mut self, namespace: &str, tenant: Option<Tenant>) {
        let tenants = &mut self.hosts.rights.tenants;
        match tenant {
            Some(tenant) => tenants.insert(namespace.to_owned(), tenant),
            None => tenants.remove(namespace),
        };
        self.recount_hosts_of(namespace);
    }

    /// Sets or forgets a host that this process connects to.
    pub fn set_host(&mut self, name: &str, host: Option<(Arc<LibvirtHost>, Link)>) {
        let view = host.map(|(host, link)| {
            let state = HostState::of_link(&host.spec, &link);
            HostView::new(host, link, state)
        });
        self.replace_view(name, view);
    }

    /// Sets a host that this process knows only by what the manager reports.
    pub fn set_reported_host(&mut self, host: Arc<LibvirtHost>, state: HostState) {
        let name = host.key().name;
        self.replace_view(&name, Some(HostView::new(host, Link::Connecting, state)));
    }

    fn replace_view(&mut self, name: &str, view: Option<HostView>) {
        let previous = self.hosts.views.remove(name);
        let is_other_host = previous.as_ref().and_then(libvirt_uuid) != view.as_ref().and_then(libvirt_uuid);
        let mut duplicate_of = None;
        let mut expected = BTreeMap::new();
        let mut had_shared_pools = false;
        if let Some(previous) = previous {
            had_shared_pools = !previous.taken_elsewhere.is_empty();
            self.changes.namespaces.extend(previous.usage.unbound.into_keys());
            duplicate_of = previous.duplicate_of;
            expected = previous.expected;
        }
        if let Some(view) = view {
            self.hosts.views.insert(name.to_owned(), HostView { duplicate_of, expected, ..view });
        }
        self.recount(name);
        if is_other_host {
            self.changes.hosts.extend(self.hosts.mark_duplicates());
        }
        if had_shared_pools {
            self.hosts.measure_shared_pools();
            self.changes.hosts.extend(self.hosts.with_shared_pools().map(str::to_owned));
        }
    }

    /// Sets or forgets a machine.
    pub fn set_machine(&mut self, key: &Key, facts: Option<MachineFacts>, now: Instant) {
        self.changes.hosts.extend(self.forecasts.set(key, facts.as_ref(), &mut self.hosts.views));
        let old = self.machines.remove(key).unwrap_or_default();
        if let Some(position) = &old.position {
            self.waiting.remove(position);
        }
        let Some(mut facts) = facts else {
            if let Some(freed) = self.set_bound_room(&Holder::machine(key), None) {
                self.keep_for_successor(key, freed, old.facts.is_being_rolled, now);
            }
            self.changes.machines.insert(key.clone());
            return;
        };

        // The Machine that told of the rollout may be deleted before its LibvirtMachine is.
        if facts.uid == old.facts.uid && facts.is_settled && facts.peer.is_none() {
            facts.peer = old.facts.peer;
            facts.is_being_rolled = old.facts.is_being_rolled;
        }
        if facts.binding == old.facts.binding {
            // The old copy is the one that the ledger shares.
            facts.binding.clone_from(&old.facts.binding);
        }
        let verdict = if old.verdict_stands(&facts) { old.verdict.clone() } else { None };
        if verdict != old.verdict {
            self.changes.machines.insert(key.clone());
        }
        let mut fingerprint = 0;
        if let Some(request) = &facts.request {
            fingerprint = self.hasher.hash_one(&request.demand);
            if facts.request != old.facts.request || verdict.is_none() {
                self.needs_pass = true;
            }
        }
        self.machines.insert(key.clone(), Entry { facts, verdict, fingerprint, position: None });
        self.sync_machine(key);
    }

    /// Brings the queue and the ledger in line with a machine's facts and verdict.
    fn sync_machine(&mut self, key: &Key) {
        let Some(entry) = self.machines.get_mut(key) else { return };
        if let Some(position) = &entry.position {
            self.waiting.remove(position);
        }
        entry.position = entry.queue_position(key);
        if let Some(position) = &entry.position {
            self.waiting.insert(position.clone());
        }
        let holder = Holder::machine(key);
        let room = entry.room().map(|room| self.with_dedication(&holder, room));
        if self.hosts.ledger().bound_room(&holder) != room.as_ref() {
            self.set_bound_room(&holder, room);
        }
    }

    /// Gives `room` what its VM has been promised to have to itself, or else picks that for a new grant.
    fn with_dedication(&self, holder: &Holder, room: BoundRoom) -> BoundRoom {
        let is_same_vm =
            |earlier: &&BoundRoom| earlier.host() == room.host() && earlier.binding.uuid == room.binding.uuid;
        let earlier = self.hosts.ledger().bound_room(holder).filter(is_same_vm);
        let pick = || {
            let is_new_grant = room.is_granted && earlier.is_none_or(|earlier| !earlier.is_granted);
            let size = &self.catalog.instance_types.get(&room.binding.instance_type).filter(|_| is_new_grant)?.spec;
            self.host(room.host())?.cells().pick(size).ok()?.map(Arc::new)
        };
        BoundRoom { dedication: earlier.and_then(|earlier| earlier.dedication.clone()).or_else(pick), ..room }
    }

    /// Replaces a holder's room for good, and returns the room that it had.
    ///
    /// A trial that is undone before anyone can see it uses [`Hosts::replace_bound_room`] instead.
    fn set_bound_room(&mut self, holder: &Holder, room: Option<BoundRoom>) -> Option<BoundRoom> {
        if let Some(room) = &room {
            self.note_change_of_room(holder, room.host());
        }
        let previous = self.hosts.replace_bound_room(holder, room);
        if let Some(previous) = &previous {
            self.note_change_of_room(holder, previous.host());
        }
        previous
    }

    fn note_change_of_room(&mut self, holder: &Holder, host: &str) {
        self.changes.hosts.insert(host.to_owned());
        self.changes.namespaces.insert(holder.key.namespace.clone());
        self.needs_pass = true;
    }

    fn recount(&mut self, name: &str) {
        self.hosts.measure(name);
        if let Some(view) = self.hosts.views.get(name) {
            self.changes.namespaces.extend(view.usage.unbound.keys().cloned());
        }
        self.changes.hosts.insert(name.to_owned());
        self.needs_pass = true;
    }

    fn recount_hosts_of(&mut self, namespace: &str) {
        for host in self.hosts.ledger().hosts_of(namespace) {
            self.recount(&host);
        }
    }
}

// How it reaches its verdicts.
impl Scheduler {
    /// Gives a verdict to every waiting machine that can have one. One that does not fit blocks nobody.
    pub fn pass(&mut self, now: Instant) -> Changes {
        for successor in self.holds.remove_expired(now) {
            self.set_bound_room(&successor, None);
        }
        self.review_quotas();
        // A grant changes the figures in the refusals before it, so those are looked at again.
        while mem::take(&mut self.needs_pass) {
            let mut refusals = HashMap::new();
            for QueuePosition { key, .. } in self.waiting.clone() {
                if let Some(verdict) = self.judge(&key, &mut refusals) {
                    self.set_verdict(key, verdict);
                }
            }
        }
        self.changes.hosts.extend(self.forecasts.make(&self.catalog, &mut self.hosts));
        // What is promised of a shared pool on one host shows on all of them.
        if self.changes.hosts.iter().filter_map(|name| self.host(name)).any(|view| !view.taken_elsewhere.is_empty()) {
            self.changes.hosts.extend(self.hosts.with_shared_pools().map(str::to_owned));
        }
        mem::take(&mut self.changes)
    }

    /// Notes which of the changed namespaces are over a quota, since their bindings are then no longer believed.
    fn review_quotas(&mut self) {
        for namespace in self.changes.namespaces.clone() {
            let is_over = self.is_over_quota(&namespace);
            let over_quota = &mut self.hosts.rights.over_quota;
            let has_changed =
                if is_over { over_quota.insert(namespace.clone()) } else { over_quota.remove(&namespace) };
            if has_changed {
                self.recount_hosts_of(&namespace);
            }
        }
    }

    fn is_over_quota(&self, namespace: &str) -> bool {
        let Some(tally) = self.tally_for_quota(namespace) else { return false };
        self.catalog.quotas_of(namespace).iter().any(|quota| !tally.over(quota).is_empty())
    }

    fn set_verdict(&mut self, key: Key, verdict: Verdict) {
        let Some(entry) = self.machines.get_mut(&key) else { return };
        if entry.verdict.as_ref() != Some(&verdict) {
            entry.verdict = Some(verdict);
            self.sync_machine(&key);
            self.changes.machines.insert(key);
        }
    }

    /// Returns a machine's new verdict, or `None` to leave it as it is.
    ///
    /// `refusals` has the answer for each fingerprint that has found no room in this round.
    fn judge(&mut self, key: &Key, refusals: &mut HashMap<u64, Option<Verdict>>) -> Option<Verdict> {
        let entry = self.machines.get(key)?;
        let fingerprint = entry.fingerprint;
        let Some(binding) = entry.facts.binding.clone() else {
            if let Some(known) = refusals.get(&fingerprint) {
                return known.clone();
            }
            let request = entry.facts.request.clone()?;
            let verdict = self.place(key, &request);
            if !matches!(verdict, Some(Verdict::Granted(_))) {
                refusals.insert(fingerprint, verdict.clone());
            }
            return verdict;
        };
        let is_granted = entry.is_granted();
        let request = entry.facts.request.clone()?;

        // While it is judged, a machine takes no room from itself, through its binding or through its paused domain.
        let holder = Holder::machine(key);
        let own_room = self.hosts.replace_bound_room(&holder, Some(BoundRoom::empty(&binding)));
        let verdict = if self.should_move(&request, &binding) {
            Some(Verdict::Revoked(binding.uuid))
        } else if is_granted {
            None
        } else {
            self.check_binding(key, &request, &binding)
        };
        self.hosts.replace_bound_room(&holder, own_room);
        verdict
    }

    fn search(&self, request: &Request, existing: Option<&Binding>) -> Choice {
        let search = Search {
            catalog: &self.catalog,
            hosts: &self.hosts.views,
            demand: &request.demand,
            tally: self.tally_for_quota(&request.demand.tenant.namespace).unwrap_or_default(),
            existing,
            avoided: &request.avoided,
            new_uuid: self.uuids.unwrap_or(Uuid::new_v4),
        };
        search.run()
    }

    /// Finds room for a machine that has no binding. The room that is kept for its group is free for it.
    fn place(&mut self, key: &Key, request: &Request) -> Option<Verdict> {
        let mut kept = Vec::new();
        if let Some(peer) = request.demand.peer {
            for successor in self.holds.open_to(peer.group) {
                if let Some(room) = self.hosts.replace_bound_room(&successor, None) {
                    kept.push((successor, room));
                }
            }
        }
        let choice = self.search(request, None);
        for (successor, room) in &kept {
            self.hosts.replace_bound_room(successor, Some(room.clone()));
        }
        match choice {
            Choice::Bind(binding) => {
                let on_same_host = kept.iter().find(|(_, room)| room.host() == binding.host);
                if let Some((successor, _)) = on_same_host.or(kept.first())
                    && let Some(replaced) = self.holds.machine_replaced_by(successor)
                {
                    self.release_holds_for(&replaced);
                }
                tracing::debug!(machine = %key, host = binding.host, instance_type = binding.instance_type, "reserved room");
                Some(Verdict::Granted(binding))
            }
            Choice::Refuse(finding) => Some(Verdict::Refused(Arc::new(finding))),
            Choice::Undecided => None,
        }
    }

    /// A machine leaves a host on which it keeps failing only if another would take it.
    fn should_move(&self, request: &Request, binding: &Binding) -> bool {
        if !request.wants_to_leave(&binding.host) {
            return false;
        }
        let Choice::Bind(other) = self.search(request, None) else { return false };
        // A host on which it failed earlier may have been mended, and is better than one that does not answer.
        let is_down = self.host(&binding.host).and_then(HostView::summary).is_none();
        is_down || !request.avoided.contains(&other.host)
    }

    /// A binding that this process did not grant, whoever wrote it, must be one that it would grant now.
    fn check_binding(&self, key: &Key, request: &Request, binding: &Binding) -> Option<Verdict> {
        // An unresolved binding only asks for a host and a UUID.
        let is_wish = binding.resolved.is_none();
        let is_unreachable = self.host(&binding.host).is_some_and(|view| view.state == HostState::Unreachable);
        if is_unreachable && !is_wish {
            return None;
        }
        let choice = if self.uuid_is_anothers(key, binding) {
            let message = "spec.binding.uuid belongs to another VM; remove spec.binding";
            Choice::Refuse(Finding::not_ready(Reason::DomainConflict, message))
        } else {
            self.search(request, Some(binding))
        };
        match choice {
            Choice::Undecided => None,
            Choice::Bind(found) if is_wish || *found == *binding => Some(Verdict::Granted(found)),
            Choice::Refuse(finding) if is_wish => Some(Verdict::Refused(Arc::new(finding))),
            _ if Safeguard::InheritedBindingIsChecked.is_on() => Some(Verdict::Revoked(binding.uuid)),
            _ => Some(Verdict::Granted(Arc::new(binding.clone()))),
        }
    }

    /// Returns whether the binding's UUID is another's on its host. A domain tells, and otherwise the ledger does.
    fn uuid_is_anothers(&self, key: &Key, binding: &Binding) -> bool {
        let summary = self.host(&binding.host).and_then(HostView::summary);
        if let Some(domain) = summary.and_then(|summary| summary.domain(binding.uuid)) {
            return !domain.is_for(key);
        }
        self.hosts.ledger().on(&binding.host).any(|(holder, holding)| {
            !holder.is_machine(key) && holding.bound().is_some_and(|room| room.binding.uuid == binding.uuid)
        })
    }
}
