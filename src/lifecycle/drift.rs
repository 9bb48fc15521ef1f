//! A domain that is no longer as its machine's binding says.

use super::{Observed, Plan, Task, whereabouts};
use crate::api::{DriftPolicy, Reason};
use crate::model::{Bytes, Domain, Power, Shape, StopCause};

/// With less than this, a resumed guest is paused again at once.
const ROOM_TO_RESUME: Bytes = Bytes::mib(32);

pub(super) fn repairs(seen: &Observed<'_>) -> bool {
    seen.machine.spec.drift_policy.unwrap_or_default() == DriftPolicy::Repair
}

fn describe_stop(domain: &Domain) -> String {
    let condition = if domain.state.power == Power::Paused { "paused" } else { "shut off" };
    match domain.cause {
        None | Some(StopCause::Unknown | StopCause::Suspended) => format!("the domain is {condition}"),
        Some(cause) => format!("the domain is {condition} ({cause})"),
    }
}

/// The wait of a stopped domain that must not be started now, whoever would start it.
pub(super) fn hold_back(seen: &Observed<'_>, domain: &Domain) -> Option<Plan> {
    let advice = match domain.cause? {
        StopCause::SavedToFile => "starting it would spoil that file, so restore it or start it by hand",
        cause if cause.remedy().is_none() => "it is left alone until that ends",
        _ if domain.state.power != Power::Off => return None,
        _ => return whereabouts::wait_for_other_hosts(seen, domain.stopped_unexplained(), Reason::DomainNotRunning),
    };
    Some(Plan::not_ready(Reason::DomainNotRunning, format!("{}; {advice}", describe_stop(domain))))
}

/// A pool of a domain that a disk error has paused, in which it still could not write.
fn full_pool(seen: &Observed<'_>) -> Option<String> {
    let inventory = seen.inventory()?;
    let is_full = |name: &String, least_free: Bytes| {
        // A file system that keeps nothing for root takes writes again as soon as room is made.
        inventory
            .pool(name)
            .is_some_and(|pool| pool.available < ROOM_TO_RESUME && pool.free() < least_free + ROOM_TO_RESUME)
    };
    seen.progress.least_free.iter().find(|(name, least)| is_full(name, **least)).map(|(name, _)| name.clone())
}

pub(super) fn stopped(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let can_be_started = domain.cause.is_none_or(|cause| cause.remedy().is_some());
    if let Some(plan) = hold_back(seen, domain).filter(|_| repairs(seen) || !can_be_started) {
        return plan;
    }
    let full_pool = full_pool(seen);
    let remedy = match (repairs(seen), &full_pool, seen.progress.failure(Task::Start)) {
        (false, None, _) => "driftPolicy is Report, so start it by hand".to_owned(),
        (false, Some(pool), _) => {
            format!("pool {pool} is full; driftPolicy is Report, so make room and resume it by hand")
        }
        (true, Some(pool), _) => format!("pool {pool} is full, and it resumes when there is room"),
        (true, None, failure) => failure.unwrap_or("it will be started again".to_owned()),
    };
    let plan = Plan::not_ready(Reason::DomainNotRunning, format!("{}; {remedy}", describe_stop(domain)));
    if repairs(seen) && full_pool.is_none() { plan.and_run(Task::Start, seen.progress.repair_at(), seen) } else { plan }
}

fn bound_size(seen: &Observed<'_>) -> Option<Shape> {
    seen.machine.resolved().map(|resolved| resolved.shape())
}

/// What is amiss with a domain apart from its power, in words.
pub(super) fn differences(seen: &Observed<'_>, domain: &Domain) -> Vec<String> {
    let describe = |shape: Shape| shape.to_string();
    let differing = |size| {
        domain
            .granted_size()
            .or(bound_size(seen))
            .filter(|bound| *bound != size)
            .map(|bound| format!("{}, not {}", describe(size), describe(bound)))
    };
    let running = (domain.state.power != Power::Off).then(|| differing(domain.shape())).flatten();
    let all = [
        (!domain.state.autostart)
            .then(|| "autostart is off, so the domain will not survive a reboot of its host".to_owned()),
        differing(domain.defined_size).map(|sizes| format!("the domain is defined with {sizes}")),
        running.map(|sizes| format!("until it is next stopped, the domain runs with {sizes}")),
    ];
    all.into_iter().flatten().collect()
}

/// A running guest is never stopped for its size: only the definition is put right.
pub(super) fn mend(plan: Plan, seen: &Observed<'_>, domain: &Domain) -> Plan {
    let has_other_size = bound_size(seen).is_some_and(|bound| domain.size_to_restore(bound).is_some());
    let is_amiss = !domain.state.autostart || (has_other_size && domain.unreadable.is_none());
    if is_amiss && repairs(seen) { plan.and_run(Task::Repair, seen.progress.mend_at(seen.now), seen) } else { plan }
}
