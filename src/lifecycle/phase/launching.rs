//! A machine whose provider ID is written, so that its paused guest may run at last.

use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::Plan;
use crate::lifecycle::task::Task;

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    Plan::run(Task::Start, seen).report(seen.progress.failures.provisioning_finding(Task::Start))
}
