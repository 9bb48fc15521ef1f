//! One host's snapshot and queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use uuid::Uuid;

use super::lanes::{Lane, Lanes, STORAGE_WORKERS};
use super::snapshot::State;
use super::{HostConfig, Notice, Shared, on_thread};
use crate::hypervisor::{Endpoint, EventSink, HostError, HostResult, Hypervisor, PoolWatch, StoppedPools};
use crate::model::{Domain, Failures, Inventory, Link, LinkProblem};

/// One attempt to connect may still wait for a host that hangs while the next, with a corrected URI, goes ahead.
const MOST_ATTEMPTS_AT_ONCE: usize = 2;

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
    pub(super) opening: Arc<Semaphore>,
    pub(super) stopped_pools: StoppedPools,
    lanes: Lanes,
    front: Semaphore,
}

impl Session {
    pub(super) fn new(name: &str, config: HostConfig, shared: Arc<Shared>) -> Self {
        Self {
            name: name.to_owned(),
            shared,
            config: watch::Sender::new(Some(Arc::new(config))),
            state: Mutex::new(State::new()),
            attention: Notify::new(),
            nudged: Notify::new(),
            opening: Arc::new(Semaphore::new(MOST_ATTEMPTS_AT_ONCE)),
            stopped_pools: StoppedPools::default(),
            lanes: Lanes::default(),
            front: Semaphore::new(STORAGE_WORKERS + 1),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn link(&self) -> Link {
        self.state.lock().link.clone()
    }

    /// Blocks.
    pub(super) fn connect(
        &self,
        endpoint: &Endpoint,
        events: Option<EventSink>,
    ) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let host = self.shared.connector.connect(endpoint, events)?;
        Ok(Arc::new(PoolWatch { host, stopped: self.stopped_pools.clone() }))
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

    pub(super) fn look_at_all_domains(&self) {
        let link = self.link();
        self.state.lock().stale.extend(link.inventory().into_iter().flat_map(|inventory| inventory.domains.keys()));
    }

    pub(super) fn note_departure(&self, uuid: Uuid, has_left: bool) {
        // A domain that is undefined as it leaves may be out of the snapshot before its event comes.
        self.amend(
            Notice::Domain(uuid),
            |known| known.departed.contains(&uuid) != has_left,
            |known| {
                if has_left {
                    known.departed.insert(uuid);
                } else {
                    known.departed.remove(&uuid);
                }
            },
        );
        self.look_at_domain(uuid);
    }

    /// The host refused to make the VM `uuid`.
    pub fn note_failure(&self, uuid: Uuid, cause: &str) {
        self.amend(
            Notice::Failures,
            |_| true,
            |known| {
                let earlier = known.failures.take();
                let first_machine = earlier.as_ref().map_or(uuid, |earlier| earlier.first_machine);
                known.failures = Some(Failures {
                    count: earlier.as_ref().map_or(0, |earlier| earlier.count) + 1,
                    first_machine,
                    are_of_several_machines: first_machine != uuid
                        || earlier.is_some_and(|it| it.are_of_several_machines),
                    last_cause: cause.to_owned(),
                    last_at: Instant::now(),
                });
            },
        );
    }

    /// Only if the last of them is at least this old.
    pub fn forget_failures(&self, age: Duration) {
        self.amend(
            Notice::Failures,
            |known| known.failures.as_ref().is_some_and(|failures| failures.last_at.elapsed() >= age),
            |known| known.failures = None,
        );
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
        self.lanes.run(lane, self.run_now(host_uuid, subject, work)).await
    }

    async fn run_now<T: Send + 'static>(
        self: &Arc<Self>,
        host_uuid: Uuid,
        subject: Option<Uuid>,
        work: impl FnOnce(&dyn Hypervisor) -> T + Send + 'static,
    ) -> HostResult<T> {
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
