//! What this process remembers of a machine. Losing it costs a repeated step and nothing else.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::addresses::AddressWatch;
use super::boot::{BootWatch, ConsoleSample};
use super::job::{Jobs, Task};
use crate::api::{Finding, HostMode, LibvirtMachine, Migrated, Reason, counted};
use crate::model::{Bytes, Domain, Inventory, Power, StopCause, backoff};

const SECOND: Duration = Duration::from_secs(1);
const FORGIVE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// For each interface.
    Found(Vec<Vec<IpAddr>>),
    Sampled(Box<ConsoleSample>),
    Removed {
        /// By volume: the other domain that uses it.
        kept: BTreeMap<String, String>,
    },
    /// Nothing went wrong, and the next pass will see why it stopped.
    Withdrawn,
    /// It could not begin, for a cause that is not the host's.
    Blocked(Finding),
    Failed {
        cause: String,
        leaves_doubt: bool,
    },
}

#[derive(Clone, Debug)]
struct Setback {
    attempts: usize,
    cause: Result<String, Finding>,
    retry_at: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    uid: Option<String>,
    binding: Option<Uuid>,
    pub jobs: Jobs,
    pub(super) is_created: bool,
    /// How many creations had failed before the one that succeeded.
    failed_creations: usize,
    pub(super) is_stamped: bool,
    pub(super) is_torn_down: bool,
    pub(super) has_removed_moved_domain: bool,
    /// No call for this binding can still land: this process has seen its whole life, and every answer.
    pub(super) is_certain: bool,
    setbacks: BTreeMap<Task, Setback>,
    pub addresses: AddressWatch,
    /// While a disk error has it paused: the least free space that each of its pools has had since.
    pub(super) least_free: BTreeMap<String, Bytes>,
    stopped_since: Option<Instant>,
    starts: usize,
    last_start: Option<Instant>,
    mends: usize,
    last_mend: Option<Instant>,
    avoided: Vec<(String, Instant)>,
    pub boot: BootWatch,
    /// The first and the last time that the guest was asked to shut down.
    pub(super) shutdown_asked: Option<(Instant, Instant)>,
    /// Since when its host has not been in Maintenance.
    pub(super) in_service_since: Option<Instant>,
    pub(super) in_maintenance_since: Option<Instant>,
    /// Since when it has had all that it needs from Cluster API, until it is provisioned.
    pub wanted_since: Option<Instant>,
    /// When it was first seen on a host. Being placed anew does not restart this.
    pub placed_at: Option<Instant>,
    pub(super) first_seen: Option<Instant>,
}

impl Progress {
    /// Forgets what was about another object or another binding.
    fn follow(&mut self, uid: Option<&str>, binding: Option<Uuid>) {
        if self.uid.as_deref() != uid {
            *self = Self { uid: uid.map(str::to_owned), binding, ..Self::default() };
        } else if self.binding != binding {
            let (uid, avoided) = (self.uid.take(), std::mem::take(&mut self.avoided));
            let (wanted_since, placed_at) = (self.wanted_since, self.placed_at);
            *self = Self {
                uid,
                binding,
                avoided,
                wanted_since,
                placed_at,
                is_certain: self.binding.is_none(),
                ..Self::default()
            };
        }
    }

    pub fn is_about(&self, uid: Option<&str>, binding: Uuid) -> bool {
        self.uid.as_deref() == uid && self.binding == Some(binding)
    }

