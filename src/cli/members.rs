//! Which machines a cluster can count on.

use super::snapshot::Snapshot;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{ConditionExt, Conditioned, Object};
use crate::placement::is_connected;

/// Returns whether a machine's VM runs, as far as anyone can tell.
///
/// Its host counts too, since a machine is still Ready in the moments after that has failed or was told to stop it.
pub(super) fn runs(snapshot: &Snapshot, machine: &LibvirtMachine) -> bool {
    let Some(host) = machine.host().and_then(|name| snapshot.host(name)) else { return false };
    let is_in_service = !matches!(host.spec.mode(), HostMode::Maintenance | HostMode::Lost);
    let is_silent = host.ready().is_some() && !is_connected(host) && !host.is_deleting();
    is_in_service && !is_silent && machine.ready().is_some_and(ConditionExt::is_true)
}

/// Returns whether a machine runs, and Cluster API finds it healthy and means to keep it.
pub(super) fn serves(snapshot: &Snapshot, machine: &LibvirtMachine) -> bool {
    let is_healthy = snapshot.owner_of(machine).is_some_and(|owner| owner.has("Ready", "True") && !owner.is_deleting());
    is_healthy && runs(snapshot, machine)
}

pub(super) fn is_quorum(left: usize, members: usize) -> bool {
    left * 2 > members
}
