//! A machine whose host does not answer. Its VM may still run, so nothing is done.

use super::broken::REPLACE;
use crate::api::{Binding, Reason};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan};

pub(super) fn plan(seen: &Observed<'_>, binding: &Binding, cause: &str) -> Plan {
    let plan = Plan::wait_for(Awaited::Host);
    if seen.policy.is_lost {
        plan.not_ready(Reason::HostUnreachable, format!("LibvirtHost {} is Lost; {REPLACE}", binding.host))
    } else {
        plan.not_ready(Reason::HostUnreachable, cause)
    }
}
