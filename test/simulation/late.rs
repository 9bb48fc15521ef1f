//! Calls and writes that take effect after the manager has given up on them, at the moment when that does most harm.

use capi_libvirt::api::Object;
use capi_libvirt::api::latest::HostMode;
use capi_libvirt::model::Key;
use capi_libvirt::testing::hypervisor::fake::Fault;

use super::HOSTS;
use super::api::new_machine;
use super::manager::Kind;
use super::world::World;

/// This is more than any sequence of steps that needs no timer.
pub const ROUNDS_WITHOUT_TIME: usize = 8;

impl World {
    /// A volume appears after the machine's deletion has found its host clean.
    pub fn create_late(&mut self) {
        let Some((key, host)) = self.queue_a_creation() else { return };
        self.tell(format!("a call that makes {key} is late, and the user deletes it"));
        let mut state = self.hosts[host].0.lock();
        state.fault = Some((state.changes, Fault::Late));
        drop(state);
        self.run_queued_jobs(self.home);
        self.planes[self.home].api.delete(&key);
        for _ in 0..ROUNDS_WITHOUT_TIME {
            self.round(self.home);
        }
    }

    /// A tombstone appears after its machine has gone on with the VM.
    pub fn write_tombstone_late(&mut self) {
        let Some((key, host)) = self.queue_a_creation() else { return };
        self.run_queued_jobs(self.home);
        self.tell(format!("{} is draining for a moment", HOSTS[host]));
        let plane = &mut self.planes[self.home];
        plane.api.modes[host] = HostMode::Draining;
        plane.manager.catch_up(&plane.api);
        self.reconcile_with(self.home, &(Kind::Machine, key), Some(Fault::Late));
        self.planes[self.home].api.modes[host] = HostMode::Active;
        for _ in 0..ROUNDS_WITHOUT_TIME {
            self.round(self.home);
        }
    }

    /// Takes a new machine as far as its first job. It gives the machine and its host, unless there is no room.
    fn queue_a_creation(&mut self) -> Option<(Key, usize)> {
        let serial = self.story.len();
        let machine = new_machine(&format!("m{serial}"), None);
        let key = machine.key();
        self.tell(format!("the user creates {key}"));
        self.planes[self.home].api.create(machine, format!("u{serial}"));
        for _ in 0..ROUNDS_WITHOUT_TIME {
            let plane = &mut self.planes[self.home];
            plane.manager.catch_up(&plane.api);
            plane.manager.schedule();
            self.reconcile(self.home, &(Kind::Machine, key.clone()));
            if let Some(job) = self.planes[self.home].manager.sessions.jobs.lock().first() {
                return Some((key, job.host));
            }
        }
        None
    }
}
