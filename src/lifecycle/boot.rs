//! The watch on a first boot. It ends with a verdict or a joined Node, and never holds up provisioning.

use std::time::{Duration, Instant};

use super::{Observed, Plan, Task};
use crate::api::{BOOTSTRAPPED, Conditioned, Finding, Reason};
use crate::guest::ConsoleReader;
use crate::model::{BootState, Diagnosis, LogPosition, backoff};

/// A guest that writes without end is not read without end.
const MOST_BYTES: u64 = 16 << 20;
/// The agent starts before DHCP has answered.
const PATIENCE_WITH_DHCP: Duration = Duration::from_secs(60);
const EAGER_FOR: Duration = Duration::from_secs(1800);

pub(super) const NO_LOG: &str = "the domain has no console log, because its host could not provide one";

/// One look at a booting guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsoleSample {
    pub reader: ConsoleReader,
    pub position: LogPosition,
    /// How many bytes were read.
    pub length: u64,
    pub has_more: bool,
    /// `None` if no agent answered.
    pub agent_has_address: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct BootWatch {
    pub reader: ConsoleReader,
    pub position: LogPosition,
    bytes_read: u64,
    /// `None` until the console has been read to its end.
    diagnosis: Option<Diagnosis>,
    began: Option<Instant>,
    looks: usize,
    next_look: Option<Instant>,
    addressless_since: Option<Instant>,
    is_over: bool,
}

impl BootWatch {
    pub(super) fn record(&mut self, glimpse: ConsoleSample, has_lease: bool, now: Instant) {
        self.reader = glimpse.reader;
        self.position = glimpse.position;
        self.bytes_read += glimpse.length;
        self.next_look = None;
        let is_spent = self.bytes_read >= MOST_BYTES;
        if glimpse.has_more && !is_spent {
            return;
        }
        self.addressless_since =
            (glimpse.agent_has_address == Some(false)).then(|| self.addressless_since.unwrap_or(now));
        let has_address = match self.addressless_since {
            Some(since) => (now > since + PATIENCE_WITH_DHCP).then_some(false),
            None => glimpse.agent_has_address.or(has_lease.then_some(true)),
        };
        let mut diagnosis = self.reader.diagnosis(has_address);
        if is_spent && !diagnosis.is_final {
            diagnosis.detail += "; the console is no longer read, since it has passed 16 MiB";
        }
        self.is_over = diagnosis.is_final || is_spent;
        self.diagnosis = Some(diagnosis);
        self.looks += 1;
        let is_eager = now < *self.began.get_or_insert(now) + EAGER_FOR;
        let wait = backoff(Duration::from_secs(1), Duration::from_secs(if is_eager { 5 } else { 300 }), self.looks);
        self.next_look = Some(now + wait);
    }

    /// The guest has started, or starts again, and the firmware needs a moment.
    pub(super) fn resume(&mut self, now: Instant) {
        (self.is_over, self.began, self.looks) = (self.bytes_read >= MOST_BYTES, None, 0);
        self.next_look = Some(now + Duration::from_secs(2));
    }
}

fn has_succeeded(seen: &Observed<'_>) -> bool {
    seen.family.has_node() || seen.machine.condition(BOOTSTRAPPED).is_some_and(|reported| reported.status == "True")
}

pub(super) fn watch(plan: Plan, seen: &Observed<'_>) -> Plan {
    let boot = &seen.progress.boot;
    if has_succeeded(seen) || boot.is_over { plan } else { plan.and_run(Task::WatchBoot, boot.next_look, seen) }
}

/// There is no operating system to ask for an address or a shutdown.
pub(super) fn is_dead(seen: &Observed<'_>) -> bool {
    let reasons = [Reason::NoBootableDisk, Reason::KernelPanic].map(Reason::as_str);
    !seen.family.has_node()
        && seen.machine.condition(BOOTSTRAPPED).is_some_and(|reported| reasons.contains(&&*reported.reason))
}

/// `None` leaves the condition as it is.
pub(super) fn finding(seen: &Observed<'_>) -> Option<Finding> {
    let unread = || seen.machine.condition(BOOTSTRAPPED).is_none().then(|| ConsoleReader::default().diagnosis(None));
    let succeeded = Finding::holding(Reason::Bootstrapped, "");
    if has_succeeded(seen) {
        return Some(succeeded);
    }
    if seen.domain().is_some_and(|domain| domain.console_log.is_none() && domain.unreadable.is_none()) {
        return Some(Finding::not_ready(Reason::Booting, NO_LOG));
    }
    let mut diagnosis = seen.progress.boot.diagnosis.clone().or_else(unread)?;
    if seen.family.owner.as_ref().is_some_and(|owner| owner.runs_kubeadm()) {
        diagnosis = diagnosis.expecting_kubeadm();
    }
    let Diagnosis { state, detail, .. } = diagnosis;
    let reason = match state {
        BootState::Bootstrapped => return Some(succeeded),
        BootState::Booting => Reason::Booting,
        BootState::NoBootableDisk => Reason::NoBootableDisk,
        BootState::KernelPanic => Reason::KernelPanic,
        BootState::NoAddress => Reason::NoAddress,
        BootState::CloudInitFailed => Reason::CloudInitFailed,
        BootState::IgnitionFailed => Reason::IgnitionFailed,
        BootState::KubeadmFailed => Reason::KubeadmFailed,
        BootState::DnsFailed => Reason::DNSFailed,
        BootState::ImagePullFailed => Reason::ImagePullFailed,
    };
    let unreadable = seen
        .progress
        .failure(Task::WatchBoot)
        .filter(|_| reason == Reason::Booting && seen.progress.host_failures(Task::WatchBoot) > 2);
    Some(Finding::not_ready(reason, unreadable.map_or(detail, |_| "the console's log cannot be read".to_owned())))
}
