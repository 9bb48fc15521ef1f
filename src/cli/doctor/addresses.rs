//! The fix for a machine that has been given an address which is in use.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::scope::Scope;
use crate::api::capi::{IpAddress, IpAddressClaim, PAUSED_ANNOTATION};
use crate::api::latest::StrayAddress;
use crate::api::{CLAIMANT_ANNOTATION, ConditionExt, Conditioned, LibvirtMachine, Object, Reason};
use crate::model::Key;

/// The address claims of the namespaces in which a machine waits for an address.
#[derive(Default)]
pub(super) struct Claimed {
    claims: Vec<Arc<IpAddressClaim>>,
    addresses: Vec<Arc<IpAddress>>,
}

impl Claimed {
    /// What may not be read only makes the fix a more general one.
    pub(super) async fn read(scope: &Scope<'_>) -> Self {
        let waits = |machine: &&LibvirtMachine| {
            machine.ready().is_some_and(|ready| ready.has_reason(Reason::WaitingForIPAddress))
        };
        let namespaces: BTreeSet<_> = scope.machines().filter(waits).map(|machine| machine.key().namespace).collect();
        let mut claimed = Self::default();
        for namespace in namespaces {
            claimed.claims.extend(scope.management.list_in(&namespace).await.unwrap_or_default());
            claimed.addresses.extend(scope.management.list_in(&namespace).await.unwrap_or_default());
        }
        claimed
    }

    /// Returns `None` if the machine waits because a pool has given it no address.
    pub(super) fn fix_for_clash(&self, scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<String> {
        // A machine that has all of its addresses waits only if one of them is another's.
        let given = self.given_to(machine).filter(|given| !given.is_empty())?;
        let clashing = match given[..] {
            [only] => Some(only),
            _ => given.into_iter().find(|(_, address)| is_in_use(scope, address)),
        };
        if scope.snapshot.is_tenants {
            let address = clashing.map_or("that address", |(_, address)| address);
            return Some(format!("ask an administrator to free {address}, or to take it out of the pool"));
        }
        let (claim, address) = clashing?;
        let Key { namespace, name } = machine.key();
        if let Some(stray) = stray_with(scope, address) {
            return Some(format!("remove the VM that has it: {}", scope.command_to_remove(stray.uuid)));
        }
        // A pool cannot exclude an address while that is claimed, and the next claim would get it again.
        let kubectl = format!("kubectl -n {namespace}");
        let pool = &claim.spec.pool_ref;
        Some(format!(
            "take {address} out of its pool, by adding it to spec.excludedAddresses in the third of these steps:\n\
             {kubectl} annotate libvirtmachine {name} {PAUSED_ANNOTATION}=\n\
             {kubectl} delete ipaddressclaim {}\n\
             {kubectl} edit {} {}\n\
             {kubectl} annotate libvirtmachine {name} {PAUSED_ANNOTATION}-",
            claim.key().name,
            pool.kind.to_lowercase(),
            pool.name,
        ))
    }

    /// Returns the machine's claims and their addresses, or `None` if a claim has none yet.
    fn given_to(&self, machine: &LibvirtMachine) -> Option<Vec<(&IpAddressClaim, &str)>> {
        let key = machine.key();
        let is_its_own = |claim: &&Arc<IpAddressClaim>| {
            let claimant = claim.metadata.annotations.as_ref().and_then(|all| all.get(CLAIMANT_ANNOTATION));
            claimant.is_some_and(|name| claim.key().sibling(name) == key)
        };
        let mut given = Vec::new();
        for claim in self.claims.iter().filter(is_its_own) {
            let name = key.sibling(&claim.status.address_ref.name);
            let address = self.addresses.iter().find(|address| address.key() == name)?;
            given.push((&**claim, address.spec.address.as_str()));
        }
        Some(given)
    }
}

fn stray_with<'a>(scope: &Scope<'a>, address: &str) -> Option<&'a StrayAddress> {
    let statuses = scope.snapshot.hosts.values().flat_map(|host| &host.status);
    statuses.flat_map(|status| &status.stray_addresses).find(|stray| stray.address == address)
}

/// Returns whether a VM or an endpoint is known to have the address.
fn is_in_use(scope: &Scope<'_>, address: &str) -> bool {
    let statuses = scope.snapshot.machines.values().flat_map(|machine| &machine.status);
    let mut reported = statuses.flat_map(|status| &status.addresses);
    let mut endpoints = scope.snapshot.capi_clusters.values().filter_map(|cluster| cluster.endpoint());
    stray_with(scope, address).is_some()
        || reported.any(|theirs| theirs.address == address)
        || endpoints.any(|endpoint| endpoint.host == address)
}
