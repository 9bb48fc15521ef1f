//! What the scheduler is told of a machine.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::latest::LibvirtMachine;
use crate::api::{Object, Reason};
use crate::controllers::owners::owners_of;
use crate::controllers::services::Services;
use crate::controllers::volume::hosts_with_volumes_for;
use crate::lifecycle::Owners;
use crate::model::Key;
use crate::placement::{Demand, MachineFacts, Peer, Request};

/// `avoided` names the hosts that have lately failed to build the machine.
pub(super) fn facts_of(services: &Services, machine: &LibvirtMachine, avoided: Vec<String>) -> MachineFacts {
    let owners = owners_of(&services.cache, machine);
    let is_settled = machine.spec.provider_id.is_some() || machine.is_deleting();
    let cluster_lives_on = owners.cluster.as_ref().is_some_and(|cluster| !cluster.is_deleting());
    MachineFacts {
        uid: machine.uid().unwrap_or_default(),
        binding: machine.spec.binding.clone().map(Arc::new),
        is_settled,
        peer: owners.machine.as_ref().and_then(|owner| Peer::of(owner)),
        is_being_rolled: cluster_lives_on && owners.machine.as_ref().is_some_and(|owner| owner.is_outdated()),
        request: if is_settled { None } else { request_of(services, machine, &owners, avoided) },
        forecast: if is_settled { None } else { forecast_of(services, machine, &owners) },
    }
}

fn request_of(services: &Services, machine: &LibvirtMachine, owners: &Owners, avoided: Vec<String>) -> Option<Request> {
    owners.bootstrap_secret().ok()?;
    Some(Request {
        demand: demand_of(services, machine, owners)?,
        is_control_plane: owners.machine.as_ref()?.is_control_plane(),
        created: machine.creation_timestamp().map_or(0, |time| time.0.as_second()),
        avoided,
    })
}

/// Only an image that has to be brought to a host is worth a guess.
fn forecast_of(services: &Services, machine: &LibvirtMachine, owners: &Owners) -> Option<Arc<Demand>> {
    let image = &services.cache.images.get(&Key::global(&machine.spec.image))?.spec;
    let waits_for_data = owners.bootstrap_secret().is_err_and(|wait| wait.reason == Reason::WaitingForBootstrapData);
    if waits_for_data && image.staged(&image.source).is_none() { demand_of(services, machine, owners) } else { None }
}

/// Machines that another manager reconciles hold room too, but only ours ask for it.
fn demand_of(services: &Services, machine: &LibvirtMachine, owners: &Owners) -> Option<Arc<Demand>> {
    if !machine.has_finalizer() || !services.passes_filter(machine) || owners.have_paused(machine) {
        return None;
    }
    let owner = owners.machine.as_ref()?;
    let cluster = owners.infrastructure.as_ref().map(|cluster| &cluster.spec);
    let tenant = services.cache.tenant(&machine.key().namespace);
    let mut demand = Demand::of(&machine.spec, owner, cluster, tenant);
    demand.volume_hosts = hosts_with_volumes_for(&services.cache, &machine.name_any(), owner);
    Some(Arc::new(demand))
}
