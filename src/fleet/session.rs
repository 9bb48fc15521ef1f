//! One host's snapshot and queue.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;
use uuid::Uuid;

use super::config::HostConfig;
use super::lanes::{Lane, Lanes, STORAGE_WORKERS};
use super::notice::Notice;
use super::shared::Shared;
use super::snapshot::State;
use super::threads::on_thread;
use crate::hypervisor::{Detail, Endpoint, EventSink, HostError, HostResult, Hypervisor, PoolWatch, StoppedPools};
use crate::model::{Domain, Failures, Inventory, Link, LinkProblem};

/// One attempt to connect may still wait for a host that hangs while the next, with a corrected URI, goes ahead.
const MAX_CONNECT_ATTEMPTS: usize = 2;

/// A session holds what is known of one host, and runs the jobs for it. It outlives the host's connections, which its
/// supervisor opens.
pub struct Session {
    name: String,
    pub(super) shared: Arc<Shared>,
    /// A value of `None` ends the session.
    pub(super) config: watch::Sender<Option<Arc<HostConfig>>>,
    pub(super) state: Mutex<State>,
    /// This wakes the supervisor when `state` may have something stale in it.
    pub(super) has_work: Notify,
    /// This ends a wait to reconnect, or has the host surveyed in full.
    pub(super) nudged: Notify,
    pub(super) connect_attempts: Arc<Semaphore>,
    pub(super) stopped_pools: StoppedPools,
    lanes: Lanes,
    front_of_queue: Semaphore,
}

impl Session {
    pub(super) fn new(name: &str, config: HostConfig, shared: Arc<Shared>) -> Self {
        Self {
            name: name.to_owned(),
            config: watch::Sender::new(Some(Arc::new(config))),
            state: Mutex::new(State::new(shared.census.clone())),
            shared,
            has_work: Notify::new(),
            nudged: Notify::new(),
            connect_attempts: Arc::new(Semaphore::new(MAX_CONNECT_ATTEMPTS)),
            stopped_pools: StoppedPools::default(),
            lanes: Lanes::default(),
            front_of_queue: Semaphore::new(STORAGE_WORKERS + 1),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn link(&self) -> Link {
        self.state.lock().link().clone()
    }

    /// Opens a new connection to the host. The call blocks.
    pub(super) fn connect(
        &self,
        endpoint: &Endpoint,
        events: Option<EventSink>,
    ) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let host = self.shared.connector.connect(endpoint, events)?;
        Ok(Arc::new(PoolWatch { host, stopped: self.stopped_pools.clone() }))
    }

    /// Opens a connection of its own for an image, which then does not hold up the machines' jobs. The call blocks.
    pub(super) fn connect_for_transfer(&self) -> anyhow::Result<Arc<dyn Hypervisor>> {
        let Some(endpoint) = self.endpoint() else {
            anyhow::bail!("the host is not connected");
        };
        self.connect(&endpoint, None).map_err(|problem| anyhow::anyhow!(problem.message))
    }

    /// Returns where the host is reached, unless its configuration has a problem or the session has ended.
    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        self.current_config()?.endpoint.clone().ok()
    }

    /// Returns the configuration, or `None` once the session has ended.
    pub(super) fn current_config(&self) -> Option<Arc<HostConfig>> {
        self.config.borrow().clone()
    }

    pub(super) fn configure(&self, config: Option<HostConfig>) {
        let shared_pools = config.as_ref().map(|config| &config.shared_pools);
        let shares_anew = self.current_config().as_ref().map(|config| &config.shared_pools) != shared_pools;
        self.config.send_if_modified(|current| {
            let differs = current.as_deref() != config.as_ref();
            *current = config.map(Arc::new);
            differs
        });
        if shares_anew {
            self.shared.pools_changed.notify_one();
        }
    }

    pub(super) fn notify(&self, notice: Notice) {
        if matches!(notice, Notice::Link | Notice::PoolsOrNetworks) {
            self.shared.pools_changed.notify_one();
        }
        (self.shared.notify)(&self.name, notice);
    }

    /// Changes a part of the snapshot that no survey reads, and sends `notice`, if the host is up and `condition`
    /// holds.
    pub(super) fn update_if(
        &self,
        notice: Notice,
        condition: impl FnOnce(&Inventory) -> bool,
        change: impl FnOnce(&mut Inventory),
    ) {
        let changed = self.state.lock().update_if(condition, change);
        if changed {
            self.notify(notice);
        }
    }

    /// Has the supervisor reconnect at once or, if the host is connected, survey all of it.
    pub fn nudge(&self) {
        self.nudged.notify_one();
    }

    /// Has the supervisor read the domain again.
    pub fn look_at_domain(&self, uuid: Uuid) {
        self.state.lock().stale.insert(uuid);
        self.has_work.notify_one();
    }

    /// Has the supervisor read the pools and networks again.
    pub(super) fn look_at_storage(&self) {
        self.state.lock().storage_is_stale = true;
        self.has_work.notify_one();
    }

    pub(super) fn mark_all_domains_stale(&self) {
        if let Some(inventory) = self.link().inventory() {
            self.state.lock().stale.extend(inventory.domains.keys());
        }
    }

    /// Records whether the domain's last event was that it was migrated away.
    pub(super) fn set_departed(&self, uuid: Uuid, has_departed: bool) {
        // A domain that is undefined as it leaves may be out of the snapshot before its event comes.
        self.update_if(
            Notice::Domain(uuid),
            |known| known.departed.contains(&uuid) != has_departed,
            |known| {
                if has_departed {
                    known.departed.insert(uuid);
                } else {
                    known.departed.remove(&uuid);
                }
            },
        );
        self.look_at_domain(uuid);
    }

