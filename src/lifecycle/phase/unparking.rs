//! A machine whose host's Maintenance is over. It is started whatever its drift policy, since we stopped it.

use super::stopped;
use crate::api::Reason;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::Plan;
use crate::lifecycle::task::Task;
use crate::model::{Domain, Power};

pub(super) fn plan(seen: &Observed<'_>, domain: &Domain) -> Plan {
    if let Some(plan) = stopped::hold_back(seen, domain) {
        return plan;
    }
    // A guest that was asked a moment ago is still on its way down, and would stay there under Report.
    let not_before = match seen.progress.maintenance.shutdown_requests {
        Some(requests) if domain.state.power == Power::Running => Some(requests.last + seen.policy.shutdown_grace),
        _ => None,
    };
    let failure = seen.progress.failures.describe(Task::Start);
    let message = failure.as_deref().unwrap_or("starting the domain after its host's maintenance");
    Plan::run_at(Task::Start, not_before, seen).not_ready(Reason::DomainNotRunning, message)
}
