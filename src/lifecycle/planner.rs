//! The plan of a machine's phase, with the timing of its report.

use std::time::{Duration, Instant};

use super::observed::Observed;
use super::phase;
use super::plan::{Plan, Step};
use super::task::Task;
use crate::api::Reason;

pub(super) const SLOW_JOB: Duration = Duration::from_secs(120);
/// What every machine passes through is reported only once it has lasted this long.
pub(super) const FLEETING: Duration = Duration::from_secs(1);

pub fn plan(seen: &Observed<'_>) -> Plan {
    let plan = phase::classify(seen).plan(seen);
    let plan = mention_slow_job(plan, seen);
    hide_fleeting_report(plan, seen)
}

/// A call that hangs in a live daemon cannot be cancelled, so all that can be done is to say so.
fn mention_slow_job(mut plan: Plan, seen: &Observed<'_>) -> Plan {
    let Some(since) = seen.progress.jobs.changing_since() else { return plan };
    let Some(ready) = plan.ready.as_mut().filter(|ready| !ready.holds) else { return plan };
    let overdue = since + SLOW_JOB;
    if seen.now < overdue {
        return plan.recheck_by(overdue);
    }
    ready.message += "; the host has taken over 2 minutes, so it has a long queue, is copying a large image, or hangs on its storage";
    plan
}

/// This spares the API server a status write that the next one would undo at once.
fn hide_fleeting_report(mut plan: Plan, seen: &Observed<'_>) -> Plan {
    match fleeting_since(&plan, seen) {
        Some(since) if seen.now < since + FLEETING => {
            plan.ready = None;
            plan.recheck_by(since + FLEETING)
        }
        _ => plan,
    }
}

fn fleeting_since(plan: &Plan, seen: &Observed<'_>) -> Option<Instant> {
    let progress = seen.progress;
    let job_since = match (progress.jobs.changing_since(), &plan.step) {
        (Some(since), _) => Some(since),
        (None, Some(Step::Run(_))) => Some(seen.now),
        (None, _) => None,
    };
    match plan.ready.as_ref()?.reason {
        Reason::Provisioning => job_since,
        Reason::Deleting if progress.failures.describe(Task::TearDown).is_none() => job_since,
        Reason::WaitingForClusterInfrastructure | Reason::WaitingForBootstrapData if seen.machine.status.is_none() => {
            progress.milestones.first_seen
        }
        _ => None,
    }
}
