//! Hands a machine's job to its host's queue, and wakes the machine with the result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use kube::ResourceExt;

use super::work::{done, host_for, lane_for, outcome_of, work_for};
use super::{blueprint, family, tombstone_of};
use crate::api::{LibvirtMachine, Object};
use crate::controllers::Context;
use crate::controllers::events::Note;
use crate::fleet::job::{JobError, VmOps};
use crate::hypervisor::Hypervisor;
use crate::lifecycle::{Job, Observed, Outcome, Progress, Task};
use crate::model::Key;

pub fn submit(context: &Arc<Context>, seen: &Observed<'_>, task: Task) -> Result<()> {
    let (claim, binding) =
        seen.claim().zip(seen.machine.spec.binding.as_ref()).context("the machine has no binding")?;
    let host = host_for(task, seen).context("the machine has no host")?;
    let session = context.fleet.session(host).context("the host is not connected")?;
    let link = seen.link.filter(|_| host == binding.host).cloned().unwrap_or_else(|| session.link());
    let inventory = link.inventory().context("the host is not connected")?;
    let job =
        Job { task, vm: claim.id.clone(), uid: seen.machine.uid(), binding: binding.clone(), host: host.to_owned() };
    let ticket = Arc::new(Ticket { context: context.clone(), job });
    let work = work_for(task, seen, &claim.id, binding, inventory);
    let (machine, family) = (seen.machine.key(), seen.family.clone());
    ticket.with_progress(|progress| progress.jobs.queue(task, seen.now));
    let subject = (!task.is_look()).then_some(binding.uuid);
    let host_uuid = inventory.facts.uuid;
    tokio::spawn(async move {
        let (work, _place) = match work {
            Some(work) => (work, None),
            None => {
                let place = session.front_of_queue().await;
                let Some(machine) = ticket.context.cache.machines.get(&machine) else {
                    return ticket.finish(Outcome::Withdrawn);
                };
                // Boxed, or every job in the queue would be as large as this one.
                match Box::pin(blueprint::gather(&ticket.context, &ticket.job, &machine, &family)).await {
                    Ok(blueprint) => (done(move |ops| ops.create(&blueprint)), place),
                    Err(finding) => return ticket.finish(Outcome::Blocked(finding)),
                }
            }
        };
        let holder = ticket.clone();
        let job = move |host: &dyn Hypervisor| {
            holder.begin()?;
            work(&VmOps { host, claimant: &claim, permit: &|| holder.is_valid() })
        };
        let result = session.run(host_uuid, lane_for(task), subject, job).await;
        let result = result.unwrap_or_else(|error| Err(JobError::Failed { step: "reaching the host", error }));
        match &result {
            Ok(_) if task == Task::Create => session.forget_failures(Duration::ZERO),
            Err(error) if task == Task::Create && error.is_refusal() => {
                session.note_failure(ticket.job.vm.uuid, &error.to_string());
            }
            _ => {}
        }
        ticket.finish(outcome_of(result));
    });
    Ok(())
}

fn notes_on(job: &Job, outcome: &Outcome, progress: &Progress) -> Vec<Note> {
    match outcome {
        Outcome::Failed { cause, .. } if !progress.has_failed_so(job.task, cause) => {
            vec![Note::warning("StepFailed", cause)]
        }
        Outcome::Done => step_note(job.task).into_iter().collect(),
        Outcome::Removed { kept } if kept.is_empty() => {
            vec![Note::normal("Removed", format!("removed the domain and its volumes from {}", job.host))]
        }
        // The other domain's name is not the tenant's to see.
        Outcome::Removed { kept } => {
            for (volume, user) in kept {
                tracing::warn!(host = job.host, volume, user, "kept a volume that another domain uses");
            }
            let volumes = kept.keys().cloned().collect::<Vec<_>>().join(", ");
            vec![
                Note::normal(
                    "Removed",
                    format!("removed the domain from {}, and the volumes that no other uses", job.host),
                ),
                Note::warning("VolumesKept", format!("another domain uses {volumes}")),
            ]
        }
        _ => Vec::new(),
    }
}

fn step_note(task: Task) -> Option<Note> {
    Some(match task {
        Task::Create => Note::normal("Created", "made the volumes and the domain"),
        Task::Start => Note::normal("Started", "started the domain"),
        Task::Adopt | Task::AdoptMoved => Note::normal("Adopted", "took the domain over for this management cluster"),
        Task::Repair => Note::normal("Repaired", "restored the domain's definition"),
        Task::DisableAutostart => {
            Note::normal("AutostartDisabled", "turned autostart off for the domain that a migration left behind")
        }
        Task::ShutDown => Note::normal("ShutdownRequested", "asked the guest to shut down for its host's maintenance"),
        Task::PowerOff => Note::warning("PoweredOff", "cut the power of a guest that did not shut down"),
        Task::ForceStop => Note::warning("PoweredOff", "cut the power of a guest whose QEMU does not answer"),
        Task::Scrub => Note::normal("Scrubbed", "overwrote the bootstrap data on the host"),
        Task::TearDown | Task::RemoveMoved | Task::RemoveStale | Task::WatchBoot | Task::FindAddresses => return None,
    })
}

struct Ticket {
    context: Arc<Context>,
    job: Job,
}

impl Ticket {
    /// Does nothing if the machine is another object by now, or has another binding.
    fn with_progress(&self, update: impl FnOnce(&mut Progress)) {
        let mut all = self.context.progress.lock();
        if let Some(progress) = all.get_mut(&self.job.vm.machine)
            && progress.is_about(self.job.uid.as_deref(), self.job.vm.uuid)
        {
            update(progress);
        }
    }

    /// Asked again before each change on the host, since a job can wait long in its queue.
    fn is_valid(&self) -> bool {
        let cache = &self.context.cache;
        let is_wanted = |machine: Arc<LibvirtMachine>| {
            let host = machine.host().and_then(|host| cache.hosts.get(&Key::global(host)));
            let mode = host.map(|host| host.spec.mode()).unwrap_or_default();
            self.job.is_wanted(&machine, &family(cache, &machine), mode, tombstone_of(cache, &machine).is_some())
        };
        (self.context.is_leader)() && cache.machines.get(&self.job.vm.machine).is_some_and(is_wanted)
    }

    /// The job has left its queue.
    fn begin(&self) -> Result<(), JobError> {
        if !self.is_valid() {
            return Err(JobError::Withdrawn);
        }
        self.with_progress(|progress| progress.jobs.begin(self.job.task, Instant::now()));
        if self.job.task.waits_for_qemu() {
            // The wait for a guest that hangs is timed from now.
            self.context.queues.machines.wake(self.job.vm.machine.clone());
        }
        Ok(())
    }

    fn finish(&self, outcome: Outcome) {
        self.with_progress(|progress| {
            if let Some(machine) = self.context.cache.machines.get(&self.job.vm.machine) {
                for note in notes_on(&self.job, &outcome, progress) {
                    self.context.events.tell(&*machine, note);
                }
            }
            progress.finish(self.job.task, outcome, Instant::now());
        });
        self.context.queues.machines.wake(self.job.vm.machine.clone());
    }
}
