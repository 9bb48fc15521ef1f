//! Hands a machine's job to its host's queue, and wakes the machine with the result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result};
use kube::ResourceExt;

use super::{blueprint, family, tombstone_of};
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Binding, DEFAULT, HostMode, LibvirtMachine, Object};
use crate::controllers::Context;
use crate::controllers::events::Note;
use crate::fleet::Lane;
use crate::fleet::job::{Eraser, JobError, JobResult, Operator};
use crate::guest;
use crate::hypervisor::{DomainCommand, Hypervisor};
use crate::lifecycle::{Glimpse, Observed, Outcome, Task};
use crate::model::{Key, Link, VolumeRole};

type Work = Box<dyn FnOnce(&Operator<'_>) -> JobResult<Outcome> + Send>;

const ERASERS: [(VolumeRole<'static>, Eraser); 2] = [
    (VolumeRole::Seed, guest::scrub_seed),
    (VolumeRole::Ignition, |config| Some((0, guest::scrub_ignition(config.len())))),
];

const CONSOLE_PIECE: u64 = 256 << 10;

fn done(job: impl FnOnce(&Operator<'_>) -> JobResult + Send + 'static) -> Work {
    Box::new(|operator| job(operator).map(|()| Outcome::Done))
}

pub async fn submit(context: &Arc<Context>, seen: &Observed<'_>, task: Task) -> Result<()> {
    let (claim, binding) =
        seen.claim().zip(seen.machine.spec.binding.as_ref()).context("the machine has no binding")?;
    let inventory = seen.link.and_then(Link::inventory);
    let (session, inventory) =
        context.fleet.session(&binding.host).zip(inventory).context("the host is not connected")?;
    let ticket =
        Ticket { context: context.clone(), key: seen.machine.key(), uid: seen.machine.uid(), uuid: binding.uuid, task };
    // A binding written by hand names no pools.
    let pools: BTreeSet<_> = binding.resolved.as_ref().map_or_else(
        || inventory.pools.keys().filter(|name| inventory.pool(name).is_some()).cloned().collect(),
        |resolved| resolved.pools(),
    );
    let macs =
        || seen.machine.spec.interfaces().iter().map(|interface| claim.id.mac(&interface.name)).collect::<Vec<_>>();
    let size = binding.resolved.as_ref().map(|resolved| (resolved.cpu, resolved.memory));
    let work: Work = match task {
        Task::Create => match blueprint::gather(context, seen, &claim.id, binding).await? {
            Ok(blueprint) => done(move |operator| operator.create(&blueprint)),
            Err(finding) => {
                ticket.finish(Outcome::Blocked(finding));
                return Ok(());
            }
        },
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
    };
    if let Some(progress) = context.progress.lock().get_mut(&ticket.key) {
        progress.running = Some(seen.now);
    }
    let (lane, subject) = if matches!(task, Task::FindAddresses | Task::WatchBoot) {
        (Lane::Background, None)
    } else {
        (Lane::Normal, Some(binding.uuid))
    };
    let (host_uuid, planned) = (inventory.facts.uuid, seen.machine.spec.binding.clone());
    tokio::spawn(async move {
        let holder = ticket.clone();
        let job =
            move |host: &dyn Hypervisor| work(&Operator { host, claim: &claim, permit: &|| holder.is_valid(&planned) });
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

/// What a job was planned for.
#[derive(Clone)]
struct Ticket {
    context: Arc<Context>,
    key: Key,
    uid: Option<String>,
    uuid: uuid::Uuid,
    task: Task,
}

impl Ticket {
    /// Asked again before each change on the host, since a job can wait long in its queue.
    fn is_valid(&self, planned: &Option<Binding>) -> bool {
        let cache = &self.context.cache;
        let still_wants = |machine: &LibvirtMachine| {
            let is_same = machine.uid() == self.uid && machine.spec.binding == *planned;
            let is_held = family(cache, machine).pauses(machine)
                || (machine.is_deleting() && machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION));
            let is_buried = self.task == Task::Create && tombstone_of(cache, machine).is_some();
            let host = planned.as_ref().and_then(|binding| cache.hosts.get(&Key::global(&binding.host)));
            let is_in_maintenance = host.is_some_and(|host| host.spec.mode() == HostMode::Maintenance);
            let suits_mode = match self.task {
                Task::Create | Task::Start | Task::Mend => !is_in_maintenance,
                Task::ShutDown | Task::PowerOff => is_in_maintenance,
                _ => true,
            };
            is_same && suits_mode && !is_held && !is_buried && machine.is_deleting() == (self.task == Task::TearDown)
        };
        (self.context.is_leader)() && cache.machines.get(&self.key).is_some_and(|machine| still_wants(&machine))
    }

    fn finish(&self, outcome: Outcome) {
        let mut all = self.context.progress.lock();
        if let Some(progress) =
            all.get_mut(&self.key).filter(|progress| progress.is_about(self.uid.as_deref(), self.uuid))
        {
            let note = match &outcome {
                Outcome::Failed { cause, .. } if !progress.has_failed_so(self.task, cause) => {
                    Some(Note::warning("StepFailed", cause))
                }
                Outcome::Done => step_note(self.task),
                _ => None,
            };
            if let Some((machine, note)) = self.context.cache.machines.get(&self.key).zip(note) {
                self.context.events.tell(&*machine, note);
            }
            progress.finish(self.task, outcome, Instant::now());
        }
        self.context.queues.machines.wake(self.key.clone());
    }
}
