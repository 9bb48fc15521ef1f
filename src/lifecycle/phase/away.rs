//! A machine whose VM was migrated or copied by hand. It is reported, and is never started on its own host.

use crate::api::{Object, Reason};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::task::Task;
use crate::lifecycle::whereabouts::{self, Whereabouts};

pub(super) fn plan(seen: &Observed<'_>, whereabouts: Whereabouts<'_>) -> Plan {
    let plan = match whereabouts::step_to_record(seen) {
        Some(step) => Plan::take(step),
        None => Plan::wait_for(Awaited::Domain),
    };
    let plan = whereabouts::keep_from_starting(plan, seen).not_ready(Reason::DomainConflict, describe(whereabouts));
    match adopt(seen, whereabouts) {
        Some(adoption) => plan.or(adoption),
        None => plan,
    }
}

fn describe(whereabouts: Whereabouts<'_>) -> String {
    match whereabouts {
        Whereabouts::Twice(other) => {
            format!("the VM is active both here and on LibvirtHost {}; stop the one that is out of date", other.host)
        }
        Whereabouts::Moved(other) => format!(
            "the VM was migrated or copied to LibvirtHost {}, so it is not started here; it is followed once it runs there and its domain here is undefined or was migrated; otherwise migrate it back, or delete the Machine to have it replaced",
            other.host
        ),
        Whereabouts::Unknown => whereabouts::advice_on_unknown(),
        Whereabouts::Here | Whereabouts::Gone => {
            "the VM was migrated away and is gone; delete the Machine to have it replaced".to_owned()
        }
    }
}

/// A copy made by a move or a restore takes over each domain of its VM. It records that only once it has found the VM.
fn adopt(seen: &Observed<'_>, whereabouts: Whereabouts<'_>) -> Option<Plan> {
    if seen.machine.has_adopted() || seen.inventory().is_none() {
        return None;
    }
    let has_own_domain = seen.domain().is_some_and(|domain| domain.is_for(&seen.machine.key()));
    if seen.elsewhere.adoptable().is_some() {
        Some(Plan::run(Task::AdoptMoved, seen))
    } else if has_own_domain && !seen.progress.done.has_written_metadata {
        Some(Plan::run(Task::Adopt, seen))
    } else if matches!(whereabouts, Whereabouts::Moved(_) | Whereabouts::Twice(_)) {
        Some(Plan::take(Step::MarkAdopted))
    } else {
        None
    }
}
