//! How far the removal of a tombstone's VM has come.

use std::time::{Duration, Instant};

use crate::api::{LibvirtMachine, LibvirtTombstoneSpec, Object};
use crate::model::backoff;

/// A call that timed out lands when its daemon wakes, so the host must be found clean twice, this far apart.
pub const SETTLE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalStep {
    Wait(Option<Instant>),
    TearDown,
    /// Lets go of the VM's claims, and of the tombstone.
    Finish,
    /// The tombstone's write timed out and landed late, after the machine had gone on with its VM.
    Discard,
}

#[derive(Clone, Debug, Default)]
pub struct Removal {
    pub is_running: bool,
    pub last_error: Option<String>,
    clean_runs: usize,
    failures: usize,
    next_run: Option<Instant>,
}

impl Removal {
    /// `machine` is the one that now has the name in the tombstone.
    pub fn step(
        &self,
        tombstone: &LibvirtTombstoneSpec,
        machine: Option<&LibvirtMachine>,
        now: Instant,
    ) -> RemovalStep {
        match machine.filter(|machine| machine.vm() == Some(tombstone.vm())) {
            Some(machine) if machine.spec.provider_id.is_some() && !machine.is_deleting() => RemovalStep::Discard,
            Some(_) => RemovalStep::Wait(None),
            None if self.clean_runs >= 2 => RemovalStep::Finish,
            None if self.is_running => RemovalStep::Wait(None),
            None => {
                self.next_run.filter(|due| *due > now).map_or(RemovalStep::TearDown, |due| RemovalStep::Wait(Some(due)))
            }
        }
    }

    pub fn record(&mut self, error: Option<String>, now: Instant) {
        let (clean_runs, failures) = if error.is_none() { (self.clean_runs + 1, 0) } else { (0, self.failures + 1) };
        let wait =
            if error.is_none() { SETTLE } else { backoff(Duration::from_secs(1), Duration::from_secs(30), failures) };
        *self = Self { is_running: false, last_error: error, clean_runs, failures, next_run: Some(now + wait) };
    }
}
