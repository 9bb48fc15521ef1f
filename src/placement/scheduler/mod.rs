//! The waiting set and the ledger, under one owner, so that no room is given twice.

mod holds;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use holds::Hold;
use uuid::Uuid;

use super::choose::{Choice, Search};
use super::ledger::{Holding, Ledger};
use super::usage::Rights;
use super::{Catalog, Demand, HostView, Peer, Tally, Usage};
use crate::api::{Binding, Finding, LibvirtHost, Reason, Tenant, Verdict};
use crate::model::{Key, Link};
use crate::safeguard::Safeguard;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineFacts {
    pub uid: String,
    pub binding: Option<Arc<Binding>>,
    /// It has a provider ID or is being deleted, so it will not be placed again.
    pub is_settled: bool,
    pub peer: Option<Peer>,
    pub is_being_rolled: bool,
    /// `None` while it waits for something other than room.
    pub request: Option<Request>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub demand: Arc<Demand>,
    pub is_control_plane: bool,
    /// Seconds since the epoch.
    pub created: i64,
    /// Hosts on which it has kept failing.
    pub avoided: Vec<String>,
}

impl Request {
    /// For a machine that does not exist yet, and so is the youngest.
    pub fn for_now(demand: Demand, is_control_plane: bool) -> Self {
        Self { demand: Arc::new(demand), is_control_plane, created: i64::MAX, avoided: Vec::new() }
    }
}

/// Control-plane machines first, then the oldest.
type Rank = (bool, i64, Key);

#[derive(Default)]
struct Entry {
    facts: MachineFacts,
    verdict: Option<Verdict>,
    /// Stands for the demand, so that a thousand alike are refused for the price of one.
    fingerprint: u64,
    rank: Option<Rank>,
}

/// What has changed since it was last taken.
#[derive(Debug, Default)]
pub struct Changes {
    pub machines: BTreeSet<Key>,
    pub hosts: BTreeSet<String>,
    pub namespaces: BTreeSet<String>,
}

#[derive(Default)]
pub struct Scheduler {
    catalog: Catalog,
    hosts: BTreeMap<String, HostView>,
    machines: HashMap<Key, Entry>,
    ledger: Ledger,
    rights: Rights,
    holds: Vec<Hold>,
    waiting: BTreeSet<Rank>,
    /// Something changed that could change a verdict.
    is_due: bool,
    changes: Changes,
    hasher: RandomState,
    /// In the place of random ones.
    uuids: Option<fn() -> Uuid>,
}

impl Scheduler {
    /// For a run that has to be the same each time.
    pub fn with_uuids(source: fn() -> Uuid) -> Self {
        Self { uuids: Some(source), ..Self::default() }
    }

    /// With the UID of the object that it is about.
    pub fn verdict(&self, machine: &Key) -> Option<(&str, &Verdict)> {
        self.machines.get(machine).and_then(|entry| Some((&*entry.facts.uid, entry.verdict.as_ref()?)))
    }

    pub fn host(&self, name: &str) -> Option<&HostView> {
        self.hosts.get(name)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostView> + Clone {
        self.hosts.values()
    }

    pub fn tally(&self, namespace: &str) -> Tally {
        let mut tally = self.ledger.tally(namespace);
        self.hosts.values().filter_map(|view| view.usage.unbound.get(namespace)).for_each(|more| tally += more);
        tally
    }

    /// `None` for a namespace that has no quota.
    pub fn tally_for_quota(&self, namespace: &str) -> Option<Tally> {
        self.catalog.quotas.contains_key(namespace).then(|| self.tally(namespace))
    }

    /// When [`Self::pass`] has work even if nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.holds.iter().map(|hold| hold.until).min()
    }

    pub fn set_catalog(&mut self, catalog: Catalog) {
        self.changes.namespaces.extend(catalog.quotas.keys().chain(self.catalog.quotas.keys()).cloned());
        self.rights.management_cluster.clone_from(&catalog.management_cluster);
        self.catalog = catalog;
        self.is_due = true;
    }

    /// The bindings of a namespace that was never set are taken at their word.
    pub fn set_tenant(&mut self, namespace: &str, tenant: Option<Tenant>) {
        self.rights.tenants.remove(namespace);
        self.rights.tenants.extend(tenant.map(|tenant| (namespace.to_owned(), tenant)));
        self.recount_hosts_of(namespace);
    }

