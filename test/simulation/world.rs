//! Two management clusters on one fleet, and the moves that their managers make.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capi_libvirt::model::*;
use capi_libvirt::testing::controllers::parts::{Controller, MachineController, Write};
use capi_libvirt::testing::hypervisor::Hypervisor;
use capi_libvirt::testing::hypervisor::fake::{FakeHost, Fault, GOLDEN};
use futures::FutureExt;
use parking_lot::Mutex;
use uuid::Uuid;

use super::api::Api;
use super::deeds::Deeds;
use super::guests::Guests;
use super::manager::{Kind, Manager, Request, UUIDS};
use super::server::{self, Exchange};
use super::sessions::{Clock, QueuedJob, Site};
use super::volume_checks::VolumeData;
use super::{HOSTS, WITH_VOLUMES, shares_pool};

pub const FOREIGN: Uuid = Uuid::max();
/// Each host has room for this many machines.
pub const ROOM: u64 = 2;
const PLANES: [&str; 2] = ["first", "second"];

/// A management cluster.
pub struct Plane {
    pub api: Api,
    pub manager: Manager,
    /// These writes timed out, and may still land.
    pub late: Vec<Write>,
}

pub struct World {
    pub random: fastrand::Rng,
    clock: Clock,
    pub hosts: [Arc<Site>; HOSTS.len()],
    pub planes: [Plane; 2],
    /// The machines were last moved or restored to the plane with this index.
    pub home: usize,
    /// One call in this many fails, and none if it is 0.
    pub fault_every: usize,
    /// A domain can be someone else's by the time that its job runs.
    has_impostors: bool,
    /// These VMs have had their provider ID written.
    pub committed: BTreeSet<Uuid>,
    /// Someone has undefined the domains of these VMs.
    pub undefined: BTreeSet<Uuid>,
    /// Each VM's names are kept, since hashing them after every step would be slow.
    pub volume_names: BTreeMap<Uuid, [String; 3]>,
    pub deeds: Deeds,
    /// Only some histories have one, so that the others still come to rest in the plain ways.
    pub has_administrator: bool,
    pub has_races: bool,
    pub has_migrations: bool,
    pub has_volumes: bool,
    pub guests: Guests,
    pub volume_data: VolumeData,
    /// This controller gets no pass for now.
    pub stalled: Option<Kind>,
    /// This counts the managers' writes and jobs.
    pub actions: usize,
    pub story: Vec<String>,
}

pub fn foreign_domain() -> Domain {
    let state = DomainState { power: Power::Running, autostart: true, persistent: true };
    let size = Shape { vcpus: 1, memory: Bytes::gib(1) };
    Domain { state, cpu: size.vcpus, memory: size.memory, defined_size: size, ..Domain::default() }
}

fn new_host(index: usize) -> Arc<Site> {
    let host = FakeHost::with_golden_image();
    let mut state = host.0.lock();
    state.uuid = Uuid::from_u128(index as u128);
    state.memory = Bytes::gib(ROOM + 1);
    state.is_hollow = true;
    drop(state);
    host.create_pool(LOG_POOL, "").unwrap();
    Arc::new(Site::new(host))
}

