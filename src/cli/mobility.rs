//! Which machines could not be moved live, and which CPU model would let a zone's machines move between all its hosts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::snapshot::Snapshot;
use super::trial::Trial;
use crate::api::latest::{HostCpuStatus, LibvirtHost, LibvirtMachine};
use crate::api::{MigrationMethod, Object};
use crate::placement::immovable;

/// The beginnings of the models' names, from the oldest to the newest. No Intel CPU can give one of AMD's.
const GENERATIONS: [&str; 18] = [
    "Nehalem",
    "Westmere",
    "SandyBridge",
    "IvyBridge",
    "Haswell",
    "Broadwell",
    "Skylake-Client",
    "Skylake-Server",
    "Cascadelake",
    "Cooperlake",
    "Icelake",
    "SapphireRapids",
    "GraniteRapids",
    "EPYC",
    "EPYC-Rome",
    "EPYC-Milan",
    "EPYC-Genoa",
    "EPYC-Turin",
];

/// A zone that has several hosts.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ZoneMobility {
    pub zone: String,
    /// The newest CPU model that all of its hosts can give.
    pub shared_cpu_model: Option<String>,
    /// The machines that could move live to no other host, by their `namespace/name`, each with the cause.
    pub immovable: BTreeMap<String, String>,
}

pub(super) fn of_zones<'a>(
    snapshot: &Snapshot,
    trial: &Trial<'_>,
    machines: impl Iterator<Item = &'a LibvirtMachine>,
) -> Vec<ZoneMobility> {
    let mut hosts: BTreeMap<&str, Vec<&LibvirtHost>> = BTreeMap::new();
    for host in snapshot.hosts.values() {
        hosts.entry(host.spec.zone()).or_default().push(host);
    }
    hosts.retain(|_, hosts| hosts.len() > 1);
    let mut zones = BTreeMap::new();
    for (zone, hosts) in &hosts {
        let cpus: Vec<_> = hosts.iter().filter_map(|host| host.status.as_ref()?.cpu.as_ref()).collect();
        let shared_cpu_model = newest_shared_model(&cpus);
        zones.insert(*zone, ZoneMobility { zone: (*zone).to_owned(), shared_cpu_model, immovable: BTreeMap::new() });
    }
    for machine in machines.filter(|machine| machine.spec.provider_id.is_some() && !machine.is_deleting()) {
        let Some(zone) = machine.resolved().map(|resolved| &*resolved.zone) else { continue };
        if let (Some(hosts), Some(mobility)) = (hosts.get(zone), zones.get_mut(zone))
            && let Some(cause) = obstacle(snapshot, trial, machine, hosts)
        {
            mobility.immovable.insert(machine.key().to_string(), cause);
        }
    }
    zones.into_values().collect()
}

fn obstacle(
    snapshot: &Snapshot,
    trial: &Trial<'_>,
    machine: &LibvirtMachine,
    hosts: &[&LibvirtHost],
) -> Option<String> {
    if let Some(cause) = immovable(&machine.spec, machine.resolved()?, MigrationMethod::Live) {
        return Some(cause);
    }
    // Nothing is known of the CPU of a host that does not answer.
    let is_known = trial.hosts().any(|view| Some(view.name()) == machine.host() && view.summary().is_some());
    if !is_known || hosts.iter().any(|host| trial.lasting_obstacle(machine, &host.key().name).is_none()) {
        return None;
    }
    Some(match snapshot.cpu_model_of(machine) {
        Some(model) => format!("no other host can give its CPU model {model}"),
        None => "it has its host's own CPU, and no other host has an equal one".to_owned(),
    })
}

fn newest_shared_model(cpus: &[&HostCpuStatus]) -> Option<String> {
    let mut shared: BTreeSet<_> = cpus.first()?.usable_models.iter().collect();
    for cpu in cpus {
        shared.retain(|model| cpu.usable_models.contains(model));
    }
    // A host's own model is the best that it has. Among variants, the longer name has the fixes for side channels.
    let rank = |model: &&String| {
        let is_a_hosts_own = cpus.iter().any(|cpu| cpu.model == **model);
        (is_a_hosts_own, GENERATIONS.iter().rposition(|name| model.starts_with(name)), model.len())
    };
    shared.into_iter().max_by_key(rank).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(hosts: &[(&str, &str)]) -> Option<String> {
        let cpu = |(model, usable): &(&str, &str)| HostCpuStatus {
            model: (*model).to_owned(),
            usable_models: usable.split(' ').map(str::to_owned).collect(),
            ..HostCpuStatus::default()
        };
        let cpus: Vec<_> = hosts.iter().map(cpu).collect();
        newest_shared_model(&cpus.iter().collect::<Vec<_>>())
    }

    #[test]
    fn the_newest_model_that_every_host_can_give_is_named() {
        let milan = ("EPYC-Milan", "qemu64 Westmere EPYC EPYC-IBPB EPYC-Rome EPYC-Milan");
        let rome = ("EPYC-Rome", "qemu64 Westmere EPYC EPYC-IBPB EPYC-Rome");
        let skylake = ("Skylake-Server-IBRS", "qemu64 Westmere Haswell-noTSX Haswell-noTSX-IBRS Broadwell-noTSX-IBRS");
        let haswell = ("Haswell", "qemu64 Westmere Haswell-noTSX Haswell-noTSX-IBRS");
        assert_eq!(shared(&[milan, rome]).unwrap(), "EPYC-Rome");
        assert_eq!(shared(&[skylake, haswell]).unwrap(), "Haswell-noTSX-IBRS");
        assert_eq!(shared(&[milan, skylake]).unwrap(), "Westmere");
        assert_eq!(shared(&[milan, ("Neoverse-N1", "")]), None);
    }
}