    fn review_quotas(&mut self) {
        for namespace in self.changes.namespaces.clone() {
            let is_overdrawn = self.catalog.quotas.get(&namespace).is_some_and(|quotas| {
                let tally = self.tally(&namespace);
                quotas.iter().any(|quota| !tally.over(quota).is_empty())
            });
            let overdrawn = &mut self.rights.overdrawn;
            if if is_overdrawn { overdrawn.insert(namespace.clone()) } else { overdrawn.remove(&namespace) } {
                self.recount_hosts_of(&namespace);
            }
        }
    }

    fn recount_hosts_of(&mut self, namespace: &str) {
        self.ledger.hosts_of(namespace).iter().for_each(|host| self.recount(host));
    }

    pub fn set_host(&mut self, name: &str, host: Option<(Arc<LibvirtHost>, Link)>) {
        let previous = self.hosts.remove(name);
        self.changes.namespaces.extend(previous.iter().flat_map(|view| view.usage.unbound.keys().cloned()));
        if let Some((host, link)) = host {
            let duplicate_of = previous.as_ref().and_then(|view| view.duplicate_of.clone());
            self.hosts.insert(name.to_owned(), HostView { host, link, duplicate_of, usage: Usage::default() });
        }
        self.recount(name);
        if previous.as_ref().and_then(identity) != self.hosts.get(name).and_then(identity) {
            self.mark_duplicates();
        }
    }

    fn mark_duplicates(&mut self) {
        // The name that already reports the UUID keeps it; else the oldest.
        let mut by_right: Vec<_> = self.hosts.values_mut().collect();
        by_right.sort_by_key(|view| (reported(view) != identity(view), view.host.metadata.creation_timestamp.clone()));
        let mut first_names = HashMap::new();
        for view in by_right {
            let first =
                identity(view).map(|uuid| first_names.entry(uuid).or_insert_with(|| view.name().to_owned()).clone());
            let duplicate_of = first.filter(|first| first != view.name());
            if mem::replace(&mut view.duplicate_of, duplicate_of) != view.duplicate_of {
                self.changes.hosts.insert(view.name().to_owned());
            }
        }
    }

    pub fn set_machine(&mut self, key: &Key, facts: Option<MachineFacts>, now: Instant) {
        let old = self.machines.remove(key).unwrap_or_default();
        old.rank.as_ref().map(|rank| self.waiting.remove(rank));
        let Some(mut facts) = facts else {
            if let Some(freed) = self.hold(key, None) {
                self.keep_for_successor(key, freed, old.facts.is_being_rolled, now);
            }
            self.changes.machines.insert(key.clone());
            return;
        };
        let is_same_object = facts.uid == old.facts.uid;
        // The Machine that told of the rollout may go first.
        if is_same_object && facts.is_settled && facts.peer.is_none() {
            (facts.peer, facts.is_being_rolled) = (old.facts.peer, old.facts.is_being_rolled);
        }
        let binding_is_unchanged = facts.binding == old.facts.binding;
        if binding_is_unchanged {
            // The copy that the ledger shares.
            facts.binding.clone_from(&old.facts.binding);
        }
        let verdict = old.verdict.clone().filter(|verdict| {
            let is_written = matches!(verdict, Verdict::Granted(granted) if Some(granted) == facts.binding.as_ref());
            let is_moot = matches!(verdict, Verdict::Refused(_)) && facts.request.is_none();
            is_same_object && !facts.is_settled && !is_moot && (is_written || binding_is_unchanged)
        });
        if verdict != old.verdict {
            self.changes.machines.insert(key.clone());
        }
        let fingerprint = facts.request.as_ref().map_or(0, |request| self.hasher.hash_one(&request.demand));
        self.is_due |= facts.request.is_some() && (facts.request != old.facts.request || verdict.is_none());
        self.machines.insert(key.clone(), Entry { facts, verdict, fingerprint, rank: None });
        self.settle(key);
    }

