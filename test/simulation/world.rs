//! Two management clusters on one fleet, and the moves that their managers make.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use capi_libvirt::api::Object;
use capi_libvirt::model::*;
use capi_libvirt::testing::hypervisor::Hypervisor;
use capi_libvirt::testing::lifecycle::{RemovalStep, Step};
use uuid::Uuid;

use super::administrator::Deeds;
use super::api::{Api, Write};
use super::manager::Manager;
use super::{HOSTS, host_index};
use capi_libvirt::testing::hypervisor::fake::{FakeHost, Fault};

pub const FOREIGN: Uuid = Uuid::max();
/// Of 1Gi, on each host.
pub const ROOM: u64 = 2;

pub struct Plane {
    pub api: Api,
    pub manager: Manager,
    /// Writes that timed out, and may still land.
    pub late: Vec<Write>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Instant,
    pub hosts: [FakeHost; HOSTS.len()],
    pub is_reachable: [bool; HOSTS.len()],
    pub planes: [Plane; 2],
    /// The plane that the machines were last moved or restored to.
    pub home: usize,
    /// One call in this many fails; none, if it is 0.
    pub fault_every: usize,
    /// Whether a domain can be someone else's by the time that its job runs.
    has_impostors: bool,
    /// VMs whose provider ID was written, and those of them that someone undefined.
    pub committed: BTreeSet<Uuid>,
    pub undefined: BTreeSet<Uuid>,
    pub deeds: Deeds,
    /// Only some histories have one, so that the others still come to rest in the plain ways.
    pub has_administrator: bool,
    pub has_races: bool,
    pub writes: usize,
    pub story: Vec<String>,
}

pub fn foreign_domain() -> Domain {
    let state = DomainState { power: Power::Running, autostart: true, persistent: true };
    let size = Shape { vcpus: 1, memory: Bytes::gib(1) };
    Domain { state, cpu: size.vcpus, memory: size.memory, defined_size: size, ..Domain::default() }
}

impl World {
    pub fn new(seed: u64) -> Self {
        super::manager::UUIDS.set(1);
        let hosts = HOSTS.map(|name| {
            let host = FakeHost::with_golden_image();
            let mut state = host.0.lock();
            (state.uuid, state.memory) = (Uuid::from_u128(host_index(name) as u128), Bytes::gib(ROOM + 1));
            drop(state);
            host.create_pool(LOG_POOL, "").unwrap();
            host
        });
        hosts[0].0.lock().domains.insert(FOREIGN, foreign_domain());
        let plane =
            |name| Plane { api: Api::default(), manager: Manager::start(name, &Api::default()), late: Vec::new() };
        let (random, planes) = (fastrand::Rng::with_seed(seed), ["first", "second"].map(plane));
        let (home, fault_every, committed, undefined, writes, story) = Default::default();
        Self {
            random,
            now: Instant::now(),
            hosts,
            is_reachable: [true; HOSTS.len()],
            planes,
            home,
            fault_every,
            has_impostors: seed % 10 == 4,
            committed,
            undefined,
            deeds: Deeds::default(),
            has_administrator: seed % 2 == 1,
            has_races: seed % 8 == 3,
            writes,
            story,
        }
    }

    pub fn tell(&mut self, line: String) {
        self.story.push(line);
    }

    fn strikes(&mut self) -> Option<Fault> {
        let is_due = self.fault_every > 0 && self.random.usize(..self.fault_every) == 0;
        self.random.choice([Fault::Refused, Fault::TimedOut, Fault::Late]).filter(|_| is_due)
    }

