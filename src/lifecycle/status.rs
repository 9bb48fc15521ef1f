//! A machine's status, derived in one place.

use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;

use super::observed::{Conflict, Observed};
use super::phase::is_launching;
use super::plan::Plan;
use super::{boot, drift};
use crate::api::latest::LibvirtMachineStatus;
use crate::api::{ARRIVED, MIGRATING, MigrationStage, latest};
use crate::api::{
    AddressKind, BOOTSTRAPPED, DELETION_BLOCKED, DRIFTED, Finding, Initialization, MachineAddress, PAUSED, READY,
    Reason,
};
use crate::model::{Domain, Ownership, VmId};

/// Gives the status that the machine should have. If the plan reports nothing, only `Paused` and `Migrating` can change.
pub fn status(seen: &Observed<'_>, plan: &Plan, now: Timestamp) -> LibvirtMachineStatus {
    let machine = seen.machine;
    let generation = machine.metadata.generation;
    let mut status = machine.status.clone().unwrap_or_default();
    let is_paused = seen.owners.have_paused(machine);
    // With nothing to report yet, a write would only be followed by another.
    if plan.ready.is_some() || is_paused || !status.conditions.is_empty() {
        Finding::paused(is_paused).record(&mut status.conditions, PAUSED, generation, now);
    }
    record_migration(&mut status, seen, now);
    let Some(ready) = &plan.ready else { return status };
    ready.record(&mut status.conditions, READY, generation, now);
    status.clash = match seen.conflict {
        Some(Conflict::Found { finding, clash }) if finding == ready => clash.clone(),
        _ => None,
    };
    if plan.is_deletion_blocked {
        let blocked = Finding::holding(Reason::Deleting, &ready.message);
        blocked.record(&mut status.conditions, DELETION_BLOCKED, generation, now);
    } else {
        status.conditions.retain(|condition| condition.type_ != DELETION_BLOCKED);
    }
    status.observed_generation = generation;
    status.failure_domain = machine.resolved().map(|resolved| resolved.zone.clone());
    if machine.spec.provider_id.is_some()
        && let Some(vm) = machine.vm()
    {
        describe_vm(&mut status, seen, &vm, now);
    }
    status
}

fn record_migration(status: &mut LibvirtMachineStatus, seen: &Observed<'_>, now: Timestamp) {
    let Some(migration) = &seen.migrations.holder else {
        return status.conditions.retain(|condition| condition.type_ != MIGRATING);
    };
    let reason = if migration.stage == MigrationStage::Arrived { ARRIVED } else { MIGRATING };
    let message = format!("LibvirtMigration {} moves it to LibvirtHost {}", migration.name, migration.target.host);
    latest::Finding::holding(reason, message).record(
        &mut status.conditions,
        MIGRATING,
        seen.machine.metadata.generation,
        now,
    );
}

fn describe_vm(status: &mut LibvirtMachineStatus, seen: &Observed<'_>, vm: &VmId, now: Timestamp) {
    let generation = seen.machine.metadata.generation;
    let own_domain = seen.domain().filter(|domain| seen.ownership_of(domain) == Some(Ownership::Ours));
    let launched_domain = own_domain.filter(|domain| !is_launching(seen, domain));
    if launched_domain.is_some() {
        status.initialization = Initialization::DONE;
    }
    if status.initialization == Initialization::DONE {
        status.addresses = addresses(seen, vm, own_domain, &status.addresses);
        if let Some(boot) = boot::finding(seen) {
            boot.record(&mut status.conditions, BOOTSTRAPPED, generation, now);
        }
    }

    let differences = match launched_domain {
        Some(domain) if is_in_service(seen, domain) => drift::differences(seen, domain),
        _ => Vec::new(),
    };
    if !differences.is_empty() {
        let drifted = Finding::holding(Reason::Drifted, differences.join("; "));
        drifted.record(&mut status.conditions, DRIFTED, generation, now);
    } else if seen.inventory().is_some() {
        status.conditions.retain(|condition| condition.type_ != DRIFTED);
    }
}

fn is_in_service(seen: &Observed<'_>, domain: &Domain) -> bool {
    seen.machine.migrated().is_none()
        && seen.migrations.holder.is_none()
        && domain.state.persistent
        && !domain.is_parked()
}

fn addresses(
    seen: &Observed<'_>,
    vm: &VmId,
    own_domain: Option<&Domain>,
    reported: &[MachineAddress],
) -> Vec<MachineAddress> {
    let mut addresses = Vec::new();
    match vm.given_hostname(own_domain.and_then(|domain| domain.owner.as_ref())) {
        Some(address) => addresses.push(MachineAddress { kind: AddressKind::Hostname, address }),
        None => addresses.extend(reported.iter().find(|each| each.kind == AddressKind::Hostname).cloned()),
    }
    for address in ip_addresses(seen, reported) {
        addresses.push(MachineAddress { kind: AddressKind::InternalIP, address });
    }
    addresses
}

/// Until the addresses of every interface are known, those that were reported before stand.
fn ip_addresses(seen: &Observed<'_>, reported: &[MachineAddress]) -> Vec<String> {
    let mut fresh = Vec::new();
    let mut are_all_known = true;
    for index in 0..seen.machine.spec.interfaces().len() {
        match addresses_of_interface(seen, index) {
            Some(addresses) => fresh.extend(addresses.iter().map(ToString::to_string)),
            None => are_all_known = false,
        }
    }
    let before: Vec<_> =
        reported.iter().filter(|each| each.kind == AddressKind::InternalIP).map(|each| each.address.clone()).collect();
    let has_news = fresh.iter().any(|address| !before.contains(address));
    if are_all_known || has_news { fresh } else { before }
}

/// They come from IPAM if the interface has a pool, and are otherwise those that were last seen.
fn addresses_of_interface<'a>(seen: &Observed<'a>, index: usize) -> Option<&'a Vec<IpAddr>> {
    match seen.claims.addresses.get(index) {
        Some(claimed) if !claimed.is_empty() => Some(claimed),
        _ => seen.progress.addresses.found()?.get(index).filter(|found| !found.is_empty()),
    }
}
