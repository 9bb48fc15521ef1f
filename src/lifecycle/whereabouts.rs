//! Where a VM is, once an administrator may have migrated it. A domain that is or may be elsewhere is never
//! started, and its machine is not let go.

use std::time::Duration;

use uuid::Uuid;

use super::{Observed, Plan, Step, Task};
use crate::api::{MIGRATED_ANNOTATION, Migrated, Object, Reason};
use crate::model::{Claimant, Domain, Link, Ownership, Power, StopCause};

/// Another host's connection wakes only its own machines.
const LOOK_AT_OTHER_HOSTS_EVERY: Duration = Duration::from_secs(2);

/// A VM's domain on a host that is not its binding's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub host: String,
    pub power: Power,
    pub cause: Option<StopCause>,
    pub standing: Ownership,
}

impl Sighting {
    /// It was left behind by a later migration.
    pub fn is_stale(&self) -> bool {
        self.cause == Some(StopCause::Migrated)
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.standing, Ownership::Ours | Ownership::Adoptable)
    }

    /// Its guest runs, or would at a word.
    fn is_live(&self) -> bool {
        self.power != Power::Off && !matches!(self.cause, Some(StopCause::Migrating | StopCause::Busy))
    }
}

/// A host other than the binding's.
pub struct OtherHost {
    pub name: String,
    pub link: Link,
    /// It has answered before, and is not Lost.
    pub is_expected_back: bool,
}

/// What the other hosts say of a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Elsewhere {
    pub sightings: Vec<Sighting>,
    is_any_connecting: bool,
    silent_host: Option<String>,
}

impl Elsewhere {
    /// A host with one of `own_uuids` is the binding's under another name.
    pub fn of(claim: &Claimant, own_uuids: &[Uuid], others: impl IntoIterator<Item = OtherHost>) -> Self {
        let mut elsewhere = Self::default();
        for OtherHost { name, link, is_expected_back } in others {
            match link {
                Link::Connecting => elsewhere.is_any_connecting = true,
                Link::Down { .. } if is_expected_back => elsewhere.silent_host = Some(name),
                Link::Down { .. } => {}
                Link::Up(inventory) if own_uuids.contains(&inventory.facts.uuid) => {}
                Link::Up(inventory) => {
                    // A tenant can have a domain made with another's UUID, but not with another's name in it.
                    let found = inventory.domains.get(&claim.id.uuid).filter(|found| found.is_for(&claim.id.machine));
                    elsewhere.sightings.extend(found.map(|domain| Sighting {
                        host: name,
                        power: domain.state.power,
                        cause: domain.cause,
                        standing: claim.ownership(domain),
                    }));
                }
            }
        }
        elsewhere
    }

    /// The domain that may have the VM's newest disks.
    pub fn current(&self) -> Option<&Sighting> {
        self.sightings
            .iter()
            .filter(|sighting| !sighting.is_stale())
            .min_by_key(|sighting| sighting.power == Power::Off)
    }

    pub fn adoptable(&self) -> Option<&Sighting> {
        self.sightings.iter().find(|sighting| sighting.standing == Ownership::Adoptable)
    }

    pub fn stale(&self) -> Option<&Sighting> {
        self.sightings.iter().find(|sighting| sighting.is_stale() && sighting.is_ours())
    }
}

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
    let uuid = seen.machine.vm().map(|vm| vm.uuid);
    let was_seen_leaving = seen.inventory().zip(uuid).is_some_and(|(host, uuid)| host.departed.contains(&uuid));
    match seen.machine.migrated() {
        Some(Migrated::Gone) => Whereabouts::Gone,
        Some(Migrated::Away) => Whereabouts::Unknown,
        None if cause == Some(StopCause::Migrated) || was_seen_leaving => Whereabouts::Unknown,
        None => Whereabouts::Here,
    }
}