    /// Records that the host refused to make the VM `uuid`.
    pub fn note_failure(&self, uuid: Uuid, cause: &str) {
        let add_failure = |known: &mut Inventory| {
            let mut failures = Failures {
                count: 1,
                first_machine: uuid,
                are_of_several_machines: false,
                last_cause: cause.to_owned(),
                last_at: Instant::now().into_std(),
            };
            if let Some(earlier) = &known.failures {
                failures.count += earlier.count;
                failures.first_machine = earlier.first_machine;
                failures.are_of_several_machines = earlier.are_of_several_machines || earlier.first_machine != uuid;
            }
            known.failures = Some(failures);
        };
        self.update_if(Notice::Failures, |_| true, add_failure);
    }

    /// Forgets the host's failures, if the last of them is at least as old as `age`.
    pub fn forget_failures(&self, age: Duration) {
        let are_old = |failures: &Failures| Instant::from_std(failures.last_at).elapsed() >= age;
        self.update_if(
            Notice::Failures,
            |known| known.failures.as_ref().is_some_and(are_old),
            |known| known.failures = None,
        );
    }

    /// Drops the connection and the snapshot, and reports the host as down.
    pub(super) fn go_down(&self, problem: LinkProblem) {
        let mut state = self.state.lock();
        state.connection = None;
        let since = match state.link() {
            Link::Down { problem: known, .. } if *known == problem => return,
            Link::Down { since, .. } => *since,
            Link::Connecting | Link::Up(_) => Instant::now().into_std(),
        };
        tracing::warn!(host = self.name, cause = problem.message, "host is unreachable");
        state.set_link(Link::Down { problem, since });
        drop(state);
        self.notify(Notice::Link);
    }

    /// Waits until few jobs are ahead. A job that takes much memory is put together, and run, while the permit is held.
    pub async fn front_of_queue(&self) -> Option<SemaphorePermit<'_>> {
        self.front_of_queue.acquire().await.ok()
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

    /// Runs work that can fail and concerns no domain, as [`Self::run`] does.
    pub(super) async fn try_run<T, E>(
        self: &Arc<Self>,
        host_uuid: Uuid,
        lane: Lane,
        work: impl FnOnce(&dyn Hypervisor) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<HostError> + Send + 'static,
    {
        self.run(host_uuid, lane, None, work).await?
    }

    async fn run_now<T: Send + 'static>(
        self: &Arc<Self>,
        host_uuid: Uuid,
        subject: Option<Uuid>,
        work: impl FnOnce(&dyn Hypervisor) -> T + Send + 'static,
    ) -> HostResult<T> {
        let Some(connection) = self.begin_job(host_uuid, subject) else {
            return Err(HostError::Disconnected("the host is not connected".into()));
        };
        let host = connection.clone();
        let Some(uuid) = subject else {
            return on_thread(move || Ok(work(&*host))).await;
        };
        let session = self.clone();
        let work_and_read_back = move || {
            let output = work(&*host);
            let reading = session.read_back(&*host, uuid);
            Ok((output, reading))
        };
        match on_thread(work_and_read_back).await {
            Ok((output, reading)) => {
                self.end_job(&connection, uuid, reading);
                Ok(output)
            }
            Err(error) => {
                self.end_job(&connection, uuid, Reading::Unknown);
                Err(error)
            }
        }
    }

    /// Returns the connection, if there is one and it leads to `host_uuid`.
    pub(super) fn connection_to(&self, host_uuid: Uuid) -> Option<Arc<dyn Hypervisor>> {
        self.begin_job(host_uuid, None)
    }

    /// Returns the connection as [`Self::connection_to`] does, and counts a job on `subject`.
    fn begin_job(&self, host_uuid: Uuid, subject: Option<Uuid>) -> Option<Arc<dyn Hypervisor>> {
        let mut state = self.state.lock();
        if state.link().inventory()?.facts.uuid != host_uuid {
            return None;
        }
        let connection = state.connection.clone()?;
        if let Some(uuid) = subject {
            state.add_job(uuid);
        }
        Some(connection)
    }

    fn read_back(&self, host: &dyn Hypervisor, uuid: Uuid) -> Reading {
        let mut state = self.state.lock();
        // This reading answers the events that the job caused, unless another job's older one could be recorded later.
        if state.busy.get(&uuid) == Some(&1) {
            state.stale.remove(&uuid);
        }
        drop(state);
        match host.domain(uuid, Detail::Full) {
            Ok(Some(domain)) => Reading::Found(Box::new(domain)),
            Ok(None) => Reading::Absent,
            Err(_) => Reading::Unknown,
        }
    }

    fn end_job(&self, connection: &Arc<dyn Hypervisor>, uuid: Uuid, reading: Reading) {
        let mut state = self.state.lock();
        state.remove_job(uuid);
        let is_current = state.connection.as_ref().is_some_and(|current| Arc::ptr_eq(current, connection));
        let changed = match reading {
            Reading::Found(domain) if is_current => state.record_domain(uuid, Some(*domain)),
            Reading::Absent if is_current => state.record_domain(uuid, None),
            _ => {
                state.stale.insert(uuid);
                false
            }
        };
        drop(state);
        self.has_work.notify_one();
        if changed {
            self.notify(Notice::Domain(uuid));
        }
    }
}

/// A reading is what a job saw of its domain when it had finished.
enum Reading {
    Found(Box<Domain>),
    Absent,
    Unknown,
}
