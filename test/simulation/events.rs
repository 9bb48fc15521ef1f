//! What can happen next: a manager's move, a user's, or a mishap.

use std::time::Duration;

use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::*;
use capi_libvirt::testing::hypervisor::{DomainCommand, Hypervisor};

use super::api::new_machine;
use super::watches::Watch;
use super::world::World;
use super::{HOSTS, host_index};

const MOST_MACHINES: usize = 7;

impl World {
    pub fn step(&mut self) {
        match self.random.usize(..100) {
            52..55 if self.has_volumes => self.volume_race(),
            55..62 if self.has_volumes => {
                let plane = &self.planes[self.home];
                Watch::Volumes.catch_up(&plane.manager.cache, &plane.api);
            }
            62..70 if self.has_volumes => self.users_volume(),
            0..70 => self.managers_move(),
            70..86 => self.users_move(),
            86..90 if self.has_migrations => self.users_migration(),
            90..93 if self.has_migrations => self.migration_race(),
            86..90 if self.has_races => self.race(),
            86..92 if self.has_administrator => self.administrators_move(),
            _ => self.mishap(),
        }
        self.check();
    }

    pub fn any_machine(&mut self, plane: usize) -> Option<std::sync::Arc<LibvirtMachine>> {
        self.random.choice(self.planes[plane].api.machines.values()).cloned()
    }

    fn managers_move(&mut self) {
        let index = if self.random.usize(..8) == 0 { 1 - self.home } else { self.home };
        let host = self.random.usize(..HOSTS.len());
        let plane = &mut self.planes[index];
        match self.random.usize(..23) {
            0 => Watch::Machines.catch_up(&plane.manager.cache, &plane.api),
            1..6 => self.random.choice(Watch::BASIC).unwrap().catch_up(&plane.manager.cache, &plane.api),
            6..8 => self.survey(index, host),
            8..10 => plane.manager.schedule(),
            10..17 => {
                let Some(request) = self.random.choice(plane.manager.due()) else { return };
                // A write's answer brings the next pass at once.
                for _ in 0..self.random.usize(1..4) {
                    if self.planes[index].manager.due().contains(&request) {
                        self.reconcile(index, &request);
                    }
                }
            }
            17..20 => {
                if let Some(job) = self.random.choice(0..plane.manager.queued_jobs()) {
                    self.run_job(index, job);
                }
            }
            _ => {
                self.round(index);
            }
        }
    }

    fn users_move(&mut self) {
        let home = self.home;
        let serial = self.story.len();
        let machine = self.any_machine(home);
        let host = self.random.usize(..HOSTS.len());
        let line = match (self.random.usize(..24), machine) {
            (0..9, _) if self.planes[home].api.machines.len() < MOST_MACHINES => {
                let drift_policy = self.random.choice([DriftPolicy::Repair, DriftPolicy::Report]);
                self.planes[home].api.create(new_machine(&format!("m{serial}"), drift_policy), format!("u{serial}"));
                format!("creates m{serial} ({drift_policy:?})")
            }
            (9..14, Some(machine)) => {
                // No one deletes a running machine within the moment that its own creation is late.
                if machine.spec.provider_id.is_some() {
                    self.pass_time(Duration::ZERO);
                }
                self.planes[home].api.delete(&machine.key());
                format!("deletes {}", machine.key())
            }
            (14, Some(machine)) => {
                self.planes[home].api.edit(&machine.key(), |machine| machine.status = None);
                format!("wipes the status of {}", machine.key())
            }
            (15, _) => {
                self.planes[home].api.is_paused = self.random.usize(..3) == 0;
                format!("sets paused to {}", self.planes[home].api.is_paused)
            }
            (16..21, _) => {
                use HostMode::*;
                let mode = self.random.choice([
                    Active,
                    Active,
                    Active,
                    Cordoned,
                    Draining,
                    Maintenance,
                    Maintenance,
                    Lost,
                    Lost,
                ]);
                // To call a host lost whose guests may still write is a lie, which no provider could make up for.
                let would_lie = self.has_migrations || self.has_volumes;
                let mode = mode.map(|mode| if mode == Lost && would_lie { Evacuating } else { mode });
                self.planes[home].api.modes[host] = mode.unwrap_or_default();
                format!("sets {} to {mode:?}", HOSTS[host])
            }
            (21, Some(_)) => return self.change_planes(),
            (22..24, _) => {
                let Some(stale) = self.any_machine(1 - home) else { return };
                self.planes[1 - home].api.delete(&stale.key());
                format!("deletes the old copy of {}", stale.key())
            }
            _ => return,
        };
        self.tell(format!("the user {line}"));
    }