    /// Brings the ledger and the waiting set in line with a machine's facts and verdict.
    fn settle(&mut self, key: &Key) {
        let Some(entry) = self.machines.get_mut(key) else { return };
        let Entry { facts, verdict, rank, .. } = entry;
        let (binding, waits) = match (&*verdict, &facts.request) {
            (Some(Verdict::Granted(granted)), request) => {
                let has_failed_there =
                    request.as_ref().is_some_and(|request| request.avoided.last() == Some(&granted.host));
                let held =
                    if Safeguard::ReservationTakesRoom.is_on() { Some(granted.clone()) } else { facts.binding.clone() };
                (held, has_failed_there && facts.binding.as_ref() == Some(granted))
            }
            (Some(Verdict::Revoked(_)), _) => (facts.binding.clone(), false),
            _ => (facts.binding.clone(), true),
        };
        rank.take().map(|rank| self.waiting.remove(&rank));
        *rank = facts
            .request
            .as_ref()
            .filter(|_| waits)
            .map(|request| (!request.is_control_plane, request.created, key.clone()));
        self.waiting.extend(rank.clone());
        let holding = binding.filter(|binding| binding.resolved.is_some()).map(|binding| Holding {
            binding,
            peer: facts.peer,
            is_machine: true,
            is_granted: matches!(verdict, Some(Verdict::Granted(_))),
        });
        if self.ledger.get(key) != holding.as_ref() {
            self.hold(key, holding);
        }
    }

    /// Replaces what `key` holds, and gives what it held.
    fn hold(&mut self, key: &Key, holding: Option<Holding>) -> Option<Holding> {
        let previous = self.swap(key, holding.clone());
        for each in previous.iter().chain(&holding) {
            self.changes.hosts.insert(each.binding.host.clone());
            self.changes.namespaces.insert(key.namespace.clone());
            self.is_due = true;
        }
        previous
    }

    /// As [`Self::hold`], for a trial that is undone before anyone can see it.
    fn swap(&mut self, key: &Key, holding: Option<Holding>) -> Option<Holding> {
        let previous = self.ledger.remove(key);
        let mut hosts: Vec<_> = previous.iter().chain(&holding).map(|each| each.binding.host.clone()).collect();
        holding.into_iter().for_each(|holding| self.ledger.insert(key, holding));
        hosts.dedup();
        hosts.iter().for_each(|name| self.measure(name));
        previous
    }

    fn measure(&mut self, name: &str) {
        if let Some(view) = self.hosts.get_mut(name) {
            view.usage = Usage::of(&view.host.spec, self.ledger.on(name), view.link.inventory(), &self.rights);
        }
    }

    fn recount(&mut self, name: &str) {
        self.measure(name);
        self.changes
            .namespaces
            .extend(self.hosts.get(name).into_iter().flat_map(|it| it.usage.unbound.keys().cloned()));
        self.changes.hosts.insert(name.to_owned());
        self.is_due = true;
    }

    /// Gives a verdict to every waiting machine that can have one. One that does not fit blocks nobody.
    pub fn pass(&mut self, now: Instant) -> Changes {
        for hold in self.holds.extract_if(.., |hold| hold.until <= now).collect::<Vec<_>>() {
            self.hold(&hold.key, None);
        }
        self.review_quotas();
        // A grant changes the figures in the refusals before it, so those are looked at again.
        while mem::take(&mut self.is_due) {
            let mut refusals = HashMap::new();
            for (.., key) in self.waiting.clone() {
                let verdict = self.judge(&key, &mut refusals);
                let Some(entry) =
                    self.machines.get_mut(&key).filter(|entry| verdict.is_some() && entry.verdict != verdict)
                else {
                    continue;
                };
                entry.verdict = verdict;
                self.settle(&key);
                self.changes.machines.insert(key);
            }
        }
        mem::take(&mut self.changes)
    }

    /// `None` leaves the verdict as it is.
    fn judge(&mut self, key: &Key, refusals: &mut HashMap<u64, Option<Verdict>>) -> Option<Verdict> {
        let entry = self.machines.get(key)?;
        let (fingerprint, is_granted) = (entry.fingerprint, matches!(entry.verdict, Some(Verdict::Granted(_))));
        if let Some(known) = refusals.get(&fingerprint).filter(|_| entry.facts.binding.is_none()) {
            return known.clone();
        }
        let request = entry.facts.request.clone()?;
        let Some(binding) = entry.facts.binding.clone() else {
            let verdict = self.place(key, &request);
            if !matches!(verdict, Some(Verdict::Granted(_))) {
                refusals.insert(fingerprint, verdict.clone());
            }
            return verdict;
        };
        // While it is judged, a machine takes no room from itself, through its binding or through its paused domain.
        let own = self.swap(key, Some(Holding::weightless(&binding)));
        let verdict = self
            .relocate(&request, &binding)
            .or_else(|| (!is_granted).then(|| self.admit(key, &request, &binding)).flatten());
        self.swap(key, own);
        verdict
    }

