//! A machine that has its provider ID. Its bootstrap data is spent, so nothing in here creates.

use super::{Host, Observed, Plan, Step, Task, ownership};
use crate::api::{DriftPolicy, Finding, Reason};
use crate::model::{Domain, Power};

const REPLACE: &str = "delete the Machine to have it replaced";

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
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
    domain.state.persistent && !domain.state.autostart && !seen.machine.is_provisioned()
}

fn tend(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let (state, progress) = (domain.state, seen.progress);
    let repairs = seen.machine.spec.drift_policy.unwrap_or_default() == DriftPolicy::Repair;
    if !state.persistent {
        return Plan::not_ready(
            Reason::DomainMissing,
            format!("the domain was undefined, and vanishes when it stops; {REPLACE}"),
        );
    }
    if is_launching(seen, domain) {
        return Plan::report(progress.provisioning(Task::Start)).and_run(Task::Start, None, seen);
    }
    if state.power != Power::Running {
        let condition = if state.power == Power::Paused { "paused" } else { "shut off" };
        let cause = domain.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let remedy = match (repairs, progress.failure(Task::Start)) {
            (false, _) => "driftPolicy is Report, so start it by hand".to_owned(),
            (true, None) => "it will be started again".to_owned(),
            (true, Some(failure)) => failure,
        };
        let plan = Plan::not_ready(Reason::DomainNotRunning, format!("the domain is {condition}{cause}; {remedy}"));
        return if repairs { plan.and_run(Task::Start, progress.repair_at(), seen) } else { plan };
    }

    let warnings = [
        (!state.autostart && !repairs)
            .then(|| "autostart is off, so the domain will not survive a reboot of its host".to_owned()),
        progress.failure(Task::Scrub),
    ];
    let mut plan = Plan::report(Finding::ready(warnings.into_iter().flatten().collect::<Vec<_>>().join("; ")));
    if seen.claims.any_unowned {
        plan.step = Some(Step::OwnClaims);
    }
    if !state.autostart && repairs {
        plan = plan.and_run(Task::Start, None, seen);
    }
    let has_joined = seen.family.owner.as_ref().is_some_and(|owner| owner.status.node_ref.is_some());
    if has_joined && domain.owner.as_ref().is_some_and(|owner| !owner.scrubbed) {
        plan = plan.and_run(Task::Scrub, None, seen);
    }
    if seen.claims.addresses.is_empty() || seen.claims.addresses.iter().any(Vec::is_empty) {
        plan = plan.and_run(Task::FindAddresses, progress.next_address_look, seen);
    }
    plan
}