    /// clusterctl moves only a cluster that is whole. A restore leaves the originals, and their manager, running.
    pub fn change_planes(&mut self) {
        self.converge();
        let source = self.home;
        let target = 1 - source;
        // Two managers must never have the same volumes.
        let is_restore = self.random.bool() && !self.has_volumes;
        self.tell(format!("the user {} the machines to plane {target}", if is_restore { "restores" } else { "moves" }));
        self.planes[target].api.machines.clear();
        self.planes[target].api.owners.clear();
        for claim in self.planes[source].api.claims.clone().into_values() {
            self.planes[target].api.store_claim(std::sync::Arc::unwrap_or_clone(claim));
        }
        for (key, machine) in self.planes[source].api.machines.clone() {
            if machine.spec.provider_id.is_some() {
                let uid = format!("{key} at {}", self.story.len());
                self.planes[target].api.create(LibvirtMachine::clone(&machine), uid);
            }
            if !is_restore || machine.spec.provider_id.is_none() {
                let api = &mut self.planes[source].api;
                api.edit(&key, |machine| {
                    let annotations = machine.metadata.annotations.get_or_insert_default();
                    annotations.insert(capi::DELETE_FOR_MOVE_ANNOTATION.into(), String::new());
                });
                api.delete(&key);
            }
        }
        self.move_volumes(source, target);
        self.home = target;
        self.round(source);
        let api = &mut self.planes[source].api;
        api.volumes.clear();
        for key in api
            .machines
            .values()
            .filter(|machine| machine.is_deleting())
            .map(|machine| machine.key())
            .collect::<Vec<_>>()
        {
            api.edit(&key, |machine| machine.metadata.finalizers = None);
        }
        self.planes[source].manager.catch_up(&self.planes[source].api);
        if is_restore {
            self.converge();
        }
    }

    fn mishap(&mut self) {
        let home = self.home;
        let index = self.random.usize(..HOSTS.len());
        let victim = self
            .any_machine(home)
            .filter(|machine| machine.spec.provider_id.is_some())
            .and_then(|machine| machine.spec.binding.clone())
            .filter(|binding| !self.deeds.moved.contains(&binding.uuid) && !self.deeds.saved.contains(&binding.uuid));
        let line = match (self.random.usize(..24), victim) {
            (0..2, _) => return self.restart(home),
            (2..7, _) => {
                let answers = self.random.usize(..5) > 1;
                self.hosts[index].set_reachable(answers);
                format!("{} answers: {answers}", HOSTS[index])
            }
            (7, _) if !self.would_forget_what_only_it_knows(index) => {
                self.hosts[index].reboot();
                self.disconnect(index);
                format!("{} reboots", HOSTS[index])
            }
            (8, _) => {
                self.hosts[index].0.lock().pool_inactive ^= true;
                format!("the pool of {} stops or starts", HOSTS[index])
            }
            (9..12, Some(binding)) => {
                let command = self.random.choice([DomainCommand::Destroy, DomainCommand::SetAutostart(false)]).unwrap();
                let _ = self.hosts[host_index(&binding.host)].command(binding.uuid, &command);
                format!("someone gives {} the command {command:?}", binding.uuid.as_fields().0)
            }
            (12, Some(binding)) if self.planes[home].api.open_migrations().next().is_none() => {
                self.pass_time(Duration::ZERO);
                self.hosts[host_index(&binding.host)].0.lock().domains.remove(&binding.uuid);
                self.undefined.insert(binding.uuid);
                format!("someone undefines {}", binding.uuid.as_fields().0)
            }
            (13..15, _) => return self.land_late_writes(home),
            (15, _) => {
                self.hosts[index].land_late_calls();
                format!("late calls land on {}", HOSTS[index])
            }
            _ => {
                let seconds = self.random.choice([1, 6, 40]).unwrap();
                self.pass_time(Duration::from_secs(seconds));
                format!("{seconds} s pass")
            }
        };
        self.tell(line);
    }
}
