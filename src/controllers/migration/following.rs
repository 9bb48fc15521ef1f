//! Follows the VMs that an administrator has migrated to another registered host, by a migration that copies nothing.

use std::sync::Arc;

use kube::ResourceExt;

use super::attempts::Attempts;
use super::request::{demand_of, shared_pools};
use crate::api::latest::LibvirtMachine;
use crate::api::{DriftPolicy, FOR_FOLLOWING, Migrated, MigrationRoute, Object};
use crate::cache::{Change, IndexKey};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::owners::{machines_affected_by, owners_of};
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::{Domain, Key, Power, StopCause, file_name};
use crate::placement::followed_binding;

/// Makes the migrations that follow VMs. Its keys name LibvirtMachines.
pub struct FollowingController {
    services: Arc<Services>,
    scheduler: Arc<SchedulerHandle>,
    attempts: Attempts,
}

impl Controller for FollowingController {
    const NAME: &'static str = "following";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let cache = &self.services.cache;
        let away = || cache.machines.find_keys(&IndexKey::Away);
        match trigger {
            Trigger::HostView { .. } => wakeups.soon(away()),
            Trigger::Object(Change::LibvirtMigration(delta)) if delta.differs(|migration| migration.annotations()) => {
                if delta.new.is_none() {
                    self.attempts.forget(&delta.key().name);
                }
                wakeups.now(away());
            }
            Trigger::Object(change) => {
                let away = away();
                if away.is_empty() {
                    return;
                }
                wakeups.now(machines_affected_by(cache, change).into_iter().filter(|key| away.contains(key)));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let Some(machine) = services.cache.machines.get(&key) else { return Ok(None) };
        let is_ours = services.passes_filter(&*machine) && !owners_of(&services.cache, &machine).have_paused(&machine);
        if !is_ours || machine.is_deleting() || services.cache.migration_holding(&key).is_some() {
            return Ok(None);
        }
        let Ok(route) = route(services, &self.scheduler, &machine) else { return Ok(None) };
        let occasion = format!("{:?} {}", machine.metadata.generation, route.to.host);
        self.attempts.make(services, &machine, &occasion).await
    }
}

impl FollowingController {
    pub fn new(services: Arc<Services>, scheduler: Arc<SchedulerHandle>) -> Self {
        Self { services, scheduler, attempts: Attempts::new(FOR_FOLLOWING) }
    }
}

/// Gives the way that the machine's VM has taken, or says why it is not followed.
pub(super) fn route(
    services: &Services,
    scheduler: &SchedulerHandle,
    machine: &LibvirtMachine,
) -> Result<MigrationRoute, String> {
    let (Some(from), Some(vm)) = (&machine.spec.binding, machine.vm()) else { return Err("it has no VM".to_owned()) };
    if machine.migrated() != Some(Migrated::Away) || !machine.has_adopted() {
        return Err("the VM has not left its host".to_owned());
    }
    if services.cache.migrations_of(&vm.machine).iter().any(|each| each.record().obsolete().is_some()) {
        return Err("an earlier migration has yet to clean up".to_owned());
    }
    let link = services.hosts.link(&from.host);
    let old_host = link.inventory().ok_or("its old host does not answer")?;
    // A domain that was only shut down may be the original of a copy, and is not for us to remove.
    if old_host.domains.get(&vm.uuid).is_some_and(|left| left.cause != Some(StopCause::Migrated)) {
        return Err("its old host still has a domain that was not migrated".to_owned());
    }
    let runs_for_it = |domain: &Domain| {
        let is_ours = domain.owner.as_ref().is_some_and(|owner| {
            owner.machine == vm.machine && owner.management_cluster == services.settings.management_cluster
        });
        is_ours && domain.state.power == Power::Running
    };
    let mut running = Vec::new();
    for host in services.cache.hosts.all() {
        if let Some(view) = scheduler.host(&host.name_any()).filter(|view| view.duplicate_of.is_none())
            && let Some(domain) = view.link.inventory().and_then(|inventory| inventory.domains.get(&vm.uuid))
            && runs_for_it(domain)
        {
            running.push((view.clone(), domain.clone()));
        }
    }
    let [(view, domain)] = &running[..] else { return Err("it does not run on exactly one other host".to_owned()) };
    let to = followed_binding(view, &demand_of(services, machine), from, &vm)?;
    let resolved = from.resolved.as_ref().ok_or("its binding was never resolved")?;
    if to.host == from.host || resolved.host_uuid != old_host.facts.uuid {
        return Err("its old host is not known for sure".to_owned());
    }
    let uses_image = domain.files.iter().any(|path| file_name(path) == resolved.image.volume);
    let autostart = machine.spec.drift_policy != Some(DriftPolicy::Report);
    let shared_pools = shared_pools(&services.cache, &from.host, &to.host);
    Ok(MigrationRoute { from: from.clone(), to, uses_image, autostart, shared_pools })
}
