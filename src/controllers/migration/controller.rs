//! One pass over a LibvirtMigration.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::memory::MigrationMemory;
use super::pass::{Next, Pass, Shared};
use super::{cleaning, copying, finished, pending, preparing, watch};
use crate::api::latest::Finding;
use crate::api::{Conditioned, LibvirtMigration, LibvirtMigrationStatus, MigrationPhase, MigrationStage, READY};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::host::Silences;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::Key;

/// Reconciles LibvirtMigrations.
pub struct MigrationController(Arc<Shared>);

impl Controller for MigrationController {
    const NAME: &'static str = "migration";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        watch::watch(&self.0, trigger, wakeups);
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let shared = &self.0;
        let services = &*shared.services;
        let Some(migration) = services.cache.migrations.get(&key).filter(|each| is_in_scope(services, each)) else {
            shared.memory.forget(&key.name);
            return Ok(None);
        };
        let now = services.now();
        let progress = shared.memory.of(&key.name, migration.metadata.uid.as_deref(), now);
        let pass = Pass { shared, services, migration: &migration, record: migration.record(), progress, now };
        match advance(&pass).await? {
            Next::Again => Ok(None),
            Next::Report { ready, recheck } => {
                services.api.write_status(&*migration, &migration.status, status(&pass, &ready)).await?;
                Ok(recheck)
            }
        }
    }
}

impl MigrationController {
    pub fn new(
        services: Arc<Services>,
        memory: Arc<MigrationMemory>,
        scheduler: Arc<SchedulerHandle>,
        silences: Arc<Silences>,
    ) -> Self {
        let (equal_images, admission) = Default::default();
        Self(Arc::new(Shared { services, scheduler, silences, memory, equal_images, admission }))
    }
}

/// The manager that reconciles the machine reconciles its migrations too.
fn is_in_scope(services: &Services, migration: &LibvirtMigration) -> bool {
    let key = migration.spec.machine();
    services.settings.namespace.as_ref().is_none_or(|only| *only == key.namespace)
        && services.cache.machines.get(&key).is_none_or(|machine| services.passes_filter(&*machine))
}

async fn advance(pass: &Pass<'_>) -> Result<Next> {
    if !pass.record.stage.is_finished()
        && let Some(holder) = pass.services.cache.migration_holding(&pass.migration.spec.machine())
        && holder.name_any() != pass.migration.name_any()
    {
        return Ok(pass.waiting(format!("LibvirtMigration {} moves the machine first", holder.name_any())));
    }
    match pass.record.stage {
        MigrationStage::Pending => pending::advance(pass).await,
        MigrationStage::Preparing => preparing::advance(pass).await,
        MigrationStage::Copying => copying::advance(pass).await,
        MigrationStage::Arrived => copying::await_binding(pass).await,
        MigrationStage::CleaningSource | MigrationStage::CleaningTarget => cleaning::advance(pass).await,
        MigrationStage::Succeeded | MigrationStage::Failed => finished::advance(pass).await,
    }
}

fn status(pass: &Pass<'_>, ready: &Finding) -> LibvirtMigrationStatus {
    let record = &pass.record;
    let generation = pass.migration.metadata.generation;
    let mut conditions = pass.migration.conditions().to_vec();
    ready.record(&mut conditions, READY, generation, Timestamp::now());
    let percent = match record.stage {
        MigrationStage::Arrived | MigrationStage::CleaningSource | MigrationStage::Succeeded => Some(100),
        MigrationStage::Copying => Some(pass.progress.report.unwrap_or_default().percent),
        _ => None,
    };
    let mut from = record.route.as_ref().map(|route| route.from.host.clone());
    if record.phase() == MigrationPhase::Pending {
        from = pass.machine().and_then(|machine| machine.host().map(str::to_owned));
    }
    LibvirtMigrationStatus {
        phase: Some(record.phase()),
        from,
        to: record.route.as_ref().map(|route| route.to.host.clone()),
        progress: percent.map(|percent| format!("{percent}%")),
        downtime: record.downtime_ms.map(|milliseconds| format!("{milliseconds}ms")),
        observed_generation: generation,
        conditions,
    }
}