/// libvirt forgets a migration when its daemon restarts, so the machine's annotation remembers it.
pub(super) fn step_to_record(seen: &Observed<'_>) -> Option<Step> {
    let recorded = seen.machine.migrated();
    let wanted = match whereabouts(seen) {
        Whereabouts::Here if seen.domain().is_some_and(|domain| domain.state.power == Power::Running) => None,
        Whereabouts::Here | Whereabouts::Gone => recorded,
        Whereabouts::Unknown if seen.progress.has_removed_moved_domain => Some(Migrated::Gone),
        Whereabouts::Unknown | Whereabouts::Moved(_) | Whereabouts::Twice(_) => Some(Migrated::Away),
    };
    (wanted != recorded).then_some(Step::RecordMigration(wanted))
}

pub(super) fn advice_on_unknown() -> String {
    format!(
        "the VM was migrated to a host that is not registered or does not answer, and may run there; once it runs nowhere, set the annotation {MIGRATED_ANNOTATION} to gone"
    )
}

pub(super) fn plan(seen: &Observed<'_>, whereabouts: Whereabouts<'_>) -> Plan {
    let message = match whereabouts {
        Whereabouts::Twice(other) => {
            format!("the VM is active both here and on LibvirtHost {}; stop the one that is out of date", other.host)
        }
        Whereabouts::Moved(other) => format!(
            "the VM was migrated or copied to LibvirtHost {}, so it is not started here; migrate it back, or delete the Machine to have it replaced",
            other.host
        ),
        Whereabouts::Unknown => advice_on_unknown(),
        Whereabouts::Here | Whereabouts::Gone => {
            "the VM was migrated away and is gone; delete the Machine to have it replaced".to_owned()
        }
    };
    let plan = Plan { step: step_to_record(seen), ..Plan::not_ready(Reason::DomainConflict, message) };
    adopt(keep_from_starting(plan, seen), seen, whereabouts)
}

/// A copy made by a move or a restore takes over each domain of its VM. It records that only once it has found the VM.
fn adopt(mut plan: Plan, seen: &Observed<'_>, whereabouts: Whereabouts<'_>) -> Plan {
    if seen.machine.has_adopted() || seen.inventory().is_none() {
        return plan;
    }
    if seen.elsewhere.adoptable().is_some() {
        return plan.and_run(Task::AdoptMoved, None, seen);
    }
    if seen.domain().is_some_and(|domain| domain.is_for(&seen.machine.key())) && !seen.progress.is_stamped {
        return plan.and_run(Task::Adopt, None, seen);
    }
    if matches!(whereabouts, Whereabouts::Moved(_) | Whereabouts::Twice(_)) {
        plan.step.get_or_insert(Step::MarkAdopted);
    }
    plan
}

/// The next boot of the host would start what a migration left behind.
pub(super) fn keep_from_starting(mut plan: Plan, seen: &Observed<'_>) -> Plan {
    plan.recheck_by(seen.now + LOOK_AT_OTHER_HOSTS_EVERY);
    let is_ours = |domain: &Domain| {
        seen.claim().is_some_and(|claim| matches!(claim.ownership(domain), Ownership::Ours | Ownership::Adoptable))
    };
    match seen.domain() {
        Some(domain) if domain.state.power == Power::Off && domain.state.autostart && is_ours(domain) => {
            plan.and_run(Task::DisableAutostart, None, seen)
        }
        _ => plan,
    }
}

/// A wait for other hosts to say whether they have a VM that does not run on its own. It reports `reason`.
/// A silent host counts only if `may_have_left_unseen`, or one dead host would hold up every repair.
pub(super) fn wait_for_other_hosts(seen: &Observed<'_>, may_have_left_unseen: bool, reason: Reason) -> Option<Plan> {
    let mut plan = match &seen.elsewhere.silent_host {
        _ if seen.elsewhere.is_any_connecting => Plan::default(),
        Some(host) if may_have_left_unseen => Plan::not_ready(
            reason,
            format!(
                "the VM does not run on its host, and may have been migrated to LibvirtHost {host}, which does not answer; this waits until that host answers or is Lost"
            ),
        ),
        _ => return None,
    };
    plan.recheck_by(seen.now + LOOK_AT_OTHER_HOSTS_EVERY);
    Some(plan)
}
