//! What one pass over a migration knows, and what it can write.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::memory::{MigrationMemory, Progress};
use crate::api::latest::{Finding, LibvirtHost, LibvirtMachine};
use crate::api::request::pruned;
use crate::api::{
    FINALIZER, LibvirtMigration, MigrationRecord, MigrationRoute, MigrationStage, Object, RECORD_ANNOTATION,
};
use crate::controllers::events::Note;
use crate::controllers::host::Silences;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::volume;
use crate::fleet::job::migrate::EqualImages;
use crate::model::Key;
use crate::safeguard::Safeguard;

/// What all passes share.
pub(super) struct Shared {
    pub services: Arc<Services>,
    pub scheduler: Arc<SchedulerHandle>,
    pub silences: Arc<Silences>,
    pub memory: Arc<MigrationMemory>,
    pub equal_images: EqualImages,
    /// Migrations begin one at a time, so that each counts all that began before it.
    pub admission: tokio::sync::Mutex<()>,
}

pub(super) struct Pass<'a> {
    pub shared: &'a Arc<Shared>,
    pub services: &'a Services,
    pub migration: &'a LibvirtMigration,
    pub record: MigrationRecord,
    pub progress: Progress,
    pub now: Instant,
}

/// How a pass ends.
pub(super) enum Next {
    /// It has written something that brings another pass.
    Again,
    Report {
        ready: Finding,
        recheck: Option<Instant>,
    },
}

impl Next {
    pub(super) fn report(ready: impl Into<Finding>) -> Self {
        Self::Report { ready: ready.into(), recheck: None }
    }

    pub(super) fn recheck_at(self, due: Instant) -> Self {
        match self {
            Self::Again => self,
            Self::Report { ready, .. } => Self::Report { ready, recheck: Some(due) },
        }
    }
}

impl Pass<'_> {
    /// Reports what it waits for, with its phase as the reason.
    pub(super) fn waiting(&self, message: impl Display) -> Next {
        Next::report(Finding::not_ready(self.record.phase().as_str(), message))
    }

    pub(super) fn route(&self) -> Result<&MigrationRoute> {
        self.record.route.as_ref().context("its record has no route")
    }

    /// Gives the machine, unless that has gone or has another VM by now.
    pub(super) fn machine(&self) -> Option<Arc<LibvirtMachine>> {
        let machine = self.services.cache.machines.get(&self.migration.spec.machine())?;
        let is_same_vm = self.record.route.as_ref().is_none_or(|route| machine.vm() == Some(self.migration.vm(route)));
        is_same_vm.then_some(machine)
    }

    /// Gives the wait for the machine's volumes to record where their data now is.
    pub(super) fn wait_for_volumes(&self) -> Result<Option<Next>> {
        let awaited = volume::awaited_at_the_end(self.services, self.migration, self.route()?);
        let awaited = awaited.filter(|_| Safeguard::MigrationWaitsForVolumes.is_on());
        Ok(awaited.map(|volume| self.waiting(format!("LibvirtVolume {volume} has yet to record where it is"))))
    }

    pub(super) fn host(&self, name: &str) -> Option<Arc<LibvirtHost>> {
        self.services.cache.hosts.get(&Key::global(name))
    }

    pub(super) fn remember(&self, change: impl FnOnce(&mut Progress)) {
        self.shared.memory.update(&self.migration.name_any(), self.migration.metadata.uid.as_deref(), change);
    }

    pub(super) async fn go_to(&self, stage: MigrationStage) -> Result<Next> {
        self.write(MigrationRecord { stage, ..self.record.clone() }).await
    }

    /// Goes to `stage` with the cause of the failure.
    pub(super) async fn give_up(&self, stage: MigrationStage, cause: impl Into<String>) -> Result<Next> {
        self.write(MigrationRecord { stage, cause: Some(cause.into()), ..self.record.clone() }).await
    }

    /// Writes the record. The object has the finalizer for exactly as long as the record has work on a host.
    pub(super) async fn write(&self, mut record: MigrationRecord) -> Result<Next> {
        if record.stage.is_finished() {
            record.finished_at = Some(Timestamp::now());
        }
        let mut finalizers = self.migration.finalizers().to_vec();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        if record.open_route().is_some() {
            finalizers.push(FINALIZER.to_owned());
        }
        let annotations = json!({RECORD_ANNOTATION: pruned(&record).to_string()});
        let patch = json!({"metadata": {"annotations": annotations, "finalizers": finalizers}});
        self.services.api.patch(self.migration, patch).await.context("writing its record")?;
        self.remember(|progress| {
            progress.advanced_at = Some(self.now);
            progress.retry_at_once();
        });
        if record.stage.is_finished() {
            self.announce_end(&record);
        }
        Ok(Next::Again)
    }

    fn announce_end(&self, record: &MigrationRecord) {
        self.services.metrics.count_migration(self.migration.spec.method(), record);
        // The cause may name things on the hosts, which are not the tenant's to see.
        if let (MigrationStage::Failed, Some(route), Some(machine)) = (record.stage, &record.route, self.machine()) {
            let message = format!("LibvirtMigration {} did not move it to {}", self.migration.key(), route.to.host);
            self.services.events.tell(&*machine, Note::warning("MigrationFailed", message));
        }
    }
}