    /// Begins each pass. `inventory` is that of the binding's host.
    pub fn observe(&mut self, machine: &LibvirtMachine, inventory: Option<&Inventory>, mode: HostMode, now: Instant) {
        self.follow(machine.metadata.uid.as_deref(), machine.spec.binding.as_ref().map(|binding| binding.uuid));
        let domain = inventory.zip(self.binding).and_then(|(inventory, uuid)| inventory.domains.get(&uuid));
        let power = domain.map(|domain| domain.state.power);
        self.has_removed_moved_domain &= machine.migrated() == Some(Migrated::Away);
        if let Some(inventory) = inventory {
            self.note_free_space(machine, domain.map(|domain| &**domain), inventory);
            if self.is_created && machine.spec.provider_id.is_none() && power.is_none_or(|power| power == Power::Off) {
                self.note_early_death(now);
            }
        }
        self.in_maintenance_since = (mode == HostMode::Maintenance).then(|| self.in_maintenance_since.unwrap_or(now));
        self.first_seen.get_or_insert(now);
        self.placed_at = self.placed_at.or(self.binding.map(|_| now));
        self.in_service_since = (mode != HostMode::Maintenance).then(|| self.in_service_since.unwrap_or(now));
        if power == Some(Power::Off) {
            self.shutdown_asked = None;
            self.boot.resume(now);
        }
        match power {
            Some(Power::Off | Power::Paused) => drop(self.stopped_since.get_or_insert(now)),
            _ => self.stopped_since = None,
        }
        if self.stopped_since.is_none_or(|since| since == now)
            && self.last_start.is_some_and(|at| now > at + FORGIVE_AFTER)
        {
            self.starts = 0;
        }
    }

    fn note_free_space(&mut self, machine: &LibvirtMachine, domain: Option<&Domain>, inventory: &Inventory) {
        let Some(domain) = domain.filter(|domain| domain.cause == Some(StopCause::DiskError)) else {
            return self.least_free.clear();
        };
        let bound = machine.resolved().into_iter().flat_map(|resolved| resolved.disks()).map(|disk| &disk.pool);
        for name in bound.chain(domain.disks.iter().map(|disk| &disk.pool)) {
            if let Some(pool) = inventory.pool(name) {
                let least = self.least_free.entry(name.clone()).or_insert(pool.free());
                *least = pool.free().min(*least);
            }
        }
    }

    /// The creation succeeded, and QEMU ended before the guest could run.
    fn note_early_death(&mut self, now: Instant) {
        self.is_created = false;
        let cause = "starting the domain: QEMU ended right after it started; its log on the host says why".to_owned();
        self.set_back(Task::Create, Ok(cause), self.failed_creations + 1, now);
    }

    pub fn finish(&mut self, task: Task, outcome: Outcome, now: Instant) {
        self.jobs.end(task);
        let cause = match outcome {
            Outcome::Withdrawn => return,
            Outcome::Blocked(finding) => Err(finding),
            Outcome::Failed { cause, leaves_doubt } => {
                self.is_certain &= !(leaves_doubt && task == Task::Create);
                // Its grace runs even if the guest cannot be asked.
                if task == Task::ShutDown {
                    self.note_shutdown_asked(now);
                }
                Ok(cause)
            }
            Outcome::Found(addresses) => {
                self.addresses.record(addresses, now);
                return self.succeed(task, now);
            }
            Outcome::Sampled(glimpse) => {
                self.boot.record(*glimpse, self.addresses.has_any(), now);
                return self.succeed(task, now);
            }
            Outcome::Done | Outcome::Removed { .. } => return self.succeed(task, now),
        };
        let earlier = self.setbacks.get(&task).filter(|setback| setback.cause.is_ok() == cause.is_ok());
        let attempts = earlier.map_or(0, |setback| setback.attempts) + 1;
        self.set_back(task, cause, attempts, now);
    }

    fn set_back(&mut self, task: Task, cause: Result<String, Finding>, attempts: usize, now: Instant) {
        let longest = match (task, &cause) {
            (_, Err(_)) => 10,
            (Task::WatchBoot, _) => 300,
            _ => 30,
        };
        self.setbacks
            .insert(task, Setback { attempts, cause, retry_at: now + backoff(SECOND / 2, SECOND * longest, attempts) });
    }

