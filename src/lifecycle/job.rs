//! What a job was planned for, and whether that still holds.

use super::{Family, Task};
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Binding, HostMode, LibvirtMachine, Object};
use crate::model::VmId;

#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    pub vm: VmId,
    pub uid: Option<String>,
    pub binding: Binding,
}

impl Job {
    /// The arguments are as they are now.
    pub fn is_wanted(&self, machine: &LibvirtMachine, family: &Family, mode: HostMode, has_tombstone: bool) -> bool {
        let is_same = machine.metadata.uid == self.uid && machine.spec.binding.as_ref() == Some(&self.binding);
        let is_held =
            family.pauses(machine) || (machine.is_deleting() && machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION));
        let is_timely = match self.task {
            Task::Create => mode != HostMode::Maintenance && !has_tombstone,
            Task::Start | Task::Mend => mode != HostMode::Maintenance,
            Task::ShutDown | Task::PowerOff => mode == HostMode::Maintenance,
            _ => true,
        };
        is_same && !is_held && is_timely && machine.is_deleting() == (self.task == Task::TearDown)
    }
}
