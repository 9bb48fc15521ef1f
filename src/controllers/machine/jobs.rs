//! Hands a machine's job to its host's queue, and wakes the machine with the result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result};
use kube::ResourceExt;

use super::{blueprint, family, tombstone_of};
use crate::api::{Binding, DEFAULT, LibvirtMachine, Object};
use crate::controllers::Context;
use crate::controllers::events::Note;
use crate::fleet::Lane;
use crate::fleet::job::{Eraser, JobError, JobResult, Operator};
use crate::guest;
use crate::hypervisor::{DomainCommand, Hypervisor};
use crate::lifecycle::{Glimpse, Job, Observed, Outcome, Task};
use crate::model::{Inventory, Key, Link, VmId, VolumeRole};

type Work = Box<dyn FnOnce(&Operator<'_>) -> JobResult<Outcome> + Send>;

const ERASERS: [(VolumeRole<'static>, Eraser); 2] = [
    (VolumeRole::Seed, guest::scrub_seed),
    (VolumeRole::Ignition, |config| Some((0, guest::scrub_ignition(config.len())))),
];

const CONSOLE_PIECE: u64 = 256 << 10;

fn done(job: impl FnOnce(&Operator<'_>) -> JobResult + Send + 'static) -> Work {
    Box::new(|operator| job(operator).map(|()| Outcome::Done))
}

pub fn submit(context: &Arc<Context>, seen: &Observed<'_>, task: Task) -> Result<()> {
    let (claim, binding) =
        seen.claim().zip(seen.machine.spec.binding.as_ref()).context("the machine has no binding")?;
    let inventory = seen.link.and_then(Link::inventory);
    let (session, inventory) =
        context.fleet.session(&binding.host).zip(inventory).context("the host is not connected")?;
    let job = Job { task, vm: claim.id.clone(), uid: seen.machine.uid(), binding: binding.clone() };
    let ticket = Arc::new(Ticket { context: context.clone(), job });
    let work = work_for(task, seen, &claim.id, binding, inventory);
    let (machine, family) = (seen.machine.key(), seen.family.clone());
    if let Some(progress) = context.progress.lock().get_mut(&claim.id.machine) {
        progress.running = Some(seen.now);
    }
    let (lane, subject) = if matches!(task, Task::FindAddresses | Task::WatchBoot) {
        (Lane::Background, None)
    } else {
        (Lane::Normal, Some(binding.uuid))
    };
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
                    Ok(blueprint) => (done(move |operator| operator.create(&blueprint)), place),
                    Err(finding) => return ticket.finish(Outcome::Blocked(finding)),
                }
            }
        };
        let holder = ticket.clone();
        let job = move |host: &dyn Hypervisor| work(&Operator { host, claim: &claim, permit: &|| holder.is_valid() });
        let result = session.run(host_uuid, lane, subject, job).await;
        ticket.finish(
            match result.unwrap_or_else(|error| Err(JobError::Failed { step: "reaching the host", error })) {
                Ok(outcome) => outcome,
                Err(JobError::Withdrawn) => Outcome::Withdrawn,
                Err(error) => Outcome::Failed { cause: error.to_string(), leaves_doubt: error.leaves_doubt() },
            },
        );
    });
    Ok(())
}

/// `None` for a creation, whose work needs the bootstrap data.
fn work_for(task: Task, seen: &Observed<'_>, vm: &VmId, binding: &Binding, inventory: &Inventory) -> Option<Work> {
    // A binding written by hand names no pools.
    let pools: BTreeSet<_> = binding.resolved.as_ref().map_or_else(
        || inventory.pools.keys().filter(|name| inventory.pool(name).is_some()).cloned().collect(),
        |resolved| resolved.pools(),
    );
    let macs = || seen.machine.spec.interfaces().iter().map(|interface| vm.mac(&interface.name)).collect::<Vec<_>>();
    let size = binding.resolved.as_ref().map(|resolved| (resolved.cpu, resolved.memory));
    Some(match task {
        Task::Create => return None,
        Task::Start => done(move |operator| operator.start(size)),
        Task::Mend => done(move |operator| operator.mend(size)),
        Task::ShutDown => done(|operator| operator.park(&DomainCommand::ShutDown)),
        Task::PowerOff => done(|operator| operator.park(&DomainCommand::Destroy)),
        Task::WatchBoot => {
            let pool = binding.resolved.as_ref().map_or(DEFAULT, |resolved| &resolved.root_disk.pool).to_owned();
            let (mut reader, offset, macs) = (seen.progress.boot.reader.clone(), seen.progress.boot.offset, macs());
            Box::new(move |operator| {
                let news = operator.read_console(&pool, offset, CONSOLE_PIECE)?;
                reader.read(&news);
                let (offset, has_more) = (offset + news.len() as u64, news.len() as u64 == CONSOLE_PIECE);
                Ok(Outcome::Glimpsed(Glimpse {
                    reader,
                    offset,
                    has_more,
                    agent_has_address: operator.agent_has_address(&macs),
                }))
            })
        }
        Task::Adopt => done(|operator| operator.adopt()),
        Task::Scrub => done(move |operator| operator.scrub(&pools, ERASERS)),
        Task::TearDown => done(move |operator| operator.tear_down(&pools)),
        Task::FindAddresses => {
            let macs = macs();
            let endpoint = seen.family.endpoint_host().and_then(|host| host.parse().ok());
            Box::new(move |operator| operator.find_addresses(&macs, endpoint).map(Outcome::Found))
        }
    })
}

fn step_note(task: Task) -> Option<Note> {
    Some(match task {
        Task::Create => Note::normal("Created", "made the volumes and the domain"),
        Task::Start => Note::normal("Started", "started the domain"),
        Task::Adopt => Note::normal("Adopted", "took the domain over for this management cluster"),
        Task::Mend => Note::normal("Repaired", "restored the domain's definition"),
        Task::ShutDown => Note::normal("ShutdownRequested", "asked the guest to shut down for its host's maintenance"),
        Task::PowerOff => Note::warning("PoweredOff", "cut the power of a guest that did not shut down"),
        Task::Scrub => Note::normal("Scrubbed", "overwrote the bootstrap data on the host"),
        Task::TearDown => Note::normal("Removed", "removed the domain and its volumes"),
        Task::WatchBoot | Task::FindAddresses => return None,
    })
}

struct Ticket {
    context: Arc<Context>,
    job: Job,
}

impl Ticket {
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

    fn finish(&self, outcome: Outcome) {
        let mut all = self.context.progress.lock();
        if let Some(progress) = all
            .get_mut(&self.job.vm.machine)
            .filter(|progress| progress.is_about(self.job.uid.as_deref(), self.job.vm.uuid))
        {
            let note = match &outcome {
                Outcome::Failed { cause, .. } if !progress.has_failed_so(self.job.task, cause) => {
                    Some(Note::warning("StepFailed", cause))
                }
                Outcome::Done => step_note(self.job.task),
                _ => None,
            };
            if let Some((machine, note)) = self.context.cache.machines.get(&self.job.vm.machine).zip(note) {
                self.context.events.tell(&*machine, note);
            }
            progress.finish(self.job.task, outcome, Instant::now());
        }
        self.context.queues.machines.wake(self.job.vm.machine.clone());
    }
}