    /// Runs `work` with a way to write whose first write may fail.
    fn writing<T>(
        &mut self,
        plane: usize,
        work: impl FnOnce(&mut Manager, &[FakeHost], super::manager::Send<'_>) -> T,
    ) -> T {
        let mut fault = self.strikes();
        let (Plane { api, manager, late }, writes, story) =
            (&mut self.planes[plane], &mut self.writes, &mut self.story);
        work(manager, &self.hosts, &mut |cache, write| {
            *writes += 1;
            story.extend(fault.map(|fault| format!("  (the next write: {fault:?})")));
            match fault.take() {
                Some(Fault::Refused) => return false,
                Some(Fault::TimedOut) => {
                    api.apply(write);
                    return false;
                }
                Some(Fault::Late) => {
                    late.push(write);
                    return false;
                }
                None if !api.apply(write.clone()) => return false,
                None => {}
            }
            // The cache takes the answer to each write but a deletion.
            match write {
                Write::Replace(machine) if !api.machines.contains_key(&machine.key()) => {
                    drop(cache.machines.insert(machine.key(), machine.into()))
                }
                Write::Replace(machine) => {
                    drop(cache.machines.insert(machine.key(), api.machines[&machine.key()].clone()))
                }
                Write::Status(key, ..) => drop(cache.machines.insert(key.clone(), api.machines[&key].clone())),
                Write::SkipRemediation(..) | Write::Tombstone(_) => drop(cache.apply(write)),
                Write::Unbury(_) => {}
            }
            true
        })
    }

    pub fn reconcile(&mut self, plane: usize, key: &Key) -> Option<Step> {
        let now = self.now;
        let step = self.writing(plane, |manager, _, send| manager.reconcile(key, now, send));
        match &step {
            Some(Step::Bind(binding)) => {
                self.tell(format!("plane {plane}: {key}: bind to {} as {}", binding.host, binding.uuid.as_u128()))
            }
            Some(step) => self.tell(format!("plane {plane}: {key}: {step:?}")),
            None => {}
        }
        step
    }

    /// Arms `host` for one job, and gives the number of its change at which the manager is deposed.
    fn arm(&mut self, host: usize) -> usize {
        let changes = self.hosts[host].0.lock().changes;
        let fault = self.strikes().map(|fault| (self.random.usize(..4).pow(2) + self.random.usize(..2), fault));
        self.hosts[host].0.lock().fault = fault.map(|(after, fault)| (changes + after, fault));
        let deposed_after =
            (self.fault_every > 0 && self.random.usize(..self.fault_every * 2) == 0).then(|| self.random.usize(..6));
        self.story.extend(
            (fault.is_some() || deposed_after.is_some())
                .then(|| format!("  (the next job: {fault:?}, deposed after {deposed_after:?})")),
        );
        deposed_after.map_or(usize::MAX, |after| changes + after)
    }

    /// A deposed manager ends, and another starts. Its last call may still be on its way.
    fn disarm(&mut self, plane: usize, host: usize, deposed_at: usize) {
        self.hosts[host].0.lock().fault = None;
        assert!(self.hosts[host].0.lock().changes <= deposed_at, "a deposed manager began a change");
        if deposed_at != usize::MAX {
            self.restart(plane);
        }
    }

    pub fn restart(&mut self, plane: usize) {
        self.tell(format!("plane {plane}: a new manager"));
        let Plane { api, manager, .. } = &mut self.planes[plane];
        *manager = Manager::start(manager.cluster, api);
    }

    pub fn run_job(&mut self, plane: usize, position: usize) {
        let queued = self.planes[plane].manager.jobs.remove(position);
        let job = queued.0.clone();
        let index = host_index(&job.host);
        let (copies_before, was_saved) = (self.running_copies(job.vm.uuid), self.is_saved(job.vm.uuid));
        let deposed_at = self.arm(index);
        self.tell(format!("plane {plane}: {}: runs {:?} on {}", job.vm.machine, job.task, job.host));
        let is_replaced = self.has_impostors && self.fault_every > 0 && self.random.usize(..6) == 0;
        let (manager, host) = (&mut self.planes[plane].manager, &self.hosts[index]);
        let swap_owner = |owner| std::mem::replace(&mut host.0.lock().domains.get_mut(&job.vm.uuid)?.owner, owner);
        let real_owner = is_replaced.then(|| swap_owner(None)).flatten();
        self.story.extend(real_owner.as_ref().map(|_| "  (meanwhile the domain is someone else's)".to_owned()));
        let before = host.0.lock().changes;
        manager.run(queued, self.is_reachable[index].then_some(host), &|| host.0.lock().changes < deposed_at, self.now);
        assert!(!manager.cache.is_paused || host.0.lock().changes == before, "a host was changed for a paused cluster");
        if real_owner.is_some() {
            assert!(host.0.lock().changes == before, "someone else's domain was touched");
            swap_owner(real_owner);
            self.survey(plane, index);
        }
        let copies = self.running_copies(job.vm.uuid);
        assert!(copies <= copies_before.max(1), "a job started a VM that runs elsewhere");
        assert!(!was_saved || copies == 0, "a job started a VM whose memory is in a file");
        self.disarm(plane, index, deposed_at);
    }

    pub fn running_copies(&self, uuid: Uuid) -> usize {
        let runs =
            |host: &&FakeHost| host.0.lock().domains.get(&uuid).is_some_and(|it| it.state.power == Power::Running);
        self.hosts.iter().filter(runs).count() + usize::from(self.deeds.outside.contains(&uuid))
    }

    fn is_saved(&self, uuid: Uuid) -> bool {
        self.deeds.saved.contains(&uuid)
    }

    pub fn remove(&mut self, plane: usize, uuid: Uuid) {
        let Some(tombstone) = self.planes[plane].manager.cache.tombstones.get(&uuid).cloned() else { return };
        let step = self.planes[plane].manager.next_removal_step(&tombstone.spec, self.now);
        let index = match &step {
            RemovalStep::Wait(_) => return,
            RemovalStep::Finish | RemovalStep::Discard => {
                self.writing(plane, |manager, _, send| send(&mut manager.cache, Write::Unbury(uuid)));
                return;
            }
            RemovalStep::TearDown => host_index(&tombstone.spec.host),
            RemovalStep::RemoveMoved(host) => host_index(host),
        };
        self.tell(format!("plane {plane}: tombstone {}: {step:?}", uuid.as_u128()));
        if self.planes[plane].manager.links[index].inventory().is_none() {
            return;
        }
        let deposed_at = self.arm(index);
        let host = &self.hosts[index];
        let leads = || host.0.lock().changes < deposed_at;
        let reached = self.is_reachable[index].then_some(host);
        self.planes[plane].manager.remove(&tombstone, &step, (index, reached), &leads, self.now);
        self.disarm(plane, index, deposed_at);
    }

    pub fn survey(&mut self, plane: usize, host: usize) {
        self.planes[plane].manager.survey(host, self.is_reachable[host].then_some(&self.hosts[host]), self.now);
    }

    /// A call is late by less than the time that a tombstone waits, and so by less than any time that passes here.
    pub fn pass_time(&mut self, time: Duration) {
        self.hosts.iter().for_each(FakeHost::land_late_calls);
        self.now += time;
    }

    pub fn land_late_writes(&mut self, plane: usize) {
        for write in std::mem::take(&mut self.planes[plane].late) {
            if self.planes[plane].api.apply(write) {
                self.tell(format!("plane {plane}: a late write lands"));
            }
        }
    }

    /// Lets one plane catch up with everything, once.
    pub fn round(&mut self, plane: usize) -> usize {
        self.planes[plane].manager.cache = self.planes[plane].api.clone();
        if self.planes[plane].api.machines.is_empty() && self.planes[plane].api.tombstones.is_empty() {
            return 0;
        }
        (0..HOSTS.len()).for_each(|host| self.survey(plane, host));
        self.planes[plane].manager.schedule(self.now);
        let (keys, tombstones): (Vec<_>, Vec<_>) = (
            self.planes[plane].api.machines.keys().cloned().collect(),
            self.planes[plane].api.tombstones.keys().copied().collect(),
        );
        let steps = keys.iter().filter_map(|key| self.reconcile(plane, key)).count();
        self.check();
        while !self.planes[plane].manager.jobs.is_empty() {
            self.run_job(plane, 0);
        }
        tombstones.iter().for_each(|uuid| self.remove(plane, *uuid));
        self.check();
        steps + tombstones.len()
    }
}
