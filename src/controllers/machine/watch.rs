//! What wakes a machine. Each change that a plan can wait for has its case here.

use std::sync::Arc;

use kube::ResourceExt;

use super::memory::MachineMemory;
use crate::api::Object;
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::latest::LibvirtMachine;
use crate::cache::{Change, Delta, IndexKey};
use crate::controllers::claims;
use crate::controllers::controller::Wakeups;
use crate::controllers::owners::machines_affected_by;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::Notice;
use crate::model::{Key, StopCause};

pub(super) fn watch(services: &Services, memory: &MachineMemory, trigger: &Trigger, wakeups: &mut Wakeups) {
    match trigger {
        Trigger::Object(change) => watch_object(services, memory, change, wakeups),
        Trigger::Verdict(key) | Trigger::MachineJob(key) | Trigger::HostAvoided(key) => wakeups.now([key.clone()]),
        Trigger::Silence(host) => wakeups.now(keys(&services.cache.machines_on(host))),
        _ => {}
    }
    let Some((host, notice)) = trigger.host_notice() else { return };
    for key in machines_concerned(services, &host, notice) {
        match notice {
            Notice::Link => memory.update(&key, |progress| progress.failures.retry_at_once(services.now())),
            Notice::Agent(_) => memory.update(&key, |progress| progress.addresses.expect_change(None)),
            _ => {}
        }
        wakeups.now([key]);
    }
}

fn watch_object(services: &Services, memory: &MachineMemory, change: &Change, wakeups: &mut Wakeups) {
    let cache = &services.cache;
    wakeups.now(machines_affected_by(cache, change));
    wakeups.now(claims::claimants_affected_by(cache, change));
    match change {
        Change::LibvirtMachine(delta) => look_at_once_if_annotated(services, memory, delta),
        Change::LibvirtTombstone(delta) => wakeups.now(delta.versions().map(|tombstone| tombstone.spec.vm().machine)),
        Change::LibvirtMigration(delta) if delta.differs(|migration| migration.annotations()) => {
            wakeups.now(delta.versions().map(|migration| migration.spec.machine()));
        }
        Change::LibvirtVolume(delta) if delta.differs(|volume| &volume.spec.binding) => {
            wakeups.now(delta.versions().flat_map(|volume| volume.abandoned_vms()).map(|vm| vm.machine));
        }
        Change::LibvirtImage(delta) if delta.differs_beyond_status() => {
            let mut building = cache.machines.all();
            building.retain(|machine| machine.spec.provider_id.is_none() && machine.spec.binding.is_some());
            wakeups.now(keys(&building));
        }
        _ => {}
    }
}

/// People change an annotation to have a machine looked at now, whatever its back-off.
fn look_at_once_if_annotated(services: &Services, memory: &MachineMemory, delta: &Delta<LibvirtMachine>) {
    let Delta { old: Some(old), new: Some(new) } = delta else { return };
    let Some(binding) = &new.spec.binding else { return };
    let is_moved_away = new.is_annotated(DELETE_FOR_MOVE_ANNOTATION) && new.spec.provider_id.is_some();
    if old.annotations() == new.annotations() || old.spec.binding.is_none() || is_moved_away {
        return;
    }
    memory.update(&new.key(), |progress| progress.reset_backoff(services.now()));
    if let Some(session) = services.hosts.session(&binding.host) {
        session.look_at_domain(binding.uuid);
    }
}

fn machines_concerned(services: &Services, host: &str, notice: Notice) -> Vec<Key> {
    let cache = &services.cache;
    let machines = match notice {
        Notice::Domain(uuid) | Notice::Agent(uuid) => cache.machines.find(&IndexKey::Domain(uuid)),
        Notice::Link => {
            // A VM may have been migrated to this host while it did not answer.
            let mut machines = machines_with_domains_on(services, host, |_| true);
            machines.retain(|machine| machine.host() != Some(host));
            machines.extend(cache.machines_on(host));
            machines
                .extend(cache.migrations_on(host).iter().filter_map(|each| cache.machines.get(&each.spec.machine())));
            machines
        }
        Notice::Images => {
            let mut machines = cache.machines_on(host);
            machines.retain(|machine| machine.spec.provider_id.is_none());
            machines
        }
        Notice::PoolsOrNetworks => {
            machines_with_domains_on(services, host, |cause| cause == Some(StopCause::DiskError))
        }
        Notice::Volumes | Notice::Failures => Vec::new(),
    };
    keys(&machines)
}

/// Finds the machines whose domains are in the host's snapshot, wherever they are bound.
fn machines_with_domains_on(
    services: &Services,
    host: &str,
    has_wanted_cause: impl Fn(Option<StopCause>) -> bool,
) -> Vec<Arc<LibvirtMachine>> {
    let link = services.hosts.link(host);
    let Some(inventory) = link.inventory() else { return Vec::new() };
    let domains = inventory.domains.iter().filter(|(_, domain)| has_wanted_cause(domain.cause));
    domains.flat_map(|(uuid, _)| services.cache.machines.find(&IndexKey::Domain(*uuid))).collect()
}

fn keys(machines: &[Arc<LibvirtMachine>]) -> Vec<Key> {
    machines.iter().map(|machine| machine.key()).collect()
}
