//! Feeds the scheduler from the cache and the hosts, and publishes its decisions.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::facts::facts_of;
use super::handle::{Dirty, SchedulerHandle};
use crate::api::MigrationStage;
use crate::controllers::machine::MachineMemory;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::{Key, Link};
use crate::placement::{Changes, Peer, Scheduler};

/// At start-up the first host to answer would get every waiting machine, so the others have this long.
const START_UP_GRACE: Duration = Duration::from_secs(2);

/// The only owner of the scheduler, and so of the ledger.
pub struct SchedulerTask {
    services: Arc<Services>,
    handle: Arc<SchedulerHandle>,
    machines: Arc<MachineMemory>,
    scheduler: Scheduler,
}

impl SchedulerTask {
    pub fn new(
        services: Arc<Services>,
        handle: Arc<SchedulerHandle>,
        machines: Arc<MachineMemory>,
        scheduler: Scheduler,
    ) -> Self {
        Self { services, handle, machines, scheduler }
    }

    pub async fn run(mut self) {
        let handle = self.handle.clone();
        let end_of_grace = self.services.now() + START_UP_GRACE;
        while self.is_any_host_loading() {
            if timeout_at(end_of_grace.into(), handle.attention.notified()).await.is_err() {
                break;
            }
        }
        // The first pass must know of every binding, whether or not its trigger has come yet.
        handle.mark_everything();
        loop {
            match self.pass() {
                Some(deadline) => {
                    let _ = timeout_at(deadline.into(), handle.attention.notified()).await;
                }
                None => handle.attention.notified().await,
            }
        }
    }

    fn is_any_host_loading(&self) -> bool {
        let is_loading = |host: &Key| match self.services.hosts.link(&host.name) {
            Link::Connecting => true,
            Link::Down { .. } => false,
            Link::Up(inventory) => inventory.pools.iter().any(|(name, pool)| {
                let is_active = pool.as_ref().is_some_and(|pool| pool.active);
                is_active && !inventory.sharing.contains_key(name)
            }),
        };
        self.services.cache.hosts.keys().iter().any(is_loading)
    }

    /// Reads what has changed, answers the questions, and decides. It says when to run again if nothing changes.
    pub fn pass(&mut self) -> Option<Instant> {
        let now = self.services.now();
        let questions = mem::take(&mut *self.handle.questions.lock());
        let dirty = mem::take(&mut *self.handle.dirty.lock());
        for input in dirty {
            self.read(input, now);
        }
        for question in questions {
            question(&mut self.scheduler);
        }
        let changes = self.scheduler.pass(now);
        self.publish(changes);
        self.scheduler.next_deadline()
    }

    fn read(&mut self, input: Dirty, now: Instant) {
        let services = &self.services;
        let cache = &services.cache;
        match input {
            Dirty::Catalog => self.scheduler.set_catalog(services.catalog()),
            Dirty::Namespace(name) => {
                let tenant = cache.tenant(&name);
                let exists = tenant.labels.is_some();
                self.scheduler.set_tenant(&name, if exists { Some(tenant) } else { None });
            }
            Dirty::Host(name) => {
                let host = cache.hosts.get(&Key::global(&name));
                self.scheduler.set_host(&name, host.map(|host| (host, services.hosts.link(&name))));
            }
            Dirty::Volume(key) => {
                let binding = cache.volumes.get(&key).and_then(|volume| volume.spec.binding.clone());
                self.scheduler.set_volume(&key, binding);
            }
            Dirty::Machine(key) => {
                let machine = cache.machines.get(&key);
                let facts = machine.map(|machine| facts_of(services, &machine, self.machines.avoided_hosts(&key)));
                self.scheduler.set_machine(&key, facts, now);
            }
            Dirty::Migration(name) => self.read_migration(&name),
        }
    }

    fn read_migration(&mut self, name: &str) {
        let cache = &self.services.cache;
        let Some(migration) = cache.migrations.get(&Key::global(name)) else {
            return self.scheduler.set_migration(name, None, None);
        };
        let record = migration.record();
        // Its controller may have reserved room that it is about to write.
        if record.stage == MigrationStage::Pending {
            return;
        }
        let machine = cache.machines.get(&migration.spec.machine());
        let bound_host = machine.as_ref().and_then(|machine| machine.host());
        let (binding, peer) = match (record.obsolete(), record.open_route()) {
            (Some(obsolete), _) => (Some(obsolete), None),
            (None, Some(route)) if bound_host == Some(&route.to.host) => (Some(&route.from), None),
            (None, Some(route)) => {
                let owner = machine.as_ref().and_then(|machine| cache.owner_of(machine));
                (Some(&route.to), owner.and_then(|owner| Peer::of(&owner)))
            }
            (None, None) => (None, None),
        };
        self.scheduler.set_migration(name, binding.cloned(), peer);
    }

    fn publish(&self, changes: Changes) {
        let triggers = &self.services.triggers;
        let mut decisions = self.handle.decisions.write();
        for key in changes.machines {
            match self.scheduler.verdict(&key) {
                Some((uid, verdict)) => decisions.verdicts.insert(key.clone(), (uid.to_owned(), verdict.clone())),
                None => decisions.verdicts.remove(&key),
            };
            triggers.send(Trigger::Verdict(key));
        }
        for host in changes.hosts {
            let view = self.scheduler.host(&host);
            let is_duplicate = view.is_some_and(|view| view.duplicate_of.is_some());
            let earlier = match view {
                Some(view) => decisions.hosts.insert(host.clone(), Arc::new(view.clone())),
                None => decisions.hosts.remove(&host),
            };
            let was_duplicate = earlier.is_some_and(|view| view.duplicate_of.is_some());
            triggers.send(Trigger::HostView { host, has_changed_identity: is_duplicate != was_duplicate });
        }
        for namespace in changes.namespaces {
            decisions.tallies.remove(&namespace);
            if let Some(tally) = self.scheduler.tally_for_quota(&namespace) {
                decisions.tallies.insert(namespace.clone(), tally);
                triggers.send(Trigger::Tally(namespace));
            }
        }
    }
}
