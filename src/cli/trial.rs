//! The manager's own scheduler, on the fleet as its objects report it. It needs no access to a host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::snapshot::Snapshot;
use crate::api::capi::Machine;
use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{Binding, LibvirtMachineSpec, MigrationMethod, Object, Verdict};
use crate::lifecycle::drain::emptiest_zones;
use crate::model::{Dedication, Key};
use crate::placement::{
    Catalog, Demand, HostState, HostView, MachineFacts, MoveRequest, NoTarget, Peer, Request, Resources, Scheduler,
    Tally, zones,
};

/// A copy of the fleet on which machines can be placed and removed, to see what would happen.
pub(super) struct Trial<'a> {
    scheduler: Scheduler,
    snapshot: &'a Snapshot,
    /// No time passes in a trial.
    now: Instant,
}

impl<'a> Trial<'a> {
    /// Starts with every machine that is placed, and none that waits.
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        // The management cluster's ID only goes into the names of image copies, which a trial never shows.
        let catalog = Catalog::new(
            "",
            snapshot.instance_types.values().cloned().collect(),
            snapshot.images.values().cloned().collect(),
            snapshot.quotas.values().cloned().collect(),
        );
        let mut trial = Self { scheduler: Scheduler::default(), snapshot, now: Instant::now() };
        trial.scheduler.set_catalog(catalog.clone());

