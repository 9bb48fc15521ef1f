//! The phases of a machine, and the one function that says which it is in.
//!
//! To add a phase, write its plan in a file of this folder, and give it a variant here.

mod adopting;
mod away;
mod broken;
mod building;
mod conflicting;
mod deleting;
mod launching;
mod migrating;
mod parking;
mod running;
mod stopped;
mod unparking;
mod unplaced;
mod unreachable;

use broken::Defect;

use super::migration::Migration;
use super::observed::{Conflict, Host, Observed};
use super::plan::{Awaited, Plan, Step};
use super::whereabouts::{Whereabouts, whereabouts};
use super::{relocation, remediation};
use crate::api::latest::HostMode;
use crate::api::{Binding, Finding, MIGRATION_ANNOTATION, MigrationStage, Object, Resolved, Verdict};
use crate::model::{Domain, Ownership, Power};
use crate::safeguard::Safeguard;

/// A machine's phase. It is derived afresh in each pass and never stored.
///
/// An undisturbed machine passes through the first seven in order.
pub(super) enum Phase<'a> {
    /// It has no finalizer yet.
    New,
    /// Cluster API has not allowed a VM yet, and the finding says why.
    WaitingForOwners(Finding),
    /// The scheduler has not granted the binding that it has, or it has none.
    Unplaced,
    /// It has a host, and its VM is being made there. The guest does not run yet.
    Building(&'a Binding, &'a Resolved),
    /// Its provider ID is written, and its first start is due or was cut short.
    Launching,
    Running(&'a Domain),
    Deleting,

    /// Cluster API has paused it.
    Paused,
    /// It is being deleted, and our finalizer is gone.
    Released,
    /// Its guest has never run, and it must give up its host.
    Evicted,
    /// Its guest has never run, and would clash with another VM.
    Conflicting(&'a Conflict),
    /// A tombstone has taken over its binding.
    Abandoned,

    // In the phases below its bootstrap data is spent, so none of them creates anything.
    /// A LibvirtMigration holds it. That goes on through a pause or a deletion, until the VM is on one host again.
    Migrating(&'a Migration),
    /// Its migrations have nothing more to do, and the annotations for them are still there.
    Migrated,
    /// Its host is in Maintenance, and its Machine's health checks must be held off before anything is stopped.
    Shielding,
    /// Its host is in Maintenance, so it is shut down.
    Parking(&'a Domain),
    /// Its host's Maintenance is over, and it has yet to be started again.
    Unparking(&'a Domain),
    Stopped(&'a Domain),
    /// The first attempt to reach its host has not ended.
    Connecting,
    HostUnreachable {
        binding: &'a Binding,
        cause: String,
    },
    /// Someone has migrated or copied its domain to another host.
    Away(Whereabouts<'a>),
    /// Its domain has yet to be adopted after a move or a restore, or is someone else's.
    Adopting(Ownership),
    /// The provider cannot mend it.
    Broken(Defect<'a>),
}

pub(super) fn classify<'a>(seen: &Observed<'a>) -> Phase<'a> {
    let machine = seen.machine;
    if let Some(migration) = &seen.migrations.holder
        && (migration.stage != MigrationStage::Copying || Safeguard::MigrationHoldsMachine.is_on())
    {
        return Phase::Migrating(migration);
    }
    if machine.is_annotated(MIGRATION_ANNOTATION) && !seen.migrations.is_at_work && seen.migrations.holder.is_none() {
        return Phase::Migrated;
    }
    match (machine.is_deleting(), machine.has_finalizer()) {
        (false, false) => Phase::New,
        (true, false) => Phase::Released,
        _ if seen.owners.have_paused(machine) => Phase::Paused,
        (true, true) => Phase::Deleting,
        (false, true) if machine.spec.provider_id.is_none() => classify_before_first_start(seen),
        (false, true) => classify_with_provider_id(seen),
    }
}

fn classify_before_first_start<'a>(seen: &Observed<'a>) -> Phase<'a> {
    if seen.has_tombstone && Safeguard::TombstonedBindingIsDropped.is_on() {
        return Phase::Abandoned;
    }
    if let Err(waiting) = seen.owners.bootstrap_secret() {
        return Phase::WaitingForOwners(waiting);
    }
    let Some(binding) = &seen.machine.spec.binding else {
        return seen.conflict.map_or(Phase::Unplaced, Phase::Conflicting);
    };
    let is_unwelcome = seen.policy.is_lost || seen.policy.mode.turns_machines_away();
    match (seen.verdict, &binding.resolved) {
        (_, Some(_)) if is_unwelcome => Phase::Evicted,
        (Some(Verdict::Revoked(uuid)), _) if *uuid == binding.uuid => Phase::Evicted,
        (Some(Verdict::Granted(granted)), Some(resolved)) if **granted == *binding => {
            seen.conflict.map_or(Phase::Building(binding, resolved), Phase::Conflicting)
        }
        _ => Phase::Unplaced,
    }
}

fn classify_with_provider_id<'a>(seen: &Observed<'a>) -> Phase<'a> {
    let machine = seen.machine;
    if seen.policy.mode == HostMode::Maintenance && remediation::may_be_remediated(seen) {
        return Phase::Shielding;
    }
    let is_consistent = machine.vm().map(|vm| vm.provider_id()) == machine.spec.provider_id;
    let binding = match &machine.spec.binding {
        Some(binding) if is_consistent => binding,
        _ => return Phase::Broken(Defect::WrongProviderId),
    };
    let whereabouts = whereabouts(seen);
    match seen.host(binding) {
        Host::Connecting => Phase::Connecting,
        _ if whereabouts != Whereabouts::Here => Phase::Away(whereabouts),
        Host::Unreachable { cause, .. } => Phase::HostUnreachable { binding, cause },
        Host::Up { domain: None, .. } => Phase::Broken(Defect::DomainMissing),
        Host::Up { domain: Some((domain, ownership)), .. } => classify_domain(seen, domain, ownership),
    }
}

fn classify_domain<'a>(seen: &Observed<'a>, domain: &'a Domain, ownership: Ownership) -> Phase<'a> {
    if let Some(unreadable) = &domain.unreadable
        && domain.owner.is_none()
    {
        Phase::Broken(Defect::DomainUnreadable(&unreadable.cause))
    } else if ownership != Ownership::Ours || !seen.machine.has_adopted() {
        Phase::Adopting(ownership)
    } else if !domain.state.persistent {
        Phase::Broken(Defect::DomainUndefined)
    } else if seen.policy.mode == HostMode::Maintenance {
        Phase::Parking(domain)
    } else if domain.is_parked() {
        Phase::Unparking(domain)
    } else if is_launching(seen, domain) {
        Phase::Launching
    } else if domain.state.power != Power::Running {
        Phase::Stopped(domain)
    } else {
        Phase::Running(domain)
    }
}

/// Autostart is set last, so a domain without it may have had its first start cut short.
pub(super) fn is_launching(seen: &Observed<'_>, domain: &Domain) -> bool {
    // A move or a restore drops the status, but Cluster API has copied a provisioned machine's ID to its Machine.
    let is_copied = seen.owners.machine.as_ref().is_some_and(|owner| owner.provider_id.is_some())
        && Safeguard::MachineRecordsFirstStart.is_on();
    let is_scrubbed = domain.owner.as_ref().is_some_and(|owner| owner.scrubbed);
    let has_launched =
        seen.machine.is_provisioned() || is_copied || is_scrubbed || Safeguard::FinishFirstStart.is_off();
    domain.state.persistent && !domain.state.autostart && !domain.is_parked() && !has_launched
}

impl Phase<'_> {
    pub(super) fn plan(self, seen: &Observed<'_>) -> Plan {
        let is_in_service = seen.machine.spec.provider_id.is_some()
            && seen.policy.mode != HostMode::Maintenance
            && !matches!(self, Self::New | Self::Paused | Self::Deleting | Self::Released | Self::Migrating(_));
        let plan = match self {
            Self::New => Plan::take(Step::AddFinalizer),
            Self::WaitingForOwners(finding) => Plan::wait_for(Awaited::Owners).report(finding),
            Self::Unplaced => unplaced::plan(seen),
            Self::Building(binding, resolved) => building::plan(seen, binding, resolved),
            Self::Launching => launching::plan(seen),
            Self::Running(domain) => running::plan(seen, domain),
            Self::Deleting => deleting::plan(seen),
            Self::Paused => Plan::wait_for(Awaited::Owners).or(Plan::wait_for(Awaited::Edit)),
            Self::Released => Plan::wait_for(Awaited::Edit),
            Self::Evicted => relocation::give_up_binding(seen),
            Self::Conflicting(conflict) => conflicting::plan(seen, conflict),
            Self::Abandoned => Plan::take(Step::Unbind),
            Self::Migrating(migration) => migrating::plan(seen, migration),
            Self::Migrated => Plan::take(Step::HandOver(None)),
            Self::Shielding => Plan::take(Step::SkipRemediation(true)),
            Self::Parking(domain) => parking::plan(seen, domain),
            Self::Unparking(domain) => unparking::plan(seen, domain),
            Self::Stopped(domain) => stopped::plan(seen, domain),
            Self::Connecting => Plan::wait_for(Awaited::Host),
            Self::HostUnreachable { binding, cause } => unreachable::plan(seen, binding, &cause),
            Self::Away(whereabouts) => away::plan(seen, whereabouts),
            Self::Adopting(ownership) => adopting::plan(seen, ownership),
            Self::Broken(defect) => broken::plan(seen, defect),
        };
        if is_in_service { remediation::allow_again(plan, seen) } else { plan }
    }
}
