//! Empties evacuating hosts, by making a live migration for each of their machines.

use std::sync::Arc;

use kube::ResourceExt;

use super::attempts::Attempts;
use crate::api::latest::{HostMode, LibvirtHost, LibvirtMachine};
use crate::api::{
    ConditionExt, Conditioned, FOR_EVACUATION, LibvirtMigration, MADE_FOR_LABEL, MigrationMethod, MigrationStage,
    Object,
};
use crate::cache::{Change, IndexKey};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::services::Services;
use crate::controllers::trigger::{Trigger, is_host_edit};
use crate::model::Key;
use crate::placement::immovable;

/// Makes the migrations of evacuations, and removes those that are no longer wanted. Its keys name LibvirtMachines.
pub struct EvacuationController {
    services: Arc<Services>,
    attempts: Attempts,
}

impl Controller for EvacuationController {
    const NAME: &'static str = "evacuation";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let cache = &self.services.cache;
        let Trigger::Object(change) = trigger else { return };
        match change {
            Change::LibvirtHost(delta) if is_host_edit(delta) && delta.versions().any(is_evacuating) => {
                wakeups.now(cache.machines.find_keys(&IndexKey::Host(delta.key().name)));
            }
            Change::LibvirtMachine(delta) if delta.differs(|each| (each.host(), &each.spec.provider_id)) => {
                let is_evacuated =
                    |machine: &LibvirtMachine| cache.host_of(machine).is_some_and(|host| is_evacuating(&host));
                if delta.versions().any(is_evacuated) {
                    wakeups.now([delta.key()]);
                }
            }
            Change::LibvirtMigration(delta) if delta.differs(|migration| migration.annotations()) => {
                if delta.new.is_none() {
                    self.attempts.forget(&delta.key().name);
                }
                wakeups.now(delta.versions().map(|migration| migration.spec.machine()));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let cache = &services.cache;
        let Some(machine) = cache.machines.get(&key).filter(|machine| services.passes_filter(&**machine)) else {
            return Ok(None);
        };
        let mut undecided = cache.migrations_of(&key);
        undecided.retain(|migration| !migration.record().stage.is_decided());
        let Some(host) = cache.host_of(&machine).filter(|host| is_evacuating(host)) else {
            for unwanted in undecided.iter().filter(|migration| waits_for_evacuation(migration)) {
                services.api.delete(&**unwanted).await?;
            }
            return Ok(None);
        };
        // A machine that has not run leaves by itself.
        let is_movable =
            machine.spec.provider_id.is_some() && !machine.is_deleting() && lasting_obstacle(&machine).is_none();
        if !is_movable || !undecided.is_empty() {
            return Ok(None);
        }
        let occasion = format!("{} {:?} {:?}", host.name_any(), host.uid(), host.metadata.generation);
        self.attempts.make(services, &machine, &occasion).await
    }
}

impl EvacuationController {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, attempts: Attempts::new(FOR_EVACUATION) }
    }
}

fn is_evacuating(host: &LibvirtHost) -> bool {
    host.spec.mode() == HostMode::Evacuating
}

fn waits_for_evacuation(migration: &LibvirtMigration) -> bool {
    migration.label(MADE_FOR_LABEL) == Some(FOR_EVACUATION) && migration.record().stage == MigrationStage::Pending
}

fn lasting_obstacle(machine: &LibvirtMachine) -> Option<String> {
    immovable(&machine.spec, machine.resolved()?, MigrationMethod::Live)
}

/// Says why a machine is still on its evacuating host.
pub(in crate::controllers) fn obstacle(services: &Services, machine: &LibvirtMachine) -> String {
    let mut migrations = services.cache.migrations.find(&IndexKey::Machine(machine.key()));
    migrations.retain(|each| each.status.as_ref().is_some_and(|status| status.from.as_deref() == machine.host()));
    let latest = migrations.iter().max_by_key(|each| {
        let stage = each.record().stage;
        (stage.holds_machine(), !stage.is_decided(), each.creation_timestamp())
    });
    let state = latest.and_then(|migration| Some((migration.record().stage, migration.ready()?)));
    match (state, lasting_obstacle(machine)) {
        _ if !services.passes_filter(machine) => "another manager reconciles it".to_owned(),
        _ if machine.is_deleting() => "it is being deleted".to_owned(),
        _ if machine.spec.provider_id.is_none() => "it is being placed elsewhere".to_owned(),
        (Some((stage, ready)), _) if !stage.is_decided() => ready.message_without_reason().to_owned(),
        (_, Some(cause)) => cause,
        (Some((MigrationStage::Failed | MigrationStage::CleaningTarget, ready)), None) => {
            format!("its migration failed, and will be tried again: {}", ready.message_without_reason())
        }
        _ => "it is on its way".to_owned(),
    }
}
