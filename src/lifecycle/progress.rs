//! What this process remembers of a machine. Losing it costs a repeated step and nothing else.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::boot::{BootWatch, Glimpse};
use crate::api::{Finding, HostMode, Reason, counted};
use crate::model::{Power, backoff};

const SECOND: Duration = Duration::from_secs(1);
const FORGIVE_AFTER: Duration = Duration::from_secs(600);
const SLOW_ADDRESS_LOOK: Duration = Duration::from_secs(300);
/// Looks a few seconds apart for as long as a slow first boot takes.
const EAGER_ADDRESS_LOOKS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Create,
    Start,
    Adopt,
    Mend,
    ShutDown,
    PowerOff,
    Scrub,
    WatchBoot,
    FindAddresses,
    TearDown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// For each interface.
    Found(Vec<Vec<IpAddr>>),
    Glimpsed(Glimpse),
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
    /// Since when a job has been queued or running.
    pub running: Option<Instant>,
    pub(super) is_created: bool,
    pub(super) is_stamped: bool,
    pub(super) is_torn_down: bool,
    /// No call for this binding can still land: this process has seen its whole life, and every answer.
    pub(super) is_certain: bool,
    setbacks: BTreeMap<Task, Setback>,
    /// `None` until the first look.
    pub(super) addresses: Option<Vec<Vec<IpAddr>>>,
    pub(super) next_address_look: Option<Instant>,
    fruitless_looks: usize,
    is_address_news: bool,
    stopped_since: Option<Instant>,
    starts: usize,
    last_start: Option<Instant>,
    mends: usize,
    last_mend: Option<Instant>,
    shunned: Vec<(String, Instant)>,
    pub boot: BootWatch,
    /// The first and the last time that the guest was asked to shut down.
    pub(super) shutdown_asked: Option<(Instant, Instant)>,
    /// Since when its host has not been in Maintenance.
    pub(super) in_service_since: Option<Instant>,
    /// Since when it has had all that it needs from Cluster API, until it is provisioned.
    pub wanted_since: Option<Instant>,
    /// When it was first seen on a host. Being placed anew does not restart this.
    pub placed_at: Option<Instant>,
    pub(super) first_seen: Option<Instant>,
}

impl Progress {
    /// Forgets what was about another object or another binding.
    pub fn follow(&mut self, uid: Option<&str>, binding: Option<Uuid>) {
        if self.uid.as_deref() != uid {
            *self = Self { uid: uid.map(str::to_owned), binding, ..Self::default() };
        } else if self.binding != binding {
            let (uid, shunned) = (self.uid.take(), std::mem::take(&mut self.shunned));
            let (wanted_since, placed_at) = (self.wanted_since, self.placed_at);
            *self = Self {
                uid,
                binding,
                shunned,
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

    pub fn observe(&mut self, power: Option<Power>, mode: HostMode, now: Instant) {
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

    pub fn finish(&mut self, task: Task, outcome: Outcome, now: Instant) {
        self.running = None;
        let (cause, longest) = match outcome {
            Outcome::Withdrawn => return,
            Outcome::Blocked(finding) => (Err(finding), 10),
            Outcome::Failed { cause, leaves_doubt } => {
                self.is_certain &= !(leaves_doubt && task == Task::Create);
                // Its grace runs even if the guest cannot be asked.
                if task == Task::ShutDown {
                    self.note_shutdown_asked(now);
                }
                (Ok(cause), if task == Task::WatchBoot { 300 } else { 30 })
            }
            Outcome::Found(addresses) => return self.record_addresses(addresses, now),
            Outcome::Glimpsed(glimpse) => {
                self.setbacks.remove(&task);
                return self.boot.record(glimpse, self.addresses.iter().flatten().any(|found| !found.is_empty()), now);
            }
            Outcome::Done => return self.succeed(task, now),
        };
        let earlier = self.setbacks.get(&task).filter(|setback| setback.cause.is_ok() == cause.is_ok());
        let attempts = earlier.map_or(0, |setback| setback.attempts) + 1;
        self.setbacks
            .insert(task, Setback { attempts, cause, retry_at: now + backoff(SECOND / 2, SECOND * longest, attempts) });
    }

    fn succeed(&mut self, task: Task, now: Instant) {
        self.setbacks.remove(&task);
        match task {
            Task::Create => self.is_created = true,
            Task::TearDown => self.is_torn_down = true,
            Task::Start => {
                (self.starts, self.last_start, self.stopped_since) = (self.starts + 1, Some(now), None);
                // No guest has an address yet.
                (self.next_address_look, self.fruitless_looks) = (Some(now + SECOND * 2), 0);
                self.shutdown_asked = None;
                self.boot.resume(now);
            }
            Task::Mend => {
                (self.mends, self.last_mend) = (if self.mend_at(now).is_some() { self.mends + 1 } else { 1 }, Some(now))
            }
            Task::ShutDown => self.note_shutdown_asked(now),
            Task::Adopt => self.is_stamped = true,
            Task::PowerOff | Task::Scrub | Task::WatchBoot | Task::FindAddresses => {}
        }
    }

    fn note_shutdown_asked(&mut self, now: Instant) {
        self.shutdown_asked = Some((self.shutdown_asked.map_or(now, |(first, _)| first), now));
    }

    fn record_addresses(&mut self, found: Vec<Vec<IpAddr>>, now: Instant) {
        self.setbacks.remove(&Task::FindAddresses);
        let is_complete = found.iter().all(|addresses| !addresses.is_empty());
        self.fruitless_looks = if is_complete { 0 } else { self.fruitless_looks + 1 };
        let is_eager =
            std::mem::take(&mut self.is_address_news) || (1..=EAGER_ADDRESS_LOOKS).contains(&self.fruitless_looks);
        self.next_address_look =
            Some(now + if is_eager { backoff(SECOND, SECOND * 5, self.fruitless_looks) } else { SLOW_ADDRESS_LOOK });
        // A silent agent is no proof that an address is gone.
        let known = self.addresses.take().unwrap_or_default();
        let or_known = |(index, new): (usize, Vec<IpAddr>)| {
            if new.is_empty() { known.get(index).cloned().unwrap_or_default() } else { new }
        };
        self.addresses = Some(found.into_iter().enumerate().map(or_known).collect());
    }

    /// The guest's agent came or went.
    pub fn expect_addresses(&mut self) {
        (self.next_address_look, self.fruitless_looks, self.is_address_news) = (None, 0, true);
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
        self.shunned.retain(|(name, at)| name != host && now < *at + FORGIVE_AFTER);
        self.shunned.push((host.to_owned(), now));
    }

    /// The latest last.
    pub fn shunned(&self) -> Vec<String> {
        self.shunned.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Shunning again from time to time forgives the hosts that failed long ago.
    pub(super) fn shuns(&self, host: &str, now: Instant) -> bool {
        self.shunned.last().is_some_and(|(name, at)| name == host && now < *at + FORGIVE_AFTER)
    }
}
