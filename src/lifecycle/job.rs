//! One job of one machine, and whether it is still wanted when its turn comes.

use super::owners::Owners;
use super::task::Task;
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{Binding, Object};
use crate::model::VmId;
use crate::safeguard::Safeguard;

/// A task, with the object and the binding that it was planned for.
#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    pub vm: VmId,
    pub uid: Option<String>,
    pub binding: Binding,
    /// This names the LibvirtHost that the job runs on.
    pub host: String,
}

impl Job {
    /// The arguments describe the machine as it is now, which may be long after the job was queued.
    pub fn is_wanted(&self, machine: &LibvirtMachine, owners: &Owners, mode: HostMode, has_tombstone: bool) -> bool {
        if machine.metadata.uid != self.uid || machine.spec.binding.as_ref() != Some(&self.binding) {
            return false;
        }
        if owners.have_paused(machine) && Safeguard::PauseStopsQueuedJob.is_on() {
            return false;
        }
        if machine.is_deleting() && machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION) && Safeguard::MoveKeepsVm.is_on() {
            return false;
        }
        let is_in_maintenance = mode == HostMode::Maintenance;
        match self.task {
            Task::TearDown | Task::ForceStop | Task::RemoveMoved | Task::RemoveStale => machine.is_deleting(),
            Task::DisableAutostart => true,
            _ if machine.is_deleting() => false,
            Task::Create => !is_in_maintenance && !has_tombstone,
            Task::Start | Task::Repair => !is_in_maintenance && machine.migrated().is_none(),
            Task::ShutDown | Task::PowerOff => is_in_maintenance,
            Task::Adopt | Task::AdoptMoved | Task::Scrub | Task::WatchBoot | Task::FindAddresses => true,
        }
    }
}
