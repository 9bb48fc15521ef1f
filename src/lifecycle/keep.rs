//! A machine that has its provider ID. Its bootstrap data is spent, so nothing in here creates.

use super::{Host, Observed, Plan, Step, Task, boot, drift, maintenance, ownership};
use crate::api::{Finding, HostMode, Reason};
use crate::model::{Domain, Power};

const REPLACE: &str = "delete the Machine to have it replaced";

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    if seen.mode.mode == HostMode::Maintenance {
        maintenance::hold_off_remediation(seen).unwrap_or_else(|| find(seen))
    } else {
        maintenance::allow_remediation(find(seen), seen)
    }
}

fn find(seen: &Observed<'_>) -> Plan {
    let spec = &seen.machine.spec;
    let is_consistent = seen.machine.vm().map(|vm| vm.provider_id()) == spec.provider_id;
    let Some(binding) = spec.binding.as_ref().filter(|_| is_consistent) else {
        return Plan::not_ready(
            Reason::InvalidConfiguration,
            format!("spec.providerID does not match spec.binding.uuid; {REPLACE}"),
        );
    };
    match seen.host(binding) {
        Host::Connecting => Plan::default(),
        Host::Unreachable { .. } if seen.mode.is_lost => {
            Plan::not_ready(Reason::HostUnreachable, format!("LibvirtHost {} is Lost; {REPLACE}", binding.host))
        }
        Host::Unreachable { cause, .. } => Plan::not_ready(Reason::HostUnreachable, cause),
        Host::Up { domain: None, .. } => Plan::not_ready(
            Reason::DomainMissing,
            format!("the domain is gone from its host, and is never rebuilt; {REPLACE}"),
        ),
        Host::Up { domain: Some((domain, standing)), .. } => {
            ownership(standing, seen).unwrap_or_else(|| tend(seen, domain))
        }
    }
}

/// Autostart is set last, so without it the first start may have been cut short.
pub(super) fn is_launching(seen: &Observed<'_>, domain: &Domain) -> bool {
    domain.state.persistent && !domain.state.autostart && !domain.is_parked() && !seen.machine.is_provisioned()
}

fn tend(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let progress = seen.progress;
    if !domain.state.persistent {
        return Plan::not_ready(
            Reason::DomainMissing,
            format!("the domain was undefined, and vanishes when it stops; {REPLACE}"),
        );
    }
    if seen.mode.mode == HostMode::Maintenance {
        return maintenance::park(seen, domain);
    }
    if domain.is_parked() {
        return maintenance::unpark(seen, domain);
    }
    if is_launching(seen, domain) {
        return Plan::report(progress.provisioning(Task::Start)).and_run(Task::Start, None, seen);
    }
    if domain.state.power != Power::Running {
        return drift::stopped(seen, domain);
    }

    let mut warnings = drift::differences(seen, domain);
    warnings.extend([Task::Mend, Task::Scrub].into_iter().filter_map(|task| progress.failure(task)));
    let mut plan = Plan::report(Finding::ready(warnings.join("; ")));
    if seen.claims.any_unowned {
        plan.step = Some(Step::OwnClaims);
    }
    plan = drift::mend(plan, seen, domain);
    if seen.family.has_node() && domain.owner.as_ref().is_some_and(|owner| !owner.scrubbed) {
        plan = plan.and_run(Task::Scrub, None, seen);
    }
    plan = boot::watch(plan, seen);
    let uses_dhcp = seen.claims.addresses.is_empty() || seen.claims.addresses.iter().any(Vec::is_empty);
    if uses_dhcp && !boot::is_dead(seen) {
        plan = plan.and_run(Task::FindAddresses, progress.next_address_look, seen);
    }
    plan
}
