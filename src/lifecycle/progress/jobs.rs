//! Which of a machine's jobs are under way, and which may run beside them.

use std::time::Instant;

use crate::lifecycle::task::Task;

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
        if let Some(change) = &mut self.change
            && change.task == task
        {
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
