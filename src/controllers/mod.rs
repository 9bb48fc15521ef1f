//! One module for each kind, and the scheduler task. No reconcile waits on a host.

mod claims;
mod cluster;
mod credentials;
mod drain;
mod events;
mod host;
mod image;
mod image_source;
mod instance_type;
mod machine;
mod metrics;
mod nodes;
mod queue;
mod quota;
mod scheduler;
mod template;
mod tombstone;
mod triggers;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use kube::Client;
pub use machine::work;
pub use metrics::Metrics;
use parking_lot::Mutex;
use queue::Queue;
pub use scheduler::facts_of;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::api::capi::WATCH_FILTER_LABEL;
use crate::api::request::with_deadline;
use crate::api::{HostMode, LibvirtHost, Object};
use crate::cache::Cache;
use crate::fleet::{Fleet, Permit};
use crate::hypervisor::{Connector, Measured};
use crate::lifecycle::{OtherHost, Progress, Removal};
use crate::model::Key;

#[derive(Clone, Debug)]
pub struct Settings {
    pub namespace: Option<String>,
    pub watch_filter: Option<String>,
    /// Holds the credentials.
    pub own_namespace: String,
    pub management_cluster: String,
    /// For each kind.
    pub max_concurrent_reconciles: usize,
}

const SECRET_READS: usize = 8;

/// When to look again if nothing happens first.
type Reconciled = anyhow::Result<Option<Instant>>;

#[derive(Default)]
struct Queues {
    clusters: Queue,
    credentials: Queue,
    drains: Queue,
    hosts: Queue,
    images: Queue,
    instance_types: Queue,
    machines: Queue,
    nodes: Queue,
    probes: Queue,
    quotas: Queue,
    templates: Queue,
    tombstones: Queue,
}

struct Context {
    client: Client,
    settings: Settings,
    cache: Cache,
    fleet: Arc<Fleet>,
    is_leader: Permit,
    metrics: Metrics,
    queues: Queues,
    scheduler: scheduler::Handle,
    events: events::Events,
    hosts: Mutex<HashMap<String, host::Memory>>,
    source_checks: image_source::Checks,
    /// By Cluster.
    drains: Mutex<HashMap<Key, drain::Drain>>,
    /// By LibvirtCluster.
    probes: Mutex<HashMap<Key, cluster::probe::Probed>>,
    /// Boxed, since a hash map can be half empty.
    progress: Mutex<HashMap<Key, Box<Progress>>>,
    /// Each read in flight is a connection to the API server, and every host could want several.
    secret_reads: Semaphore,
    removals: Mutex<HashMap<Key, Removal>>,
    /// By Cluster.
    workloads: Mutex<HashMap<Key, nodes::Workload>>,
}

impl Context {
    /// Hosts, types, images and quotas serve every manager, so the filter is not asked of them.
    fn passes_filter(&self, object: &impl Object) -> bool {
        self.settings.watch_filter.as_deref().is_none_or(|wanted| object.label(WATCH_FILTER_LABEL) == Some(wanted))
    }

    /// By its mode, or by its silence.
    fn is_lost(&self, host: &LibvirtHost) -> bool {
        let has_timed_out = || self.hosts.lock().get(&host.key().name).is_some_and(|memory| memory.has_timed_out);
        host.spec.mode() == HostMode::Lost || has_timed_out()
    }

    fn hosts_other_than(&self, name: &str) -> impl Iterator<Item = OtherHost> {
        let others = self.cache.hosts.all().into_iter().filter(move |host| host.metadata.name.as_deref() != Some(name));
        others.map(|host| {
            let name = host.key().name;
            let link = self.fleet.link(&name);
            let has_answered = host.status.as_ref().is_some_and(|status| status.host_uuid.is_some());
            let is_expected_back = link.inventory().is_none() && has_answered && !self.is_lost(&host);
            OtherHost { name, link, is_expected_back }
        })
    }
}

/// Returns only if one of its tasks has died, and then the process should end.
pub async fn run(
    client: Client,
    settings: Settings,
    connector: Arc<dyn Connector>,
    is_leader: Permit,
    metrics: Metrics,
) -> anyhow::Error {
    let (cache, changes) = Cache::open(&client, settings.namespace.as_deref(), &settings.own_namespace).await;
    tracing::info!("caches are synced");
    let (sender, notices) = mpsc::unbounded_channel();
    let notify = Box::new(move |host: &str, notice| drop(sender.send((host.to_owned(), notice))));
    let connector = Arc::new(Measured(connector, metrics.call_recorder()));
    let fleet = Fleet::start(connector, settings.management_cluster.clone(), is_leader.clone(), notify);
    let (queues, scheduler, events, hosts, drains, probes, progress, removals, workloads) = Default::default();
    let context = Arc::new(Context {
        client,
        settings,
        cache,
        fleet,
        is_leader,
        metrics,
        queues,
        scheduler,
        events,
        hosts,
        source_checks: Default::default(),
        drains,
        probes,
        progress,
        secret_reads: Semaphore::new(SECRET_READS),
        removals,
        workloads,
    });

    context.metrics.report_state_of(&context);

    let mut tasks = JoinSet::new();
    tasks.spawn(events::send(context.clone()));
    tasks.spawn(triggers::route(context.clone(), changes, notices));
    tasks.spawn(scheduler::run(context.clone()));
    tasks.spawn(queue::serve(context.clone(), "cluster", |queues| &queues.clusters, cluster::reconcile));
    tasks.spawn(queue::serve(context.clone(), "credentials", |queues| &queues.credentials, credentials::reconcile));
    tasks.spawn(queue::serve(context.clone(), "drain", |queues| &queues.drains, drain::reconcile));
    tasks.spawn(queue::serve(context.clone(), "endpoint", |queues| &queues.probes, cluster::probe::reconcile));
    tasks.spawn(queue::serve(context.clone(), "host", |queues| &queues.hosts, host::reconcile));
    tasks.spawn(queue::serve(context.clone(), "image", |queues| &queues.images, image::reconcile));
    tasks.spawn(queue::serve(
        context.clone(),
        "instance_type",
        |queues| &queues.instance_types,
        instance_type::reconcile,
    ));
    tasks.spawn(queue::serve(context.clone(), "machine", |queues| &queues.machines, machine::reconcile));
    tasks.spawn(queue::serve(context.clone(), "nodes", |queues| &queues.nodes, nodes::reconcile));
    tasks.spawn(queue::serve(context.clone(), "quota", |queues| &queues.quotas, quota::reconcile));
    tasks.spawn(queue::serve(context.clone(), "template", |queues| &queues.templates, template::reconcile));
    tasks.spawn(queue::serve(context.clone(), "tombstone", |queues| &queues.tombstones, tombstone::reconcile));
    anyhow::anyhow!("a controller stopped: {:?}", tasks.join_next().await)
}
