//! Hands a machine's job to its host's queue, and wakes the machine with the result.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::ResourceExt;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::memory::MachineMemory;
use super::notes::notes_on;
use super::work::{Work, done, host_for, lane_for, outcome_of, work_for};
use super::{blueprint, migrations};
use crate::controllers::hosts::{HostSession, HostWork, JobLabel};
use crate::controllers::owners::owners_of;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::job::{JobError, VmOps};
use crate::lifecycle::{Job, Observed, Outcome, Owners, Progress, Task};
use crate::model::Claimant;

/// Each read in flight is a connection to the API server, and every host could want several.
const SECRET_READS: usize = 8;

/// Starts machines' jobs.
pub(super) struct JobRunner {
    controller: &'static str,
    services: Arc<Services>,
    memory: Arc<MachineMemory>,
    scheduler: Arc<SchedulerHandle>,
    secret_reads: Semaphore,
}

impl JobRunner {
    pub(super) fn new(
        controller: &'static str,
        services: Arc<Services>,
        memory: Arc<MachineMemory>,
        scheduler: Arc<SchedulerHandle>,
    ) -> Self {
        Self { controller, services, memory, scheduler, secret_reads: Semaphore::new(SECRET_READS) }
    }

    /// Queues `task`, and returns at once.
    pub(super) fn submit(self: &Arc<Self>, seen: &Observed<'_>, task: Task) -> Result<()> {
        let binding = seen.machine.spec.binding.as_ref().context("the machine has no binding")?;
        let claimant = seen.claimant().context("the machine has no binding")?;
        let host = host_for(task, seen).context("the machine has no host")?;
        let session = self.services.hosts.session(host).context("the host is not connected")?;
        let link = match seen.link {
            Some(link) if host == binding.host => link.clone(),
            _ => session.link(),
        };
        let inventory = link.inventory().context("the host is not connected")?;
        let vm = claimant.id.clone();
        let work = work_for(task, seen, &vm, binding, inventory);
        let label = JobLabel { controller: self.controller, vm: vm.clone(), task };
        let queued = Arc::new(QueuedJob {
            runner: self.clone(),
            job: Job { task, vm, uid: seen.machine.uid(), binding: binding.clone(), host: host.to_owned() },
            claimant,
            session: session.clone(),
            host_uuid: inventory.facts.uuid,
        });
        queued.update_progress(|progress| progress.jobs.queue(task, seen.now));
        let owners = seen.owners.clone();
        let job = async move {
            let outcome = match work {
                Some(work) => queued.run(work).await,
                None => queued.create(&owners).await,
            };
            queued.finish(outcome);
        };
        session.spawn(label, Box::pin(job));
        Ok(())
    }
}

/// A job from the moment that it is queued until it ends.
struct QueuedJob {
    runner: Arc<JobRunner>,
    job: Job,
    claimant: Claimant,
    session: Arc<dyn HostSession>,
    /// The job runs only if the session still leads to the host with this UUID.
    host_uuid: Uuid,
}

impl QueuedJob {
    /// A creation holds the bootstrap data, so it is put together only when its turn is near.
    async fn create(self: &Arc<Self>, owners: &Owners) -> Outcome {
        let _place = self.session.front_of_queue().await;
        let JobRunner { services, scheduler, secret_reads, .. } = &*self.runner;
        let Some(machine) = services.cache.machines.get(&self.job.vm.machine) else { return Outcome::Withdrawn };
        // Unless this is boxed, every job in the queue is as large as it.
        match Box::pin(blueprint::gather(services, scheduler, secret_reads, &self.job, &machine, owners)).await {
            Ok(blueprint) => self.run(done(move |ops| ops.create(&blueprint))).await,
            Err(finding) => Outcome::Blocked(finding),
        }
    }

    async fn run(self: &Arc<Self>, work: Work) -> Outcome {
        let task = self.job.task;
        let uuid = self.job.vm.uuid;
        let this = self.clone();
        let work: HostWork = Box::new(move |host| {
            this.begin()?;
            work(&VmOps { host, claimant: &this.claimant, permit: &|| this.is_permitted() })
        });
        let subject = if task.is_look() { None } else { Some(uuid) };
        let result = self.session.clone().run(self.host_uuid, lane_for(task), subject, work).await;
        if task == Task::Create {
            match &result {
                Ok(_) => self.session.forget_failures(),
                Err(error) if error.is_refusal() => self.session.note_failure(uuid, &error.to_string()),
                Err(_) => {}
            }
        }
        outcome_of(result)
    }

    /// Does nothing if the machine is another object by now, or has another binding.
    fn update_progress(&self, change: impl FnOnce(&mut Progress)) {
        self.runner.memory.update(&self.job.vm.machine, |progress| {
            if progress.is_about(self.job.uid.as_deref(), self.job.vm.uuid) {
                change(progress);
            }
        });
    }

    /// This is asked again before each change on the host, since a job can wait long in its queue.
    fn is_permitted(&self) -> bool {
        let services = &self.runner.services;
        let cache = &services.cache;
        let Some(machine) = cache.machines.get(&self.job.vm.machine) else { return false };
        let mode = cache.host_of(&machine).map(|host| host.spec.mode()).unwrap_or_default();
        let has_tombstone = cache.tombstone_of(&machine).is_some();
        let is_held = migrations::observe(services, &machine).holder.is_some() && !self.job.task.is_look();
        !is_held
            && self.job.is_wanted(&machine, &owners_of(cache, &machine), mode, has_tombstone)
            && (services.is_leader)()
    }

    /// The job has left its queue.
    fn begin(&self) -> Result<(), JobError> {
        if !self.is_permitted() {
            return Err(JobError::Withdrawn);
        }
        let services = &self.runner.services;
        self.update_progress(|progress| progress.jobs.begin(self.job.task, services.now()));
        if self.job.task.waits_for_qemu() {
            // The wait for a guest that hangs is timed from now.
            services.triggers.send(Trigger::MachineJob(self.job.vm.machine.clone()));
        }
        Ok(())
    }

    fn finish(&self, outcome: Outcome) {
        let services = &self.runner.services;
        self.update_progress(|progress| {
            if let Some(machine) = services.cache.machines.get(&self.job.vm.machine) {
                for note in notes_on(&self.job, &outcome, progress) {
                    services.events.tell(&*machine, note);
                }
            }
            progress.finish(self.job.task, outcome, services.now());
        });
        services.triggers.send(Trigger::MachineJob(self.job.vm.machine.clone()));
    }
}
