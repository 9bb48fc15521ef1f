//! A machine that a LibvirtMigration holds. Its VM is left to that, and only its object is written.

use crate::api::{ARRIVED, Conditioned, MIGRATING, MigrationStage};
use crate::api::{Finding, MIGRATION_ANNOTATION, Object, Reason};
use crate::lifecycle::migration::Migration;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::remediation;
use crate::model::Power;
use kube::ResourceExt;

pub(super) fn plan(seen: &Observed<'_>, migration: &Migration) -> Plan {
    let plan = match next_step(seen, migration) {
        Some(step) => Plan::take(step),
        None => Plan::wait_for(Awaited::Migration).or(Plan::wait_for(Awaited::Job)),
    };
    if seen.machine.is_deleting() {
        return plan.deletion_blocked(format!("waiting for LibvirtMigration {} to end", migration.name));
    }
    let runs_here = seen.domain().is_some_and(|domain| domain.state.power == Power::Running);
    if runs_here || seen.elsewhere.current().is_some_and(|other| other.power == Power::Running) {
        plan.report(Finding::ready(""))
    } else if migration.is_cold || migration.is_stuck {
        let message = format!("the guest does not run while LibvirtMigration {} moves it", migration.name);
        plan.not_ready(Reason::DomainNotRunning, message)
    } else {
        // The pause of a live migration is too short to report.
        plan
    }
}

fn next_step(seen: &Observed<'_>, migration: &Migration) -> Option<Step> {
    let machine = seen.machine;
    if migration.stage == MigrationStage::Arrived {
        // The API server lets the binding change only once the status says that the VM has arrived.
        let may_change = machine.condition(MIGRATING).is_some_and(|condition| condition.reason == ARRIVED);
        let has_changed = machine.host() == Some(&migration.target.host);
        return (may_change && !has_changed).then(|| Step::Rebind(migration.target.clone()));
    }
    if migration.is_cold && remediation::may_be_remediated(seen) && !machine.is_deleting() {
        return Some(Step::SkipRemediation(true));
    }
    // The migration begins on this word, so no job of the machine's own may be under way.
    let is_handed_over = machine.annotations().get(MIGRATION_ANNOTATION) == Some(&migration.uid);
    (!is_handed_over && !seen.progress.jobs.is_changing()).then(|| Step::HandOver(Some(migration.uid.clone())))
}
