//! A machine whose host is in Maintenance. Its guest is asked to shut down, and loses its power if it does not.

use std::time::{Duration, Instant};

use crate::api::Reason;
use crate::lifecycle::boot;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan};
use crate::lifecycle::task::Task;
use crate::model::{Domain, Power};

/// A guest that is still booting misses the first request.
const ASK_EVERY: Duration = Duration::from_secs(15);

pub(super) fn plan(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let report = |plan: Plan, words: &str| {
        plan.not_ready(Reason::DomainNotRunning, format!("its host is in Maintenance; {words}"))
    };
    if domain.state.power == Power::Off && !domain.state.autostart {
        return report(Plan::wait_for(Awaited::Host), "the domain is shut off until that ends");
    }
    let plan = match seen.progress.jobs.waiting_for_qemu_since() {
        Some(_) if domain.state.power == Power::Off => Plan::wait_for(Awaited::Job),
        Some(since) => overtake_hung_job(seen, since),
        None => shut_down(seen),
    };
    let failures = &seen.progress.failures;
    let failure = failures.describe(Task::ShutDown).or_else(|| failures.describe(Task::PowerOff));
    report(plan, failure.as_deref().unwrap_or("the guest is shutting down"))
}

/// A QEMU that hangs never answers, and cutting its power is what ends the call.
fn overtake_hung_job(seen: &Observed<'_>, job_began: Instant) -> Plan {
    let maintenance = &seen.progress.maintenance;
    let asked = maintenance.shutdown_requests.map_or(job_began, |requests| requests.first);
    let grace_began = maintenance.began.map_or(asked, |began| began.max(asked));
    Plan::run_at(Task::PowerOff, Some(grace_began + seen.policy.shutdown_grace), seen)
}

fn shut_down(seen: &Observed<'_>) -> Plan {
    let Some(requests) = seen.progress.maintenance.shutdown_requests else { return Plan::run(Task::ShutDown, seen) };
    let deadline = if boot::is_dead(seen) { requests.first } else { requests.first + seen.policy.shutdown_grace };
    let next_request = requests.last + ASK_EVERY;
    if deadline <= seen.now.max(next_request) {
        Plan::run_at(Task::PowerOff, Some(deadline), seen)
    } else {
        Plan::run_at(Task::ShutDown, Some(next_request), seen).recheck_by(deadline)
    }
}
