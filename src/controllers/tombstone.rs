//! LibvirtTombstone: removes the VM once its host answers, and only then frees its addresses.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;

use super::claims;
use super::controller::{Controller, Reconciled, Wakeups};
use super::host::Silences;
use super::hosts::{HostWork, JobLabel};
use super::services::Services;
use super::trigger::Trigger;
use super::writer::with_ready;
use crate::api::{Finding, LibvirtTombstone, LibvirtTombstoneStatus, MIGRATED_ANNOTATION, Migrated, Object, Reason};
use crate::cache::{Change, IndexKey};
use crate::fleet::job::{Belongings, IfMigrated, JobError, JobResult, VmOps};
use crate::fleet::{Lane, Notice};
use crate::lifecycle::{Candidate, Elsewhere, Outcome, Removal, RemovalStep, Task, Wait};
use crate::model::{Key, Link, StopCause};

/// Reconciles LibvirtTombstones.
pub struct TombstoneController {
    services: Arc<Services>,
    silences: Arc<Silences>,
    removals: Arc<Mutex<HashMap<Key, Removal>>>,
}

impl Controller for TombstoneController {
    const NAME: &'static str = "tombstone";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let tombstones = &self.services.cache.tombstones;
        match trigger {
            Trigger::Object(Change::LibvirtTombstone(delta)) => wakeups.now([delta.key()]),
            Trigger::TombstoneJob(key) => wakeups.now([key.clone()]),
            Trigger::Object(Change::LibvirtMachine(delta))
                if delta.differs(|machine| (&machine.spec.binding, &machine.spec.provider_id)) =>
            {
                for binding in delta.versions().filter_map(|machine| machine.spec.binding.as_ref()) {
                    wakeups.now(tombstones.find_keys(&IndexKey::Domain(binding.uuid)));
                }
            }
            _ => {}
        }
        match trigger.host_notice() {
            Some((_, Notice::Link)) => wakeups.soon(tombstones.keys()),
            Some((_, Notice::Domain(uuid))) => wakeups.now(tombstones.find_keys(&IndexKey::Domain(uuid))),
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let cache = &services.cache;
        let Some(tombstone) = cache.tombstones.get(&key).filter(|tombstone| self.is_in_scope(tombstone)) else {
            self.removals.lock().remove(&key);
            return Ok(None);
        };
        let spec = &tombstone.spec;
        let vm = spec.vm();
        let (own_host, removal) = {
            let mut removals = self.removals.lock();
            let removal = removals.entry(key).or_default();
            (self.choose_host(&tombstone, removal), removal.clone())
        };
        let claimant = spec.claim(&services.settings.management_cluster);
        let other_hosts = self.silences.hosts_other_than(services, &spec.host);
        let elsewhere = Elsewhere::of(&claimant, &[spec.host_uuid], other_hosts);
        let machine = cache.machines.get(&vm.machine);

        let step = removal.step(spec, machine.as_deref(), &elsewhere, services.now());
        let mut recheck = None;
        match &step {
            RemovalStep::Finish | RemovalStep::Discard => {
                if step == RemovalStep::Finish {
                    for claim in claims::of_vm(cache, &vm) {
                        services.api.delete(&*claim).await?;
                    }
                }
                services.api.delete(&*tombstone).await?;
                return Ok(None);
            }
            RemovalStep::Wait(Wait::Until(due)) => recheck = Some(*due),
            RemovalStep::Wait(Wait::For(_)) => {}
            RemovalStep::TearDown => {
                if let Some(host) = &own_host {
                    self.submit(&tombstone, &removal, host, step.clone());
                }
            }
            RemovalStep::RemoveMoved(host) => self.submit(&tombstone, &removal, host, step.clone()),
        }

        let ready = match own_host {
            None => Finding::not_ready(
                Reason::HostUnreachable,
                "the VM is removed when its host answers; if it never will, delete this tombstone",
            ),
            Some(_) => Finding::not_ready(Reason::Deleting, removal.last_error.as_deref().unwrap_or("removing the VM")),
        };
        let status = LibvirtTombstoneStatus {
            observed_generation: tombstone.metadata.generation,
            conditions: with_ready(&*tombstone, &ready),
        };
        services.api.write_status(&*tombstone, &tombstone.status, status).await?;
        Ok(recheck)
    }
}

