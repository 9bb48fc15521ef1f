//! The invariants, which hold after every step, and what must be so once the faults have ended.

use std::collections::BTreeSet;
use std::time::Duration;

use capi_libvirt::api::*;
use capi_libvirt::model::*;
use parking_lot::MutexGuard;
use uuid::Uuid;

use super::world::{FOREIGN, ROOM, World, foreign_domain};
use super::{HOSTS, host_index};
use capi_libvirt::testing::hypervisor::fake::{GOLDEN, State};

const MOST_ROUNDS: usize = 80;
const VOLUMES: [VolumeRole<'static>; 3] = [VolumeRole::Root, VolumeRole::Data("etcd"), VolumeRole::Seed];

impl World {
    pub fn check(&mut self) {
        let machines = self.planes.iter().flat_map(|plane| plane.api.machines.values());
        self.committed.extend(
            machines
                .filter(|machine| machine.spec.provider_id.is_some())
                .filter_map(|machine| Some(machine.spec.binding.as_ref()?.uuid)),
        );
        if self.has_migrations {
            self.let_guests_write();
        }
        if self.has_volumes {
            self.check_volumes();
        }
        let hosts = self.hosts.each_ref().map(|host| host.0.lock());
        let mut running_for = BTreeSet::new();
        for host in &hosts {
            // An administrator, and autostart after one, can overfill a host and run a VM twice. Each job is checked for that.
            let unmoved = host.domains.iter().filter(|(uuid, _)| !self.deeds.moved.contains(uuid));
            let running: Vec<_> =
                unmoved.map(|(_, domain)| domain).filter(|domain| domain.state.power == Power::Running).collect();
            assert!(running.len() as u64 <= ROOM, "a host runs more than it has room for");
            assert!(
                running
                    .iter()
                    .filter_map(|domain| domain.owner.as_ref())
                    .all(|owner| running_for.insert(&owner.machine)),
                "a machine has two running domains"
            );
            assert!(host.booted.is_subset(&self.committed), "a guest ran before its provider ID was written");
            assert!(host.volumes.contains_key(GOLDEN), "the golden image is gone");
        }
        assert!(hosts[0].domains.get(&FOREIGN) == Some(&foreign_domain()), "a foreign domain was touched");
        for (host, uuid, domain) in &self.deeds.domains {
            assert!(hosts[*host].domains.get(uuid) == Some(domain), "the administrator's domain was touched");
            assert!(hosts[*host].read_domain(*uuid).unwrap().owner.is_none(), "a clone passes for a machine's domain");
        }
        for (host, name) in &self.deeds.volumes {
            assert!(hosts[*host].volumes.contains_key(name), "{name} was the administrator's, or in use");
        }
        let api = &self.planes[self.home].api;
        for uuid in &self.deeds.outside {
            let is_held = api.has_tombstone_for(*uuid)
                || api.machines.values().any(|it| it.vm().is_some_and(|vm| vm.uuid == *uuid));
            assert!(is_held, "a machine was let go while its VM runs elsewhere");
        }

        for machine in self.planes[self.home]
            .api
            .machines
            .values()
            .filter(|machine| machine.spec.provider_id.is_some() && !machine.is_deleting())
        {
            let binding = machine.spec.binding.as_ref().expect("a machine that ran has lost its binding");
            let (host, is_undefined) = (&hosts[host_index(&binding.host)], self.undefined.contains(&binding.uuid));
            if self.deeds.moved.contains(&binding.uuid) {
                let has_domain = hosts.iter().any(|host| host.domains.contains_key(&binding.uuid));
                assert!(
                    has_domain || self.deeds.outside.contains(&binding.uuid),
                    "{}'s domain was removed",
                    machine.key()
                );
                continue;
            }
            assert!(
                host.domains.contains_key(&binding.uuid) != is_undefined,
                "{}'s domain was removed, or rebuilt",
                machine.key()
            );
            let vm = machine.vm().unwrap();
            let volumes = self.volume_names.entry(vm.uuid).or_insert_with(|| VOLUMES.map(|role| vm.volume_name(role)));
            let is_whole = volumes.iter().all(|name| host.volumes.contains_key(name));
            assert!(is_undefined || is_whole, "{} has lost a volume", machine.key());
        }
    }

    /// Ends every fault, and lets both managers work, on triggers and their own timers alone, until they are at rest.
    pub fn converge(&mut self) {
        self.tell("the faults end".into());
        let fault_every = std::mem::take(&mut self.fault_every);
        for host in &self.hosts {
            host.set_reachable(true);
            host.0.lock().pool_inactive = false;
        }
        for plane in 0..2 {
            self.land_late_writes(plane);
            self.planes[plane].api.modes = Default::default();
            self.planes[plane].api.is_paused = false;
        }
        let mut quiet_rounds = 0;
        for _ in 0..MOST_ROUNDS {
            self.pass_time(Duration::from_secs(if quiet_rounds > 0 { 1000 } else { 6 }));
            if quiet_rounds > 0 {
                self.follow_advice();
                self.detach_deleted_volumes();
            }
            let was_busy = [self.round(self.home), self.round(1 - self.home)].contains(&true);
            quiet_rounds = if was_busy { 0 } else { quiet_rounds + 1 };
            if quiet_rounds == 2 {
                self.check_that_no_wake_up_was_lost();
                self.check_outcome();
                self.check_volumes_at_rest();
                self.fault_every = fault_every;
                return;
            }
        }
        panic!("the managers never come to rest");
    }

    fn check_that_no_wake_up_was_lost(&mut self) {
        self.tell("every object gets a pass that nothing asked for".into());
        let actions = self.actions;
        for plane in 0..2 {
            self.planes[plane].manager.wake_everything();
            self.round(plane);
        }
        assert_eq!(self.actions, actions, "a forced pass found work that no trigger had led to");
    }

    fn check_for_leaks(&self, index: usize, host: &State, placed: &BTreeSet<Uuid>) {
        // What a migration left on a host that was silent during the deletion is an orphan, and must not run.
        let is_left_behind = |uuid: &Uuid| {
            self.deeds.moved.contains(uuid) && host.domains.get(uuid).is_none_or(|it| it.state.power == Power::Off)
        };
        let is_accounted_for = |uuid: &Uuid| placed.contains(uuid) || is_left_behind(uuid);
        for uuid in host.domains.keys() {
            let is_foreign = *uuid == FOREIGN || self.deeds.domains.iter().any(|(_, own, _)| own == uuid);
            assert!(is_foreign || is_accounted_for(uuid), "a domain has leaked");
        }
        for name in host.volumes.keys().filter(|name| !self.deeds.volumes.contains(&(index, (*name).clone()))) {
            let Some(uuid) = name.get(5..41).and_then(|text| text.parse().ok()) else { continue };
            // A snapshot's overlay is known only by its domain.
            let is_lost_overlay = name.ends_with(".snap") && self.undefined.contains(&uuid);
            assert!(is_lost_overlay || is_accounted_for(&uuid), "a volume has leaked");
        }
    }

    fn check_outcome(&self) {
        let api = &self.planes[self.home].api;
        let hosts = self.hosts.each_ref().map(|host| host.0.lock());
        let placed: BTreeSet<_> = api.machines.values().filter_map(|machine| machine.vm()).map(|vm| vm.uuid).collect();
        for (index, host) in hosts.iter().enumerate() {
            self.check_for_leaks(index, host, &placed);
        }
        for (key, machine) in &api.machines {
            let domain = machine
                .spec
                .binding
                .as_ref()
                .and_then(|binding| hosts[host_index(&binding.host)].domains.get(&binding.uuid));
            let repairs = machine.spec.drift_policy != Some(DriftPolicy::Report);
            let has_booted = machine.vm().is_some_and(|vm| hosts.iter().any(|host| host.booted.contains(&vm.uuid)));
            if let (Some(vm), Some(host), Some(_)) = (machine.vm(), machine.host(), domain) {
                self.guests.check(&vm, &hosts[host_index(host)]);
            }
            let wanted = match domain.map(|domain| domain.state) {
                _ if machine.migrated().is_some() => {
                    assert!(self.deeds.moved.contains(&machine.vm().unwrap().uuid), "{key} is taken for migrated");
                    let would_start = domain.is_some_and(|it| it.state.power == Power::Off && it.state.autostart);
                    assert!(!would_start, "the next boot of its host would run {key} twice");
                    assert_eq!(machine.ready().unwrap().reason, Reason::DomainConflict.as_str());
                    continue;
                }
                Some(_) if !has_booted => panic!("{key} was never started"),
                None if machine.spec.provider_id.is_some() => Reason::DomainMissing,
                Some(_) if self.deeds.saved.contains(&machine.vm().unwrap().uuid) => {
                    assert_eq!(machine.ready().unwrap().reason, Reason::DomainNotRunning.as_str());
                    continue;
                }
                None if !self.deeds.moved.is_empty() => Reason::InstanceTypeUnavailable,
                None if placed.len() as u64 + 1 == ROOM * HOSTS.len() as u64 => Reason::InstanceTypeUnavailable,
                Some(DomainState { power: Power::Running, autostart, .. }) if autostart || !repairs => Reason::Ready,
                Some(DomainState { power: Power::Off | Power::Paused, .. }) if !repairs => Reason::DomainNotRunning,
                state => panic!("{key} is left with the domain {state:?}, and {:?}", machine.ready()),
            };
            let copies = machine.vm().map_or(0, |vm| {
                let runs =
                    |host: &&MutexGuard<'_, State>| host.domains.get(&vm.uuid).is_some_and(|it| it.cause.is_none());
                hosts.iter().filter(runs).count() + usize::from(self.deeds.outside.contains(&vm.uuid))
            });
            assert_eq!(copies, usize::from(wanted == Reason::Ready), "{key} runs elsewhere, and nothing says so");
            assert_eq!((key, machine.ready().map(|ready| &*ready.reason)), (key, Some(wanted.as_str())));
            assert!(
                !api.owners[key].skips_remediation_for_us() && domain.is_none_or(|domain| !domain.is_parked()),
                "{key} is still in maintenance"
            );
        }
        assert!(
            self.planes.iter().flat_map(|plane| plane.api.machines.values()).all(|machine| !machine.is_deleting()),
            "a deletion never ends"
        );
        assert!(self.planes.iter().all(|plane| plane.api.open_migrations().next().is_none()), "a migration never ends");
        assert!(self.planes.iter().all(|plane| plane.api.tombstones.is_empty()), "a tombstone never goes");
    }
}
