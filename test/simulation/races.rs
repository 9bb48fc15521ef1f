//! People's acts that fall into a gap too narrow for single random steps to find.

use std::sync::Arc;
use std::time::Duration;

use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::{Binding, DriftPolicy, Object};
use capi_libvirt::model::StopCause;
use capi_libvirt::testing::hypervisor::{DomainCommand, Hypervisor};
use uuid::Uuid;

use super::administrator::Migration;
use super::api::new_machine;
use super::late::ROUNDS_WITHOUT_TIME;
use super::manager::Kind;
use super::world::{ROOM, World};
use super::{HOSTS, host_index};

/// A machine whose VM runs on its own host.
struct Subject<'a> {
    machine: &'a LibvirtMachine,
    uuid: Uuid,
    host: usize,
}

impl Subject<'_> {
    fn live_migration(&self) -> Migration {
        Migration { source: self.host, target: (self.host + 1) % HOSTS.len(), is_cold: false, undefines: false }
    }
}

impl World {
    pub fn race(&mut self) {
        self.converge();
        let fault_every = std::mem::take(&mut self.fault_every);
        match self.random.usize(..11) {
            0 => self.create_late(),
            1 => self.write_tombstone_late(),
            2 => self.on_a_running_machine(Self::save_ahead_of_a_start),
            3 => self.on_a_running_machine(Self::migrate_ahead_of_a_removal),
            4 => self.on_a_running_machine(Self::migrate_unseen),
            5 => self.on_a_running_machine(Self::stop_ahead_of_a_move),
            6 => self.on_a_running_machine(Self::migrate_ahead_of_a_move),
            7 => self.on_a_running_machine(Self::lose_host_during_a_move),
            8 => self.on_a_running_machine(Self::migrate_outside_unheard),
            9 => self.on_a_running_machine(Self::outlast_the_shutdown_grace),
            _ => self.on_a_running_machine(Self::forge_bindings),
        }
        self.converge();
        self.fault_every = fault_every;
    }

