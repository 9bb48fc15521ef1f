//! The fix for a machine that has been given an address which is in use.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use super::scope::Scope;
use crate::api::capi::{IpAddress, IpAddressClaim, PAUSED_ANNOTATION};
use crate::api::latest::LibvirtMachine;
use crate::api::{CLAIMANT_ANNOTATION, Object};
use crate::model::Key;

/// The address claims of the namespaces in which a machine has a clash.
#[derive(Default)]
pub(super) struct Claimed {
    claims: Vec<Arc<IpAddressClaim>>,
    addresses: Vec<Arc<IpAddress>>,
}

impl Claimed {
    /// What may not be read only makes the fix a more general one.
    pub(super) async fn read(scope: &Scope<'_>) -> Self {
        let clashing = scope.machines().filter(|machine| machine.clash().is_some());
        let namespaces: BTreeSet<_> = clashing.map(|machine| machine.key().namespace).collect();
        let mut claimed = Self::default();
        for namespace in namespaces {
            claimed.claims.extend(scope.management.list_in(&namespace).await.unwrap_or_default());
            claimed.addresses.extend(scope.management.list_in(&namespace).await.unwrap_or_default());
        }
        claimed
    }

    /// Returns `None` if the machine waits because a pool has given it no address.
    pub(super) fn fix_for_clash(&self, scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<String> {
        let clash = machine.clash()?;
        let address = clash.address.as_ref()?;
        if scope.snapshot.is_tenants {
            return Some(format!("ask an administrator to free {address}, or to take it out of the pool"));
        }
        if let Some(stray) = clash.vm {
            return Some(format!("remove the VM that has it: {}", scope.command_to_remove(stray)));
        }
        let claim = self.claim_of(machine, address.parse().ok()?)?;
        let Key { namespace, name } = machine.key();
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

    /// Returns the claim by which the machine was given `ip`.
    fn claim_of(&self, machine: &LibvirtMachine, ip: IpAddr) -> Option<&IpAddressClaim> {
        let key = machine.key();
        let is_its_own = |claim: &IpAddressClaim| {
            let claimant = claim.metadata.annotations.as_ref().and_then(|all| all.get(CLAIMANT_ANNOTATION));
            claimant.is_some_and(|name| claim.key().sibling(name) == key)
        };
        let was_given_it = |claim: &IpAddressClaim| {
            let name = key.sibling(&claim.status.address_ref.name);
            self.addresses.iter().any(|address| address.key() == name && address.spec.address.parse() == Ok(ip))
        };
        self.claims.iter().map(Arc::as_ref).find(|claim| is_its_own(claim) && was_given_it(claim))
    }
}
