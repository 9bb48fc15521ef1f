//! Puts the controllers together, and shows each of them every trigger.

use std::sync::Arc;
use std::time::Instant;

use kube::Client;
use tokio::task::JoinSet;

use super::cloud::CloudController;
use super::cluster::{ClusterController, ProbeController};
use super::controller::Controller;
use super::credentials::CredentialsController;
use super::drain::DrainController;
use super::events::Events;
use super::host::{HostController, Silences};
use super::image::ImageController;
use super::instance_type::InstanceTypeController;
use super::machine::{MachineController, MachineMemory};
use super::metrics::Metrics;
use super::migration::{EvacuationController, FollowingController, MigrationController, MigrationMemory};
use super::nodes::NodesController;
use super::query::QueryController;
use super::queue::Queue;
use super::quota::QuotaController;
use super::scheduler::{SchedulerHandle, SchedulerTask};
use super::services::{Services, Settings};
use super::state_metrics::StateCollector;
use super::template::TemplateController;
use super::tombstone::TombstoneController;
use super::trigger::{Trigger, Triggers};
use super::volume::VolumeController;
use super::writer::Writer;
use crate::cache::{self, Cache};
use crate::fleet::{Fleet, Permit};
use crate::hypervisor::{Connector, Measured};
use crate::placement::Scheduler;

/// Returns only if one of its tasks has died, and then the process should end.
pub async fn run(
    client: Client,
    settings: Settings,
    connector: Arc<dyn Connector>,
    is_leader: Permit,
    metrics: Metrics,
) -> anyhow::Error {
    let (triggers, mut received) = Triggers::channel();
    let cache = open_cache(&client, &settings, triggers.clone()).await;
    let connector = Arc::new(Measured(connector, metrics.call_recorder()));
    let fleet = start_fleet(connector, &settings, is_leader.clone(), triggers.clone());
    let (events, backlog) = Events::channel();
    let server = Arc::new(client.clone());
    let services = Arc::new(Services {
        api: Writer { server, cache: cache.clone(), events: events.clone(), is_leader: is_leader.clone() },
        hosts: fleet.clone(),
        is_leader: is_leader.clone(),
        clock: Box::new(Instant::now),
        settings,
        cache,
        events,
        triggers,
        metrics,
    });

    let Running { mut tasks, watches, .. } = start_controllers(services, fleet, client.clone());
    tasks.spawn(backlog.send(client, is_leader));
    tasks.spawn(async move {
        while let Some(trigger) = received.recv().await {
            for watch in &watches {
                watch(&trigger);
            }
        }
    });
    anyhow::anyhow!("a controller stopped: {:?}", tasks.join_next().await)
}

async fn open_cache(client: &Client, settings: &Settings, triggers: Triggers) -> Arc<Cache> {
    let cache = Cache::new(move |change| triggers.send(Trigger::Object(change)));
    cache::fill(&cache, client, settings.namespace.as_deref(), &settings.own_namespace).await;
    tracing::info!("caches are synced");
    Arc::new(cache)
}

fn start_fleet(
    connector: Arc<dyn Connector>,
    settings: &Settings,
    is_leader: Permit,
    triggers: Triggers,
) -> Arc<Fleet> {
    let notify = Box::new(move |host: &str, notice| triggers.send(Trigger::Snapshot(host.to_owned(), notice)));
    Fleet::start(connector, settings.management_cluster.clone(), is_leader, notify)
}

type Watch = Box<dyn Fn(&Trigger) + Send>;

/// The controllers that have been started.
struct Running {
    services: Arc<Services>,
    tasks: JoinSet<()>,
    watches: Vec<Watch>,
}

impl Running {
    fn start(&mut self, controller: impl Controller) {
        let (queue, requests) = Queue::new(controller);
        let most_at_once = self.services.settings.max_concurrent_reconciles;
        self.tasks.spawn(queue.clone().serve(requests, most_at_once, self.services.metrics.clone()));
        self.watches.push(Box::new(move |trigger| queue.show(trigger)));
    }
}

/// The constructors' arguments show all that one controller can read of another's.
fn start_controllers(services: Arc<Services>, fleet: Arc<Fleet>, client: Client) -> Running {
    let scheduler = Arc::new(SchedulerHandle::new(services.cache.clone()));
    let machines = Arc::new(MachineMemory::default());
    let migrations = Arc::new(MigrationMemory::default());
    let silences = Arc::new(Silences::default());
    let drain = DrainController::new(services.clone(), scheduler.clone());
    let probe = ProbeController::new(services.clone());
    let nodes = NodesController::new(services.clone());
    let cloud = CloudController::new(services.clone(), client);
    let mut running = Running { services: services.clone(), tasks: JoinSet::new(), watches: Vec::new() };

    // The scheduler is shown each trigger first, so that a pass which asks it something finds the change marked.
    let handle = scheduler.clone();
    running.watches.push(Box::new(move |trigger| handle.watch(trigger)));
    let task = SchedulerTask::new(services.clone(), scheduler.clone(), machines.clone(), Scheduler::default());
    running.tasks.spawn(task.run());

    running.start(MachineController::new(services.clone(), machines.clone(), scheduler.clone(), silences.clone()));
    running.start(TombstoneController::new(services.clone(), silences.clone()));
    running.start(MigrationController::new(services.clone(), migrations.clone(), scheduler.clone(), silences.clone()));
    running.start(VolumeController::new(services.clone(), scheduler.clone(), silences.clone()));
    running.start(EvacuationController::new(services.clone()));
    running.start(FollowingController::new(services.clone(), scheduler.clone()));
    running.start(QueryController::new(services.clone(), fleet.clone()));
    running.start(HostController::new(services.clone(), fleet, silences, scheduler.clone(), drain.drains()));
    running.start(ClusterController::new(
        services.clone(),
        scheduler.clone(),
        probe.results(),
        nodes.workloads(),
        cloud.faults(),
    ));
    running.start(drain);
    running.start(probe);
    running.start(nodes);
    running.start(cloud);
    running.start(CredentialsController::new(services.clone()));
    running.start(ImageController::new(services.clone()));
    running.start(InstanceTypeController::new(services.clone()));
    running.start(QuotaController::new(services.clone(), scheduler.clone()));
    running.start(TemplateController::new(services.clone()));
    services.metrics.collect_state_with(StateCollector { services: services.clone(), scheduler, machines, migrations });
    running
}
