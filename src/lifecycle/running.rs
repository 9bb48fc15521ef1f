//! A machine that has its provider ID. Its bootstrap data is spent, so nothing in here creates.

use super::phase::Provisioned;
use super::{Observed, Plan, Step, Task, boot, drift, maintenance, ownership, whereabouts};
use crate::api::{Finding, HostMode, Reason};
use crate::model::Domain;

const REPLACE: &str = "delete the Machine to have it replaced";

pub(super) fn plan(seen: &Observed<'_>, phase: Provisioned<'_>) -> Plan {
    if seen.mode.mode == HostMode::Maintenance {
        maintenance::hold_off_remediation(seen).unwrap_or_else(|| plan_phase(seen, phase))
    } else {
        maintenance::allow_remediation(plan_phase(seen, phase), seen)
    }
}

fn plan_phase(seen: &Observed<'_>, phase: Provisioned<'_>) -> Plan {
    match phase {
        Provisioned::Inconsistent => Plan::not_ready(
            Reason::InvalidConfiguration,
            format!("spec.providerID does not match spec.binding.uuid; {REPLACE}"),
        ),
        Provisioned::Connecting => Plan::default(),
        Provisioned::Away(away) => whereabouts::plan(seen, away),
        Provisioned::HostUnreachable { binding, .. } if seen.mode.is_lost => {
            Plan::not_ready(Reason::HostUnreachable, format!("LibvirtHost {} is Lost; {REPLACE}", binding.host))
        }
        Provisioned::HostUnreachable { cause, .. } => Plan::not_ready(Reason::HostUnreachable, cause),
        Provisioned::Missing => Plan::not_ready(
            Reason::DomainMissing,
            format!("the domain is gone from its host, and is never rebuilt; {REPLACE}"),
        ),
        Provisioned::Unreadable(cause) => {
            Plan::not_ready(Reason::DomainConflict, format!("the domain cannot be read, so it is left alone: {cause}"))
        }
        Provisioned::Unadopted(standing) => ownership(standing, seen).unwrap_or_default(),
        Provisioned::Undefined => Plan::not_ready(
            Reason::DomainMissing,
            format!("the domain was undefined, and vanishes when it stops; {REPLACE}"),
        ),
        Provisioned::Parking(domain) => maintenance::park(seen, domain),
        Provisioned::Unparking(domain) => maintenance::unpark(seen, domain),
        Provisioned::Launching => {
            Plan::report(seen.progress.provisioning(Task::Start)).and_run(Task::Start, None, seen)
        }
        Provisioned::Stopped(domain) => drift::stopped(seen, domain),
        Provisioned::Running(domain) => plan_running(seen, domain),
    }
}

fn plan_running(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let mut plan = Plan::report(readiness(seen, domain));
    plan.step = whereabouts::step_to_record(seen);
    if seen.claims.any_unowned {
        plan.step.get_or_insert(Step::OwnClaims);
    }
    plan = drift::mend(plan, seen, domain);
    if seen.family.has_node() && domain.owner.as_ref().is_some_and(|owner| !owner.scrubbed) {
        plan = plan.and_run(Task::Scrub, None, seen);
    }
    if domain.console_log.is_some() {
        plan = boot::watch(plan, seen);
    }
    let uses_dhcp = seen.claims.addresses.is_empty() || seen.claims.addresses.iter().any(Vec::is_empty);
    if uses_dhcp && !boot::is_dead(seen) {
        plan = plan.and_run(Task::FindAddresses, seen.progress.addresses.next_look, seen);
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
    warnings.extend([Task::Repair, Task::Scrub].into_iter().filter_map(|task| seen.progress.failure(task)));
    Finding::ready(warnings.join("; "))
}
