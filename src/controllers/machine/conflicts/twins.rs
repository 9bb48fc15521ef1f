//! Finds the VM that a machine already has, when a restore has taken it back to before it was placed.

use kube::ResourceExt;
use uuid::Uuid;

use super::Search;
use crate::api::latest::Clash;
use crate::api::{Finding, Object, Reason};
use crate::cache::IndexKey;
use crate::lifecycle::Conflict;
use crate::model::{Domain, Mark};

pub(super) fn find(search: &Search<'_>) -> Option<Conflict> {
    let mut suspects = search.services.hosts.domains_with(Mark::Origin(search.machine.origin()?));
    suspects.retain(|uuid| search.machine.vm().is_none_or(|own| own.uuid != *uuid));
    if suspects.is_empty() {
        return None;
    }
    for host in search.services.cache.hosts.all() {
        let name = host.name_any();
        let link = search.services.hosts.link(&name);
        let Some(inventory) = link.inventory() else { continue };
        let is_here = |uuid: &&Uuid| inventory.domains.get(uuid).is_some_and(|domain| is_twin(search, **uuid, domain));
        if let Some(uuid) = suspects.iter().find(is_here) {
            let message = format!(
                "it already has the VM {uuid} on {name}, of which a restore has lost the record; \
                 it gets a new one once that is removed with `capi-libvirt orphans`"
            );
            let finding = Finding::not_ready(Reason::DomainConflict, message);
            return Some(Conflict::Found { finding, clash: Some(Clash { address: None, vm: Some(*uuid) }) });
        }
    }
    None
}

fn is_twin(search: &Search<'_>, uuid: Uuid, domain: &Domain) -> bool {
    let machine = search.machine;
    let origin = domain.owner.as_ref().and_then(|owner| owner.provenance.origin.as_deref());
    origin == machine.origin()
        && domain.is_for(&machine.key())
        && domain.has_started()
        && search.services.cache.tombstones.find(&IndexKey::Domain(uuid)).is_empty()
}
