//! A host's administrator, who works with virsh on the machines' domains and tells no one.

use std::sync::Arc;
use std::time::Duration;

use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::{MIGRATED_ANNOTATION, Migrated, Object};
use capi_libvirt::model::*;
use capi_libvirt::testing::hypervisor::{Hypervisor, VolumeSpec};
use uuid::Uuid;

use super::sessions::Site;
use super::world::World;
use super::{HOSTS, host_index};
use capi_libvirt::testing::hypervisor::fake::{POOL, path_of};

/// Between the hosts with these indexes.
pub struct Migration {
    pub source: usize,
    pub target: usize,
    pub is_cold: bool,
    pub undefines: bool,
}

fn stop(domain: &mut Domain, cause: StopCause) {
    domain.state.power = Power::Off;
    domain.cause = Some(cause);
}

impl World {
    pub fn administrators_move(&mut self) {
        let Some(machine) = self.any_machine(self.home).filter(|machine| machine.is_provisioned()) else { return };
        // The manager's own calls are late by less than it takes to type a command.
        self.pass_time(Duration::ZERO);
        let vm = machine.vm().unwrap();
        let runs = |host: &usize| self.hosts[*host].0.lock().domains.get(&vm.uuid).is_some_and(|it| it.cause.is_none());
        let Some(host) = (0..HOSTS.len()).find(runs) else { return };
        if self.deeds.outside.contains(&vm.uuid) {
            return;
        }
        let uuid = vm.uuid.as_fields().0;
        match self.random.usize(..12) {
            0..3 => self.migrate(&machine, host),
            3 => self.migrate_outside(&machine, host),
            4 => {
                self.tell(format!("the administrator clones {uuid}"));
                self.clone_domain(&vm, host);
            }
            5 => {
                self.tell(format!("the administrator backs up the disks of {uuid}"));
                self.add_volume(host, format!("{}.bak", vm.volume_name(VolumeRole::Root)), None);
                self.add_volume(host, vm.volume_name(VolumeRole::Data("etcd-backup")), None);
            }
            6 => {
                self.tell(format!("the administrator lends a disk of {uuid}"));
                let disk = vm.volume_name(VolumeRole::Data("etcd"));
                if self.hosts[host].0.lock().volumes.contains_key(&disk) {
                    self.add_domain(
                        host,
                        Domain { name: "rescue".into(), files: vec![path_of(&disk)], ..Domain::default() },
                    );
                }
            }
            7 => {
                self.tell(format!("the administrator snapshots {uuid}"));
                self.snapshot(&vm, host);
            }
            8 => {
                self.tell(format!("the administrator renames {uuid}"));
                self.hosts[host].0.lock().domains.get_mut(&vm.uuid).unwrap().name = "renamed".into();
            }
            9 if !self.deeds.moved.contains(&vm.uuid) => self.save_to_a_file(vm.uuid, host),
            _ => self.restart_daemon(host),
        }
    }

    pub fn save_to_a_file(&mut self, uuid: Uuid, host: usize) {
        self.tell(format!("the administrator saves {} to a file", uuid.as_fields().0));
        stop(self.hosts[host].0.lock().domains.get_mut(&uuid).unwrap(), StopCause::SavedToFile);
        self.deeds.saved.insert(uuid);
    }

    fn add_volume(&mut self, host: usize, name: String, backing: Option<DiskFile>) {
        let volume = VolumeRef { pool: POOL.into(), name };
        let _ = self.hosts[host].create_volume(&volume, &VolumeSpec::Qcow2 { size: Bytes::gib(1), backing });
        self.deeds.volumes.insert((host, volume.name));
    }

    /// It stays off, so that it takes no room.
    fn add_domain(&mut self, host: usize, mut domain: Domain) {
        let uuid = Uuid::from_u128(1_000_000 + self.deeds.domains.len() as u128);
        domain.state = DomainState { power: Power::Off, autostart: false, persistent: true };
        domain.cause = Some(StopCause::Unknown);
        let mut state = self.hosts[host].0.lock();
        let names = domain.files.iter().map(|path| file_name(path).to_owned());
        self.deeds.volumes.extend(names.filter(|name| state.volumes.contains_key(name)).map(|name| (host, name)));
        state.domains.insert(uuid, domain.clone());
        self.deeds.domains.push((host, uuid, domain));
    }

