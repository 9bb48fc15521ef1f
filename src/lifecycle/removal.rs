//! How far the removal of a tombstone's VM has come, and on which host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::elsewhere::Elsewhere;
use super::plan::{Awaited, Wait};
use crate::api::latest::LibvirtMachine;
use crate::api::{LibvirtTombstoneSpec, Object};
use crate::model::{Inventory, backoff};
use crate::safeguard::Safeguard;

/// A call that timed out lands when its daemon wakes, so the host must be found clean twice, this far apart.
const SETTLE: Duration = Duration::from_secs(5);

/// What a pass over a tombstone does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemovalStep {
    Wait(Wait),
    TearDown,
    /// The VM was migrated to the LibvirtHost of this name.
    RemoveMoved(String),
    /// Lets go of the VM's claims, and of the tombstone.
    Finish,
    /// The tombstone's write timed out and landed late, after the machine had gone on with its VM.
    Discard,
}

/// What this process remembers of a tombstone.
#[derive(Clone, Debug, Default)]
pub struct Removal {
    pub is_running: bool,
    pub last_error: Option<String>,
    pub has_removed_moved_domain: bool,
    /// This names the LibvirtHost that was seen to have the VM or its volumes.
    found_on: Option<String>,
    clean_runs: usize,
    failures: usize,
    next_run: Option<Instant>,
}

/// A LibvirtHost that reports the UUID in a tombstone.
pub struct Candidate {
    pub name: String,
    pub inventory: Arc<Inventory>,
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
        if let Some(machine) = machine
            && machine.vm() == Some(tombstone.vm())
            && Safeguard::TombstoneSparesLiveMachine.is_on()
        {
            let has_gone_on = machine.spec.provider_id.is_some() && !machine.is_deleting();
            return if has_gone_on { RemovalStep::Discard } else { RemovalStep::Wait(Wait::For(Awaited::Edit)) };
        }
        if self.is_running {
            return RemovalStep::Wait(Wait::For(Awaited::Job));
        }
        let moved = elsewhere.current().filter(|sighting| sighting.is_ours());
        let clean_runs_needed = if Safeguard::TombstoneLooksTwice.is_on() { 2 } else { 1 };
        if moved.is_none() && self.clean_runs >= clean_runs_needed {
            return RemovalStep::Finish;
        }
        match (self.next_run, moved) {
            (Some(due), _) if due > now => RemovalStep::Wait(Wait::Until(due)),
            (_, Some(moved)) => RemovalStep::RemoveMoved(moved.host.clone()),
            (_, None) => RemovalStep::TearDown,
        }
    }

    /// Two boards can report one UUID, so another name counts only with the VM on it, or in the place of the first.
    pub fn choose_host(&mut self, tombstone: &LibvirtTombstoneSpec, candidates: &[Candidate]) -> Option<String> {
        let has_it = |candidate: &&Candidate| {
            let host = &candidate.inventory;
            host.domains.contains_key(&tombstone.uuid) || host.volume_owners.contains(&tombstone.uuid)
        };
        if let Some(candidate) = candidates.iter().find(has_it) {
            self.found_on = Some(candidate.name.clone());
        }
        let found = candidates.iter().find(|candidate| self.found_on.as_ref() == Some(&candidate.name));
        let stand_in = candidates.iter().find(|candidate| candidate.stands_for_the_host);
        Some(found.or(stand_in)?.name.clone())
    }

    /// Records the end of the job of `step`.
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
