//! A machine whose domain is paused or shut off, though we did not stop it. Its drift policy says what is done.

use crate::api::Reason;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan};
use crate::lifecycle::task::Task;
use crate::lifecycle::{drift, whereabouts};
use crate::model::{Domain, Power, StopCause};
use crate::safeguard::Safeguard;

pub(super) fn plan(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let is_repaired = drift::is_repaired(seen);
    let can_be_started = domain.cause.is_none_or(|cause| cause.remedy().is_some());
    if (is_repaired || !can_be_started)
        && let Some(plan) = hold_back(seen, domain)
    {
        return plan;
    }
    let progress = seen.progress;
    let full_pool = seen.inventory().and_then(|inventory| progress.free_space.full_pool(inventory));
    let (plan, remedy) = match (is_repaired, full_pool) {
        (false, None) => (Plan::wait_for(Awaited::Domain), "driftPolicy is Report, so start it by hand".to_owned()),
        (false, Some(pool)) => (
            Plan::wait_for(Awaited::Domain),
            format!("pool {pool} is full; driftPolicy is Report, so make room and resume it by hand"),
        ),
        (true, Some(pool)) => {
            (Plan::wait_for(Awaited::FreeSpace), format!("pool {pool} is full, and it resumes when there is room"))
        }
        (true, None) => (
            Plan::run_at(Task::Start, progress.repairs.next_start(), seen),
            progress.failures.describe(Task::Start).unwrap_or("it will be started again".to_owned()),
        ),
    };
    plan.not_ready(Reason::DomainNotRunning, format!("{}; {remedy}", describe_stop(domain)))
}

/// Gives the wait of a stopped domain that must not be started now, whoever would start it.
pub(super) fn hold_back(seen: &Observed<'_>, domain: &Domain) -> Option<Plan> {
    let advice = match domain.cause? {
        StopCause::SavedToFile => "starting it would spoil that file, so restore it or start it by hand",
        cause if cause.remedy().is_none() => "it is left alone until that ends",
        _ if domain.state.power != Power::Off => return None,
        _ if seen.has_forfeited_volume && Safeguard::ForfeitedVolumeBlocksStart.is_on() => {
            "it still has a LibvirtVolume that was taken from it while its host was Lost, which is detached first"
        }
        _ => return whereabouts::wait_for_other_hosts(seen, domain.stopped_unexplained(), Reason::DomainNotRunning),
    };
    let message = format!("{}; {advice}", describe_stop(domain));
    Some(Plan::wait_for(Awaited::Domain).not_ready(Reason::DomainNotRunning, message))
}

fn describe_stop(domain: &Domain) -> String {
    let condition = if domain.state.power == Power::Paused { "paused" } else { "shut off" };
    match domain.cause {
        None | Some(StopCause::Unknown | StopCause::Suspended) => format!("the domain is {condition}"),
        Some(cause) => format!("the domain is {condition} ({cause})"),
    }
}
