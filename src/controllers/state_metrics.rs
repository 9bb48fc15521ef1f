//! The state of hosts and machines, counted when it is scraped, so that no series outlives its subject.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::machine::MachineMemory;
use super::migration::MigrationMemory;
use super::scheduler::SchedulerHandle;
use super::services::Services;
use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{BOOTSTRAPPED, Conditioned, MigrationPhase, Object, READY, Reason};
use crate::placement::{Tally, lowest_limit};

const GAUGES: [(&str, &str); 15] = [
    ("host_up", "1 while the manager is connected to the host"),
    ("host_allocatable", "What the host offers: vCPUs, bytes or devices"),
    ("host_allocated", "What is taken of that"),
    ("host_orphans", "VMs on the host that no machine claims"),
    ("pool_capacity_bytes", "The size of a pool's file system"),
    ("pool_available_bytes", "Its free space"),
    ("namespace_allocated", "What a namespace's placed machines take: machines, vCPUs, bytes or devices"),
    ("namespace_quota", "The lowest limit that its LibvirtQuotas set on that"),
    ("machines", "Machines, by the reason of their Ready condition"),
    ("machines_waiting", "Machines that cannot be placed, by reason"),
    ("machines_first_boot", "Machines, by the reason of their Bootstrapped condition"),
    ("oldest_provisioning_seconds", "The age of the oldest machine that is placed and not provisioned"),
    ("oldest_deletion_seconds", "The age of the oldest deletion of a machine"),
    ("migrations", "LibvirtMigrations, by phase"),
    ("longest_migration_stall_seconds", "The longest time for which an unfinished migration has got no further"),
];
const WAITS: [Reason; 3] = [Reason::InstanceTypeUnavailable, Reason::NoEligibleHost, Reason::QuotaExceeded];

type Labels = Vec<(&'static str, String)>;

/// The values of one scrape, by gauge and by labels.
#[derive(Default)]
struct Gauges(BTreeMap<&'static str, BTreeMap<Labels, u64>>);

impl Gauges {
    fn at(&mut self, name: &'static str, labels: &[(&'static str, &str)]) -> &mut u64 {
        let labels = labels.iter().map(|(label, value)| (*label, (*value).to_owned())).collect();
        self.0.entry(name).or_default().entry(labels).or_default()
    }

    fn count(&mut self, name: &'static str, reason: Reason) {
        *self.at(name, &[("reason", reason.as_str())]) += 1;
    }
}

/// Reads the gauges off the cache, the scheduler and the hosts' snapshots.
pub(super) struct StateCollector {
    pub services: Arc<Services>,
    pub scheduler: Arc<SchedulerHandle>,
    pub machines: Arc<MachineMemory>,
    pub migrations: Arc<MigrationMemory>,
}

impl StateCollector {
    fn measure_host(&self, gauges: &mut Gauges, host: &LibvirtHost) {
        let name = host.name_any();
        let link = self.services.hosts.link(&name);
        let host_label = ("host", name.as_str());
        let zone_label = ("zone", host.spec.zone());
        let mode = format!("{:?}", host.spec.mode());
        *gauges.at("host_up", &[host_label, zone_label, ("mode", &mode)]) = link.inventory().is_some().into();
        let (Some(inventory), Some(status)) = (link.inventory(), &host.status) else { return };
        *gauges.at("host_orphans", &[host_label, zone_label]) = status.orphans.len() as u64;
        for amount in self.scheduler.host(&name).map(|view| view.amounts()).unwrap_or_default() {
            let resource = amount.resource.to_string();
            let labels = [host_label, zone_label, ("resource", &resource)];
            *gauges.at("host_allocatable", &labels) = amount.allocatable;
            *gauges.at("host_allocated", &labels) = amount.allocated;
        }
        for pool in host.spec.pools() {
            if let Some(facts) = inventory.pool(&pool.pool).filter(|facts| facts.active) {
                let labels = [host_label, zone_label, ("pool", &pool.name)];
                *gauges.at("pool_capacity_bytes", &labels) = facts.capacity.0;
                *gauges.at("pool_available_bytes", &labels) = facts.available.0;
            }
        }
    }

