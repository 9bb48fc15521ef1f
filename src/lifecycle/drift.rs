//! A domain that is no longer as its machine's binding says.

use super::{Observed, Plan, Task};
use crate::api::{DriftPolicy, Reason};
use crate::model::{Bytes, DISK_ERROR, Domain, Power};

/// With less than this, a resumed guest is paused again at once.
const ROOM_TO_RESUME: Bytes = Bytes::mib(32);

pub(super) fn repairs(seen: &Observed<'_>) -> bool {
    seen.machine.spec.drift_policy.unwrap_or_default() == DriftPolicy::Repair
}

pub(super) fn stopped(seen: &Observed<'_>, domain: &Domain) -> Plan {
    let condition = if domain.state.power == Power::Paused { "paused" } else { "shut off" };
    let cause = domain.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    let is_full = |name: &String| {
        seen.inventory().and_then(|host| host.pool(name)).is_some_and(|pool| pool.available < ROOM_TO_RESUME)
    };
    let pools = seen.machine.resolved().filter(|_| domain.cause == Some(DISK_ERROR)).map(|resolved| resolved.pools());
    let full_pool = pools.into_iter().flatten().find(is_full);
    let remedy = match (repairs(seen), &full_pool, seen.progress.failure(Task::Start)) {
        (false, None, _) => "driftPolicy is Report, so start it by hand".to_owned(),
        (false, Some(pool), _) => {
            format!("pool {pool} is full; driftPolicy is Report, so make room and resume it by hand")
        }
        (true, Some(pool), _) => format!("pool {pool} is full, and it resumes when there is room"),
        (true, None, failure) => failure.unwrap_or("it will be started again".to_owned()),
    };
    let plan = Plan::not_ready(Reason::DomainNotRunning, format!("the domain is {condition}{cause}; {remedy}"));
    if repairs(seen) && full_pool.is_none() { plan.and_run(Task::Start, seen.progress.repair_at(), seen) } else { plan }
}

fn bound_size(seen: &Observed<'_>) -> Option<(u64, Bytes)> {
    seen.machine.resolved().map(|resolved| (resolved.cpu, resolved.memory))
}

/// What is amiss with a domain apart from its power, in words.
pub(super) fn differences(seen: &Observed<'_>, domain: &Domain) -> Vec<String> {
    let describe = |(cpu, memory): (u64, Bytes)| format!("{cpu} vCPU and {memory}");
    let differing = |size| {
        domain
            .granted_size()
            .or(bound_size(seen))
            .filter(|bound| *bound != size)
            .map(|bound| format!("{}, not {}", describe(size), describe(bound)))
    };
    let running = (domain.state.power != Power::Off).then(|| differing((domain.cpu, domain.memory))).flatten();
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
    let is_amiss =
        !domain.state.autostart || bound_size(seen).is_some_and(|bound| domain.size_to_restore(bound).is_some());
    if is_amiss && repairs(seen) { plan.and_run(Task::Mend, seen.progress.mend_at(seen.now), seen) } else { plan }
}