    /// As virt-clone does: the metadata is copied, and the seed is shared.
    fn clone_domain(&mut self, vm: &VmId, host: usize) {
        let original = self.hosts[host].0.lock().domains[&vm.uuid].clone();
        let mut files = vec![path_of(&vm.volume_name(VolumeRole::Seed))];
        for ending in ["root-clone.qcow2", "data-etcd-clone.qcow2"] {
            let name = format!("{}{ending}", vm.volume_prefix());
            files.push(path_of(&name));
            self.add_volume(host, name, None);
        }
        self.add_domain(
            host,
            Domain { name: format!("{}-clone", original.name), files, console_log: None, ..original },
        );
    }

    /// An external snapshot, whose overlay is the machine's from then on.
    fn snapshot(&mut self, vm: &VmId, host: usize) {
        let overlay = VolumeRef { pool: POOL.into(), name: format!("{}root.snap", vm.volume_prefix()) };
        let backing = Some(DiskFile { path: path_of(&vm.volume_name(VolumeRole::Root)), format: DiskFormat::Qcow2 });
        let _ = self.hosts[host].create_volume(&overlay, &VolumeSpec::Qcow2 { size: Bytes::gib(2), backing });
        self.hosts[host].0.lock().domains.get_mut(&vm.uuid).unwrap().files.insert(0, path_of(&overlay.name));
    }

    /// Gives the domain as it ran.
    pub fn leave(&mut self, uuid: Uuid, host: usize, cause: StopCause, undefines: bool) -> Domain {
        let mut state = self.hosts[host].0.lock();
        let domain = state.domains[&uuid].clone();
        if undefines || !domain.state.persistent {
            state.domains.remove(&uuid);
        } else {
            stop(state.domains.get_mut(&uuid).unwrap(), cause);
        }
        self.deeds.moved.insert(uuid);
        domain
    }

    /// Live, or by shutting it down, copying it and starting it there.
    fn migrate(&mut self, machine: &LibvirtMachine, source: usize) {
        let target = (source + self.random.usize(1..HOSTS.len())) % HOSTS.len();
        let is_cold = self.random.usize(..4) == 0;
        let undefines = self.random.usize(..3) == 0;
        // Nothing tells a manager of a cold move while it is cut off from the target, or has a start under way.
        let is_watched =
            self.hosts[target].is_reachable() && self.planes.iter().all(|plane| plane.manager.queued_jobs() == 0);
        let is_lost = self.planes[self.home].api.modes.contains(&HostMode::Lost);
        if (is_cold || is_lost || machine.is_deleting()) && !is_watched {
            return;
        }
        self.carry_out(machine, &Migration { source, target, is_cold, undefines });
        if is_cold || self.random.bool() {
            self.converge();
        }
    }

    pub fn carry_out(&mut self, machine: &LibvirtMachine, migration: &Migration) {
        let Migration { source, target, is_cold, undefines } = *migration;
        let vm = machine.vm().unwrap();
        self.tell(format!(
            "the administrator migrates {} from {} to {} (cold: {is_cold}, undefines: {undefines})",
            vm.uuid.as_fields().0,
            HOSTS[source],
            HOSTS[target]
        ));
        let cause = if is_cold { StopCause::ShutDown } else { StopCause::Migrated };
        let mut domain = self.leave(vm.uuid, source, cause, undefines);
        domain.state = DomainState { power: Power::Running, autostart: false, persistent: true };
        let volumes = self.hosts[source].0.lock().volumes.clone();
        let mut logs = self.hosts[source].0.lock().logs.clone().unwrap_or_default();
        logs.retain(|name, _| self.has_migrations && name.starts_with(&vm.volume_prefix()));
        for volume in &domain.volumes {
            let file = self.hosts[source].0.lock().with_file(&volume.path, |file| file.clone()).unwrap();
            self.put_file(target, &volume.path, Some(file));
        }
        let mut state = self.hosts[target].0.lock();
        // Only a VM that is followed has its log read there.
        state.logs.get_or_insert_default().extend(logs);
        state.volumes.extend(volumes.into_iter().filter(|(name, _)| domain.files.contains(&path_of(name))));
        state.domains.insert(vm.uuid, domain);
        state.booted.insert(vm.uuid);
        drop(state);
        // What is left on the source, with no domain, is the administrator's to tidy.
        if undefines && source != host_index(machine.host().unwrap()) {
            self.tidy(&vm, source);
        }
        self.announce(vm.uuid, source, !is_cold);
        self.announce(vm.uuid, target, false);
        for plane in 0..2 {
            self.survey(plane, target);
        }
    }

