//! Who holds room on which host. It has the bindings, and also the grants that are not written yet.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::peer::Peer;
use super::resources::Resources;
use super::tally::Tally;
use crate::api::Binding;
use crate::model::{Dedication, Key};

/// Something that holds room, on one host or on several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holder {
    /// The namespace is the one whose quota the room counts against, and is empty if there is none.
    pub key: Key,
    pub kind: HolderKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HolderKind {
    Machine,
    /// A machine that Cluster API has yet to make, in the place of one that goes.
    Successor,
    /// A machine's move to another host. It counts against no quota, since the machine itself does.
    Migration,
    /// A LibvirtVolume.
    Volume,
    /// Its other copies, which count against no quota.
    VolumeCopy,
}

impl Holder {
    pub(super) fn machine(key: &Key) -> Self {
        Self { key: key.clone(), kind: HolderKind::Machine }
    }

    /// Names a migration after its object, since one machine may have several that have yet to clean up.
    pub(super) fn migration(name: &str) -> Self {
        Self { key: Key::global(name), kind: HolderKind::Migration }
    }

    /// Names a successor after the binding whose room it is given.
    pub(super) fn successor(namespace: &str, binding: &Binding) -> Self {
        Self { key: Key::new(namespace, binding.uuid.to_string()), kind: HolderKind::Successor }
    }

    pub(super) fn is_machine(&self, key: &Key) -> bool {
        self.kind == HolderKind::Machine && self.key == *key
    }
}

/// The room that one holder has on one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Holding {
    /// The room of a whole VM. A holder has at most one of these.
    Bound(BoundRoom),
    /// Any other room, which only the scheduler can give.
    Reserved(Box<Resources>),
}

/// The room that a binding describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BoundRoom {
    pub binding: Arc<Binding>,
    pub peer: Option<Peer>,
    /// This scheduler gave the room, so the binding is more than a tenant's word.
    pub is_granted: bool,
    /// What the VM is to have to itself. No binding records this, since the domain does once it exists.
    pub dedication: Option<Arc<Dedication>>,
}

impl BoundRoom {
    pub(super) fn granted(binding: Arc<Binding>) -> Self {
        Self { binding, peer: None, is_granted: true, dedication: None }
    }

    /// Makes an entry that takes no room, and keeps the binding's domain from taking any.
    pub(super) fn empty(binding: &Binding) -> Self {
        Self::granted(Arc::new(Binding { resolved: None, ..binding.clone() }))
    }

    pub(super) fn host(&self) -> &str {
        &self.binding.host
    }
}

impl Holding {
    pub(super) fn bound(&self) -> Option<&BoundRoom> {
        match self {
            Self::Bound(room) => Some(room),
            Self::Reserved(_) => None,
        }
    }

    /// Returns what this counts as against its holder's quota.
    fn tally(&self, holder: &Holder) -> Tally {
        if matches!(holder.kind, HolderKind::Migration | HolderKind::VolumeCopy) {
            return Tally::default();
        }
        match self {
            Self::Bound(room) => room.binding.resolved.as_ref().map(Tally::of_binding).unwrap_or_default(),
            Self::Reserved(resources) => Tally::new(0, resources.shape, resources.total_storage()),
        }
    }
}

/// Every [`Holding`], keyed by its holder and its host.
#[derive(Default)]
pub(super) struct Ledger {
    by_host: HashMap<String, BTreeMap<Holder, Holding>>,
    /// The keys of `by_host` the other way round, so that a holder's or a namespace's hosts are one range.
    by_holder: BTreeSet<(Holder, String)>,
    by_namespace: HashMap<String, Tally>,
}

impl Ledger {
    /// Returns the room that `holder` has through a binding, on whichever host.
    pub(super) fn bound_room(&self, holder: &Holder) -> Option<&BoundRoom> {
        let from_first = self.by_holder.range((holder.clone(), String::new())..);
        let mut own = from_first.take_while(|(other, _)| other == holder);
        own.find_map(|(_, host)| self.by_host.get(host)?.get(holder)?.bound())
    }

    pub(super) fn on(&self, host: &str) -> impl Iterator<Item = (&Holder, &Holding)> {
        self.by_host.get(host).into_iter().flatten()
    }

    /// Returns the hosts on which the namespace holds any room.
    pub(super) fn hosts_of(&self, namespace: &str) -> BTreeSet<String> {
        let first = Holder::machine(&Key::new(namespace, ""));
        let from_first = self.by_holder.range((first, String::new())..);
        let own = from_first.take_while(|(holder, _)| holder.key.namespace == namespace);
        own.map(|(_, host)| host.clone()).collect()
    }

    pub(super) fn tally(&self, namespace: &str) -> Tally {
        self.by_namespace.get(namespace).cloned().unwrap_or_default()
    }

    /// Records a holding, in the place of any that the holder had on that host.
    pub(super) fn insert(&mut self, holder: &Holder, host: &str, holding: Holding) {
        self.remove(holder, host);
        *self.by_namespace.entry(holder.key.namespace.clone()).or_default() += &holding.tally(holder);
        self.by_holder.insert((holder.clone(), host.to_owned()));
        self.by_host.entry(host.to_owned()).or_default().insert(holder.clone(), holding);
    }

    pub(super) fn remove(&mut self, holder: &Holder, host: &str) {
        let Some(on_host) = self.by_host.get_mut(host) else { return };
        let Some(holding) = on_host.remove(holder) else { return };
        if on_host.is_empty() {
            self.by_host.remove(host);
        }
        self.by_holder.remove(&(holder.clone(), host.to_owned()));
        if let Some(tally) = self.by_namespace.get_mut(&holder.key.namespace) {
            *tally -= &holding.tally(holder);
            if tally.is_empty() {
                self.by_namespace.remove(&holder.key.namespace);
            }
        }
    }
}
