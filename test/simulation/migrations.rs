//! The migrations that a user asks for, and their jobs.

use capi_libvirt::api::{LibvirtMigration, LibvirtMigrationSpec, MigrationMethod, Object};
use capi_libvirt::model::{Key, Power, StopCause};
use capi_libvirt::testing::controllers::parts::{MigrationJob, MigrationTask};
use capi_libvirt::testing::fleet::HostPair;
use capi_libvirt::testing::fleet::job::JobError;
use capi_libvirt::testing::hypervisor::fake::Cut;
use capi_libvirt::testing::hypervisor::{HostError, LiveMigration};

use super::world::World;
use super::{HOSTS, host_index};

impl World {
    pub fn users_migration(&mut self) {
        let home = self.home;
        if self.random.usize(..5) == 0 {
            let Some(migration) = self.random.choice(self.planes[home].api.migrations.values()).cloned() else {
                return;
            };
            self.tell(format!("the user deletes the migration {}", migration.key()));
            return self.planes[home].api.delete_migration(LibvirtMigration::clone(&migration));
        }
        let Some(machine) = self.any_machine(home) else { return };
        let target = self.random.choice([None, None, Some(0), Some(1), Some(2)]).flatten();
        let method = if self.random.usize(..4) == 0 { MigrationMethod::Cold } else { MigrationMethod::Live };
        self.ask_for_migration(machine.key(), target, method);
    }

    pub fn ask_for_migration(&mut self, machine: Key, target: Option<usize>, method: MigrationMethod) {
        let name = format!("g{}", self.story.len());
        let target = target.map(|index| HOSTS[index].to_owned());
        self.tell(format!("the user makes {name}, which moves {machine} to {target:?} ({method:?})"));
        let migration = LibvirtMigration::new(&name, LibvirtMigrationSpec::new(machine, target, method));
        self.planes[self.home].api.store_migration(migration);
    }

    pub fn run_migration_job(&mut self, plane: usize, position: usize) {
        let cut = if self.one_in(self.fault_every / 2) { self.random.choice(Cut::ALL) } else { None };
        self.run_migration_job_with(plane, position, cut);
    }

    /// `cut` applies if the job is a live copy.
    pub fn run_migration_job_with(&mut self, plane: usize, position: usize, cut: Option<Cut>) {
        let sessions = self.planes[plane].manager.sessions.clone();
        let MigrationJob { task, vm, source, target, work, finish } = sessions.migration_jobs.lock().remove(position);
        let (from, to) = (host_index(&source.host), host_index(&target.host));
        let unlucky = if self.random.bool() { from } else { to };
        let deposed_at = self.arm(plane, unlucky);
        let cut = cut.filter(|_| task == MigrationTask::Copy);
        self.actions += 1;
        self.tell(format!(
            "plane {plane}: {}'s migration runs {task:?} from h{from} to h{to} (cut: {cut:?})",
            vm.machine
        ));

        let connection = |index: usize| sessions.each[index].connection();
        let migrate = |migration: &LiveMigration<'_>, may_go_on: &mut dyn FnMut() -> bool| {
            if !self.hosts[from].is_reachable() || !self.hosts[to].is_reachable() {
                return Err(HostError::Refused("a host does not answer".into()));
            }
            let cut = if may_go_on() { cut } else { Some(Cut::WhileCopying) };
            self.hosts[from].migrate_to(&self.hosts[to], migration, cut)
        };
        let copies_before = self.running_copies(vm.uuid);
        let result = work(&HostPair { source: connection(from), target: connection(to), migrate: &migrate });
        let copies = self.running_copies(vm.uuid);
        assert!(copies <= 1, "a migration made a VM run twice");
        let is_wanted = self.planes[plane].api.machines.get(&vm.machine).is_some_and(|it| !it.is_deleting());
        assert!(task != MigrationTask::Clean || !is_wanted || copies == copies_before, "a running VM was cleaned up");

        let has_left =
            self.hosts[from].0.lock().domains.get(&vm.uuid).is_some_and(|it| it.cause == Some(StopCause::Migrated));
        if task == MigrationTask::Copy && has_left {
            self.announce(vm.uuid, from, true);
        }
        if self.hosts[to].0.lock().domains.get(&vm.uuid).is_some_and(|it| it.state.power != Power::Off) {
            self.announce(vm.uuid, to, false);
        }
        self.survey(plane, from);
        self.survey(plane, to);
        if result.as_ref().is_err_and(JobError::leaves_doubt) && self.one_in(self.fault_every / 3) {
            sessions.each[unlucky].go_down();
        }
        finish(result);
        self.disarm(plane, unlucky, deposed_at);
    }
}
