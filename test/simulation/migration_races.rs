//! Mishaps at the moments of a migration where they do most harm.

use std::sync::Arc;
use std::time::Duration;

use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::{MigrationMethod, Object};
use capi_libvirt::model::{Domain, DomainState, Power, StopCause, VmId};
use capi_libvirt::testing::controllers::parts::MigrationTask;
use capi_libvirt::testing::hypervisor::fake::{Cut, Fault, GOLDEN};
use capi_libvirt::testing::hypervisor::{DomainCommand, Hypervisor};

use super::administrator::Migration;
use super::api::new_machine;
use super::late::ROUNDS_WITHOUT_TIME;
use super::world::{ROOM, World};
use super::{HOSTS, host_index};

const MOST_PASSES: usize = 40;

/// A machine that runs, and another host with room for it.
pub struct Route {
    machine: Arc<LibvirtMachine>,
    vm: VmId,
    source: usize,
    target: usize,
}

/// Each of these gives `None` if the migration never came as far as it needs.
type Race = fn(&mut World, &Route) -> Option<()>;

const RACES: [Race; 11] = [
    World::disturb_after_the_copy,
    World::disturb_after_the_copy,
    World::disturb_after_the_copy,
    World::lose_the_target_for_good,
    World::fill_the_target,
    World::leave_an_old_copy_on_the_target,
    World::start_during_a_cold_copy,
    World::move_back_ahead_of_the_cleaning,
    World::undefine_the_arrival,
    World::create_a_disk_late,
    World::move_by_hand,
];

impl World {
    pub fn migration_race(&mut self) {
        self.converge();
        let fault_every = std::mem::take(&mut self.fault_every);
        // One that waits for room would take it.
        self.planes[self.home].api.migrations.clear();
        if let Some(route) = self.any_route() {
            self.random.choice(RACES).unwrap()(self, &route);
        }
        self.converge();
        self.fault_every = fault_every;
    }

    fn any_route(&mut self) -> Option<Route> {
        let machine = self.any_machine(self.home)?;
        self.route_of(machine)
    }

    pub fn route_of(&mut self, machine: Arc<LibvirtMachine>) -> Option<Route> {
        let vm = machine.vm().filter(|vm| self.running_copies(vm.uuid) == 1)?;
        let source = host_index(machine.host()?);
        let target = (source + self.random.usize(1..HOSTS.len())) % HOSTS.len();
        let bound = self.planes[self.home].api.machines.values().filter(|it| it.host() == Some(HOSTS[target])).count();
        let foreign = self.hosts[target].0.lock().domains.values().filter(|it| it.owner.is_none()).count();
        (bound + foreign < ROOM as usize).then_some(Route { machine, vm, source, target })
    }

    pub fn begin(&mut self, route: &Route, method: MigrationMethod) {
        self.ask_for_migration(route.machine.key(), Some(route.target), method);
    }

    /// Lets the manager work until it has queued `task`, which does not run yet.
    fn advance_to(&mut self, task: MigrationTask) -> Option<()> {
        let home = self.home;
        for _ in 0..MOST_PASSES {
            let actions = self.actions;
            self.make_due_passes(home);
            if self.planes[home].manager.sessions.migration_jobs.lock().first().is_some_and(|job| job.task == task) {
                return Some(());
            }
            self.run_queued_jobs(home);
            self.check();
            if self.actions == actions {
                self.pass_time(Duration::from_secs(6));
            }
        }
        None
    }

    fn copy(&mut self, cut: Option<Cut>) -> Option<()> {
        self.advance_to(MigrationTask::Copy)?;
        self.run_migration_job_with(self.home, 0, cut);
        self.check();
        Some(())
    }

    pub fn work_without_time(&mut self) {
        for _ in 0..2 * ROUNDS_WITHOUT_TIME {
            self.round(self.home);
        }
    }

    pub fn cut_power(&mut self, host: usize) {
        self.tell(format!("{} reboots", HOSTS[host]));
        self.hosts[host].reboot();
        self.disconnect(host);
        self.check();
    }

    pub fn silence(&mut self, host: usize) {
        self.tell(format!("{} answers: false", HOSTS[host]));
        self.hosts[host].set_reachable(false);
    }

    fn disturb_after_the_copy(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        let cut = self.random.choice(Cut::ALL).filter(|_| self.random.usize(..4) > 0);
        self.copy(cut)?;
        match self.random.usize(..7) {
            0 => self.cut_power(route.source),
            1 => self.cut_power(route.target),
            2 => self.silence(route.source),
            3 => self.silence(route.target),
            4 => self.restart(self.home),
            5 => self.planes[self.home].api.delete(&route.machine.key()),
            _ => {}
        }
        self.work_without_time();
        let is_undecided = self.planes[self.home].api.open_migrations().any(|it| it.record().stage.holds_machine());
        assert!(is_undecided || self.hosts[route.source].0.lock().outgoing.is_empty(), "a copy outlives its migration");
        for _ in 0..3 {
            self.pass_time(Duration::from_secs(6));
            self.round(self.home);
        }
        Some(())
    }

