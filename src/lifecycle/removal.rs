//! How far the removal of a tombstone's VM has come, and on which host.

use std::time::{Duration, Instant};

use super::Elsewhere;
use crate::api::{LibvirtMachine, LibvirtTombstoneSpec, Object};
use crate::model::{Inventory, backoff};

/// A call that timed out lands when its daemon wakes, so the host must be found clean twice, this far apart.
pub const SETTLE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemovalStep {
    Wait(Option<Instant>),
    TearDown,
    /// The VM was migrated to the LibvirtHost of this name.
    RemoveMoved(String),
    /// Lets go of the VM's claims, and of the tombstone.
    Finish,
    /// The tombstone's write timed out and landed late, after the machine had gone on with its VM.
    Discard,
}

#[derive(Clone, Debug, Default)]
pub struct Removal {
    pub is_running: bool,
    pub last_error: Option<String>,
    pub has_removed_moved_domain: bool,
    /// The LibvirtHost that was seen to have the VM or its volumes.
    found_on: Option<String>,
    clean_runs: usize,
    failures: usize,
    next_run: Option<Instant>,
}

/// A LibvirtHost that reports the UUID in a tombstone.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub inventory: &'a Inventory,
    /// It was registered after the tombstone's own LibvirtHost was deleted, or is that one.
    pub stands_for_the_host: bool,
}

impl Removal {
    /// `machine` is the one that now has the name in the tombstone.
    pub fn step(
        &self,
        tombstone: &LibvirtTombstoneSpec,
        machine: Option<&LibvirtMachine>,
        elsewhere: &Elsewhere,
        now: Instant,
    ) -> RemovalStep {
        match machine.filter(|machine| machine.vm() == Some(tombstone.vm())) {
            Some(machine) if machine.spec.provider_id.is_some() && !machine.is_deleting() => RemovalStep::Discard,
            Some(_) => RemovalStep::Wait(None),
            None if self.is_running => RemovalStep::Wait(None),
            None => match (self.next_run.filter(|due| *due > now), elsewhere.current()) {
                (None, Some(moved)) if moved.is_ours() => RemovalStep::RemoveMoved(moved.host.clone()),
                (_, moved) if self.clean_runs >= 2 && !moved.is_some_and(|moved| moved.is_ours()) => {
                    RemovalStep::Finish
                }
                (Some(due), _) => RemovalStep::Wait(Some(due)),
                (None, _) => RemovalStep::TearDown,
            },
        }
    }

    /// Two boards can report one UUID, so another name counts only with the VM on it, or in the place of the first.
    pub fn choose_host(&mut self, tombstone: &LibvirtTombstoneSpec, candidates: &[Candidate<'_>]) -> Option<String> {
        let has_it = |candidate: &&Candidate<'_>| {
            let host = candidate.inventory;
            host.domains.contains_key(&tombstone.uuid) || host.volume_owners.contains(&tombstone.uuid)
        };
        if let Some(candidate) = candidates.iter().find(has_it) {
            self.found_on = Some(candidate.name.to_owned());
        }
        let found = candidates.iter().find(|candidate| self.found_on.as_deref() == Some(candidate.name));
        let chosen = found.or(candidates.iter().find(|candidate| candidate.stands_for_the_host));
        chosen.map(|candidate| candidate.name.to_owned())
    }

    /// `step` is the one that has ended.
    pub fn record(&mut self, step: &RemovalStep, error: Option<String>, now: Instant) {
        self.is_running = false;
        if error.is_some() {
            self.clean_runs = 0;
            self.failures += 1;
            self.next_run = Some(now + backoff(Duration::from_secs(1), Duration::from_secs(30), self.failures));
        } else if *step == RemovalStep::TearDown {
            self.clean_runs += 1;
            self.failures = 0;
            self.next_run = Some(now + SETTLE);
        } else {
            self.has_removed_moved_domain = true;
        }
        self.last_error = error;
    }
}