    fn on_a_running_machine(&mut self, act: fn(&mut Self, &Subject<'_>)) {
        let runs_at_home = |machine: &&Arc<LibvirtMachine>| {
            machine.vm().is_some_and(|vm| !self.deeds.moved.contains(&vm.uuid) && self.running_copies(vm.uuid) > 0)
        };
        let candidates: Vec<_> = self.planes[self.home].api.machines.values().filter(runs_at_home).cloned().collect();
        let Some(machine) = self.random.choice(candidates) else { return };
        let uuid = machine.vm().unwrap().uuid;
        act(self, &Subject { machine: &machine, uuid, host: host_index(machine.host().unwrap()) });
    }

    fn delete(&mut self, subject: &Subject<'_>) {
        self.tell(format!("the user deletes {}", subject.machine.key()));
        self.planes[self.home].api.delete(&subject.machine.key());
    }

    fn command(&mut self, subject: &Subject<'_>, command: &DomainCommand) {
        self.tell(format!("the administrator gives {} the command {command:?}", subject.uuid.as_fields().0));
        self.hosts[subject.host].command(subject.uuid, command).unwrap();
    }

    /// The manager sees all that has happened and queues its job, which does not run yet.
    fn let_the_manager_plan(&mut self, subject: &Subject<'_>) {
        let plane = &self.planes[self.home];
        plane.manager.catch_up(&plane.api);
        self.survey(self.home, subject.host);
        for _ in 0..2 {
            self.pass_time(Duration::from_secs(6));
            self.reconcile(self.home, &(Kind::Machine, subject.machine.key()));
        }
    }

    fn save_ahead_of_a_start(&mut self, subject: &Subject<'_>) {
        self.command(subject, &DomainCommand::Destroy);
        self.let_the_manager_plan(subject);
        self.command(subject, &DomainCommand::StartPaused);
        self.save_to_a_file(subject.uuid, subject.host);
        self.run_queued_jobs(self.home);
    }

    /// On shared storage, the files on its old host are the ones that it runs on.
    fn migrate_ahead_of_a_removal(&mut self, subject: &Subject<'_>) {
        self.delete(subject);
        self.let_the_manager_plan(subject);
        self.carry_out(subject.machine, &subject.live_migration());
        let changes = self.hosts[subject.host].0.lock().changes;
        self.run_queued_jobs(self.home);
        assert!(
            self.hosts[subject.host].0.lock().changes == changes,
            "the files of a VM that has just left were deleted"
        );
    }

    /// The new host is cut off, and the old one forgets, before the manager has looked at either.
    fn migrate_unseen(&mut self, subject: &Subject<'_>) {
        let migration = subject.live_migration();
        self.tell(format!("{} answers: false", HOSTS[migration.target]));
        self.hosts[migration.target].set_reachable(false);
        self.carry_out(subject.machine, &migration);
        self.restart_daemon(subject.host);
        self.let_the_manager_plan(subject);
        self.run_queued_jobs(self.home);
    }

    /// The event is lost, so only the reason that libvirt gives for the stop tells of it.
    fn migrate_outside_unheard(&mut self, subject: &Subject<'_>) {
        self.tell(format!("the administrator migrates {} to a host of their own, unheard", subject.machine.key()));
        self.leave(subject.uuid, subject.host, StopCause::Migrated, false);
        self.deeds.outside.insert(subject.uuid);
    }

    /// Off and without autostart, it looks like a domain whose first start was cut short. A move drops the status.
    fn stop_ahead_of_a_move(&mut self, subject: &Subject<'_>) {
        self.command(subject, &DomainCommand::Destroy);
        self.command(subject, &DomainCommand::SetAutostart(false));
        self.change_planes();
        self.converge();
        let only_reports = subject.machine.spec.drift_policy == Some(DriftPolicy::Report);
        assert!(!only_reports || self.running_copies(subject.uuid) == 0, "a move started a VM that was to stay off");
    }

    /// The copy must adopt the domain where it runs, or it could never remove it.
    fn migrate_ahead_of_a_move(&mut self, subject: &Subject<'_>) {
        self.carry_out(subject.machine, &subject.live_migration());
        self.change_planes();
        self.converge();
        self.delete(subject);
    }

    /// The copy is deleted before it has ever seen its domain.
    fn lose_host_during_a_move(&mut self, subject: &Subject<'_>) {
        self.change_planes();
        self.tell(format!("{} is silent, and the user sets it to Lost", HOSTS[subject.host]));
        self.hosts[subject.host].set_reachable(false);
        self.planes[self.home].api.modes[subject.host] = HostMode::Lost;
        self.delete(subject);
        for _ in 0..ROUNDS_WITHOUT_TIME {
            self.round(self.home);
        }
    }

    /// The fake host's guests ignore every request to shut down.
    fn outlast_the_shutdown_grace(&mut self, subject: &Subject<'_>) {
        self.tell(format!("the user sets {} to Maintenance, and waits", HOSTS[subject.host]));
        self.planes[self.home].api.modes[subject.host] = HostMode::Maintenance;
        for _ in 0..10 {
            self.pass_time(Duration::from_secs(6));
            self.round(self.home);
        }
        assert_eq!(self.running_copies(subject.uuid), 0, "a guest outlasted its host's shutdown grace");
    }

    /// Together with the machine that they were copied from, they ask for more room than its host has.
    fn forge_bindings(&mut self, subject: &Subject<'_>) {
        for _ in 0..ROOM {
            let serial = self.story.len();
            let mut machine = new_machine(&format!("m{serial}"), None);
            let uuid = Uuid::from_fields(u32::try_from(1_000_000 + serial).unwrap(), 0, 0, &[0; 8]);
            machine.spec.binding = subject.machine.spec.binding.clone().map(|binding| Binding { uuid, ..binding });
            self.tell(format!("the user creates {} with the binding of {}", machine.key(), subject.machine.key()));
            self.planes[self.home].api.create(machine, format!("u{serial}"));
        }
    }
}