impl TombstoneController {
    pub fn new(services: Arc<Services>, silences: Arc<Silences>) -> Self {
        Self { services, silences, removals: Arc::default() }
    }

    fn is_in_scope(&self, tombstone: &LibvirtTombstone) -> bool {
        self.services.settings.namespace.as_ref().is_none_or(|only| *only == tombstone.spec.machine_namespace)
    }

    /// The host is found by its UUID, since it may have come back under another name.
    fn choose_host(&self, tombstone: &LibvirtTombstone, removal: &mut Removal) -> Option<String> {
        let Services { cache, hosts, .. } = &*self.services;
        let spec = &tombstone.spec;
        let is_still_registered = cache.hosts.get(&Key::global(&spec.host)).is_some();
        let mut candidates = Vec::new();
        for host in cache.hosts.all() {
            let name = host.name_any();
            if let Link::Up(inventory) = hosts.link(&name)
                && inventory.facts.uuid == spec.host_uuid
            {
                let is_successor = !is_still_registered && host.creation_timestamp() >= tombstone.creation_timestamp();
                let stands_for_the_host = name == spec.host || is_successor;
                candidates.push(Candidate { name, inventory, stands_for_the_host });
            }
        }
        removal.choose_host(spec, &candidates)
    }

    /// Queues the job of `step` on `host`, and returns at once.
    fn submit(&self, tombstone: &LibvirtTombstone, removal: &Removal, host: &str, step: RemovalStep) {
        let Some(session) = self.services.hosts.session(host) else { return };
        let spec = &tombstone.spec;
        let is_own_host = step == RemovalStep::TearDown;
        let link = session.link();
        let host_uuid = match link.inventory() {
            Some(inventory) if !is_own_host => inventory.facts.uuid,
            _ => spec.host_uuid,
        };
        let work = self.work(tombstone, removal, &link, is_own_host);
        let run = session.clone().run(host_uuid, Lane::Storage, Some(spec.uuid), work);

        let key = tombstone.key();
        self.removals.lock().entry(key.clone()).or_default().is_running = true;
        let removals = self.removals.clone();
        let services = self.services.clone();
        let job = async move {
            let error = describe_failure(run.await, is_own_host);
            if let Some(removal) = removals.lock().get_mut(&key) {
                removal.record(&step, error, services.now());
            }
            services.triggers.send(Trigger::TombstoneJob(key));
        };
        let task = if is_own_host { Task::TearDown } else { Task::RemoveMoved };
        session.spawn(JobLabel { controller: Self::NAME, vm: spec.vm(), task }, Box::pin(job));
    }

    fn work(&self, tombstone: &LibvirtTombstone, removal: &Removal, link: &Link, is_own_host: bool) -> HostWork {
        let mut belongings = link.inventory().map(Belongings::on).unwrap_or_default();
        belongings.data_disks = tombstone.data_disks();
        if is_own_host {
            belongings.bound_pools.extend(tombstone.spec.pools.iter().cloned());
        }
        let runs_nowhere = removal.has_removed_moved_domain || Migrated::of(tombstone) == Some(Migrated::Gone);
        let claimant = tombstone.spec.claim(&self.services.settings.management_cluster);
        let is_leader = self.services.is_leader.clone();
        Box::new(move |host| {
            let ops = VmOps { host, claimant: &claimant, permit: &*is_leader };
            let kept = match (is_own_host, runs_nowhere) {
                (true, true) => ops.tear_down(&belongings, IfMigrated::Remove)?,
                (true, false) => ops.tear_down(&belongings, IfMigrated::Refuse)?,
                (false, _) => ops.tear_down_moved(&belongings, IfMigrated::Refuse)?,
            };
            Ok(Outcome::Removed { kept })
        })
    }
}

/// Gives `None` if nothing of ours is left on the host.
fn describe_failure(result: JobResult<Outcome>, is_own_host: bool) -> Option<String> {
    match result {
        Ok(_) => None,
        Err(JobError::NotOurs) if is_own_host => None,
        Err(error @ JobError::LeftAlone(StopCause::Migrated)) => {
            Some(format!("{error}; once it runs nowhere, set the annotation {MIGRATED_ANNOTATION} to gone"))
        }
        Err(error) => Some(error.to_string()),
    }
}
