//! Deletion. It needs no owner, and the finalizer goes only on proof or on a tombstone.

use std::time::Duration;

use super::whereabouts::{self, Whereabouts};
use super::{Host, Observed, Plan, Step, Task};
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Binding, Object, Reason};
use crate::model::{Domain, Ownership, Power};

/// A job that has run this long may be waiting for a QEMU that hangs.
const OVERTAKE_AFTER: Duration = Duration::from_secs(3);

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    let spec = &seen.machine.spec;
    // clusterctl removes the finalizer itself, and the VM lives on under the copy.
    if seen.machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION) {
        return Plan::default();
    }
    let may_have_run = spec.provider_id.is_some();
    let Some(binding) = spec.binding.as_ref().filter(|binding| binding.resolved.is_some() || may_have_run) else {
        return Plan::step(Step::Release);
    };
    if seen.has_tombstone {
        return Plan::step(Step::Release);
    }
    if may_have_run && let Some(plan) = on_other_hosts(seen, binding) {
        return plan;
    }
    if seen.progress.is_torn_down {
        return Plan::step(if may_have_run || seen.progress.is_certain { Step::Release } else { Step::WriteTombstone });
    }
    on_own_host(seen, binding, may_have_run)
}

/// Comes first, since a migrated VM may run on the very files that its old host has.
fn on_other_hosts(seen: &Observed<'_>, binding: &Binding) -> Option<Plan> {
    match seen.host(binding) {
        Host::Connecting => return Some(Plan::default()),
        Host::Up { domain: Some((_, Ownership::AdoptedAway)), .. } => return None,
        _ => {}
    }
    if let Some(step) = whereabouts::step_to_record(seen) {
        return Some(Plan::step(step));
    }
    let remove = |task, host: &str| {
        let progress = seen.progress.failure(task).unwrap_or_else(|| "removing it".to_owned());
        Plan::not_ready(Reason::Deleting, format!("the VM is also on LibvirtHost {host}; {progress}"))
            .and_run(task, None, seen)
    };
    match whereabouts::whereabouts(seen) {
        // The other management cluster's machine holds the VM and its addresses.
        Whereabouts::Moved(other) | Whereabouts::Twice(other) if !other.is_ours() => Some(Plan::step(Step::Release)),
        Whereabouts::Moved(other) | Whereabouts::Twice(other) => Some(remove(Task::RemoveMoved, &other.host)),
        Whereabouts::Unknown => {
            let plan = Plan::not_ready(Reason::Deleting, whereabouts::advice_on_unknown());
            Some(whereabouts::keep_from_starting(plan, seen))
        }
        whereabouts @ (Whereabouts::Here | Whereabouts::Gone) => {
            if let Some(stale) = seen.elsewhere.stale() {
                return Some(remove(Task::RemoveStale, &stale.host));
            }
            let host = seen.inventory().filter(|_| whereabouts == Whereabouts::Here && !seen.progress.is_torn_down)?;
            let may_have_left_unseen = match seen.domain() {
                Some(domain) if domain.state.power != Power::Off => return None,
                Some(domain) => domain.stopped_unexplained(),
                // Our own removal deletes the disks first.
                None => host.volume_owners.contains(&binding.uuid),
            };
            whereabouts::wait_for_other_hosts(seen, may_have_left_unseen, Reason::Deleting)
        }
    }
}

fn on_own_host(seen: &Observed<'_>, binding: &Binding, may_have_run: bool) -> Plan {
    let is_anothers = |domain: &Domain, standing| match standing {
        Ownership::AdoptedAway => true,
        Ownership::Foreign => domain.unreadable.is_none() || domain.owner.is_some(),
        Ownership::Ours | Ownership::Adoptable => false,
    };
    match seen.host(binding) {
        Host::Connecting => Plan::default(),
        Host::Unreachable { .. } if !may_have_run => Plan::step(Step::WriteTombstone),
        Host::Unreachable { .. } if seen.mode.is_lost => {
            Plan::step(if binding.resolved.is_some() { Step::WriteTombstone } else { Step::Release })
        }
        Host::Unreachable { cause, .. } => {
            Plan::not_ready(Reason::Deleting, format!("waiting for the host, since the VM may still run: {cause}"))
        }
        Host::Up { domain: Some((domain, standing)), .. } if is_anothers(domain, standing) => Plan::step(Step::Release),
        Host::Up { domain, .. } => match seen.progress.failure(Task::TearDown) {
            Some(_) if !may_have_run || (seen.mode.is_lost && binding.resolved.is_some()) => {
                Plan::step(Step::WriteTombstone)
            }
            failure => {
                let plan = Plan::not_ready(Reason::Deleting, failure.as_deref().unwrap_or("removing the VM"));
                let is_active = domain.is_some_and(|(domain, _)| domain.state.power != Power::Off);
                match seen.progress.jobs.waiting_for_qemu_since().filter(|_| is_active) {
                    Some(since) => plan.and_run(Task::ForceStop, Some(since + OVERTAKE_AFTER), seen),
                    None => plan.and_run(Task::TearDown, None, seen),
                }
            }
        },
    }
}
