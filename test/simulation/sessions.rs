//! A manager's sessions with the fake hosts. The history says when a host is surveyed, and when a job runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use capi_libvirt::model::*;
use capi_libvirt::testing::controllers::parts::{
    HostSession, HostWork, Hosts, JobLabel, MigrationJob, Trigger, Triggers, VolumeJob,
};
use capi_libvirt::testing::fleet::job::{JobError, JobResult};
use capi_libvirt::testing::fleet::{Lane, Notice};
use capi_libvirt::testing::hypervisor::fake::{FakeHost, GOLDEN, POOL, SHARED_POOL};
use capi_libvirt::testing::hypervisor::{Detail, HostError, Hypervisor, NotConnected};
use capi_libvirt::testing::lifecycle::Outcome;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;
use tokio::sync::SemaphorePermit;
use uuid::Uuid;

use super::{HOSTS, host_index, shares_pool};

/// A host, and whether packets reach it.
pub struct Site {
    pub host: FakeHost,
    is_reachable: AtomicBool,
}

impl Site {
    pub fn new(host: FakeHost) -> Self {
        Self { host, is_reachable: AtomicBool::new(true) }
    }

    pub fn is_reachable(&self) -> bool {
        self.is_reachable.load(Ordering::Relaxed)
    }

    pub fn set_reachable(&self, is_reachable: bool) {
        self.is_reachable.store(is_reachable, Ordering::Relaxed);
    }
}

impl std::ops::Deref for Site {
    type Target = FakeHost;

    fn deref(&self) -> &FakeHost {
        &self.host
    }
}

pub type Clock = Arc<Mutex<Instant>>;

pub struct QueuedJob {
    pub host: usize,
    pub label: JobLabel,
    pub run: BoxFuture<'static, ()>,
}

pub struct Sessions {
    pub each: [Arc<Session>; HOSTS.len()],
    pub jobs: Arc<Mutex<Vec<QueuedJob>>>,
    pub migration_jobs: Mutex<Vec<MigrationJob>>,
    pub volume_jobs: Mutex<Vec<VolumeJob>>,
    /// This host is surveyed just after the next search for a mark has read the snapshots.
    pub answers_during_search: Mutex<Option<usize>>,
}

impl Sessions {
    pub fn new(sites: &[Arc<Site>; HOSTS.len()], triggers: &Triggers, clock: &Clock) -> Self {
        let jobs = Arc::new(Mutex::new(Vec::new()));
        let each = std::array::from_fn(|index| {
            Arc::new(Session {
                index,
                site: sites[index].clone(),
                link: Mutex::new(Link::Connecting),
                jobs: jobs.clone(),
                triggers: triggers.clone(),
                clock: clock.clone(),
            })
        });
        Self {
            each,
            jobs,
            migration_jobs: Mutex::default(),
            volume_jobs: Mutex::default(),
            answers_during_search: Mutex::default(),
        }
    }
}

impl Hosts for Sessions {
    fn session(&self, host: &str) -> Option<Arc<dyn HostSession>> {
        Some(self.each[host_index(host)].clone())
    }

    fn is_on_several_hosts(&self, uuid: Uuid) -> bool {
        let has_it = |link: Link| link.inventory().is_some_and(|inventory| inventory.domains.contains_key(&uuid));
        HOSTS.iter().filter(|host| has_it(self.link(host))).count() > 1
    }

    fn domains_with(&self, mark: Mark<'_>) -> Vec<Uuid> {
        let mut found = Vec::new();
        for link in HOSTS.map(|host| self.link(host)) {
            let domains = link.inventory().into_iter().flat_map(|inventory| &inventory.domains);
            found.extend(domains.filter(|(_, domain)| domain.marks().any(|each| each == mark)).map(|(uuid, _)| *uuid));
        }
        if let Some(host) = self.answers_during_search.lock().take() {
            self.each[host].survey();
        }
        found
    }

    fn count_settled(&self) -> usize {
        HOSTS.iter().filter(|host| self.link(host) != Link::Connecting).count()
    }

    fn spawn_on_pair(&self, job: MigrationJob) {
        self.migration_jobs.lock().push(job);
    }

    fn spawn_for_volume(&self, job: VolumeJob) {
        self.volume_jobs.lock().push(job);
    }
}

pub struct Session {
    index: usize,
    site: Arc<Site>,
    link: Mutex<Link>,
    jobs: Arc<Mutex<Vec<QueuedJob>>>,
    triggers: Triggers,
    clock: Clock,
}

impl Session {
    fn notify(&self, notice: Notice) {
        self.triggers.send(Trigger::Snapshot(HOSTS[self.index].to_owned(), notice));
    }

