//! Which phase a machine is in. Only this file reads the signs.

use super::whereabouts::{Whereabouts, whereabouts};
use super::{Host, Observed};
use crate::api::{Binding, HostMode, Object};
use crate::model::{Domain, Ownership, Power};

pub(super) enum Phase<'a> {
    /// It has no finalizer yet.
    New,
    /// Its finalizer is gone, or Cluster API has paused it.
    LeftAlone,
    /// It has no provider ID, so no guest has run.
    Provisioning,
    Provisioned(Provisioned<'a>),
    Deleting,
}

/// The phases of a machine whose bootstrap data is spent. None of them creates anything.
pub(super) enum Provisioned<'a> {
    /// Its provider ID and its binding disagree.
    Inconsistent,
    /// The first attempt to reach its host has not ended.
    Connecting,
    /// Someone has migrated or copied its domain to another host.
    Away(Whereabouts<'a>),
    HostUnreachable {
        binding: &'a Binding,
        cause: String,
    },
    Missing,
    /// libvirt does not even say whose the domain is.
    Unreadable(&'a str),
    /// Its domain has yet to be adopted, or is another's.
    Unadopted(Ownership),
    /// Its domain was undefined while it ran.
    Undefined,
    Parking(&'a Domain),
    Unparking(&'a Domain),
    /// Its first start is due, or was cut short.
    Launching,
    Stopped(&'a Domain),
    Running(&'a Domain),
}

pub(super) fn classify<'a>(seen: &Observed<'a>) -> Phase<'a> {
    let machine = seen.machine;
    match (machine.is_deleting(), machine.has_finalizer()) {
        (false, false) => Phase::New,
        (true, false) => Phase::LeftAlone,
        _ if seen.family.pauses(machine) => Phase::LeftAlone,
        (true, true) => Phase::Deleting,
        (false, true) if machine.spec.provider_id.is_some() => Phase::Provisioned(classify_provisioned(seen)),
        (false, true) => Phase::Provisioning,
    }
}

fn classify_provisioned<'a>(seen: &Observed<'a>) -> Provisioned<'a> {
    let machine = seen.machine;
    let is_consistent = machine.vm().map(|vm| vm.provider_id()) == machine.spec.provider_id;
    let Some(binding) = machine.spec.binding.as_ref().filter(|_| is_consistent) else {
        return Provisioned::Inconsistent;
    };
    let (domain, standing) = match (seen.host(binding), whereabouts(seen)) {
        (Host::Connecting, _) => return Provisioned::Connecting,
        (_, away) if away != Whereabouts::Here => return Provisioned::Away(away),
        (Host::Unreachable { cause, .. }, _) => return Provisioned::HostUnreachable { binding, cause },
        (Host::Up { domain: None, .. }, _) => return Provisioned::Missing,
        (Host::Up { domain: Some(found), .. }, _) => found,
    };
    if let Some(unreadable) = domain.unreadable.as_ref().filter(|_| domain.owner.is_none()) {
        Provisioned::Unreadable(&unreadable.cause)
    } else if standing != Ownership::Ours || !machine.has_adopted() {
        Provisioned::Unadopted(standing)
    } else if !domain.state.persistent {
        Provisioned::Undefined
    } else if seen.mode.mode == HostMode::Maintenance {
        Provisioned::Parking(domain)
    } else if domain.is_parked() {
        Provisioned::Unparking(domain)
    } else if is_launching(seen, domain) {
        Provisioned::Launching
    } else if domain.state.power != Power::Running {
        Provisioned::Stopped(domain)
    } else {
        Provisioned::Running(domain)
    }
}

/// Autostart is set last, so without it the first start may have been cut short.
pub(super) fn is_launching(seen: &Observed<'_>, domain: &Domain) -> bool {
    // A move or a restore drops the status. Cluster API copies the provider ID once a machine is provisioned.
    let is_copied = seen.family.owner.as_ref().is_some_and(|owner| owner.provider_id.is_some());
    let is_scrubbed = domain.owner.as_ref().is_some_and(|owner| owner.scrubbed);
    let has_launched = seen.machine.is_provisioned() || is_copied || is_scrubbed;
    domain.state.persistent && !domain.state.autostart && !domain.is_parked() && !has_launched
}
