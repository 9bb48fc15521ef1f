//! The planner's answer: at most one step, what to report, and what brings the next pass.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use super::observed::Observed;
use super::task::Task;
use crate::api::latest::LibvirtMachine;
use crate::api::{Binding, Finding, Migrated, Object, Reason};

/// One write to the API server, or one job for a host. Its result brings the next pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    AddFinalizer,
    Bind(Arc<Binding>),
    /// Makes the address claims that are missing, and owns those that are not ours.
    ClaimAddresses,
    OwnClaims,
    Run(Task),
    /// Asks the scheduler for another host.
    AvoidHost,
    SetProviderId,
    MarkAdopted,
    /// Sets the annotation that says whether the VM has left its host, or removes it.
    RecordMigration(Option<Migrated>),
    /// Tells the migration with this UID that it may begin, and has `clusterctl move` wait. `None` undoes both.
    HandOver(Option<String>),
    /// Writes the binding that a migration has brought the VM to.
    Rebind(Arc<Binding>),
    /// Holds off the Machine's health checks, or stops doing so.
    SkipRemediation(bool),
    /// Writes a tombstone. From then on the binding is never used for anything but removal.
    WriteTombstone,
    Unbind,
    /// Lets go of the address claims, and then of the finalizer.
    Release,
}

/// A change that ends a wait. `controllers/machine/watch.rs` wakes the machine for each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Someone edits or deletes the LibvirtMachine.
    Edit,
    /// Its Machine, Cluster or LibvirtCluster changes.
    Owners,
    /// The scheduler gives a new verdict.
    Verdict,
    /// Its LibvirtHost is edited, or the connection to it comes or goes.
    Host,
    /// Its domain changes, on any host.
    Domain,
    /// The download of its image makes progress.
    Image,
    /// One of its address claims changes.
    Address,
    /// The free space in its host's pools changes.
    FreeSpace,
    /// One of its LibvirtMigrations changes, or one of their hosts comes or goes.
    Migration,
    /// One of its jobs ends.
    Job,
}

/// What brings the next pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    For(Awaited),
    Until(Instant),
}

/// What one pass does. Every constructor gives it a step or a wait, so that no plan is a dead end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub step: Option<Step>,
    /// `None` leaves the `Ready` condition as it is.
    pub ready: Option<Finding>,
    /// The machine is being deleted, and something is in the way that `ready` describes.
    pub is_deletion_blocked: bool,
    waits: Vec<Wait>,
}

impl Plan {
    pub(super) fn take(step: Step) -> Self {
        Self { step: Some(step), ready: None, is_deletion_blocked: false, waits: Vec::new() }
    }

    pub(super) fn wait_for(awaited: Awaited) -> Self {
        Self::wait(Wait::For(awaited))
    }

    pub(super) fn wait_until(due: Instant) -> Self {
        Self::wait(Wait::Until(due))
    }

    fn wait(wait: Wait) -> Self {
        Self { step: None, ready: None, is_deletion_blocked: false, waits: vec![wait] }
    }

    /// Runs `task`, or waits for what is in its way.
    pub(super) fn run(task: Task, seen: &Observed<'_>) -> Self {
        Self::run_at(task, None, seen)
    }

    /// Runs `task` once the job ahead of it has ended, `not_before` has come and its back-off is over.
    pub(super) fn run_at(task: Task, not_before: Option<Instant>, seen: &Observed<'_>) -> Self {
        if !seen.progress.jobs.has_room_for(task) {
            return Self::wait_for(Awaited::Job);
        }
        match seen.progress.failures.retry_at(task).max(not_before) {
            Some(due) if due > seen.now => Self::wait_until(due),
            _ => Self::take(Step::Run(task)),
        }
    }

    /// Falls back on the step and the waits of `other`, if this plan has no step.
    pub(super) fn or(mut self, other: Self) -> Self {
        if self.step.is_none() {
            self.step = other.step;
            self.waits.extend(other.waits);
        }
        self
    }

    /// Has the machine looked at again by `due`, whatever else happens.
    pub(super) fn recheck_by(mut self, due: Instant) -> Self {
        self.waits.push(Wait::Until(due));
        self
    }

    pub(super) fn report(self, ready: Finding) -> Self {
        Self { ready: Some(ready), ..self }
    }

    pub(super) fn not_ready(self, reason: Reason, message: impl Display) -> Self {
        self.report(Finding::not_ready(reason, message))
    }

    /// Reports what is in the way of a deletion.
    pub(super) fn deletion_blocked(self, message: impl Display) -> Self {
        Self { is_deletion_blocked: true, ..self.not_ready(Reason::Deleting, message) }
    }

    /// Reports that the step failed, if the machine is being made or deleted. It does not make a running one unready.
    pub fn with_failure(self, machine: &LibvirtMachine, error: impl Display) -> Self {
        if machine.is_deleting() {
            self.deletion_blocked(error)
        } else if machine.spec.provider_id.is_none() {
            self.not_ready(Reason::ProvisioningFailed, error)
        } else {
            self
        }
    }

    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    /// Gives the earliest time that the plan waits for.
    pub fn recheck(&self) -> Option<Instant> {
        let times = self.waits.iter().filter_map(|wait| match wait {
            Wait::Until(due) => Some(*due),
            Wait::For(_) => None,
        });
        times.min()
    }
}
