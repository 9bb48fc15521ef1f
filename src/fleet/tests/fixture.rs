//! A fleet of one fake host.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::fleet::threads::running;
use crate::fleet::{Fleet, HostConfig, Lane, Notice, Session};
use crate::hypervisor::fake::{FakeConnector, FakeHost, GOLDEN, POOL};
use crate::hypervisor::{Endpoint, HostResult, Hypervisor};
use crate::model::{Domain, DomainState, Inventory, Link, LinkProblem, Power, VolumeRef};

pub(crate) const HOST: &str = "host";
pub(crate) const HOST_UUID: Uuid = Uuid::from_u128(1);
/// The host has a running domain with this UUID.
pub(crate) const VM: Uuid = Uuid::from_u128(7);

/// The clock moves in steps of this length, so a call to the host takes no longer.
const TICK: Duration = Duration::from_millis(5);
/// This is long enough for a few calls in a row, and shorter than any of the supervisor's timers.
pub(crate) const MOMENT: Duration = Duration::from_millis(100);

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn golden() -> VolumeRef {
    VolumeRef { pool: POOL.into(), name: GOLDEN.into() }
}

pub(crate) fn config() -> HostConfig {
    HostConfig {
        shared_pools: Default::default(),
        endpoint: Endpoint::new("qemu+tcp://first.invalid/system", None),
        pools: BTreeSet::from([POOL.to_owned()]),
        images: BTreeSet::from([golden()]),
        may_remove_images: true,
        downloads: BTreeMap::new(),
    }
}

pub(crate) struct Fixture {
    pub fleet: Arc<Fleet>,
    pub connector: FakeConnector,
    notices: Arc<Mutex<Vec<Notice>>>,
}

impl Fixture {
    /// Configures the host. Nothing has run yet when this returns, so a test can still set a fault.
    pub(crate) fn start() -> Self {
        let host = FakeHost::with_golden_image();
        let state = DomainState { power: Power::Running, autostart: true, persistent: true };
        host.0.lock().uuid = HOST_UUID;
        host.0.lock().domains.insert(VM, Domain { name: "vm".into(), state, ..Domain::default() });
        let connector = FakeConnector::new(host);

        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = {
            let notices = notices.clone();
            move |host: &str, notice| {
                assert_eq!(host, HOST);
                notices.lock().push(notice);
            }
        };
        let fleet = Fleet::start(Arc::new(connector.clone()), "here".into(), Arc::new(|| true), Box::new(sink));
        fleet.configure(HOST, config());
        Self { fleet, connector, notices }
    }

    /// Returns a fixture whose host has just come up, with no notices left.
    pub(crate) async fn connected() -> Self {
        let fixture = Self::start();
        fixture.run_for(MOMENT).await;
        assert!(fixture.is_up());
        fixture.take_notices();
        fixture
    }

    /// Moves the clock on by one step, after each call to the host has ended or hangs.
    async fn tick(&self) {
        while running::count() != self.connector.hung_calls() {
            std::thread::yield_now();
        }
        sleep(TICK).await;
    }

    pub(crate) async fn run_for(&self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.tick().await;
        }
    }

    /// Moves the clock on until `condition` holds, and returns how long that took.
    pub(crate) async fn run_until(&self, condition: impl Fn() -> bool) -> Duration {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < seconds(120), "the condition never held");
            self.tick().await;
        }
        began.elapsed()
    }

    pub(crate) fn session(&self) -> Arc<Session> {
        self.fleet.session(HOST).unwrap()
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.fleet.link(HOST), Link::Up(_))
    }

    #[track_caller]
    pub(crate) fn inventory(&self) -> Arc<Inventory> {
        match self.fleet.link(HOST) {
            Link::Up(inventory) => inventory,
            other => panic!("the host is not up: {other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn problem(&self) -> LinkProblem {
        match self.fleet.link(HOST) {
            Link::Down { problem, .. } => problem,
            other => panic!("the host is not down: {other:?}"),
        }
    }

    pub(crate) fn power_in_snapshot(&self) -> Power {
        self.inventory().domains[&VM].state.power
    }

    /// Changes the domain on the host, and sends no event.
    pub(crate) fn set_power(&self, power: Power) {
        self.connector.host.0.lock().domains.get_mut(&VM).unwrap().state.power = power;
    }

    pub(crate) fn take_notices(&self) -> Vec<Notice> {
        mem::take(&mut self.notices.lock())
    }

    /// Queues work on the domain, as a controller does.
    pub(crate) fn spawn_job<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&dyn Hypervisor) -> HostResult<T> + Send + 'static,
    ) -> JoinHandle<HostResult<T>> {
        let session = self.session();
        tokio::spawn(async move { session.run(HOST_UUID, lane, Some(VM), work).await? })
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // A call that still hangs would keep its thread for as long as the other tests run.
        self.connector.recover();
    }
}
