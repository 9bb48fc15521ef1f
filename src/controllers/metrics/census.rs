//! The state of hosts and machines, counted when it is scraped, so that no series outlives its subject.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use k8s_openapi::jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::{BOOTSTRAPPED, Conditioned, LibvirtHost, Object, Reason};
use crate::controllers::Context;
use crate::model::Quantity;

pub struct Census(pub Arc<OnceLock<Arc<Context>>>);

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Census")
    }
}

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
const WAITS: [Reason; 3] = [Reason::InstanceTypeUnavailable, Reason::NoEligibleHost, Reason::QuotaExceeded];

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Gauges(BTreeMap<&'static str, BTreeMap<Labels, u64>>);

impl Gauges {
    fn at(&mut self, name: &'static str, labels: &[(&'static str, &str)]) -> &mut u64 {
        self.0
            .entry(name)
            .or_default()
            .entry(labels.iter().map(|(label, value)| (*label, (*value).to_owned())).collect())
            .or_default()
    }

    fn count_host(&mut self, context: &Context, host: &LibvirtHost) {
        let (name, mode) = (host.key().name, format!("{:?}", host.spec.mode()));
        let (link, own) = (context.fleet.link(&name), [("host", &*name), ("zone", host.spec.zone())]);
        let with = |label: &'static str, value| [own[0], own[1], (label, value)];
        *self.at("host_up", &with("mode", &mode)) = link.inventory().is_some().into();
        let Some((inventory, status)) = link.inventory().zip(host.status.as_ref()) else { return };
        *self.at("host_orphans", &own) = status.orphans.len() as u64;
        for (gauge, amounts) in [("host_allocatable", &status.allocatable), ("host_allocated", &status.allocated)] {
            for (resource, amount) in amounts {
                *self.at(gauge, &with("resource", resource)) = amount.parse().map_or(0, Quantity::floor);
            }
        }
        for pool in host.spec.pools() {
            if let Some(facts) = inventory.pool(&pool.pool).filter(|facts| facts.active) {
                *self.at("pool_capacity_bytes", &with("pool", &pool.name)) = facts.capacity.0;
                *self.at("pool_available_bytes", &with("pool", &pool.name)) = facts.available.0;
            }
        }
    }

    fn count_machines(&mut self, context: &Context) {
        WAITS.iter().for_each(|reason| *self.at("machines_waiting", &[("reason", reason.as_str())]) = 0);
        let (now, mut provisioning, mut deletion) = (Timestamp::now(), 0, 0);
        let age = |since: Timestamp| u64::try_from(now.as_second() - since.as_second()).unwrap_or(0);
        let instant = std::time::Instant::now();
        for machine in context.cache.machines.all().iter().filter(|machine| context.passes_filter(&***machine)) {
            // Whoever may write a status could write any reason.
            let reason_of = |kind| machine.condition(kind).and_then(|condition| Reason::named(&condition.reason));
            if let Some(reason) = reason_of(crate::api::READY) {
                *self.at("machines", &[("reason", reason.as_str())]) += 1;
                if WAITS.contains(&reason) {
                    *self.at("machines_waiting", &[("reason", reason.as_str())]) += 1;
                }
            }
            reason_of(BOOTSTRAPPED)
                .iter()
                .for_each(|reason| *self.at("machines_first_boot", &[("reason", reason.as_str())]) += 1);
            if let Some(since) = &machine.metadata.deletion_timestamp {
                deletion = deletion.max(age(since.0));
            } else if machine.resolved().is_some() && !machine.is_provisioned() {
                let placed = context.progress.lock().get(&machine.key()).and_then(|progress| progress.placed_at);
                provisioning = provisioning.max(placed.map_or(0, |at| instant.saturating_duration_since(at).as_secs()));
            }
        }
        *self.at("oldest_provisioning_seconds", &[]) = provisioning;
        *self.at("oldest_deletion_seconds", &[]) = deletion;
    }
}

impl Collector for Census {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(context) = self.0.get() else { return Ok(()) };
        let mut gauges = Gauges::default();
        context.cache.hosts.all().iter().for_each(|host| gauges.count_host(context, host));
        gauges.count_machines(context);
        for (name, help) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in gauges.0.remove(name).unwrap_or_default() {
                if labels.is_empty() {
                    family.encode_gauge(&value)?
                } else {
                    family.encode_family(&labels)?.encode_gauge(&value)?
                }
            }
        }
        Ok(())
    }
}
