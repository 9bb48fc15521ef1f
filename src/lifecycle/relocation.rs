//! How a machine whose guest has never run gets away from a host that fails it.

use std::time::Duration;

use super::observed::{Host, Observed};
use super::plan::{Awaited, Plan, Step};
use crate::api::{Binding, Reason};

const OUTAGE_BEFORE_MOVING: Duration = Duration::from_secs(30);

/// Waits a while for a host that does not answer, and then asks for another.
pub(super) fn wait_for_host(seen: &Observed<'_>, binding: &Binding) -> Plan {
    let plan = Plan::wait_for(Awaited::Host);
    let Host::Unreachable { cause, since } = seen.host(binding) else { return plan };
    let plan = plan.not_ready(Reason::HostUnreachable, cause);
    match since {
        Some(since) if seen.now < since + OUTAGE_BEFORE_MOVING => plan.recheck_by(since + OUTAGE_BEFORE_MOVING),
        _ => plan.or(seek_other_host(seen, binding)),
    }
}

/// The scheduler revokes the binding only if another host has room.
pub(super) fn seek_other_host(seen: &Observed<'_>, binding: &Binding) -> Plan {
    match seen.progress.avoided_hosts.avoids_until(&binding.host) {
        // Asking again at that time gives the hosts that failed long ago another chance.
        Some(until) if until > seen.now => Plan::wait_for(Awaited::Verdict).recheck_by(until),
        _ => Plan::take(Step::AvoidHost),
    }
}

/// Hands the binding to a tombstone, which removes whatever was made for it.
pub(super) fn give_up_binding(seen: &Observed<'_>) -> Plan {
    if seen.progress.jobs.is_changing() { Plan::wait_for(Awaited::Job) } else { Plan::take(Step::WriteTombstone) }
}
