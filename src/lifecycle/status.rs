//! A machine's status, derived in one place.

use k8s_openapi::jiff::Timestamp;

use super::phase::is_launching;
use super::{Observed, boot, drift};
use crate::api::*;
use crate::model::Ownership;

pub fn status(seen: &Observed<'_>, ready: Option<&Finding>, now: Timestamp) -> LibvirtMachineStatus {
    let (machine, generation) = (seen.machine, seen.machine.metadata.generation);
    let mut status = machine.status.clone().unwrap_or_default();
    let is_paused = seen.family.pauses(machine);
    // With nothing to report yet, a write would only be followed by another.
    if ready.is_some() || is_paused || !status.conditions.is_empty() {
        Finding::paused(is_paused).record(&mut status.conditions, PAUSED, generation, now);
    }
    let Some(ready) = ready else { return status };
    ready.record(&mut status.conditions, READY, generation, now);
    status.observed_generation = generation;
    status.failure_domain = machine.resolved().map(|resolved| resolved.zone.clone());

    let Some(claim) = seen.claim().filter(|_| machine.spec.provider_id.is_some()) else { return status };
    let own_domain = seen.domain().filter(|domain| claim.ownership(domain) == Ownership::Ours);
    if own_domain.is_some_and(|domain| !is_launching(seen, domain)) {
        status.initialization = Initialization::DONE;
    }
    if status.initialization == Initialization::DONE {
        let hostname = match claim.id.given_hostname(own_domain.and_then(|domain| domain.owner.as_ref())) {
            Some(address) => Some(MachineAddress { kind: AddressKind::Hostname, address }),
            None => status.addresses.iter().find(|reported| reported.kind == AddressKind::Hostname).cloned(),
        };
        let ips = ip_addresses(seen, &status.addresses)
            .into_iter()
            .map(|address| MachineAddress { kind: AddressKind::InternalIP, address });
        status.addresses = hostname.into_iter().chain(ips).collect();
        boot::finding(seen)
            .into_iter()
            .for_each(|boot| boot.record(&mut status.conditions, BOOTSTRAPPED, generation, now));
    }
    let in_service = own_domain
        .filter(|_| machine.migrated().is_none())
        .filter(|domain| domain.state.persistent && !domain.is_parked() && !is_launching(seen, domain));
    match in_service.map(|domain| drift::differences(seen, domain)).filter(|differences| !differences.is_empty()) {
        Some(differences) => Finding::holding(Reason::Drifted, differences.join("; ")).record(
            &mut status.conditions,
            DRIFTED,
            generation,
            now,
        ),
        None if seen.inventory().is_some() => status.conditions.retain(|condition| condition.type_ != DRIFTED),
        None => {}
    }
    status
}

/// From IPAM where an interface has a pool, else as last seen. Until all are known, those reported before stand.
fn ip_addresses(seen: &Observed<'_>, reported: &[MachineAddress]) -> Vec<String> {
    let of_interface = |index: usize| {
        let sources = [Some(&seen.claims.addresses), seen.progress.addresses.found.as_ref()];
        sources.into_iter().flatten().filter_map(|source| source.get(index)).find(|addresses| !addresses.is_empty())
    };
    let known: Vec<_> = (0..seen.machine.spec.interfaces().len()).map(of_interface).collect();
    let fresh: Vec<_> =
        known.iter().flatten().flat_map(|addresses| addresses.iter().map(ToString::to_string)).collect();
    let before: Vec<_> =
        reported.iter().filter(|each| each.kind == AddressKind::InternalIP).map(|each| each.address.clone()).collect();
    if known.contains(&None) && fresh.iter().all(|address| before.contains(address)) { before } else { fresh }
}
