//! A machine that waits for the scheduler. Once room is granted, the grant is written as `spec.binding`.

use crate::api::{Binding, Verdict};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::relocation;
use crate::model::Link;

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    let binding = seen.machine.spec.binding.as_ref();
    match (seen.verdict, binding) {
        (Some(Verdict::Granted(granted)), None) => Plan::take(Step::Bind(granted.clone())),
        (Some(Verdict::Granted(granted)), Some(binding)) if completes(granted, binding) => {
            Plan::take(Step::Bind(granted.clone()))
        }
        (Some(Verdict::Refused(finding)), _) => Plan::wait_for(Awaited::Verdict).report((**finding).clone()),
        // The scheduler cannot check a binding on a host that does not answer.
        (None, Some(binding)) if matches!(seen.link, Some(Link::Down { .. })) => {
            relocation::wait_for_host(seen, binding)
        }
        _ => Plan::wait_for(Awaited::Verdict),
    }
}

/// A binding that was written by hand lacks what the scheduler resolves.
fn completes(granted: &Binding, written: &Binding) -> bool {
    written.resolved.is_none() && granted.resolved.is_some() && written.uuid == granted.uuid
}
