//! What the scheduler has yet to read, and what it has decided.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};

use crate::api::latest::LibvirtMachine;
use crate::api::{Object, Verdict};
use crate::cache::{Cache, Change};
use crate::controllers::owners::machines_affected_by;
use crate::controllers::trigger::Trigger;
use crate::fleet::Notice;
use crate::model::Key;
use crate::placement::{HostView, Scheduler, Tally};

/// An input that has changed. They sort so that a machine is judged against the newest catalog and hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dirty {
    Catalog,
    Namespace(String),
    Host(String),
    Volume(Key),
    Machine(Key),
    Migration(String),
}

/// The scheduler's results, as of its last pass.
#[derive(Default)]
pub(super) struct Decisions {
    /// Each comes with the UID of the object that it is about.
    pub verdicts: HashMap<Key, (String, Verdict)>,
    pub hosts: HashMap<String, Arc<HostView>>,
    /// Only namespaces that have a quota are here.
    pub tallies: HashMap<String, Tally>,
}

type Question = Box<dyn FnOnce(&mut Scheduler) + Send>;

/// The controllers' side of the scheduler task.
pub struct SchedulerHandle {
    cache: Arc<Cache>,
    pub(super) questions: Mutex<Vec<Question>>,
    pub(super) dirty: Mutex<BTreeSet<Dirty>>,
    pub(super) attention: Notify,
    pub(super) decisions: RwLock<Decisions>,
}

impl SchedulerHandle {
    pub fn new(cache: Arc<Cache>) -> Self {
        Self {
            cache,
            questions: Mutex::default(),
            dirty: Mutex::default(),
            attention: Notify::new(),
            decisions: RwLock::default(),
        }
    }

    /// Marks the inputs that `trigger` has changed.
    pub fn watch(&self, trigger: &Trigger) {
        if trigger.changes_catalog() {
            self.mark(Dirty::Catalog);
        }
        if let Some((host, notice)) = trigger.host_notice()
            && !matches!(notice, Notice::Agent(_) | Notice::Volumes)
        {
            self.mark(Dirty::Host(host));
        }
        match trigger {
            Trigger::HostAvoided(machine) => self.mark(Dirty::Machine(machine.clone())),
            Trigger::Object(change) => self.watch_object(change),
            _ => {}
        }
    }

    fn watch_object(&self, change: &Change) {
        match change {
            Change::LibvirtQuota(delta) if delta.differs(|quota| &quota.spec) => self.mark(Dirty::Catalog),
            Change::LibvirtVolume(delta) if delta.differs(|volume| &volume.spec.binding) => {
                self.mark(Dirty::Volume(delta.key()));
            }
            Change::Namespace(delta) => self.mark(Dirty::Namespace(delta.key().name)),
            Change::LibvirtMigration(delta) if delta.differs(|migration| migration.annotations()) => {
                self.mark(Dirty::Migration(delta.key().name));
            }
            _ => {}
        }
        for machine in machines_affected_by(&self.cache, change) {
            for migration in self.cache.migrations_of(&machine) {
                self.mark(Dirty::Migration(migration.name_any()));
            }
            self.mark(Dirty::Machine(machine));
        }
    }

    fn mark(&self, dirty: Dirty) {
        self.dirty.lock().insert(dirty);
        self.attention.notify_one();
    }

    /// Has the next pass read every input.
    pub fn mark_everything(&self) {
        let mut dirty = self.dirty.lock();
        dirty.insert(Dirty::Catalog);
        dirty.extend(self.cache.namespaces.keys().into_iter().map(|key| Dirty::Namespace(key.name)));
        dirty.extend(self.cache.hosts.keys().into_iter().map(|key| Dirty::Host(key.name)));
        dirty.extend(self.cache.volumes.keys().into_iter().map(Dirty::Volume));
        dirty.extend(self.cache.machines.keys().into_iter().map(Dirty::Machine));
        dirty.extend(self.cache.migrations.keys().into_iter().map(|key| Dirty::Migration(key.name)));
    }

    /// Runs `question` on the scheduler, once that has caught up with every change marked so far.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (sender, answer) = oneshot::channel();
        self.questions.lock().push(Box::new(|scheduler| {
            let _ = sender.send(question(scheduler));
        }));
        self.attention.notify_one();
        Ok(answer.await?)
    }

    pub fn verdict(&self, machine: &LibvirtMachine) -> Option<Verdict> {
        match self.decisions.read().verdicts.get(&machine.key()) {
            Some((uid, verdict)) if machine.metadata.uid.as_ref() == Some(uid) => Some(verdict.clone()),
            _ => None,
        }
    }

    pub fn host(&self, name: &str) -> Option<Arc<HostView>> {
        self.decisions.read().hosts.get(name).cloned()
    }

    /// Says whether this LibvirtHost is known to be a second name of another.
    pub fn is_duplicate(&self, host: &str) -> bool {
        self.host(host).is_some_and(|view| view.duplicate_of.is_some())
    }

    /// Gives `None` until the scheduler knows of the namespace's quota, and has counted every machine.
    pub fn tally(&self, namespace: &str) -> Option<Tally> {
        self.decisions.read().tallies.get(namespace).cloned()
    }
}
