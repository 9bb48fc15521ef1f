//! One host's snapshot and queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use uuid::Uuid;

use super::{HostConfig, Notice, Shared, on_thread};
use crate::hypervisor::{HostError, HostResult, Hypervisor};
use crate::model::{Domain, Inventory, Link, LinkProblem};

/// With the survey's, that makes four calls at most: libvirtd starts with five workers for all of its clients.
const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Normal,
    /// For work that a guest can make slow. It takes one worker at most.
    Background,
}

pub struct Session {
    pub(super) name: String,
    pub(super) shared: Arc<Shared>,
    /// `None` ends the session.
    pub(super) config: watch::Sender<Option<Arc<HostConfig>>>,
    pub(super) state: Mutex<State>,
    /// Wakes the supervisor when `state` has something for it.
    pub(super) attention: Notify,
    /// Ends a wait to reconnect, or has the host looked at in full.
    pub(super) nudged: Notify,
    /// Attempts to connect that have not returned.
    pub(super) opening: AtomicU32,
    workers: Semaphore,
    background: Semaphore,
    front: Semaphore,
}

pub(super) struct State {
    pub link: Link,
    pub connection: Option<Arc<dyn Hypervisor>>,
    /// Domains to read again.
    pub stale: BTreeSet<Uuid>,
    pub storage_is_stale: bool,
    /// Volumes come and go with no event, so after work on a domain the next resync lists them.
    pub volumes_may_differ: bool,
    /// How many jobs run on each domain.
    pub busy: BTreeMap<Uuid, usize>,
    /// Domains that a job has worked on since the running survey began: the job's own reading is the newer.
    pub overtaken: BTreeSet<Uuid>,
}

impl State {
    /// Whether the host is up and `is_due` holds. Only then is the snapshot, which readers share, copied and changed.
    pub fn amend(&mut self, is_due: impl FnOnce(&Inventory) -> bool, change: impl FnOnce(&mut Inventory)) -> bool {
        let Link::Up(inventory) = &mut self.link else { return false };
        is_due(inventory).then(|| change(Arc::make_mut(inventory))).is_some()
    }

    /// Whether that changed the snapshot.
    pub fn record_domain(&mut self, uuid: Uuid, domain: Option<Domain>) -> bool {
        let domain = domain.map(Arc::new);
        self.amend(
            |known| known.domains.get(&uuid) != domain.as_ref(),
            |known| match &domain {
                Some(domain) => drop(known.domains.insert(uuid, domain.clone())),
                None => drop(known.domains.remove(&uuid)),
            },
        )
    }
}

