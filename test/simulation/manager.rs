//! A manager: the product's own cache, scheduler task, and controllers of machines, tombstones, migrations and
//! volumes, with their watches. Only the order in which they run is the simulation's.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use capi_libvirt::model::Key;
use capi_libvirt::testing::cache::Cache;
use capi_libvirt::testing::controllers::parts::*;
use capi_libvirt::testing::controllers::{Metrics, Settings};
use capi_libvirt::testing::fleet::Permit;
use capi_libvirt::testing::placement::Scheduler;
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::UnboundedReceiver;
use uuid::Uuid;

use super::HOSTS;
use super::api::Api;
use super::server::Server;
use super::sessions::{Clock, Sessions, Site};
use super::watches::{Watch, deliver_catalog};

thread_local! {
    pub static UUIDS: Cell<u32> = const { Cell::new(0) };
}

/// A pass waits for the scheduler's answer at most this often.
const MOST_QUESTIONS: usize = 3;

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register(&mut Registry::default()));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Machine,
    Tombstone,
    Migration,
    Evacuation,
    Following,
    Volume,
}

/// An object for one of the controllers.
pub type Request = (Kind, Key);

/// A manager stops leading when this host has seen that many changes.
pub type Deposition = Option<(Arc<Site>, usize)>;

pub struct Manager {
    pub cache: Arc<Cache>,
    pub server: Arc<Server>,
    pub sessions: Arc<Sessions>,
    pub deposition: Arc<Mutex<Deposition>>,
    /// This has a line for each step that is neither a write nor a job.
    pub story: Vec<String>,
    triggers: UnboundedReceiver<Trigger>,
    scheduler: Arc<SchedulerHandle>,
    scheduler_task: SchedulerTask,
    machines: MachineController,
    tombstones: TombstoneController,
    migrations: MigrationController,
    evacuations: EvacuationController,
    following: FollowingController,
    volumes: VolumeController,
    /// Most histories go without, so that they show what holds for a VM that cannot be followed.
    follows: bool,
    /// As in the product's queue, only the earliest time of each request is kept.
    queue: BTreeMap<Request, Instant>,
    clock: Clock,
}

impl Manager {
    pub fn start(
        management_cluster: &str,
        api: &Api,
        sites: &[Arc<Site>; HOSTS.len()],
        clock: &Clock,
        follows: bool,
    ) -> Self {
        let (triggers, received) = Triggers::channel();
        let sender = triggers.clone();
        let cache = Arc::new(Cache::new(move |change| sender.send(Trigger::Object(change))));
        let server = Arc::new(Server::default());
        let sessions = Arc::new(Sessions::new(sites, &triggers, clock));
        let deposition = Arc::new(Mutex::new(None));
        let is_leader = leads_until(deposition.clone());
        let (events, _) = Events::channel();
        let time = clock.clone();
        let services = Arc::new(Services {
            settings: Settings {
                namespace: None,
                watch_filter: None,
                own_namespace: "provider".into(),
                management_cluster: management_cluster.into(),
                tenant_metrics: false,
                own_vm: None,
                resignation: None,
                max_concurrent_reconciles: 1,
                csi_image: None,
                csi_sidecar_repository: String::new(),
            },
            cache: cache.clone(),
            api: Writer {
                server: server.clone(),
                cache: cache.clone(),
                events: events.clone(),
                is_leader: is_leader.clone(),
            },
            hosts: sessions.clone(),
            events,
            triggers,
            is_leader,
            metrics: METRICS.clone(),
            clock: Box::new(move || *time.lock()),
        });
        let scheduler = Arc::new(SchedulerHandle::new(cache.clone()));
        let memory = Arc::new(MachineMemory::default());
        let silences = Arc::new(Silences::default());
        // Names are made from a UUID's first field, and the story calls a VM by it.
        let placement = Scheduler::with_uuids(|| Uuid::from_fields(UUIDS.replace(UUIDS.get() + 1), 0, 0, &[0; 8]));
        let manager = Self {
            scheduler_task: SchedulerTask::new(services.clone(), scheduler.clone(), memory.clone(), placement),
            machines: MachineController::new(services.clone(), memory, scheduler.clone(), silences.clone()),
            migrations: MigrationController::new(services.clone(), Arc::default(), scheduler.clone(), silences.clone()),
            evacuations: EvacuationController::new(services.clone()),
            following: FollowingController::new(services.clone(), scheduler.clone()),
            volumes: VolumeController::new(services.clone(), scheduler.clone(), silences.clone()),
            follows,
            tombstones: TombstoneController::new(services, silences),
            triggers: received,
            story: Vec::new(),
            queue: BTreeMap::new(),
            clock: clock.clone(),
            cache,
            server,
            sessions,
            deposition,
            scheduler,
        };
        deliver_catalog(&manager.cache);
        manager.catch_up(api);
        manager
    }

