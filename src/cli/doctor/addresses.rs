//! The fix for a machine that has been given an address which is in use.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::scope::Scope;
use crate::api::capi::{IpAddress, IpAddressClaim, PAUSED_ANNOTATION};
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
        let (claim, address) = self.clashing(machine)?;
        let Key { namespace, name } = machine.key();
        if scope.snapshot.is_tenants {
            return Some(format!("ask an administrator to free {address}, or to take it out of the pool"));
        }
        let mut strays =
            scope.snapshot.hosts.values().flat_map(|host| &host.status).flat_map(|status| &status.stray_addresses);
        if let Some(stray) = strays.find(|stray| stray.address == address) {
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

    /// Returns the machine's claim whose address its condition names.
    fn clashing(&self, machine: &LibvirtMachine) -> Option<(&IpAddressClaim, &str)> {
        let key = machine.key();
        let message = &machine.ready()?.message;
        let is_its_own = |claim: &&Arc<IpAddressClaim>| {
            let claimant = claim.metadata.annotations.as_ref().and_then(|all| all.get(CLAIMANT_ANNOTATION));
            claimant.is_some_and(|name| claim.key().sibling(name) == key)
        };
        for claim in self.claims.iter().filter(is_its_own) {
            let given =
                self.addresses.iter().find(|address| address.key() == key.sibling(&claim.status.address_ref.name))?;
            if message.split([' ', ',']).any(|word| word == given.spec.address) {
                return Some((claim, &given.spec.address));
            }
        }
        None
    }
}
