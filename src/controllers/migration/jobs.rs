//! Hands a migration's job to its two hosts, and wakes the migration with the result.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use uuid::Uuid;

use super::memory::{Outcome, Progress, Task};
use super::objection::objection;
use super::pass::{Pass, Shared};
use crate::api::{Binding, MigrationRoute, Object};
use crate::controllers::trigger::Trigger;
use crate::fleet::HostPair;
use crate::fleet::job::migrate::{MigrationOps, Report};
use crate::fleet::job::{JobError, JobResult, VmOps};
use crate::model::{Claimant, Key, VmId};

/// One of a job's two hosts. It counts as not connected unless its LibvirtHost leads to `host_uuid`.
pub struct Party {
    pub host: String,
    pub host_uuid: Uuid,
}

type Work = Box<dyn FnOnce(&HostPair<'_>) -> JobResult<Outcome> + Send>;

/// A job on two hosts.
pub struct MigrationJob {
    pub task: Task,
    pub vm: VmId,
    pub source: Party,
    pub target: Party,
    pub work: Work,
    /// This is called once both snapshots show the work's effect.
    pub finish: Box<dyn FnOnce(JobResult<Outcome>) + Send>,
}

impl Party {
    fn of(binding: &Binding) -> Self {
        let host_uuid = binding.resolved.as_ref().map(|resolved| resolved.host_uuid).unwrap_or_default();
        Self { host: binding.host.clone(), host_uuid }
    }
}

impl Pass<'_> {
    /// Starts `task`, unless a migration of the same machine has a job already. Its end brings another pass.
    pub(super) fn submit(
        &self,
        task: Task,
        work: impl FnOnce(&MigrationOps<'_>) -> JobResult<Outcome> + Send + 'static,
    ) -> Result<()> {
        let route = self.route()?;
        let vm = self.migration.vm(route);
        if self
            .services
            .cache
            .migrations_of(&vm.machine)
            .iter()
            .any(|each| self.shared.memory.has_job(&each.name_any()))
        {
            return Ok(());
        }
        self.remember(|progress| progress.job = Some(task));
        // A guest must not stay paused because another management cluster has stamped its domain meanwhile.
        let may_adopt = task == Task::Settle;
        let claimant = Claimant {
            id: vm.clone(),
            management_cluster: self.services.settings.management_cluster.clone(),
            may_adopt,
        };
        let running = Arc::new(RunningJob {
            shared: self.shared.clone(),
            key: self.migration.key(),
            uid: self.migration.uid(),
            route: route.clone(),
            claimant,
            task,
        });
        let finishing = running.clone();
        self.services.hosts.spawn_on_pair(MigrationJob {
            task,
            vm,
            source: Party::of(&route.from),
            target: Party::of(&route.to),
            work: Box::new(move |hosts| running.run(hosts, work)),
            finish: Box::new(move |result| finishing.finish(result)),
        });
        Ok(())
    }
}

/// A job from the moment that it is submitted until it ends.
struct RunningJob {
    shared: Arc<Shared>,
    key: Key,
    uid: Option<String>,
    route: MigrationRoute,
    claimant: Claimant,
    task: Task,
}

impl RunningJob {
    fn run(
        &self,
        hosts: &HostPair<'_>,
        work: impl FnOnce(&MigrationOps<'_>) -> JobResult<Outcome>,
    ) -> JobResult<Outcome> {
        let permit = || (self.shared.services.is_leader)() && self.objection().is_none();
        if !permit() {
            return Err(JobError::Withdrawn);
        }
        work(&MigrationOps {
            source: VmOps { host: hosts.source, claimant: &self.claimant, permit: &permit },
            target: VmOps { host: hosts.target, claimant: &self.claimant, permit: &permit },
            migrate: hosts.migrate,
            report: &|report| self.report(report),
        })
    }

    /// Nothing holds up the jobs that bring the VM back to one host.
    fn objection(&self) -> Option<String> {
        let services = &self.shared.services;
        match services.cache.migrations.get(&self.key).filter(|migration| migration.metadata.uid == self.uid) {
            _ if matches!(self.task, Task::Settle | Task::Clean) => None,
            None => Some("it was deleted".to_owned()),
            Some(migration) => objection(services, &migration, &self.route),
        }
    }

    fn report(&self, report: Report) {
        let now = self.shared.services.now();
        let take = |progress: &mut Progress| progress.take_report(report, now);
        if self.shared.memory.update(&self.key.name, self.uid.as_deref(), take) == Some(true) {
            self.wake();
        }
    }

    fn finish(&self, result: JobResult<Outcome>) {
        let objection = if result.is_err() { self.objection() } else { None };
        let now = self.shared.services.now();
        self.shared.memory.update(&self.key.name, self.uid.as_deref(), |progress| {
            // The objection says more than the error that it has caused.
            if progress.failure.is_none() {
                progress.failure = objection;
            }
            progress.finish(self.task, result, now);
        });
        self.wake();
    }

    fn wake(&self) {
        self.shared.services.triggers.send(Trigger::MigrationJob(self.claimant.id.machine.clone()));
    }
}
