//! One pass over a LibvirtHost, and what wakes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::clearance::{self, Clearance};
use super::orphans::OrphanWatch;
use super::silence::{Silences, has_ever_answered};
use super::{config, status};
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{CLEARED, Object, VolumeBinding};
use crate::cache::{Change, Delta, IndexKey};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::drain::Drain;
use crate::controllers::events::Note;
use crate::controllers::published::Published;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::{Trigger, is_host_edit};
use crate::fleet::{Fleet, Notice};
use crate::model::{Key, Link};

/// Reconciles LibvirtHosts. It alone starts, configures and ends their sessions.
pub(crate) struct HostController {
    services: Arc<Services>,
    fleet: Arc<Fleet>,
    silences: Arc<Silences>,
    orphans: Mutex<HashMap<String, OrphanWatch>>,
    scheduler: Arc<SchedulerHandle>,
    drains: Published<Drain>,
}

impl Controller for HostController {
    const NAME: &'static str = "host";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        if trigger.changes_catalog() {
            wakeups.soon(self.services.cache.hosts.keys());
        }
        match trigger {
            Trigger::Object(change) => self.watch_object(change, wakeups),
            // The rest of a snapshot comes by way of the scheduler's view.
            Trigger::Snapshot(host, Notice::Volumes)
            | Trigger::HostView { host, .. }
            | Trigger::DrainObstacle(host) => {
                wakeups.summary([Key::global(host)]);
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let now = services.now();
        let Some(host) = services.cache.hosts.get(&key) else {
            self.fleet.forget(&key.name);
            self.silences.forget(&key.name);
            self.orphans.lock().remove(&key.name);
            return Ok(None);
        };
        let mut machines = services.cache.machines_on(&key.name);
        let view = self.scheduler.host(&key.name);
        self.fleet.configure(&key.name, config::derive(services, &host, view.as_deref(), &machines));
        // A binding that was never resolved is only a wish, and holds nothing.
        machines.retain(|machine| machine.resolved().is_some());
        let link = self.fleet.link(&key.name);
        let lost_at = self.silences.time(&services.triggers, &host, &link, now);

        match (host.is_deleting(), host.has_finalizer()) {
            (false, false) => services.api.set_finalizer(&*host, true).await?,
            (true, true) if !self.is_needed(&host, &link, &machines) => {
                services.api.set_finalizer(&*host, false).await?
            }
            (true, false) => {}
            _ => {
                let next_orphan = self.report(&host, &link, &machines, now).await?;
                // Only a silent host has the first, and only one that answers has the second.
                return Ok(lost_at.or(next_orphan));
            }
        }
        Ok(lost_at)
    }
}

impl HostController {
    pub(crate) fn new(
        services: Arc<Services>,
        fleet: Arc<Fleet>,
        silences: Arc<Silences>,
        scheduler: Arc<SchedulerHandle>,
        drains: Published<Drain>,
    ) -> Self {
        Self { services, fleet, silences, orphans: Mutex::default(), scheduler, drains }
    }

    fn watch_object(&self, change: &Change, wakeups: &mut Wakeups) {
        let cache = &self.services.cache;
        match change {
            Change::LibvirtHost(delta) => {
                self.retry_if_edited(delta);
                if is_host_edit(delta) {
                    wakeups.now([delta.key()]);
                }
            }
            Change::LibvirtMachine(delta) => {
                self.remember_if_moved_away(delta);
                if delta.differs(|machine| (&machine.spec.binding, &machine.spec.provider_id)) {
                    wakeups.summary(delta.versions().filter_map(LibvirtMachine::host).map(Key::global));
                }
            }
            Change::LibvirtVolume(delta) if delta.differs(|volume| &volume.spec.binding) => {
                let bindings = delta.versions().filter_map(|volume| volume.spec.binding.as_ref());
                wakeups.summary(bindings.flat_map(VolumeBinding::hosts).map(Key::global));
            }
            Change::LibvirtTombstone(delta) => {
                wakeups.summary(delta.versions().map(|tombstone| Key::global(&tombstone.spec.host)));
            }
            Change::LibvirtMigration(delta) => {
                for migration in delta.versions() {
                    // A download for it begins with the host's pass, so that does not wait.
                    let route = migration.record().route.filter(|_| delta.differs(|each| each.annotations()));
                    wakeups.now(route.into_iter().flat_map(|route| [route.from.host, route.to.host]).map(Key::global));
                    wakeups.summary(migration.status.as_ref().and_then(|status| status.from.clone()).map(Key::global));
                }
            }
            Change::Secret(delta) if delta.differs(|secret| &secret.data) => {
                let uses_it = IndexKey::Secret(delta.key().name);
                // Any host may download an image.
                let is_for_an_image = !cache.images.find(&uses_it).is_empty();
                wakeups.soon(if is_for_an_image { cache.hosts.keys() } else { cache.hosts.find_keys(&uses_it) });
            }
            _ => {}
        }
    }