    pub fn is_connected(&self) -> bool {
        self.site.is_reachable() && self.link().inventory().is_some()
    }

    pub fn connection(&self) -> &dyn Hypervisor {
        if self.is_connected() { &self.site.host } else { &NotConnected }
    }

    pub fn go_down(&self) {
        let mut link = self.link.lock();
        if !matches!(*link, Link::Down { .. }) {
            let problem = LinkProblem::new(LinkProblemKind::Unreachable, "");
            *link = Link::Down { problem, since: *self.clock.lock() };
            self.notify(Notice::Link);
        }
    }

    /// Reads the host in full, and gives the notices that the fleet would.
    pub fn survey(&self) {
        if !self.site.is_reachable() {
            return self.go_down();
        }
        let mut link = self.link.lock();
        let mut found = read(&self.site, self.index);
        match link.inventory() {
            None => self.notify(Notice::Link),
            Some(known) => {
                found.departed.clone_from(&known.departed);
                for notice in differences(known, &found) {
                    self.notify(notice);
                }
            }
        }
        *link = Link::Up(Arc::new(found));
    }

    /// Takes a migration's event, if the host is connected.
    pub fn hear_of(&self, uuid: Uuid, has_left: bool) {
        if let Link::Up(inventory) = &mut *self.link.lock() {
            let departed = &mut Arc::make_mut(inventory).departed;
            let has_changed = if has_left { departed.insert(uuid) } else { departed.remove(&uuid) };
            if has_changed {
                self.notify(Notice::Domain(uuid));
            }
        }
    }

    /// Afterwards the snapshot shows the work's effect, or that the connection broke.
    fn run_now(&self, work: HostWork) -> JobResult<Outcome> {
        let result = if self.is_connected() {
            work(&self.site.host)
        } else {
            Err(JobError::Failed { step: "reaching the host", error: HostError::Disconnected(String::new()) })
        };
        if result.as_ref().is_err_and(JobError::leaves_doubt) {
            self.go_down();
        } else {
            self.survey();
        }
        result
    }
}

impl HostSession for Session {
    fn link(&self) -> Link {
        self.link.lock().clone()
    }

    // The history decides when a host is read, and no host is passed over for its failures.
    fn look_at_domain(&self, _: Uuid) {}

    fn note_failure(&self, _: Uuid, _: &str) {}

    fn forget_failures(&self) {}

    fn spawn(&self, label: JobLabel, run: BoxFuture<'static, ()>) {
        self.jobs.lock().push(QueuedJob { host: self.index, label, run });
    }

    fn front_of_queue(&self) -> BoxFuture<'_, Option<SemaphorePermit<'_>>> {
        Box::pin(ready(None))
    }

    fn run(
        self: Arc<Self>,
        _: Uuid,
        _: Lane,
        _: Option<Uuid>,
        work: HostWork,
    ) -> BoxFuture<'static, JobResult<Outcome>> {
        Box::pin(async move { self.run_now(work) })
    }
}

fn read(host: &FakeHost, index: usize) -> Inventory {
    let golden = VolumeRef { pool: POOL.into(), name: GOLDEN.into() };
    let uuids = host.domain_states().unwrap().into_keys();
    let domains = uuids.map(|uuid| (uuid, Arc::new(host.domain(uuid, Detail::Full).unwrap().unwrap()))).collect();
    let volume_owners = host.0.lock().volumes.keys().filter_map(|name| volume_owner(name)).collect();
    let mut inventory = Inventory {
        facts: host.facts().unwrap(),
        domains,
        volume_owners,
        pools: [(POOL.into(), host.pool(POOL).unwrap())].into(),
        images: [(golden, Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(1) }))].into(),
        sharing: [(POOL.into(), Sharing::Alone)].into(),
        networks: host.networks().unwrap(),
        ..Inventory::default()
    };
    if let Some(pool) = host.pool(SHARED_POOL).unwrap() {
        inventory.pools.insert(SHARED_POOL.into(), Some(pool));
        let sharing = if shares_pool(index) { Sharing::AsDeclared } else { Sharing::Alone };
        inventory.sharing.insert(SHARED_POOL.into(), sharing);
    }
    inventory
}

fn differences(known: &Inventory, found: &Inventory) -> Vec<Notice> {
    let uuids: BTreeSet<_> = known.domains.keys().chain(found.domains.keys()).copied().collect();
    let changed = uuids.into_iter().filter(|uuid| known.domains.get(uuid) != found.domains.get(uuid));
    let mut notices: Vec<_> = changed.map(Notice::Domain).collect();
    if known.pools != found.pools {
        notices.push(Notice::PoolsOrNetworks);
    }
    if known.volume_owners != found.volume_owners {
        notices.push(Notice::Volumes);
    }
    notices
}