    fn measure_machines(&self, gauges: &mut Gauges) {
        let mut machines = self.services.cache.machines.all();
        machines.retain(|machine| self.services.passes_filter(&**machine));
        for reason in WAITS {
            *gauges.at("machines_waiting", &[("reason", reason.as_str())]) = 0;
        }
        for machine in &machines {
            // Whoever may write a status could write any reason.
            let reason_of = |kind| machine.condition(kind).and_then(|condition| Reason::named(&condition.reason));
            if let Some(reason) = reason_of(READY) {
                gauges.count("machines", reason);
                if WAITS.contains(&reason) {
                    gauges.count("machines_waiting", reason);
                }
            }
            if let Some(reason) = reason_of(BOOTSTRAPPED) {
                gauges.count("machines_first_boot", reason);
            }
        }
        let provisioning = machines.iter().filter_map(|machine| self.seconds_in_provisioning(machine));
        *gauges.at("oldest_provisioning_seconds", &[]) = provisioning.max().unwrap_or(0);
        let deletions = machines.iter().filter_map(|machine| seconds_in_deletion(machine));
        *gauges.at("oldest_deletion_seconds", &[]) = deletions.max().unwrap_or(0);
    }

    fn measure_namespaces(&self, gauges: &mut Gauges) {
        let cache = &self.services.cache;
        let mut tallies: BTreeMap<String, Tally> = BTreeMap::new();
        for machine in cache.machines.all().iter().filter(|machine| self.services.passes_filter(&***machine)) {
            if let Some(resolved) = machine.resolved() {
                *tallies.entry(machine.key().namespace).or_default() += &Tally::of_binding(resolved);
            }
        }
        // Prometheus gives the label `namespace` to the manager's own.
        for (namespace, tally) in &tallies {
            for resource in tally.resources() {
                *gauges.at("namespace_allocated", &[("tenant", namespace), ("resource", resource)]) =
                    tally.get(resource);
            }
        }
        for (namespace, quotas) in &self.services.catalog().quotas {
            for resource in Tally::BASIC_RESOURCES {
                if let Some(limit) = lowest_limit(quotas, resource) {
                    *gauges.at("namespace_quota", &[("tenant", namespace), ("resource", resource)]) = limit;
                }
            }
        }
    }

    fn measure_migrations(&self, gauges: &mut Gauges) {
        for phase in MigrationPhase::ALL {
            *gauges.at("migrations", &[("phase", phase.as_str())]) = 0;
        }
        let mut longest_stall = 0;
        for migration in self.services.cache.migrations.all() {
            // One that this manager has never looked at is another's.
            let Some(advanced_at) = self.migrations.advanced_at(&migration.name_any()) else { continue };
            let record = migration.record();
            *gauges.at("migrations", &[("phase", record.phase().as_str())]) += 1;
            // One that waits for its turn is not stuck.
            if record.open_route().is_some() {
                longest_stall = longest_stall.max(self.services.now().saturating_duration_since(advanced_at).as_secs());
            }
        }
        *gauges.at("longest_migration_stall_seconds", &[]) = longest_stall;
    }

    fn seconds_in_provisioning(&self, machine: &LibvirtMachine) -> Option<u64> {
        if machine.is_deleting() || machine.is_provisioned() || machine.resolved().is_none() {
            return None;
        }
        let placed_at = self.machines.placed_at(&machine.key())?;
        Some(self.services.now().saturating_duration_since(placed_at).as_secs())
    }
}

fn seconds_in_deletion(machine: &LibvirtMachine) -> Option<u64> {
    let since = machine.metadata.deletion_timestamp.as_ref()?;
    u64::try_from(Timestamp::now().as_second() - since.0.as_second()).ok()
}

impl Collector for StateCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut gauges = Gauges::default();
        for host in self.services.cache.hosts.all() {
            self.measure_host(&mut gauges, &host);
        }
        self.measure_machines(&mut gauges);
        if self.services.settings.tenant_metrics {
            self.measure_namespaces(&mut gauges);
        }
        self.measure_migrations(&mut gauges);
        for (name, help) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in gauges.0.remove(name).unwrap_or_default() {
                if labels.is_empty() {
                    family.encode_gauge(&value)?;
                } else {
                    family.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for StateCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StateCollector")
    }
}