    pub fn catch_up(&self, api: &Api) {
        for watch in Watch::BASIC.into_iter().chain([Watch::Volumes]) {
            watch.catch_up(&self.cache, api);
        }
    }

    /// Shows the controllers the triggers that have come, and counts them.
    pub fn route(&mut self) -> usize {
        let now = *self.clock.lock();
        let mut count = 0;
        while let Ok(trigger) = self.triggers.try_recv() {
            count += 1;
            if let Trigger::HostAvoided(machine) = &trigger {
                self.story.push(format!("{machine} asks for another host"));
            }
            self.scheduler.watch(&trigger);
            for (kind, keys) in [
                (Kind::Machine, woken(&self.machines, &trigger)),
                (Kind::Tombstone, woken(&self.tombstones, &trigger)),
                (Kind::Migration, woken(&self.migrations, &trigger)),
                (Kind::Evacuation, woken(&self.evacuations, &trigger)),
                (Kind::Following, woken(&self.following, &trigger)),
                (Kind::Volume, woken(&self.volumes, &trigger)),
            ] {
                for key in keys {
                    self.wake((kind, key), now);
                }
            }
        }
        count
    }

    fn wake(&mut self, request: Request, due: Instant) {
        if request.0 == Kind::Following && !self.follows {
            return;
        }
        let earliest = self.queue.entry(request).or_insert(due);
        *earliest = due.min(*earliest);
    }

    /// Has every object judged again, though no trigger asks for it.
    pub fn wake_everything(&mut self) {
        let now = *self.clock.lock();
        self.scheduler.mark_everything();
        for key in self.cache.machines.keys() {
            for kind in [Kind::Machine, Kind::Evacuation, Kind::Following] {
                self.wake((kind, key.clone()), now);
            }
        }
        for key in self.cache.migrations.keys() {
            self.wake((Kind::Migration, key), now);
        }
        for key in self.cache.volumes.keys() {
            self.wake((Kind::Volume, key), now);
        }
        for key in self.cache.tombstones.keys() {
            self.wake((Kind::Tombstone, key), now);
        }
    }

    pub fn schedule(&mut self) {
        self.route();
        self.scheduler_task.pass();
    }

    /// Gives the requests that a trigger or a timer has made due.
    pub fn due(&mut self) -> Vec<Request> {
        self.route();
        let now = *self.clock.lock();
        self.queue.iter().filter(|(_, due)| **due <= now).map(|(request, _)| request.clone()).collect()
    }

    pub fn reconcile(&mut self, request: &Request) {
        self.route();
        self.queue.remove(request);
        let (kind, key) = request.clone();
        let result = match kind {
            Kind::Machine => self.machines.reconcile(key).now_or_never(),
            Kind::Tombstone => self.tombstones.reconcile(key).now_or_never(),
            Kind::Evacuation => self.evacuations.reconcile(key).now_or_never(),
            Kind::Following => self.following.reconcile(key).now_or_never(),
            Kind::Migration => with_answers(self.migrations.reconcile(key), &mut self.scheduler_task),
            Kind::Volume => with_answers(self.volumes.reconcile(key), &mut self.scheduler_task),
        };
        let now = *self.clock.lock();
        if let Some(due) = result.expect("a pass waited for a host").unwrap_or(Some(now)) {
            self.wake(request.clone(), due);
        }
    }

    pub fn queued_jobs(&self) -> usize {
        let Sessions { jobs, migration_jobs, volume_jobs, .. } = &*self.sessions;
        jobs.lock().len() + migration_jobs.lock().len() + volume_jobs.lock().len()
    }
}

impl Drop for Manager {
    /// A job holds its session, which holds the jobs.
    fn drop(&mut self) {
        self.sessions.jobs.lock().clear();
        self.sessions.migration_jobs.lock().clear();
        self.sessions.volume_jobs.lock().clear();
    }
}

/// Runs a pass that may ask the scheduler something.
fn with_answers(pass: impl Future<Output = Reconciled>, scheduler: &mut SchedulerTask) -> Option<Reconciled> {
    let mut pass = pin!(pass);
    (0..=MOST_QUESTIONS).find_map(|_| {
        let result = pass.as_mut().now_or_never();
        if result.is_none() {
            scheduler.pass();
        }
        result
    })
}

fn leads_until(deposition: Arc<Mutex<Deposition>>) -> Permit {
    Arc::new(move || deposition.lock().as_ref().is_none_or(|(site, changes)| site.0.lock().changes < *changes))
}

fn woken(controller: &impl Controller, trigger: &Trigger) -> Vec<Key> {
    let mut wakeups = Wakeups::default();
    controller.watch(trigger, &mut wakeups);
    wakeups.0.into_iter().map(|(key, _)| key).collect()
}