        let mut bound_by_host: BTreeMap<&str, Resources> = BTreeMap::new();
        for machine in snapshot.machines.values() {
            trial.restore(machine);
            if let Some(host) = machine.host()
                && let Some(resolved) = machine.resolved()
            {
                bound_by_host.entry(host).or_default().add_bound(resolved);
            }
        }
        for (key, volume) in &snapshot.volumes {
            let Some(binding) = &volume.spec.binding else { continue };
            trial.scheduler.set_volume(key, Some(binding.clone()));
            for location in binding.locations() {
                bound_by_host.entry(&location.host).or_default().add_storage(&location.pool, binding.size);
            }
        }
        for (key, host) in &snapshot.hosts {
            let bound = bound_by_host.remove(key.name.as_str()).unwrap_or_default();
            trial.set_host(host, HostState::of_status(host, &catalog, &bound));
        }
        trial
    }

    /// Puts the machines that have no host yet into the queue, where they come before any that the trial adds.
    pub(super) fn add_waiting(&mut self, is_wanted: impl Fn(&Machine) -> bool) {
        for (key, machine) in &self.snapshot.machines {
            let Some(owner) = self.snapshot.owner_of(machine).filter(|owner| is_wanted(owner)) else { continue };
            if machine.spec.binding.is_some() || machine.is_deleting() {
                continue;
            }
            let demand = self.demand_of(key, &machine.spec, owner);
            let peer = demand.peer;
            let created = machine.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
            let request = Some(Request { created, ..Request::for_now(demand, owner.is_control_plane()) });
            self.scheduler.set_machine(key, Some(MachineFacts { peer, request, ..MachineFacts::default() }), self.now);
        }
    }

    /// Returns what counts against a namespace's quotas.
    pub(super) fn tally(&self, namespace: &str) -> Tally {
        self.scheduler.tally(namespace)
    }

    pub(super) fn host(&self, name: &str) -> Option<&HostView> {
        self.scheduler.host(name)
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &HostView> {
        self.scheduler.hosts()
    }

    pub(super) fn set_host(&mut self, host: &Arc<LibvirtHost>, state: HostState) {
        self.scheduler.set_reported_host(host.clone(), state);
    }

    /// Puts the machine where it really is.
    fn restore(&mut self, machine: &LibvirtMachine) {
        let peer = self.snapshot.owner_of(machine).and_then(Peer::of);
        self.restore_as(machine, peer);
    }

    /// Puts the machine where it really is, with another place in its group than it really has.
    pub(super) fn restore_as(&mut self, machine: &LibvirtMachine, peer: Option<Peer>) {
        let binding = machine.spec.binding.clone().map(Arc::new);
        let facts = MachineFacts { binding, peer, is_settled: true, ..MachineFacts::default() };
        self.scheduler.set_machine(&machine.key(), Some(facts), self.now);
    }

    pub(super) fn remove(&mut self, machine: &Key) {
        self.scheduler.set_machine(machine, None, self.now);
    }

    /// Returns the zone in which a control plane that has machines in the zones `taken` puts its next.
    pub(super) fn next_zone(&self, cluster: &Key, taken: &[&str]) -> Option<String> {
        let settings = self.snapshot.infrastructure(cluster).map(|object| object.spec.clone()).unwrap_or_default();
        let hosts = self.hosts().map(|view| (&*view.host, view.summary().is_some()));
        let domains = zones::failure_domains(&settings, &self.snapshot.tenant(&cluster.namespace), hosts);
        let offered = domains.iter().filter(|domain| domain.control_plane).map(|domain| domain.name.as_str());
        emptiest_zones(offered, taken).first().map(|zone| (*zone).to_owned())
    }

    /// Places a new machine. The error is the message that the machine would show.
    pub(super) fn place(
        &mut self,
        key: &Key,
        spec: &LibvirtMachineSpec,
        owner: &Machine,
    ) -> Result<Arc<Binding>, String> {
        let demand = self.demand_of(key, spec, owner);
        let facts = MachineFacts {
            peer: demand.peer,
            request: Some(Request::for_now(demand, owner.is_control_plane())),
            ..MachineFacts::default()
        };
        self.scheduler.set_machine(key, Some(facts), self.now);
        self.scheduler.pass(self.now);
        let refusal = match self.scheduler.verdict(key) {
            Some((_, Verdict::Granted(binding))) => return Ok(binding.clone()),
            Some((_, Verdict::Refused(finding))) => finding.message.clone(),
            _ => "the manager has not reported on a host that could take it".to_owned(),
        };
        self.remove(key);
        Err(refusal)
    }

    /// Returns whether the lack of the staged `volume` is what rules out some host for the machine.
    pub(super) fn lacks_staged_image(&self, machine: &LibvirtMachine, volume: &str) -> bool {
        let Some(owner) = self.snapshot.owner_of(machine) else { return false };
        self.scheduler.lacks_staged_image(&self.demand_of(&machine.key(), &machine.spec, owner), volume)
    }

    /// Moves a machine live, as an evacuation would, and returns the host that it goes to.
    pub(super) fn migrate(&mut self, machine: &LibvirtMachine) -> Result<String, NoTarget> {
        let target = self.scheduler.find_target(&self.move_request(machine, None)?)?;
        let mut moved = machine.clone();
        moved.spec.binding = Some(target.binding.clone());
        self.restore(&moved);
        Ok(target.binding.host)
    }

    /// Says why the machine could never move live to that host, whatever room there is.
    pub(super) fn lasting_obstacle(&self, machine: &LibvirtMachine, host: &str) -> Option<String> {
        match self.move_request(machine, Some(host)).and_then(|request| self.scheduler.find_target(&request)) {
            Err(NoTarget::Never(cause)) => Some(cause),
            Ok(_) | Err(NoTarget::NotNow(_)) => None,
        }
    }

    /// Counts the machines on the host that this one should keep away from. It counts itself, if it is there.
    pub(super) fn rivals_on(&self, machine: &LibvirtMachine, host: &str) -> usize {
        let Some(owner) = self.snapshot.owner_of(machine) else { return 0 };
        self.scheduler
            .host(host)
            .map_or(0, |view| view.rivals_of(&self.demand_of(&machine.key(), &machine.spec, owner)))
    }

    fn move_request(&self, machine: &LibvirtMachine, host: Option<&str>) -> Result<MoveRequest, NoTarget> {
        let from = machine.spec.binding.clone().ok_or(NoTarget::Never("it has no host".to_owned()))?;
        let owner = self.snapshot.owner_of(machine).cloned().unwrap_or_default();
        let mut demand = self.demand_of(&machine.key(), &machine.spec, &owner);
        for volume in self.snapshot.volumes_of(machine) {
            demand
                .volumes
                .extend(volume.spec.binding.as_ref().map(|binding| (volume.spec.pool().to_owned(), binding.size)));
        }
        let size = self.snapshot.instance_types.get(&Key::global(&from.instance_type)).map(|each| &each.spec);
        // A status does not say whose each dedication is, so this is what the machine's type would get now.
        let dedication = size.map(|size| Dedication {
            cpus: Vec::from_iter(size.has_dedicated_cpus().then_some(0)),
            page_size: size.page_size(),
            ..Dedication::default()
        });
        Ok(MoveRequest {
            dedication,
            demand,
            from,
            method: MigrationMethod::Live,
            host: host.map(str::to_owned),
            cpu_model: self.snapshot.cpu_model_of(machine).map(str::to_owned),
            // Only the manager knows these.
            machine_type: None,
            stands_alone: false,
            avoided: BTreeSet::new(),
            busy: BTreeSet::new(),
            unclean: BTreeSet::new(),
        })
    }

    fn demand_of(&self, key: &Key, spec: &LibvirtMachineSpec, owner: &Machine) -> Demand {
        let settings = self.snapshot.infrastructure(&owner.cluster()).map(|object| &object.spec);
        Demand::of(spec, owner, settings, self.snapshot.tenant(&key.namespace))
    }
}
