//! Where a VM is, once an administrator may have migrated it. A domain that is or may be elsewhere is never
//! started, and its machine is not let go.

use std::time::Duration;

use super::elsewhere::Sighting;
use super::observed::Observed;
use super::plan::{Plan, Step};
use super::task::Task;
use crate::api::{MIGRATED_ANNOTATION, Migrated, Reason};
use crate::model::{Domain, Ownership, Power, StopCause};
use crate::safeguard::Safeguard;

/// A change in another host's connection wakes only the machines that have a domain there.
const LOOK_AT_OTHER_HOSTS_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Whereabouts<'a> {
    /// Nothing says that it has left.
    Here,
    /// It is active on its own host, and on this one too.
    Twice(&'a Sighting),
    Moved(&'a Sighting),
    /// It has left, and no host that answers has it.
    Unknown,
    /// It has left, and is known to run nowhere.
    Gone,
}

pub(super) fn whereabouts<'a>(seen: &Observed<'a>) -> Whereabouts<'a> {
    let own = seen.domain();
    let power = own.map_or(Power::Off, |domain| domain.state.power);
    let cause = own.and_then(|domain| domain.cause);
    if cause == Some(StopCause::Migrating) {
        return Whereabouts::Here;
    }
    match seen.elsewhere.current() {
        Some(other) if power == Power::Off => return Whereabouts::Moved(other),
        Some(other) if other.is_live() => return Whereabouts::Twice(other),
        _ if power == Power::Running => return Whereabouts::Here,
        _ => {}
    }
    match seen.machine.migrated() {
        Some(Migrated::Gone) => Whereabouts::Gone,
        Some(Migrated::Away) => Whereabouts::Unknown,
        None if cause == Some(StopCause::Migrated) && Safeguard::StopCauseShowsMigration.is_on() => {
            Whereabouts::Unknown
        }
        None if was_seen_leaving(seen) && Safeguard::EventShowsMigration.is_on() => Whereabouts::Unknown,
        None => Whereabouts::Here,
    }
}

fn was_seen_leaving(seen: &Observed<'_>) -> bool {
    let Some(binding) = &seen.machine.spec.binding else { return false };
    seen.inventory().is_some_and(|inventory| inventory.departed.contains(&binding.uuid))
}

/// libvirt forgets a migration when its daemon restarts, so the machine's annotation remembers it.
pub(super) fn step_to_record(seen: &Observed<'_>) -> Option<Step> {
    let recorded = seen.machine.migrated();
    let wanted = match whereabouts(seen) {
        Whereabouts::Here if seen.domain().is_some_and(|domain| domain.state.power == Power::Running) => None,
        Whereabouts::Here | Whereabouts::Gone => recorded,
        Whereabouts::Unknown if seen.progress.done.has_removed_moved_domain => Some(Migrated::Gone),
        Whereabouts::Unknown | Whereabouts::Moved(_) | Whereabouts::Twice(_) => Some(Migrated::Away),
    };
    if wanted == recorded || Safeguard::MigrationIsRecorded.is_off() {
        return None;
    }
    Some(Step::RecordMigration(wanted))
}

pub(super) fn advice_on_unknown() -> String {
    format!(
        "the VM was migrated to a host that is not registered or does not answer, and may run there; once it runs nowhere, set the annotation {MIGRATED_ANNOTATION} to gone"
    )
}

/// Adds to `plan` that autostart is turned off, or the host's next boot would start what a migration left behind.
pub(super) fn keep_from_starting(plan: Plan, seen: &Observed<'_>) -> Plan {
    let plan = plan.recheck_by(seen.now + LOOK_AT_OTHER_HOSTS_EVERY);
    let would_start = |domain: &Domain| {
        let is_ours = matches!(seen.ownership_of(domain), Some(Ownership::Ours | Ownership::Adoptable));
        is_ours && domain.state.power == Power::Off && domain.state.autostart
    };
    if seen.domain().is_some_and(would_start) && Safeguard::NoAutostartAfterMigration.is_on() {
        plan.or(Plan::run(Task::DisableAutostart, seen))
    } else {
        plan
    }
}

/// Waits for the other hosts to say whether they have a VM that does not run on its own host, and reports `reason`.
///
/// A silent host counts only if `may_have_left_unseen`, or one dead host would hold up every repair.
pub(super) fn wait_for_other_hosts(seen: &Observed<'_>, may_have_left_unseen: bool, reason: Reason) -> Option<Plan> {
    let plan = Plan::wait_until(seen.now + LOOK_AT_OTHER_HOSTS_EVERY);
    if seen.elsewhere.is_any_connecting {
        return Some(plan);
    }
    match &seen.elsewhere.silent_host {
        Some(host) if may_have_left_unseen && Safeguard::UnexplainedStopWaitsForSilentHost.is_on() => Some(plan.not_ready(
            reason,
            format!(
                "the VM does not run on its host, and may have been migrated to LibvirtHost {host}, which does not answer; this waits until that host answers or is Lost"
            ),
        )),
        _ => None,
    }
}