    fn lose_the_target_for_good(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        self.copy(Some(Cut::AfterCopying))?;
        self.silence(route.target);
        self.work_without_time();
        self.tell("the user sets it to Lost".into());
        self.planes[self.home].api.modes[route.target] = HostMode::Lost;
        self.pass_time(Duration::from_secs(40));
        self.work_without_time();
        assert_eq!(self.running_copies(route.vm.uuid), 1, "a guest stays paused for a host that is lost");
        Some(())
    }

    fn fill_the_target(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        self.advance_to(MigrationTask::Copy)?;
        let sessions = self.planes[self.home].manager.sessions.clone();
        let slow_copy = sessions.migration_jobs.lock().remove(0);
        for host in (0..HOSTS.len()).filter(|host| *host != route.target) {
            self.planes[self.home].api.modes[host] = HostMode::Cordoned;
        }
        for _ in 0..ROOM {
            let serial = self.story.len();
            self.tell(format!("the user creates m{serial}, for which only the target is open"));
            self.planes[self.home].api.create(new_machine(&format!("m{serial}"), None), format!("u{serial}"));
        }
        self.work_without_time();
        sessions.migration_jobs.lock().push(slow_copy);
        Some(())
    }

    /// Its definition would pass for the arrival of a guest whose copy never ended.
    fn leave_an_old_copy_on_the_target(&mut self, route: &Route) -> Option<()> {
        self.tell(format!("the administrator defines {} on {} too", route.machine.key(), HOSTS[route.target]));
        let original = self.hosts[route.source].0.lock().domains[&route.vm.uuid].clone();
        let state = DomainState { power: Power::Off, autostart: false, persistent: true };
        let copy = Domain { state, cause: Some(StopCause::Unknown), ..original };
        self.hosts[route.target].0.lock().domains.insert(route.vm.uuid, copy);
        self.begin(route, MigrationMethod::Live);
        self.copy(Some(Cut::AfterCopying));
        self.work_without_time();
        self.planes[self.home].api.migrations.retain(|_, migration| migration.has_finalizer());
        self.tell("the administrator undefines it there".into());
        self.hosts[route.target].0.lock().domains.remove(&route.vm.uuid);
        Some(())
    }

    fn start_during_a_cold_copy(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Cold);
        self.advance_to(MigrationTask::Copy)?;
        self.tell("the administrator starts the guest, and stops it again after the copy".into());
        let source = self.hosts[route.source].clone();
        for command in [DomainCommand::StartPaused, DomainCommand::Resume] {
            source.command(route.vm.uuid, &command).unwrap();
        }
        self.run_migration_job_with(self.home, 0, None);
        self.check();
        source.command(route.vm.uuid, &DomainCommand::Destroy).unwrap();
        Some(())
    }

    fn move_back_ahead_of_the_cleaning(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        self.copy(None)?;
        self.advance_to(MigrationTask::Clean)?;
        let moved = self.planes[self.home].api.machines[&route.machine.key()].clone();
        self.carry_out(
            &moved,
            &Migration { source: route.target, target: route.source, is_cold: false, undefines: false },
        );
        self.run_queued_jobs(self.home);
        self.expect_following(route, route.source);
        Some(())
    }

    fn undefine_the_arrival(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        self.copy(None)?;
        self.advance_to(MigrationTask::Settle)?;
        self.run_queued_jobs(self.home);
        self.tell("someone undefines it on the target".into());
        self.hosts[route.target].0.lock().domains.remove(&route.vm.uuid);
        self.deeds.moved.insert(route.vm.uuid);
        self.work_without_time();
        assert!(self.hosts[route.source].0.lock().domains.contains_key(&route.vm.uuid), "the last copy was removed");
        self.tell("the user deletes it".into());
        self.planes[self.home].api.delete(&route.machine.key());
        Some(())
    }

    fn create_a_disk_late(&mut self, route: &Route) -> Option<()> {
        self.begin(route, MigrationMethod::Live);
        self.advance_to(MigrationTask::Prepare)?;
        self.tell("a call that makes a disk on the target is late".into());
        let mut target = self.hosts[route.target].0.lock();
        target.fault = Some((target.changes, Fault::Late));
        drop(target);
        self.work_without_time();
        Some(())
    }

    pub fn move_by_hand(&mut self, route: &Route) -> Option<()> {
        let image_on = |host: usize| self.hosts[host].0.lock().volumes[GOLDEN].1.clone();
        if image_on(route.source) != image_on(route.target) {
            return None;
        }
        let undefines = self.random.bool();
        self.carry_out(
            &route.machine,
            &Migration { source: route.source, target: route.target, is_cold: false, undefines },
        );
        self.expect_following(route, route.target);
        Some(())
    }

    fn expect_following(&mut self, route: &Route, host: usize) {
        self.converge();
        let machine = &self.planes[self.home].api.machines[&route.machine.key()];
        assert_eq!(machine.host(), Some(HOSTS[host]), "a VM was not followed");
        // From here on it is held to all that holds for any other machine.
        self.deeds.moved.remove(&route.vm.uuid);
    }
}
