//! What the controllers count. No label has a value that a tenant chooses.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::{MigrationMethod, MigrationRecord};
use crate::hypervisor::Recorder;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Durations = Family<Labels<1>, Histogram, fn() -> Histogram>;

/// The counters and histograms of the controllers and of their calls to hosts.
#[derive(Clone)]
pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    reconcile_durations: Durations,
    calls: Family<Labels<2>, Counter>,
    call_durations: Durations,
    provision_durations: Histogram,
    finished_migrations: Family<Labels<2>, Counter>,
    downtimes: Histogram,
    state: LeadersCollector,
}

/// A collector that is registered at start-up, and has something to say only once this replica leads.
#[derive(Clone, Debug, Default)]
struct LeadersCollector(Arc<OnceLock<Box<dyn Collector>>>);

impl Collector for LeadersCollector {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        match self.0.get() {
            Some(collector) => collector.encode(encoder),
            None => Ok(()),
        }
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let durations = || Durations::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
        let metrics = Self {
            reconciles: Family::default(),
            reconcile_durations: durations(),
            calls: Family::default(),
            call_durations: durations(),
            provision_durations: Histogram::new(exponential_buckets(0.25, 2.0, 15)),
            finished_migrations: Family::default(),
            downtimes: Histogram::new(exponential_buckets(0.025, 2.0, 10)),
            state: LeadersCollector::default(),
        };
        registry.register("reconciles", "Passes over an object, by controller and result", metrics.reconciles.clone());
        registry.register("reconcile_duration_seconds", "How long a pass takes", metrics.reconcile_durations.clone());
        registry.register("libvirt_calls", "Operations on hosts, by call and result", metrics.calls.clone());
        registry.register(
            "libvirt_call_duration_seconds",
            "How long an operation on a host takes",
            metrics.call_durations.clone(),
        );
        registry.register(
            "machine_provision_duration_seconds",
            "From a machine's bootstrap data to its running domain, waits included",
            metrics.provision_durations.clone(),
        );
        registry.register(
            "migrations_finished",
            "Migrations that have ended, by method and phase",
            metrics.finished_migrations.clone(),
        );
        registry.register(
            "migration_downtime_seconds",
            "For how long a live migration paused its guest",
            metrics.downtimes.clone(),
        );
        registry.register_collector(Box::new(metrics.state.clone()));
        metrics
    }

    pub(super) fn collect_state_with(&self, collector: impl Collector) {
        self.state.0.get_or_init(|| Box::new(collector));
    }

    pub(super) fn count_reconcile(&self, controller: &'static str, took: Duration, is_fault: bool) {
        let result = if is_fault { "error" } else { "ok" };
        self.reconciles.get_or_create(&[("controller", controller), ("result", result)]).inc();
        self.reconcile_durations.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
    }

    pub(super) fn count_provisioned(&self, took: Duration) {
        self.provision_durations.observe(took.as_secs_f64());
    }

    pub(super) fn count_migration(&self, method: MigrationMethod, record: &MigrationRecord) {
        let method = if method == MigrationMethod::Cold { "Cold" } else { "Live" };
        self.finished_migrations.get_or_create(&[("method", method), ("phase", record.phase().as_str())]).inc();
        if let Some(milliseconds) = record.downtime_ms {
            self.downtimes.observe(Duration::from_millis(milliseconds).as_secs_f64());
        }
    }

    pub(super) fn call_recorder(&self) -> Recorder {
        let calls = self.calls.clone();
        let durations = self.call_durations.clone();
        Arc::new(move |call, took, result| {
            calls.get_or_create(&[("call", call), ("result", result)]).inc();
            durations.get_or_create(&[("call", call)]).observe(took.as_secs_f64());
        })
    }
}
