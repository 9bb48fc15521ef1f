//! The state of hosts and machines. It is counted when it is scraped, so that no series outlives its subject.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::{BOOTSTRAPPED, Conditioned, LibvirtHost, LibvirtMachine, Object, READY, Reason};
use crate::controllers::Context;
use crate::model::Inventory;
use crate::placement::Amount;

/// The name and the help text of each gauge.
const GAUGES: [(&str, &str); 11] = [
    ("host_up", "1 while the manager is connected to the host"),
    ("host_allocatable", "What the host offers: vCPUs, bytes or devices"),
    ("host_allocated", "What is taken of that"),
    ("host_orphans", "VMs on the host that no machine claims"),
    ("pool_capacity_bytes", "The size of a pool's file system"),
    ("pool_available_bytes", "Its free space"),
    ("machines", "Machines, by the reason of their Ready condition"),
    ("machines_waiting", "Machines that cannot be placed, by reason"),
    ("machines_first_boot", "Machines, by the reason of their Bootstrapped condition"),
    ("oldest_provisioning_seconds", "The age of the oldest machine that is placed and not provisioned"),
    ("oldest_deletion_seconds", "The age of the oldest deletion of a machine"),
];
const WAITS_FOR_ROOM: [Reason; 3] = [Reason::InstanceTypeUnavailable, Reason::NoEligibleHost, Reason::QuotaExceeded];

/// Reports the gauges at each scrape. It reports none until this replica leads, and so has a context.
pub struct StateCollector(pub Arc<OnceLock<Arc<Context>>>);

impl fmt::Debug for StateCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StateCollector")
    }
}

impl Collector for StateCollector {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(context) = self.0.get() else { return Ok(()) };
        let mut gauges = Gauges::new();
        for host in context.cache.hosts.all() {
            let name = host.key().name;
            let amounts = context.scheduler.host(&name).map(|view| view.amounts()).unwrap_or_default();
            gauges.add_host(&host, context.fleet.link(&name).inventory(), &amounts);
        }
        for machine in context.cache.machines.all() {
            if context.passes_filter(&*machine) {
                let placed_at = || context.progress.lock().get(&machine.key())?.placed_at;
                gauges.add_machine(&machine, placed_at);
            }
        }
        gauges.encode(encoder)
    }
}

type Labels = Vec<(&'static str, String)>;

/// The value of each series, by the gauge's name and the series' labels.
struct Gauges(BTreeMap<&'static str, BTreeMap<Labels, u64>>);

impl Gauges {
    /// Starts with the series that alerts compare, which must be there even when they are zero.
    fn new() -> Self {
        let mut gauges = Self(BTreeMap::new());
        for reason in WAITS_FOR_ROOM {
            *gauges.series("machines_waiting", &[("reason", reason.as_str())]) = 0;
        }
        *gauges.series("oldest_provisioning_seconds", &[]) = 0;
        *gauges.series("oldest_deletion_seconds", &[]) = 0;
        gauges
    }

    fn series(&mut self, gauge: &'static str, labels: &[(&'static str, &str)]) -> &mut u64 {
        let labels = labels.iter().map(|(label, value)| (*label, (*value).to_owned())).collect();
        self.0.entry(gauge).or_default().entry(labels).or_default()
    }

    fn add_host(&mut self, host: &LibvirtHost, inventory: Option<&Inventory>, amounts: &[Amount]) {
        let name = host.key().name;
        let host_label = ("host", name.as_str());
        let zone_label = ("zone", host.spec.zone());
        let mode = format!("{:?}", host.spec.mode());
        *self.series("host_up", &[host_label, zone_label, ("mode", &mode)]) = u64::from(inventory.is_some());

        let Some(inventory) = inventory else { return };
        let Some(status) = &host.status else { return };
        *self.series("host_orphans", &[host_label, zone_label]) = status.orphans.len() as u64;
        for amount in amounts {
            let resource = amount.resource.to_string();
            let labels = [host_label, zone_label, ("resource", &resource)];
            *self.series("host_allocatable", &labels) = amount.allocatable;
            *self.series("host_allocated", &labels) = amount.allocated;
        }
        for pool in host.spec.pools() {
            if let Some(facts) = inventory.pool(&pool.pool)
                && facts.active
            {
                let labels = [host_label, zone_label, ("pool", &pool.name)];
                *self.series("pool_capacity_bytes", &labels) = facts.capacity.0;
                *self.series("pool_available_bytes", &labels) = facts.available.0;
            }
        }
    }

    /// `placed_at` takes a lock, so it is asked only about a machine that is being provisioned.
    fn add_machine(&mut self, machine: &LibvirtMachine, placed_at: impl FnOnce() -> Option<Instant>) {
        if let Some(reason) = known_reason(machine, READY) {
            let labels = [("reason", reason.as_str())];
            *self.series("machines", &labels) += 1;
            if WAITS_FOR_ROOM.contains(&reason) {
                *self.series("machines_waiting", &labels) += 1;
            }
        }
        if let Some(reason) = known_reason(machine, BOOTSTRAPPED) {
            *self.series("machines_first_boot", &[("reason", reason.as_str())]) += 1;
        }
        if let Some(since) = &machine.metadata.deletion_timestamp {
            let age = Timestamp::now().as_second() - since.0.as_second();
            self.raise("oldest_deletion_seconds", u64::try_from(age).unwrap_or(0));
        } else if machine.resolved().is_some()
            && !machine.is_provisioned()
            && let Some(since) = placed_at()
        {
            self.raise("oldest_provisioning_seconds", since.elapsed().as_secs());
        }
    }

    fn raise(&mut self, gauge: &'static str, at_least: u64) {
        let value = self.series(gauge, &[]);
        *value = at_least.max(*value);
    }

    fn encode(mut self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in self.0.remove(name).unwrap_or_default() {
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

/// Whoever may write a status could write any reason, so only ours become labels.
fn known_reason(machine: &LibvirtMachine, condition: &str) -> Option<Reason> {
    Reason::named(&machine.condition(condition)?.reason)
}
