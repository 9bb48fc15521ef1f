//! A machine's jobs: what each is for, which may run beside which, and whether one is still wanted.

use std::time::Instant;

use super::Family;
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Binding, HostMode, LibvirtMachine, Object};
use crate::model::VmId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Create,
    Start,
    Adopt,
    /// Adopts the domain on a host that the VM was migrated to.
    AdoptMoved,
    Repair,
    DisableAutostart,
    ShutDown,
    /// Cuts the power for its host's maintenance.
    PowerOff,
    /// Cuts the power for a deletion, which waits behind a job that hangs.
    ForceStop,
    Scrub,
    WatchBoot,
    FindAddresses,
    TearDown,
    /// Removes the VM from the host that it was migrated to.
    RemoveMoved,
    /// Removes what a later migration left on another host.
    RemoveStale,
}

impl Task {
    pub fn is_look(self) -> bool {
        matches!(self, Self::WatchBoot | Self::FindAddresses)
    }

    pub fn cuts_power(self) -> bool {
        matches!(self, Self::PowerOff | Self::ForceStop)
    }

    /// It needs an answer from the guest's QEMU, or the lock that a call which waits for one holds.
    pub fn waits_for_qemu(self) -> bool {
        matches!(
            self,
            Self::Start | Self::Adopt | Self::AdoptMoved | Self::Repair | Self::DisableAutostart | Self::ShutDown
        )
    }
}

#[derive(Clone, Copy, Debug)]
struct Change {
    task: Task,
    queued_at: Instant,
    began_at: Option<Instant>,
}

/// The jobs that are queued or running. A look delays no change, and cutting the power overtakes one.
#[derive(Clone, Debug, Default)]
pub struct Jobs {
    change: Option<Change>,
    is_looking: bool,
    is_cutting_power: bool,
}

impl Jobs {
    pub fn has_room_for(&self, task: Task) -> bool {
        if task.is_look() {
            !self.is_looking
        } else if task.cuts_power() {
            !self.is_cutting_power && self.change.is_none_or(|change| change.began_at.is_some())
        } else {
            !self.is_changing()
        }
    }

    pub fn is_changing(&self) -> bool {
        self.change.is_some() || self.is_cutting_power
    }

    pub fn changing_since(&self) -> Option<Instant> {
        self.change.map(|change| change.queued_at)
    }

    /// Time in the host's queue does not count.
    pub fn waiting_for_qemu_since(&self) -> Option<Instant> {
        self.change.filter(|change| change.task.waits_for_qemu())?.began_at
    }

    pub fn queue(&mut self, task: Task, now: Instant) {
        self.set(task, Some(Change { task, queued_at: now, began_at: None }));
    }

    pub fn begin(&mut self, task: Task, now: Instant) {
        if let Some(change) = self.change.as_mut().filter(|change| change.task == task) {
            change.began_at = Some(now);
        }
    }

    pub(super) fn end(&mut self, task: Task) {
        self.set(task, None);
    }

    fn set(&mut self, task: Task, change: Option<Change>) {
        if task.is_look() {
            self.is_looking = change.is_some();
        } else if task.cuts_power() {
            self.is_cutting_power = change.is_some();
        } else {
            self.change = change;
        }
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    pub vm: VmId,
    pub uid: Option<String>,
    pub binding: Binding,
    /// The LibvirtHost that it runs on.
    pub host: String,
}

impl Job {
    /// The arguments are as they are now.
    pub fn is_wanted(&self, machine: &LibvirtMachine, family: &Family, mode: HostMode, has_tombstone: bool) -> bool {
        let is_same = machine.metadata.uid == self.uid && machine.spec.binding.as_ref() == Some(&self.binding);
        let is_held =
            family.pauses(machine) || (machine.is_deleting() && machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION));
        let is_in_maintenance = mode == HostMode::Maintenance;
        let is_timely = match self.task {
            Task::TearDown | Task::ForceStop | Task::RemoveMoved | Task::RemoveStale => machine.is_deleting(),
            Task::DisableAutostart => true,
            _ if machine.is_deleting() => false,
            Task::Create => !is_in_maintenance && !has_tombstone,
            Task::Start | Task::Repair => !is_in_maintenance && machine.migrated().is_none(),
            Task::ShutDown | Task::PowerOff => is_in_maintenance,
            Task::Adopt | Task::AdoptMoved | Task::Scrub | Task::WatchBoot | Task::FindAddresses => true,
        };
        is_same && !is_held && is_timely
    }
}
