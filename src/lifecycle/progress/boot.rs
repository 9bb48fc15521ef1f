//! How far a booting guest's console has been read, and what it has shown.

use std::time::{Duration, Instant};

use crate::guest::ConsoleReader;
use crate::model::{Diagnosis, LogPosition, backoff};

/// A guest that writes without end is not read without end.
const MOST_BYTES: u64 = 16 << 20;
/// The agent starts before DHCP has answered.
const PATIENCE_WITH_DHCP: Duration = Duration::from_secs(60);
const EAGER_FOR: Duration = Duration::from_secs(1800);
const TIME_FOR_FIRMWARE: Duration = Duration::from_secs(2);

/// The result of one look at a booting guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsoleSample {
    pub reader: ConsoleReader,
    pub position: LogPosition,
    pub bytes_read: u64,
    pub has_more: bool,
    /// This is `None` if no agent answered.
    pub agent_has_address: Option<bool>,
}

/// The watch on a first boot.
#[derive(Clone, Debug, Default)]
pub struct BootWatch {
    pub reader: ConsoleReader,
    pub position: LogPosition,
    bytes_read: u64,
    diagnosis: Option<Diagnosis>,
    began: Option<Instant>,
    looks: usize,
    next_look: Option<Instant>,
    addressless_since: Option<Instant>,
    is_over: bool,
}

impl BootWatch {
    /// There is none until the console has been read to its end.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        self.diagnosis.as_ref()
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub(super) fn record(&mut self, sample: ConsoleSample, has_lease: bool, now: Instant) {
        self.reader = sample.reader;
        self.position = sample.position;
        self.bytes_read += sample.bytes_read;
        self.next_look = None;
        let is_spent = self.bytes_read >= MOST_BYTES;
        if sample.has_more && !is_spent {
            return;
        }
        let has_address = self.judge_address(sample.agent_has_address, has_lease, now);
        let mut diagnosis = self.reader.diagnosis(has_address);
        if is_spent && !diagnosis.is_final {
            diagnosis.detail += "; the console is no longer read, since it has passed 16 MiB";
        }
        self.is_over = diagnosis.is_final || is_spent;
        self.diagnosis = Some(diagnosis);
        self.plan_next_look(now);
    }

    /// Gives `None` while it is too early to say whether the guest has an address.
    fn judge_address(&mut self, agent_has_address: Option<bool>, has_lease: bool, now: Instant) -> Option<bool> {
        if agent_has_address == Some(false) {
            let since = *self.addressless_since.get_or_insert(now);
            return if now > since + PATIENCE_WITH_DHCP { Some(false) } else { None };
        }
        self.addressless_since = None;
        if has_lease { Some(true) } else { agent_has_address }
    }

    fn plan_next_look(&mut self, now: Instant) {
        self.looks += 1;
        let began = *self.began.get_or_insert(now);
        let longest = if now < began + EAGER_FOR { Duration::from_secs(5) } else { Duration::from_secs(300) };
        self.next_look = Some(now + backoff(Duration::from_secs(1), longest, self.looks));
    }

    /// The guest has started, or is about to start again.
    pub(super) fn resume(&mut self, now: Instant) {
        self.is_over = self.bytes_read >= MOST_BYTES;
        self.began = None;
        self.looks = 0;
        self.next_look = Some(now + TIME_FOR_FIRMWARE);
    }
}