    /// People change an annotation to have a host looked at now, whatever its back-off.
    fn retry_if_edited(&self, delta: &Delta<LibvirtHost>) {
        let Some(session) = self.fleet.session(&delta.key().name) else { return };
        if delta.differs(|host| host.annotations()) {
            session.nudge();
        }
        if delta.differs(|host| (host.annotations(), host.metadata.generation)) {
            session.forget_failures(Duration::ZERO);
        }
    }

    /// The VM of a machine that `clusterctl move` takes away is no orphan.
    fn remember_if_moved_away(&self, delta: &Delta<LibvirtMachine>) {
        if let Delta { old: Some(old), new: Some(new) } = delta
            && let Some(binding) = &new.spec.binding
            && old.annotations() != new.annotations()
            && new.is_annotated(DELETE_FOR_MOVE_ANNOTATION)
            && new.spec.provider_id.is_some()
        {
            self.orphans.lock().entry(binding.host.clone()).or_default().hand_over(binding.uuid);
        }
    }

    fn is_needed(&self, host: &LibvirtHost, link: &Link, machines: &[Arc<LibvirtMachine>]) -> bool {
        // A clean-up needs the connection too, but must not hold a host that will never answer.
        let has_tombstone = !self.services.cache.tombstones.find(&IndexKey::Host(host.name_any())).is_empty();
        let migrations = self.services.cache.migrations_on(&host.name_any());
        let serves_clean_up = (has_tombstone || !migrations.is_empty()) && !matches!(link, Link::Down { .. });
        // Only this host can say whether it has the VM of such a migration.
        let may_have_vm = migrations.iter().any(|migration| migration.record().stage.holds_machine());
        let has_volumes = self.volumes_that_need(host, link) > 0;
        !machines.is_empty()
            || has_volumes
            || serves_clean_up
            || may_have_vm
            || self.may_serve_other_namespaces(host, link)
    }

    /// What is only left to clean up does not hold a host that will never answer.
    fn volumes_that_need(&self, host: &LibvirtHost, link: &Link) -> usize {
        let name = host.name_any();
        let mut volumes = self.services.cache.volumes_on(&name);
        if matches!(link, Link::Down { .. }) {
            volumes.retain(|volume| volume.spec.binding.as_ref().is_some_and(|binding| binding.location.host == name));
        }
        volumes.len()
    }

    /// A manager of one namespace knows the machines of the others only by their domains.
    fn may_serve_other_namespaces(&self, host: &LibvirtHost, link: &Link) -> bool {
        let settings = &self.services.settings;
        let Some(inventory) = link.inventory() else {
            return settings.namespace.is_some() && has_ever_answered(host) && !self.silences.is_lost(host);
        };
        // A second name of a host has no machines of its own.
        !self.scheduler.is_duplicate(&host.name_any())
            && inventory.domains.values().any(|domain| clearance::is_of_another_namespace(settings, domain))
    }

    /// Writes the status, and says when unclaimed volumes will next count as an orphan.
    async fn report(
        &self,
        host: &LibvirtHost,
        link: &Link,
        machines: &[Arc<LibvirtMachine>],
        now: Instant,
    ) -> Reconciled {
        let services = &self.services;
        let generation = host.metadata.generation;
        // The scheduler wakes this again when it has caught up with an edit.
        let Some(view) =
            self.scheduler.host(&host.name_any()).filter(|view| view.host.metadata.generation == generation)
        else {
            return Ok(None);
        };
        let is_lost = self.silences.is_lost(host);
        let volumes = self.volumes_that_need(host, link);
        let Some(mut status) = status::derive(&services.catalog(), host, &view, machines.len(), volumes, is_lost)
        else {
            return Ok(None);
        };
        let clearance = Clearance { services, drains: &self.drains, host, inventory: link.inventory() };
        match clearance.finding(machines) {
            Some(cleared) => cleared.record(&mut status.conditions, CLEARED, generation, Timestamp::now()),
            None => status.conditions.retain(|condition| condition.type_ != CLEARED),
        }

        let known: Vec<_> = status.orphans.iter().map(|orphan| orphan.uuid).collect();
        let mut next_orphan = None;
        if let Some(inventory) = link.inventory() {
            let mut watches = self.orphans.lock();
            next_orphan =
                watches.entry(host.name_any()).or_default().report(services, host, inventory, &mut status, now);
        }
        let new: Vec<_> =
            status.orphans.iter().map(|orphan| orphan.uuid).filter(|uuid| !known.contains(uuid)).collect();
        services.api.write_status(host, &host.status, status).await?;
        for uuid in new {
            let message = format!("no machine claims {uuid}; see `capi-libvirt orphans`");
            services.events.tell(host, Note::warning("OrphanFound", message));
        }
        Ok(next_orphan)
    }
}
