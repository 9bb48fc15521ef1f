//! The invariants, which hold after every step, and what must be so once the faults have ended.

use std::collections::BTreeSet;
use std::time::Duration;

use capi_libvirt::api::*;
use capi_libvirt::model::*;

use super::world::{FOREIGN, ROOM, World, foreign_domain};
use super::{HOSTS, host_index};
use crate::host::GOLDEN;

/// A root disk, a data disk, the seed and the console's log.
const VOLUMES: usize = 4;

impl World {
    pub fn check(&mut self) {
        let machines = self.planes.iter().flat_map(|plane| plane.api.machines.values());
        self.committed.extend(
            machines
                .filter(|machine| machine.spec.provider_id.is_some())
                .filter_map(|machine| Some(machine.spec.binding.as_ref()?.uuid)),
        );
        let hosts = self.hosts.each_ref().map(|host| host.0.lock());
        let mut running_for = BTreeSet::new();
        for host in &hosts {
            let running: Vec<_> = host.domains.values().filter(|domain| domain.state.power == Power::Running).collect();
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

        for machine in self.planes[self.home]
            .api
            .machines
            .values()
            .filter(|machine| machine.spec.provider_id.is_some() && !machine.is_deleting())
        {
            let binding = machine.spec.binding.as_ref().expect("a machine that ran has lost its binding");
            let (host, is_undefined) = (&hosts[host_index(&binding.host)], self.undefined.contains(&binding.uuid));
            assert!(
                host.domains.contains_key(&binding.uuid) != is_undefined,
                "{}'s domain was removed, or rebuilt",
                machine.key()
            );
            let prefix = format!("capi-{}", binding.uuid);
            let volumes = host.volumes.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
            assert!(is_undefined || volumes.count() == VOLUMES, "{} has lost a volume", machine.key());
        }
    }

    /// Ends every fault, and lets both managers work until they are quiet.
    pub fn converge(&mut self) {
        self.tell("the faults end".into());
        let fault_every = std::mem::take(&mut self.fault_every);
        self.is_reachable = [true; HOSTS.len()];
        self.hosts.iter().for_each(|host| host.0.lock().pool_inactive = false);
        for plane in 0..2 {
            self.land_late_writes(plane);
            (self.planes[plane].api.modes, self.planes[plane].api.is_paused) = Default::default();
        }
        let mut quiet_rounds = 0;
        for _ in 0..60 {
            self.pass_time(Duration::from_secs(if quiet_rounds > 0 { 1000 } else { 6 }));
            let writes = self.writes;
            let steps = self.round(self.home) + self.round(1 - self.home);
            quiet_rounds = if steps == 0 && self.writes == writes { quiet_rounds + 1 } else { 0 };
            if quiet_rounds == 2 {
                self.fault_every = fault_every;
                return self.check_outcome();
            }
        }
        panic!("the managers never come to rest");
    }

    fn check_outcome(&self) {
        let (api, hosts) = (&self.planes[self.home].api, self.hosts.each_ref().map(|host| host.0.lock()));
        let placed: BTreeSet<_> = api.machines.values().filter_map(|machine| machine.vm()).map(|vm| vm.uuid).collect();
        for host in &hosts {
            let mut present =
                host.domains.keys().copied().chain(host.volumes.keys().filter_map(|name| volume_owner(name)));
            assert!(present.all(|uuid| uuid == FOREIGN || placed.contains(&uuid)), "a domain or a volume has leaked");
        }
        for (key, machine) in &api.machines {
            let domain = machine
                .spec
                .binding
                .as_ref()
                .and_then(|binding| hosts[host_index(&binding.host)].domains.get(&binding.uuid));
            let repairs = machine.spec.drift_policy != Some(DriftPolicy::Report);
            let has_booted = machine.vm().is_some_and(|vm| hosts.iter().any(|host| host.booted.contains(&vm.uuid)));
            let wanted = match domain.map(|domain| domain.state) {
                Some(_) if !has_booted => panic!("{key} was never started"),
                None if machine.spec.provider_id.is_some() => Reason::DomainMissing,
                None if placed.len() as u64 + 1 == ROOM * HOSTS.len() as u64 => Reason::InstanceTypeUnavailable,
                Some(DomainState { power: Power::Running, autostart, .. }) if autostart || !repairs => Reason::Ready,
                Some(DomainState { power: Power::Off | Power::Paused, .. }) if !repairs => Reason::DomainNotRunning,
                state => panic!("{key} is left with the domain {state:?}, and {:?}", machine.ready()),
            };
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
    }
}