    fn tidy(&mut self, vm: &VmId, host: usize) {
        let is_kept = |name: &String| {
            !name.starts_with(&vm.volume_prefix()) || self.deeds.volumes.contains(&(host, name.clone()))
        };
        self.hosts[host].0.lock().volumes.retain(|name, _| is_kept(name));
    }

    /// Only its own host's word, or its event, tells of this. So the manager gets to see one of them.
    fn migrate_outside(&mut self, machine: &LibvirtMachine, source: usize) {
        let uuid = machine.vm().unwrap().uuid;
        self.converge();
        let is_still_there = self.hosts[source].0.lock().domains.get(&uuid).is_some_and(|it| it.cause.is_none());
        if !is_still_there || source != host_index(machine.host().unwrap()) || self.deeds.moved.contains(&uuid) {
            return;
        }
        let undefines = self.random.bool();
        self.tell(format!(
            "the administrator migrates {} to a host of their own (undefines: {undefines})",
            uuid.as_fields().0
        ));
        self.leave(uuid, source, StopCause::Migrated, undefines);
        self.deeds.outside.insert(uuid);
        self.announce(uuid, source, true);
        if undefines || self.random.bool() {
            self.converge();
        }
    }

    /// libvirt forgets why its domains are off.
    pub fn restart_daemon(&mut self, host: usize) {
        if self.would_forget_what_only_it_knows(host) {
            return;
        }
        self.tell(format!("the administrator restarts libvirtd on {}", HOSTS[host]));
        for domain in self.hosts[host].0.lock().domains.values_mut().filter(|it| it.state.power == Power::Off) {
            domain.cause = Some(StopCause::Unknown);
        }
        self.disconnect(host);
    }

    /// No provider could make up for that, so no history has it.
    pub fn would_forget_what_only_it_knows(&self, host: usize) -> bool {
        let api = &self.planes[self.home].api;
        let is_recorded = |uuid: &Uuid| {
            api.machines
                .values()
                .any(|it| it.vm().is_some_and(|vm| vm.uuid == *uuid) && it.is_annotated(MIGRATED_ANNOTATION))
        };
        let is_any_lost = api.modes.contains(&HostMode::Lost);
        self.hosts[host].0.lock().domains.iter().any(|(uuid, domain)| match domain.cause {
            Some(StopCause::SavedToFile) => true,
            // Until its autostart is off, a reboot runs it, as if the administrator had brought it back.
            _ if self.deeds.outside.contains(uuid) && domain.state.autostart => true,
            Some(StopCause::Migrated) => !is_recorded(uuid) && (self.deeds.outside.contains(uuid) || is_any_lost),
            _ => false,
        })
    }

    /// The administrator does as the conditions say: ends the VMs on their own host, and tells the provider.
    pub fn follow_advice(&mut self) {
        let is_waiting = |machine: &&Arc<LibvirtMachine>| {
            let uuid = machine.vm().map(|vm| vm.uuid).unwrap_or_default();
            let is_off =
                |host: &Arc<Site>| host.0.lock().domains.get(&uuid).is_none_or(|it| it.state.power == Power::Off);
            machine.is_deleting() && machine.migrated() == Some(Migrated::Away) && self.hosts.iter().all(is_off)
        };
        for (index, plane) in self.planes.iter_mut().enumerate() {
            for machine in plane.api.machines.values().filter(is_waiting).cloned().collect::<Vec<_>>() {
                if index == self.home {
                    self.deeds.outside.remove(&machine.vm().unwrap().uuid);
                }
                plane.api.edit(&machine.key(), |machine| {
                    machine
                        .metadata
                        .annotations
                        .get_or_insert_default()
                        .insert(MIGRATED_ANNOTATION.into(), "gone".into());
                });
            }
        }
    }
}
