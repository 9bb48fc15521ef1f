//! Finds the VM that a machine already has, when a restore has taken it back to before it was placed.

use kube::ResourceExt;
use uuid::Uuid;

use super::Search;
use crate::api::{Finding, Object, Reason};
use crate::cache::IndexKey;
use crate::model::Domain;

pub(super) fn find(search: &Search<'_>) -> Option<Finding> {
    for host in search.services.cache.hosts.all() {
        let name = host.name_any();
        let link = search.services.hosts.link(&name);
        let Some(inventory) = link.inventory() else { continue };
        if let Some((uuid, _)) = inventory.domains.iter().find(|(uuid, domain)| is_twin(search, **uuid, domain)) {
            let message = format!(
                "it already has the VM {uuid} on {name}, of which a restore has lost the record; \
                 it gets a new one once that is removed with `capi-libvirt orphans`"
            );
            return Some(Finding::not_ready(Reason::DomainConflict, message));
        }
    }
    None
}

fn is_twin(search: &Search<'_>, uuid: Uuid, domain: &Domain) -> bool {
    let machine = search.machine;
    let origin = domain.owner.as_ref().and_then(|owner| owner.provenance.origin.as_deref());
    origin.is_some()
        && origin == machine.origin()
        && domain.is_for(&machine.key())
        && domain.has_started()
        && machine.vm().is_none_or(|own| own.uuid != uuid)
        && search.services.cache.tombstones.find(&IndexKey::Domain(uuid)).is_empty()
}