    fn succeed(&mut self, task: Task, now: Instant) {
        match task {
            Task::Create => {
                self.is_created = true;
                self.failed_creations = self.host_failures(task);
            }
            Task::TearDown => self.is_torn_down = true,
            Task::RemoveMoved => self.has_removed_moved_domain = true,
            Task::Start => {
                (self.starts, self.last_start, self.stopped_since) = (self.starts + 1, Some(now), None);
                // No guest has an address yet.
                self.addresses.expect_change(Some(now + SECOND * 2));
                self.least_free.clear();
                self.shutdown_asked = None;
                self.boot.resume(now);
            }
            Task::Repair => {
                (self.mends, self.last_mend) = (if self.mend_at(now).is_some() { self.mends + 1 } else { 1 }, Some(now))
            }
            Task::ShutDown => self.note_shutdown_asked(now),
            Task::Adopt => self.is_stamped = true,
            Task::AdoptMoved
            | Task::DisableAutostart
            | Task::PowerOff
            | Task::ForceStop
            | Task::Scrub
            | Task::WatchBoot
            | Task::FindAddresses
            | Task::RemoveStale => {}
        }
        self.setbacks.remove(&task);
    }

    fn note_shutdown_asked(&mut self, now: Instant) {
        self.shutdown_asked = Some((self.shutdown_asked.map_or(now, |(first, _)| first), now));
    }

    /// The host or its pools changed, so what failed may work now.
    pub fn retry_at_once(&mut self, now: Instant) {
        self.setbacks.values_mut().for_each(|setback| setback.retry_at = now);
    }

    /// Ends every back-off.
    pub fn forgive(&mut self, now: Instant) {
        self.retry_at_once(now);
        (self.starts, self.last_mend) = (0, None);
    }

    /// What keeps being changed back is mended less and less often.
    pub(super) fn mend_at(&self, now: Instant) -> Option<Instant> {
        Some(self.last_mend.filter(|at| now < *at + FORGIVE_AFTER)? + backoff(SECOND * 2, SECOND * 300, self.mends))
    }

    /// Whether `task` last failed for this very cause.
    pub fn has_failed_so(&self, task: Task, cause: &str) -> bool {
        self.setbacks.get(&task).is_some_and(|setback| setback.cause.as_deref() == Ok(cause))
    }

    pub(super) fn retry_at(&self, task: Task) -> Option<Instant> {
        self.setbacks.get(&task).map(|setback| setback.retry_at)
    }

    /// A guest that keeps stopping is started less and less often.
    pub(super) fn repair_at(&self) -> Option<Instant> {
        Some(self.stopped_since? + backoff(SECOND * 2, SECOND * 300, self.starts))
    }

    pub(super) fn host_failures(&self, task: Task) -> usize {
        self.setbacks.get(&task).filter(|setback| setback.cause.is_ok()).map_or(0, |setback| setback.attempts)
    }

    /// `<step>: <libvirt's error> (3 attempts)`
    pub(super) fn failure(&self, task: Task) -> Option<String> {
        let setback = self.setbacks.get(&task)?;
        Some(format!("{} ({})", setback.cause.as_ref().ok()?, counted(setback.attempts, "attempt")))
    }

    pub(super) fn provisioning(&self, task: Task) -> Finding {
        match (self.failure(task), self.setbacks.get(&task).and_then(|setback| setback.cause.clone().err())) {
            (Some(failure), _) => Finding::not_ready(Reason::ProvisioningFailed, failure),
            (None, Some(blocked)) => blocked,
            (None, None) => Finding::not_ready(Reason::Provisioning, "creating the VM"),
        }
    }

    pub fn shun(&mut self, host: &str, now: Instant) {
        self.avoided.retain(|(name, at)| name != host && now < *at + FORGIVE_AFTER);
        self.avoided.push((host.to_owned(), now));
    }

    /// The latest last.
    pub fn avoided(&self) -> Vec<String> {
        self.avoided.iter().map(|(name, _)| name.clone()).collect()
    }

    /// `None` unless `host` is the last that was avoided.
    pub(super) fn shuns_until(&self, host: &str) -> Option<Instant> {
        self.avoided.last().filter(|(name, _)| name == host).map(|(_, at)| *at + FORGIVE_AFTER)
    }
}
