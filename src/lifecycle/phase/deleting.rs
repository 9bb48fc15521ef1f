//! A machine that is being deleted. This needs no owner. The finalizer is removed only once the VM is proven gone,
//! or once a tombstone has taken over its removal.

use std::time::Duration;

use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Binding, Object, Reason};
use crate::lifecycle::observed::{Host, Observed};
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::task::Task;
use crate::lifecycle::whereabouts::{self, Whereabouts};
use crate::model::{Domain, Ownership, Power};
use crate::safeguard::Safeguard;

/// A job that has run this long may be waiting for a QEMU that hangs.
const OVERTAKE_AFTER: Duration = Duration::from_secs(3);

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    // clusterctl removes the finalizer itself, and the VM lives on under the copy.
    if seen.machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION) && Safeguard::MoveKeepsVm.is_on() {
        return Plan::wait_for(Awaited::Edit);
    }
    let may_have_run = seen.machine.spec.provider_id.is_some();
    let binding = match &seen.machine.spec.binding {
        Some(binding) if binding.resolved.is_some() || may_have_run => binding,
        _ => return Plan::take(Step::Release),
    };
    if seen.has_tombstone {
        return Plan::take(Step::Release);
    }
    // The other hosts come first, since a migrated VM may run on the very files that its old host has.
    if may_have_run && let Some(plan) = on_other_hosts(seen, binding) {
        return plan;
    }
    let done = &seen.progress.done;
    if !done.is_torn_down {
        on_own_host(seen, binding, may_have_run)
    } else if may_have_run || done.has_every_answer || Safeguard::TombstoneAfterDoubt.is_off() {
        Plan::take(Step::Release)
    } else {
        Plan::take(Step::WriteTombstone)
    }
}

/// Gives `None` if the other hosts need nothing more.
fn on_other_hosts(seen: &Observed<'_>, binding: &Binding) -> Option<Plan> {
    match seen.host(binding) {
        Host::Connecting => return Some(Plan::wait_for(Awaited::Host)),
        Host::Up { domain: Some((_, Ownership::AdoptedAway)), .. } => return None,
        _ => {}
    }
    if let Some(step) = whereabouts::step_to_record(seen) {
        return Some(Plan::take(step));
    }
    match whereabouts::whereabouts(seen) {
        // The other management cluster's machine holds the VM and its addresses.
        Whereabouts::Moved(other) | Whereabouts::Twice(other) if !other.is_ours() => Some(Plan::take(Step::Release)),
        Whereabouts::Moved(_) | Whereabouts::Twice(_) if Safeguard::RemoveMigratedVm.is_off() => None,
        Whereabouts::Moved(other) | Whereabouts::Twice(other) => {
            Some(remove_from(&other.host, Task::RemoveMoved, seen))
        }
        Whereabouts::Unknown if Safeguard::KeepMachineOfLostVm.is_off() => None,
        Whereabouts::Unknown => {
            let plan = Plan::wait_for(Awaited::Edit).deletion_blocked(whereabouts::advice_on_unknown());
            Some(whereabouts::keep_from_starting(plan, seen))
        }
        Whereabouts::Gone => remove_stale_domain(seen),
        Whereabouts::Here => remove_stale_domain(seen).or_else(|| rule_out_unseen_migration(seen, binding)),
    }
}

fn remove_from(host: &str, task: Task, seen: &Observed<'_>) -> Plan {
    let state = seen.progress.failures.describe(task).unwrap_or_else(|| "removing it".to_owned());
    Plan::run(task, seen).deletion_blocked(format!("the VM is also on LibvirtHost {host}; {state}"))
}

fn remove_stale_domain(seen: &Observed<'_>) -> Option<Plan> {
    let stale = seen.elsewhere.stale()?;
    Some(remove_from(&stale.host, Task::RemoveStale, seen))
}

fn rule_out_unseen_migration(seen: &Observed<'_>, binding: &Binding) -> Option<Plan> {
    if seen.progress.done.is_torn_down {
        return None;
    }
    let inventory = seen.inventory()?;
    let may_have_left_unseen = match seen.domain() {
        Some(domain) if domain.state.power != Power::Off => return None,
        Some(domain) => domain.stopped_unexplained(),
        // Our own removal deletes the disks before the domain.
        None => inventory.volume_owners.contains(&binding.uuid),
    };
    let mut plan = whereabouts::wait_for_other_hosts(seen, may_have_left_unseen, Reason::Deleting)?;
    plan.is_deletion_blocked = plan.ready.is_some();
    Some(plan)
}

fn on_own_host(seen: &Observed<'_>, binding: &Binding, may_have_run: bool) -> Plan {
    match seen.host(binding) {
        Host::Connecting => Plan::wait_for(Awaited::Host),
        Host::Unreachable { .. } if !may_have_run => Plan::take(Step::WriteTombstone),
        Host::Unreachable { .. } if seen.policy.is_lost => {
            if binding.resolved.is_some() && Safeguard::TombstoneOnLostHost.is_on() {
                Plan::take(Step::WriteTombstone)
            } else {
                Plan::take(Step::Release)
            }
        }
        Host::Unreachable { .. } if Safeguard::DeletionWaitsForHost.is_off() => Plan::take(Step::Release),
        Host::Unreachable { cause, .. } => Plan::wait_for(Awaited::Host)
            .deletion_blocked(format!("waiting for the host, since the VM may still run: {cause}")),
        Host::Up { domain: Some((domain, ownership)), .. } if is_someone_elses(domain, ownership) => {
            Plan::take(Step::Release)
        }
        Host::Up { domain, .. } => {
            let is_active = domain.is_some_and(|(domain, _)| domain.state.power != Power::Off);
            let may_give_up = !may_have_run || (seen.policy.is_lost && binding.resolved.is_some());
            tear_down(seen, is_active, may_give_up)
        }
    }
}

fn is_someone_elses(domain: &Domain, ownership: Ownership) -> bool {
    match ownership {
        Ownership::AdoptedAway => true,
        // A domain whose metadata cannot be read may well be ours.
        Ownership::Foreign => domain.unreadable.is_none() || domain.owner.is_some(),
        Ownership::Ours | Ownership::Adoptable => false,
    }
}

fn tear_down(seen: &Observed<'_>, is_active: bool, may_give_up: bool) -> Plan {
    let failure = seen.progress.failures.describe(Task::TearDown);
    if failure.is_some() && may_give_up {
        return Plan::take(Step::WriteTombstone);
    }
    let plan = match seen.progress.jobs.waiting_for_qemu_since() {
        Some(since) if is_active => Plan::run_at(Task::ForceStop, Some(since + OVERTAKE_AFTER), seen),
        _ => Plan::run(Task::TearDown, seen),
    };
    match failure {
        Some(failure) => plan.deletion_blocked(failure),
        None => plan.not_ready(Reason::Deleting, "removing the VM"),
    }
}
