//! Cluster API's health checks, which are held off while a machine's host is in Maintenance.

use std::time::Duration;

use super::observed::Observed;
use super::plan::{Plan, Step};
use crate::api::capi::OwnerCondition;

/// A Node has this long to become Ready again before health checks may judge it.
const TIME_TO_RETURN: Duration = Duration::from_secs(600);

pub(super) fn may_be_remediated(seen: &Observed<'_>) -> bool {
    seen.owners.machine.as_ref().is_some_and(|owner| owner.skips_remediation().is_none())
}

/// Adds to `plan` the end of the hold, once the Node is back or has had its time.
pub(super) fn allow_again(plan: Plan, seen: &Observed<'_>) -> Plan {
    let Some(owner) = seen.owners.machine.as_ref().filter(|owner| owner.skips_remediation_for_us()) else {
        return plan;
    };
    let is_running = plan.ready.as_ref().is_some_and(|ready| ready.holds);
    let is_back = is_running && (!seen.owners.has_node() || owner.has(OwnerCondition::NodeReady));
    let deadline = seen.progress.maintenance.ended.map_or(seen.now, |ended| ended + TIME_TO_RETURN);
    if is_back || deadline <= seen.now || seen.policy.is_lost {
        plan.or(Plan::take(Step::SkipRemediation(false)))
    } else {
        plan.recheck_by(deadline)
    }
}