impl World {
    pub fn new(seed: u64) -> Self {
        UUIDS.set(1);
        let hosts = std::array::from_fn(new_host);
        hosts[0].0.lock().domains.insert(FOREIGN, foreign_domain());
        let clock = Arc::new(Mutex::new(Instant::now()));
        let has_volumes = seed >= WITH_VOLUMES;
        let has_migrations = if has_volumes { seed.is_multiple_of(2) } else { seed % 4 == 2 };
        if has_volumes {
            let shared = Arc::default();
            for (index, host) in hosts.iter().enumerate() {
                host.0.lock().shared = Some(if shares_pool(index) { Arc::clone(&shared) } else { Arc::default() });
            }
        }
        if has_migrations && seed.is_multiple_of(3) {
            hosts[2].0.lock().volumes.get_mut(GOLDEN).unwrap().1 = b"edited".to_vec();
        }
        let planes = PLANES.map(|name| {
            let api = Api::new(has_volumes);
            Plane { manager: Manager::start(name, &api, &hosts, &clock, has_migrations), api, late: Vec::new() }
        });
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            fault_every: random.choice([3, 6, 20]).unwrap(),
            random,
            clock,
            hosts,
            planes,
            home: 0,
            has_impostors: seed % 10 == 4 && !has_migrations && !has_volumes,
            committed: BTreeSet::new(),
            undefined: BTreeSet::new(),
            volume_names: BTreeMap::new(),
            deeds: Deeds::default(),
            has_administrator: seed % 2 == 1 && !has_volumes,
            has_races: seed % 8 == 3 && !has_volumes,
            has_migrations,
            has_volumes,
            guests: Guests::default(),
            volume_data: VolumeData::default(),
            stalled: None,
            actions: 0,
            story: Vec::new(),
        }
    }

    pub fn tell(&mut self, line: String) {
        self.story.push(line);
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        count > 0 && self.random.usize(..count) == 0
    }

    fn next_fault(&mut self) -> Option<Fault> {
        if self.one_in(self.fault_every) {
            self.random.choice([Fault::Refused, Fault::TimedOut, Fault::Late])
        } else {
            None
        }
    }

    /// Makes one pass, whose first write may fail.
    pub fn reconcile(&mut self, index: usize, request: &Request) {
        let fault = self.next_fault();
        self.reconcile_with(index, request, fault);
    }

    pub fn reconcile_with(&mut self, index: usize, request: &Request, fault: Option<Fault>) {
        let plane = &mut self.planes[index];
        let server = plane.manager.server.clone();
        *server.0.lock() = Exchange { api: mem::take(&mut plane.api), fault, ..Exchange::default() };
        plane.manager.reconcile(request);
        let exchange = mem::take(&mut *server.0.lock());
        plane.api = exchange.api;
        plane.late.extend(exchange.late);
        self.actions += exchange.story.len();
        self.story.append(&mut plane.manager.story);
        self.story.extend(exchange.story.iter().map(|line| format!("plane {index}: {line}")));
    }

    /// Prepares the mishaps of one job, and gives the number of the host's change at which its manager is deposed.
    pub fn arm(&mut self, plane: usize, host: usize) -> Option<usize> {
        let changes = self.hosts[host].0.lock().changes;
        if let Some(fault) = self.next_fault() {
            let after = self.random.usize(..4).pow(2) + self.random.usize(..2);
            self.hosts[host].0.lock().fault = Some((changes + after, fault));
            self.tell(format!("  (the next job: {fault:?} after {after} changes)"));
        }
        if !self.one_in(self.fault_every * 2) {
            return None;
        }
        let after = self.random.usize(..6);
        self.tell(format!("  (the next job: deposed after {after} changes)"));
        *self.planes[plane].manager.deposition.lock() = Some((self.hosts[host].clone(), changes + after));
        Some(changes + after)
    }

    /// A deposed manager ends, and another starts. Its last call may still be on its way.
    pub fn disarm(&mut self, plane: usize, host: usize, deposed_at: Option<usize>) {
        self.hosts[host].0.lock().fault = None;
        if let Some(deposed_at) = deposed_at {
            assert!(self.hosts[host].0.lock().changes <= deposed_at, "a deposed manager began a change");
            self.restart(plane);
        }
    }

    pub fn restart(&mut self, index: usize) {
        self.tell(format!("plane {index}: a new manager"));
        let plane = &mut self.planes[index];
        plane.manager = Manager::start(PLANES[index], &plane.api, &self.hosts, &self.clock, self.has_migrations);
    }

    pub fn run_job(&mut self, plane: usize, position: usize) {
        let on_one_host = self.planes[plane].manager.sessions.jobs.lock().len();
        let migrations = self.planes[plane].manager.sessions.migration_jobs.lock().len();
        if let Some(position) = position.checked_sub(on_one_host + migrations) {
            return self.run_volume_job(plane, position);
        }
        if let Some(position) = position.checked_sub(on_one_host) {
            return self.run_migration_job(plane, position);
        }
        let QueuedJob { host: index, label, run } = self.planes[plane].manager.sessions.jobs.lock().remove(position);
        let host = self.hosts[index].clone();
        let uuid = label.vm.uuid;
        let is_machines = label.controller == MachineController::NAME;
        let copies_before = self.running_copies(uuid);
        let deposed_at = self.arm(plane, index);
        self.actions += 1;
        self.tell(format!(
            "plane {plane}: {} {}: runs {:?} on {}",
            label.controller, label.vm.machine, label.task, HOSTS[index]
        ));

        let swap_owner = |owner| mem::replace(&mut host.0.lock().domains.get_mut(&uuid)?.owner, owner);
        let has_impostor = is_machines && self.has_impostors && self.fault_every > 0 && self.one_in(6);
        let real_owner = if has_impostor { swap_owner(None) } else { None };
        let changes_before = host.0.lock().changes;
        run.now_or_never().expect("a job waited for something other than its host");
        let has_changed_host = host.0.lock().changes != changes_before;
        if real_owner.is_some() {
            self.tell("  (meanwhile the domain was someone else's)".into());
            assert!(!has_changed_host, "someone else's domain was touched");
            swap_owner(real_owner);
            self.survey(plane, index);
        }

        let is_paused = self.planes[plane].manager.cache.capi_clusters.all()[0].spec.paused;
        assert!(!(is_machines && is_paused && has_changed_host), "a host was changed for a paused cluster");
        let copies = self.running_copies(uuid);
        assert!(copies <= copies_before.max(1), "a job started a VM that runs elsewhere");
        assert!(!self.deeds.saved.contains(&uuid) || copies == 0, "a job started a VM whose memory is in a file");
        self.disarm(plane, index, deposed_at);
    }

    pub fn run_queued_jobs(&mut self, plane: usize) {
        while self.planes[plane].manager.queued_jobs() > 0 {
            self.run_job(plane, 0);
            if self.has_volumes {
                self.check_volumes();
            }
        }
    }

    pub fn running_copies(&self, uuid: Uuid) -> usize {
        let runs =
            |host: &&Arc<Site>| host.0.lock().domains.get(&uuid).is_some_and(|it| it.state.power == Power::Running);
        self.hosts.iter().filter(runs).count() + usize::from(self.deeds.outside.contains(&uuid))
    }

    pub fn survey(&self, plane: usize, host: usize) {
        self.planes[plane].manager.sessions.each[host].survey();
    }

    /// Both managers lose their connections to the host.
    pub fn disconnect(&self, host: usize) {
        for plane in &self.planes {
            plane.manager.sessions.each[host].go_down();
        }
    }

    /// Both managers get a migration's event.
    pub fn announce(&self, uuid: Uuid, host: usize, has_left: bool) {
        for plane in &self.planes {
            plane.manager.sessions.each[host].hear_of(uuid, has_left);
        }
    }

    /// A call is late by less than the time that a tombstone waits, and so by less than any time that passes here.
    pub fn pass_time(&mut self, time: Duration) {
        for host in &self.hosts {
            host.land_late_calls();
            host.complete_copies();
        }
        *self.clock.lock() += time;
    }

    pub fn land_late_writes(&mut self, plane: usize) {
        for write in mem::take(&mut self.planes[plane].late) {
            if server::apply(&mut self.planes[plane].api, write).is_ok() {
                self.tell(format!("plane {plane}: a late write lands"));
            }
        }
    }

    pub fn make_due_passes(&mut self, index: usize) {
        self.planes[index].manager.catch_up(&self.planes[index].api);
        for host in 0..HOSTS.len() {
            self.survey(index, host);
        }
        self.planes[index].manager.schedule();
        for request in self.planes[index].manager.due() {
            if self.stalled != Some(request.0) {
                self.reconcile(index, &request);
            }
        }
        self.check();
    }

    /// Lets one plane's manager hear of everything, and make each pass and run each job that is then due.
    /// It says whether the manager did anything, or has a trigger left.
    pub fn round(&mut self, index: usize) -> bool {
        let actions = self.actions;
        let plane = &self.planes[index];
        let Api { machines, tombstones, migrations, volumes, .. } = &plane.api;
        if machines.is_empty() && tombstones.is_empty() && migrations.is_empty() && volumes.is_empty() {
            plane.manager.catch_up(&plane.api);
            return false;
        }
        self.make_due_passes(index);
        self.run_queued_jobs(index);
        self.check();
        let triggers = self.planes[index].manager.route();
        self.actions > actions || triggers > 0
    }
}
