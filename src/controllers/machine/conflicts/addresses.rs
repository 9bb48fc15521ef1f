//! Finds who else has a static address. A pool knows only what it has given out itself, and only since the backup.

use kube::ResourceExt;
use uuid::Uuid;

use super::Search;
use crate::api::latest::{Clash, LibvirtHost};
use crate::api::{Finding, Object, Reason};
use crate::cache::IndexKey;
use crate::controllers::claims::claimant_of;
use crate::controllers::machine::addresses;
use crate::lifecycle::Conflict;
use crate::model::{Mark, NetworkAddress};

pub(super) fn find(search: &Search<'_>, address: &NetworkAddress) -> Option<Conflict> {
    if let Some(holder) = machine_with(search, address).or_else(|| endpoint_with(search, address)) {
        return Some(conflict(address, &holder, None));
    }
    let suspects = search.services.hosts.domains_with(Mark::Address(address.ip));
    for host in search.services.cache.hosts.all() {
        if let Some(stray) = stray_with(search, &host, address, &suspects) {
            let holder = format!("a VM on {} that no machine claims", host.name_any());
            return Some(conflict(address, &holder, Some(stray)));
        }
    }
    None
}

fn conflict(address: &NetworkAddress, holder: &str, stray: Option<Uuid>) -> Conflict {
    let NetworkAddress { network, ip } = address;
    let message = format!("its pool has given it {ip}, which {holder} already has on the network {network}");
    Conflict::Found {
        finding: Finding::not_ready(Reason::WaitingForIPAddress, message),
        clash: Some(Clash { address: Some(ip.to_string()), vm: stray }),
    }
}

fn machine_with(search: &Search<'_>, address: &NetworkAddress) -> Option<String> {
    let cache = &search.services.cache;
    for given in cache.addresses.find(&IndexKey::Address(address.ip)) {
        let claim = cache.claims.get(&given.key().sibling(&given.spec.claim_ref.name));
        let Some(other) = claim.and_then(|claim| cache.machines.get(&claimant_of(&claim)?)) else { continue };
        let Some(host) = other.host() else { continue };
        let clashes = |theirs: &NetworkAddress| {
            theirs.ip == address.ip && search.may_meet(&address.network, host, &theirs.network)
        };
        if search.gives_way_to(&other) && addresses::observe(cache, &other).on_networks(&other).iter().any(clashes) {
            return Some(search.describe("machine", &other.key()));
        }
    }
    None
}

/// A cluster's own endpoint may well be the address of its only control-plane machine.
fn endpoint_with(search: &Search<'_>, address: &NetworkAddress) -> Option<String> {
    let cluster = super::endpoints::holder(search, &address.network, |endpoint| endpoint.ip() == Some(address.ip))?;
    Some(format!("the endpoint of {}", search.describe("cluster", &cluster)))
}

fn stray_with(search: &Search<'_>, host: &LibvirtHost, address: &NetworkAddress, suspects: &[Uuid]) -> Option<Uuid> {
    let name = host.name_any();
    let is_stray = |uuid: Uuid| search.services.cache.machines.find(&IndexKey::Domain(uuid)).is_empty();
    let clashes = |uuid: Uuid, network: &str| is_stray(uuid) && search.may_meet(&address.network, &name, network);
    match search.services.hosts.link(&name).inventory() {
        Some(inventory) => suspects.iter().copied().find(|uuid| {
            let owner = inventory.domains.get(uuid).and_then(|domain| domain.owner.as_ref());
            let mut recorded = owner.iter().flat_map(|owner| &owner.provenance.addresses);
            recorded.any(|theirs| theirs.ip == address.ip && clashes(*uuid, &theirs.network))
        }),
        // A host that does not answer may still run its guests.
        None => {
            let mut reported = host.status.iter().flat_map(|status| &status.stray_addresses);
            let found = reported
                .find(|theirs| theirs.address.parse() == Ok(address.ip) && clashes(theirs.uuid, &theirs.network));
            found.map(|theirs| theirs.uuid)
        }
    }
}
