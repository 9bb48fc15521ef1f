//! Checks the LibvirtMigrations that cannot go on, and the machines that could not be moved.

use std::collections::BTreeMap;

use super::problem::Problem;
use super::scope::Scope;
use crate::api::{Conditioned, LibvirtMigration, MigrationStage, Object};
use crate::cli::mobility::{self, ZoneMobility};
use crate::cli::trial::Trial;
use crate::placement::is_connected;

const MOST_NAMED: usize = 10;

pub(super) async fn check(scope: &Scope<'_>) -> Vec<Problem> {
    // An account that was set up before there were migrations may not list them.
    let migrations = scope.management.list::<LibvirtMigration>().await.unwrap_or_default();
    let mut problems: Vec<_> = migrations.iter().filter_map(|migration| held_up(scope, migration)).collect();
    for zone in mobility::of_zones(scope.snapshot, &Trial::new(scope.snapshot), scope.machines()) {
        problems.extend(immovable(&zone));
    }
    problems
}

fn held_up(scope: &Scope<'_>, migration: &LibvirtMigration) -> Option<Problem> {
    let key = migration.spec.machine();
    scope.machines().find(|machine| machine.key() == key)?;
    let subject = format!("LibvirtMigration {} of {key}", migration.key());
    let ready = migration.ready()?;
    let record = migration.record();
    if record.stage == MigrationStage::Pending {
        let fix = format!("mend what it names, or: kubectl delete libvirtmigration {}", migration.key());
        return Some(Problem::of(subject, ready, fix).warning());
    }
    let route = record.open_route()?;
    let is_silent = |name: &&String| scope.snapshot.host(name).is_some_and(|host| !is_connected(host));
    let host = [&route.to.host, &route.from.host].into_iter().find(is_silent)?;
    let fix = format!("bring {host} back; if it is off for good: capi-libvirt host lost {host}");
    Some(Problem::of(subject, ready, fix).warning_if(record.stage.is_decided()))
}

fn immovable(zone: &ZoneMobility) -> Vec<Problem> {
    let mut by_cause: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (machine, cause) in &zone.immovable {
        by_cause.entry(cause).or_default().push(machine);
    }
    let mut fix = "before its host is patched: capi-libvirt migrate MACHINE --cold".to_owned();
    if let Some(model) = &zone.shared_cpu_model {
        fix += &format!("\nMachines move between all hosts of the zone once those have spec.cpuModel: {model}");
    }
    let problem = |(cause, machines): (&str, Vec<&str>)| {
        let mut subject = machines[..machines.len().min(MOST_NAMED)].join(", ");
        if machines.len() > MOST_NAMED {
            subject += &format!(" and {} more", machines.len() - MOST_NAMED);
        }
        Problem::fault(subject, "CannotMoveLive", cause, &fix).warning()
    };
    by_cause.into_iter().map(problem).collect()
}
