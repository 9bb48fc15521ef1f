//! A machine whose guest runs. It is Ready, and its chores are done one at a time, the most urgent first.

use crate::api::{Finding, Reason};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::task::Task;
use crate::lifecycle::{boot, drift, whereabouts};
use crate::model::Domain;

pub(super) fn plan(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let progress = seen.progress;
    let mut plan = Plan::wait_for(Awaited::Domain).report(readiness(seen, domain));
    if let Some(step) = whereabouts::step_to_record(seen) {
        plan = plan.or(Plan::take(step));
    }
    if seen.claims.any_unowned {
        plan = plan.or(Plan::take(Step::OwnClaims));
    }
    if drift::is_repaired(seen) && drift::has_wrong_definition(seen, domain) {
        plan = plan.or(Plan::run_at(Task::Repair, progress.repairs.next_repair(seen.now), seen));
    }
    if seen.owners.has_node() && domain.owner.as_ref().is_some_and(|owner| !owner.scrubbed) {
        plan = plan.or(Plan::run(Task::Scrub, seen));
    }
    if domain.console_log.is_some() && boot::is_watched(seen) {
        plan = plan.or(Plan::run_at(Task::WatchBoot, progress.boot.next_look(), seen));
    }
    let uses_dhcp = seen.claims.addresses.is_empty() || seen.claims.addresses.iter().any(Vec::is_empty);
    if uses_dhcp && !boot::is_dead(seen) {
        plan = plan.or(Plan::run_at(Task::FindAddresses, progress.addresses.next_look(), seen));
    }
    plan
}

fn readiness(seen: &Observed<'_>, domain: &Domain) -> Finding {
    if let Some(network) = domain.unplugged_from.first() {
        let message = format!(
            "the guest is unplugged, because libvirt's network {network} was stopped under it; with that network active, restart libvirt's daemon or stop the VM"
        );
        return Finding::not_ready(Reason::NetworkUnavailable, message);
    }
    let mut warnings = drift::differences(seen, domain);
    match &domain.unreadable {
        Some(unreadable) => warnings.push(format!("the domain cannot be read: {}", unreadable.cause)),
        None if domain.console_log.is_none() => warnings.push(boot::NO_LOG.to_owned()),
        None => {}
    }
    warnings.extend(seen.progress.failures.describe(Task::Repair));
    warnings.extend(seen.progress.failures.describe(Task::Scrub));
    Finding::ready(warnings.join("; "))
}