impl Session {
    pub(super) fn new(name: &str, config: HostConfig, shared: Arc<Shared>) -> Self {
        Self {
            name: name.to_owned(),
            shared,
            config: watch::Sender::new(Some(Arc::new(config))),
            state: Mutex::new(State {
                link: Link::Connecting,
                connection: None,
                stale: BTreeSet::new(),
                storage_is_stale: false,
                volumes_may_differ: false,
                busy: BTreeMap::new(),
                overtaken: BTreeSet::new(),
            }),
            attention: Notify::new(),
            nudged: Notify::new(),
            opening: AtomicU32::new(0),
            workers: Semaphore::new(WORKERS),
            background: Semaphore::new(1),
            front: Semaphore::new(WORKERS + 1),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn link(&self) -> Link {
        self.state.lock().link.clone()
    }

    pub(super) fn configure(&self, config: Option<HostConfig>) {
        self.config.send_if_modified(|current| {
            let differs = current.as_deref() != config.as_ref();
            *current = config.map(Arc::new);
            differs
        });
    }

    pub(super) fn notify(&self, notice: Notice) {
        if matches!(notice, Notice::Link | Notice::PoolsOrNetworks) {
            self.shared.pools_changed.notify_one();
        }
        (self.shared.notify)(&self.name, notice);
    }

    /// Changes a part of the snapshot that no survey reads.
    pub(super) fn amend(
        &self,
        notice: Notice,
        is_due: impl FnOnce(&Inventory) -> bool,
        change: impl FnOnce(&mut Inventory),
    ) {
        if self.state.lock().amend(is_due, change) {
            self.notify(notice);
        }
    }

    pub fn nudge(&self) {
        self.nudged.notify_one();
    }

    pub fn look_at_domain(&self, uuid: Uuid) {
        self.state.lock().stale.insert(uuid);
        self.attention.notify_one();
    }

    pub(super) fn look_at_storage(&self) {
        self.state.lock().storage_is_stale = true;
        self.attention.notify_one();
    }

    pub(super) fn go_down(&self, problem: LinkProblem) {
        let mut state = self.state.lock();
        state.connection = None;
        let since = match &state.link {
            Link::Down { problem: known, .. } if *known == problem => return,
            Link::Down { since, .. } => *since,
            _ => Instant::now(),
        };
        tracing::warn!(host = self.name, cause = problem.message, "host is unreachable");
        state.link = Link::Down { problem, since };
        drop(state);
        self.notify(Notice::Link);
    }

    /// For a job that is large to hold: it is put together, and run, while this is held.
    pub async fn front_of_queue(&self) -> Option<SemaphorePermit<'_>> {
        self.front.acquire().await.ok()
    }

    /// Queues `work`, first come first served, and runs it only if the session still leads to `host_uuid`.
    /// The snapshot shows the effect on the domain `subject` before this returns. Do not cancel it.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        host_uuid: Uuid,
        lane: Lane,
        subject: Option<Uuid>,
        work: impl FnOnce(&dyn Hypervisor) -> T + Send + 'static,
    ) -> HostResult<T> {
        let _lane = if lane == Lane::Background { self.background.acquire().await.ok() } else { None };
        let _worker = self.workers.acquire().await;
        let connection = self
            .begin(host_uuid, subject)
            .ok_or_else(|| HostError::Disconnected("the host is not connected".into()))?;
        let (this, host) = (self.clone(), connection.clone());
        let result = on_thread(move || (work(&*host), subject.and_then(|uuid| this.read_back(&*host, uuid)))).await;
        let (output, reading) =
            result.map_or_else(|error| (Err(error), None), |(output, reading)| (Ok(output), reading));
        if let Some(uuid) = subject {
            self.end(&connection, uuid, reading);
        }
        output
    }

    fn begin(&self, host_uuid: Uuid, subject: Option<Uuid>) -> Option<Arc<dyn Hypervisor>> {
        let mut state = self.state.lock();
        state.link.inventory().filter(|inventory| inventory.facts.uuid == host_uuid)?;
        let connection = state.connection.clone()?;
        if let Some(uuid) = subject {
            *state.busy.entry(uuid).or_default() += 1;
            state.overtaken.insert(uuid);
        }
        Some(connection)
    }

    /// This also answers the events that the job caused, unless another job's older reading could be recorded later.
    fn read_back(&self, host: &dyn Hypervisor, uuid: Uuid) -> Option<Option<Domain>> {
        let mut state = self.state.lock();
        if state.busy.get(&uuid) == Some(&1) {
            state.stale.remove(&uuid);
        }
        drop(state);
        host.domain(uuid).ok()
    }

    fn end(&self, connection: &Arc<dyn Hypervisor>, uuid: Uuid, reading: Option<Option<Domain>>) {
        let mut state = self.state.lock();
        state.volumes_may_differ = true;
        state.busy.retain(|each, jobs| {
            *jobs -= usize::from(*each == uuid);
            *jobs > 0
        });
        let is_current = state.connection.as_ref().is_some_and(|current| Arc::ptr_eq(current, connection));
        let changed = match reading.filter(|_| is_current) {
            Some(domain) => state.record_domain(uuid, domain),
            None => {
                state.stale.insert(uuid);
                false
            }
        };
        drop(state);
        self.attention.notify_one();
        if changed {
            self.notify(Notice::Domain(uuid));
        }
    }
}
