//! The pace of repairs: what keeps breaking is mended less and less often.

use std::time::{Duration, Instant};

use crate::model::{Power, backoff};

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A repair that has held this long ends the back-off.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// How often and how lately a domain was started, and its definition put right.
#[derive(Clone, Debug, Default)]
pub(crate) struct Repairs {
    stopped_since: Option<Instant>,
    starts: usize,
    last_start: Option<Instant>,
    repairs: usize,
    last_repair: Option<Instant>,
}

impl Repairs {
    pub(super) fn observe(&mut self, power: Option<Power>, now: Instant) {
        self.stopped_since = match power {
            Some(Power::Off | Power::Paused) => self.stopped_since.or(Some(now)),
            _ => None,
        };
        let ran_until_now = self.stopped_since.is_none_or(|since| since == now);
        if ran_until_now && self.last_start.is_some_and(|start| now > start + FORGET_AFTER) {
            self.starts = 0;
        }
    }

    pub(super) fn record_start(&mut self, now: Instant) {
        self.starts += 1;
        self.last_start = Some(now);
        self.stopped_since = None;
    }

    pub(super) fn record_repair(&mut self, now: Instant) {
        let is_repeat = self.next_repair(now).is_some();
        self.repairs = if is_repeat { self.repairs + 1 } else { 1 };
        self.last_repair = Some(now);
    }

    pub(super) fn reset_backoff(&mut self) {
        self.starts = 0;
        self.last_repair = None;
    }

    /// Says when a stopped guest may be started again.
    pub(crate) fn next_start(&self) -> Option<Instant> {
        Some(self.stopped_since? + backoff(FIRST_WAIT, LONGEST_WAIT, self.starts))
    }

    /// Says when the definition may be put right again. `None` means at once.
    pub(crate) fn next_repair(&self, now: Instant) -> Option<Instant> {
        let last = self.last_repair.filter(|last| now < *last + FORGET_AFTER)?;
        Some(last + backoff(FIRST_WAIT, LONGEST_WAIT, self.repairs))
    }
}
