//! A machine whose host is in Maintenance: it is parked, with health checks held off, and started again afterwards.

use std::time::Duration;

use super::{Observed, Plan, Step, Task, boot, drift};
use crate::api::Reason;
use crate::model::{Domain, Power};

/// A guest that is still booting misses the first request.
const ASK_EVERY: Duration = Duration::from_secs(15);
/// How long a Node has to become Ready again, before health checks may judge it.
const TIME_TO_RETURN: Duration = Duration::from_secs(600);

/// Comes before anything is stopped, and needs no host.
pub(super) fn hold_off_remediation(seen: &Observed<'_>) -> Option<Plan> {
    let is_exposed = seen.family.owner.as_ref().is_some_and(|owner| owner.skips_remediation().is_none());
    is_exposed.then(|| Plan::step(Step::SkipRemediation(true)))
}

pub(super) fn park(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let report =
        |words: &str| Plan::not_ready(Reason::DomainNotRunning, format!("its host is in Maintenance; {words}"));
    let (state, progress) = (domain.state, seen.progress);
    if state.power == Power::Off && !state.autostart {
        return report("the domain is shut off until that ends");
    }
    let failure = progress.failure(Task::ShutDown).or_else(|| progress.failure(Task::PowerOff));
    let plan = report(failure.as_deref().unwrap_or("the guest is shutting down"));
    if let Some(since) = progress.jobs.waiting_for_qemu_since() {
        // A QEMU that hangs never answers, and cutting its power is what ends the call.
        let asked = progress.shutdown_asked.map_or(since, |(first, _)| first);
        let deadline = progress.in_maintenance_since.map_or(asked, |began| began.max(asked)) + seen.mode.shutdown_grace;
        return if state.power == Power::Off { plan } else { plan.and_run(Task::PowerOff, Some(deadline), seen) };
    }
    let Some((first, last)) = progress.shutdown_asked else { return plan.and_run(Task::ShutDown, None, seen) };
    let deadline = if boot::is_dead(seen) { first } else { first + seen.mode.shutdown_grace };
    if deadline <= seen.now.max(last + ASK_EVERY) {
        plan.and_run(Task::PowerOff, Some(deadline), seen)
    } else {
        let mut plan = plan.and_run(Task::ShutDown, Some(last + ASK_EVERY), seen);
        plan.recheck_by(deadline);
        plan
    }
}

/// Whatever the drift policy, since it was we who stopped it.
pub(super) fn unpark(seen: &Observed<'_>, domain: &Domain) -> Plan {
    if let Some(plan) = drift::hold_back(seen, domain) {
        return plan;
    }
    let failure = seen.progress.failure(Task::Start);
    let words = failure.as_deref().unwrap_or("starting the domain after its host's maintenance");
    // A guest that was asked a moment ago is still on its way down, and would stay there under Report.
    let asked = seen.progress.shutdown_asked.filter(|_| domain.state.power == Power::Running);
    Plan::not_ready(Reason::DomainNotRunning, words).and_run(
        Task::Start,
        asked.map(|(_, last)| last + seen.mode.shutdown_grace),
        seen,
    )
}

/// For a host that is no longer in Maintenance, whether or not the domain came back.
pub(super) fn allow_remediation(mut plan: Plan, seen: &Observed<'_>) -> Plan {
    let Some(owner) = seen.family.owner.as_ref().filter(|owner| owner.skips_remediation_for_us()) else { return plan };
    let runs = plan.ready.as_ref().is_some_and(|ready| ready.holds);
    let is_back = runs && (!seen.family.has_node() || owner.has("NodeReady", "True"));
    let deadline = seen.progress.in_service_since.map_or(seen.now, |since| since + TIME_TO_RETURN);
    if is_back || deadline <= seen.now || seen.mode.is_lost {
        plan.step.get_or_insert(Step::SkipRemediation(false));
    } else {
        plan.recheck_by(deadline);
    }
    plan
}