    fn search(&self, request: &Request, claim: Option<&Binding>) -> Choice {
        let (demand, avoided, namespace) = (&*request.demand, &request.avoided, &request.demand.tenant.namespace);
        Search {
            catalog: &self.catalog,
            hosts: &self.hosts,
            demand,
            tally: self.tally_for_quota(namespace).unwrap_or_default(),
            claim,
            avoided,
            new_uuid: self.uuids.unwrap_or(Uuid::new_v4),
        }
        .run()
    }

    fn place(&mut self, key: &Key, request: &Request) -> Option<Verdict> {
        let group = request.demand.peer.map(|peer| peer.group);
        let ours: Vec<_> =
            self.holds.iter().filter(|hold| Some(hold.group) == group).map(|hold| hold.key.clone()).collect();
        let lifted: Vec<_> = ours.into_iter().filter_map(|key| Some((self.swap(&key, None)?, key))).collect();
        let choice = self.search(request, None);
        for (holding, key) in &lifted {
            self.swap(key, Some(holding.clone()));
        }
        match choice {
            Choice::Bind(binding) => {
                if let Some((_, used)) = lifted.iter().min_by_key(|(holding, _)| holding.binding.host != binding.host) {
                    self.use_hold(used);
                }
                tracing::debug!(machine = %key, host = binding.host, instance_type = binding.instance_type, "reserved room");
                Some(Verdict::Granted(binding))
            }
            Choice::Refuse(finding) => Some(Verdict::Refused(Arc::new(finding))),
            Choice::Undecided => None,
        }
    }

    /// A machine leaves a host on which it keeps failing only if another would take it.
    fn relocate(&self, request: &Request, binding: &Binding) -> Option<Verdict> {
        // A host on which it failed earlier may have been mended, and is better than one that does not answer.
        let is_down = self.hosts.get(&binding.host).is_none_or(|view| view.link.inventory().is_none());
        let is_better = |other: &Binding| is_down || !request.avoided.contains(&other.host);
        let has_better = || matches!(self.search(request, None), Choice::Bind(other) if is_better(&other));
        (request.avoided.last() == Some(&binding.host) && has_better()).then_some(Verdict::Revoked(binding.uuid))
    }

    /// A binding that this process did not grant, whoever wrote it, must be one that it would grant now.
    fn admit(&self, key: &Key, request: &Request, claim: &Binding) -> Option<Verdict> {
        let link = self.hosts.get(&claim.host).map(|view| &view.link);
        if claim.resolved.is_some() && matches!(link, Some(Link::Down { .. })) {
            return None;
        }
        let domain = link.and_then(Link::inventory).and_then(|inventory| inventory.domains.get(&claim.uuid));
        let mut neighbours = self.ledger.on(&claim.host).into_iter().flatten();
        let is_taken = domain.map_or_else(
            || neighbours.any(|(other, holding)| other != key && holding.binding.uuid == claim.uuid),
            |domain| !domain.is_for(key),
        );
        let choice = if is_taken {
            Choice::Refuse(Finding::not_ready(
                Reason::DomainConflict,
                "spec.binding.uuid belongs to another VM; remove spec.binding",
            ))
        } else {
            self.search(request, Some(claim))
        };
        match choice {
            Choice::Undecided => None,
            Choice::Bind(binding) if claim.resolved.is_none() || *binding == *claim => Some(Verdict::Granted(binding)),
            Choice::Refuse(finding) if claim.resolved.is_none() => Some(Verdict::Refused(Arc::new(finding))),
            _ if Safeguard::InheritedBindingIsChecked.is_on() => Some(Verdict::Revoked(claim.uuid)),
            _ => Some(Verdict::Granted(Arc::new(claim.clone()))),
        }
    }
}

/// The libvirt host behind a LibvirtHost, as last known.
fn identity(view: &HostView) -> Option<Uuid> {
    view.link.inventory().map(|inventory| inventory.facts.uuid).or(reported(view))
}

fn reported(view: &HostView) -> Option<Uuid> {
    view.host.status.as_ref()?.host_uuid
}
