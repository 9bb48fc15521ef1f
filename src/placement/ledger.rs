//! Who holds room where: bindings, and reservations whose write has not settled.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::AddAssign;
use std::sync::Arc;

use crate::api::{Binding, LibvirtQuota, Resolved};
use crate::model::{Bytes, Key};

/// A machine's place in a control plane or a MachineDeployment. Names are hashed, to compare quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub group: u64,
    pub revision: u64,
    /// Deleting, or due to be replaced by a rollout.
    pub outgoing: bool,
    pub is_deleting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub binding: Arc<Binding>,
    pub peer: Option<Peer>,
    /// False for room kept for a rollout's next machine.
    pub is_machine: bool,
    /// This scheduler gave the room, so the binding is no mere claim.
    pub is_granted: bool,
}

impl Holding {
    /// Room for a machine that does not exist yet.
    pub fn kept(binding: Arc<Binding>) -> Self {
        Self { binding, peer: None, is_machine: false, is_granted: true }
    }

    /// Takes no room, and keeps the binding's domain from taking any.
    pub fn weightless(binding: &Binding) -> Self {
        Self::kept(Arc::new(Binding { resolved: None, ..binding.clone() }))
    }
}

/// What a namespace takes, by the names that a LibvirtQuota uses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<String, u128>);

impl Tally {
    pub fn of(
        machines: u64,
        cpu: u64,
        memory: Bytes,
        storage: Bytes,
        devices: impl Iterator<Item = (impl AsRef<str>, usize)>,
    ) -> Self {
        let amounts = [("cpu", cpu), ("memory", memory.0), ("storage", storage.0), ("machines", machines)];
        let taken = amounts.into_iter().filter(|(_, amount)| *amount > 0);
        let mut tally = Self(taken.map(|(name, amount)| (name.to_owned(), amount.into())).collect());
        for (name, count) in devices.filter(|(_, count)| *count > 0) {
            *tally.0.entry(format!("devices/{}", name.as_ref())).or_default() += count as u128;
        }
        tally
    }

    fn of_binding(resolved: &Resolved) -> Self {
        let devices = resolved.devices.iter().map(|device| (&device.name, 1));
        Self::of(1, resolved.cpu, resolved.memory, resolved.disks().map(|disk| disk.size).sum(), devices)
    }

    pub fn get(&self, resource: &str) -> u64 {
        self.0.get(resource).map_or(0, |amount| u64::try_from(*amount).unwrap_or(u64::MAX))
    }

    pub fn text(resource: &str, amount: u64) -> String {
        if matches!(resource, "memory" | "storage") { Bytes(amount).to_string() } else { amount.to_string() }
    }

    /// The resources of which this is more than `quota` allows.
    pub fn over<'a>(&self, quota: &'a LibvirtQuota) -> Vec<&'a str> {
        let passed = quota.spec.hard.iter().filter(|(resource, limit)| self.get(resource) > limit.floor());
        passed.map(|(resource, _)| &**resource).collect()
    }

    /// The first limit that `more` would pass, in words.
    pub fn exceeded(&self, more: &Self, quotas: &[Arc<LibvirtQuota>]) -> Option<String> {
        let mut limits = quotas
            .iter()
            .flat_map(|quota| quota.spec.hard.iter().map(move |(resource, limit)| (quota, resource, limit.floor())));
        let (quota, resource, limit) = limits.find(|(_, resource, limit)| {
            more.get(resource) > 0 && self.get(resource).saturating_add(more.get(resource)) > *limit
        })?;
        let name = quota.metadata.name.as_deref().unwrap_or_default();
        Some(format!("would pass LibvirtQuota {name}'s limit on {resource} ({})", Self::text(resource, limit)))
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, more: &Self) {
        for (resource, amount) in &more.0 {
            *self.0.entry(resource.clone()).or_default() += amount;
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    host_of: BTreeMap<Key, String>,
    by_host: HashMap<String, BTreeMap<Key, Holding>>,
    by_namespace: HashMap<String, Tally>,
}

impl Ledger {
    pub fn get(&self, key: &Key) -> Option<&Holding> {
        self.by_host.get(self.host_of.get(key)?)?.get(key)
    }

    pub fn on(&self, host: &str) -> Option<&BTreeMap<Key, Holding>> {
        self.by_host.get(host)
    }

    pub fn hosts_of(&self, namespace: &str) -> BTreeSet<String> {
        let from_first = self.host_of.range(Key::new(namespace, "")..);
        from_first.take_while(|(key, _)| key.namespace == namespace).map(|(_, host)| host.clone()).collect()
    }

    pub fn tally(&self, namespace: &str) -> Tally {
        self.by_namespace.get(namespace).cloned().unwrap_or_default()
    }

    /// `key` must hold nothing yet.
    pub fn insert(&mut self, key: &Key, holding: Holding) {
        self.count(key, &holding, u128::saturating_add);
        self.host_of.insert(key.clone(), holding.binding.host.clone());
        self.by_host.entry(holding.binding.host.clone()).or_default().insert(key.clone(), holding);
    }

    pub fn remove(&mut self, key: &Key) -> Option<Holding> {
        let host = self.host_of.remove(key)?;
        let on_host = self.by_host.get_mut(&host)?;
        let holding = on_host.remove(key)?;
        if on_host.is_empty() {
            self.by_host.remove(&host);
        }
        self.count(key, &holding, u128::saturating_sub);
        Some(holding)
    }

    fn count(&mut self, key: &Key, holding: &Holding, apply: fn(u128, u128) -> u128) {
        let tally = self.by_namespace.entry(key.namespace.clone()).or_default();
        for (resource, amount) in holding.binding.resolved.iter().flat_map(|resolved| Tally::of_binding(resolved).0) {
            let total = tally.0.entry(resource).or_default();
            *total = apply(*total, amount);
        }
        if tally.get("machines") == 0 {
            self.by_namespace.remove(&key.namespace);
        }
    }
}
