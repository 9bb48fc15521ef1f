//! A machine's static addresses: one claim for each pool of each interface.

use anyhow::{Context, Result};

use crate::api::BoundInterface;
use crate::api::latest::LibvirtMachine;
use crate::cache::Cache;
use crate::controllers::claims::{self, WantedAddress};
use crate::controllers::services::Services;
use crate::lifecycle::{AddressClaims, Observed};
use crate::model::{VmId, shorten};

/// The UUID is in each claim's name, so that a machine placed anew does not meet the claims that a tombstone keeps.
pub(super) fn wanted<'a>(vm: &VmId, interface: &'a BoundInterface) -> Vec<WantedAddress<'a>> {
    let name = |index| format!("{}-{}-{}-{index}", shorten(&vm.machine.name, 160), vm.short_uuid(), interface.name);
    let pools = interface.addressing.addresses_from_pools.iter().enumerate();
    pools.map(|(index, pool)| WantedAddress { key: vm.machine.sibling(&name(index)), pool }).collect()
}

fn interfaces(machine: &LibvirtMachine) -> &[BoundInterface] {
    machine.resolved().map_or(&[], |resolved| &resolved.interfaces)
}

pub(super) fn observe(cache: &Cache, machine: &LibvirtMachine) -> AddressClaims {
    let mut seen = AddressClaims::default();
    let Some(vm) = machine.vm() else { return seen };
    for interface in interfaces(machine) {
        let mut addresses = Vec::new();
        for wanted in wanted(&vm, interface) {
            match cache.claims.get(&wanted.key) {
                None => seen.any_missing = true,
                Some(claim) if !claims::is_owned_by(&claim, machine) => seen.any_unowned = true,
                Some(_) => {}
            }
            match wanted.address(cache) {
                Ok(address) => addresses.push(address.ip),
                Err(cause) => {
                    seen.waiting_for.get_or_insert(format!("interface {}: {cause}", interface.name));
                }
            }
        }
        seen.addresses.push(addresses);
    }
    seen
}

pub(super) async fn claim(services: &Services, seen: &Observed<'_>) -> Result<()> {
    let vm = seen.machine.vm().context("the machine has no binding")?;
    let owner = seen.owners.machine.as_ref().context("the machine has no owner")?;
    for interface in interfaces(seen.machine) {
        for wanted in wanted(&vm, interface) {
            wanted.claim(services, seen.machine, &owner.spec.cluster_name, &claims::label_for(&vm)).await?;
        }
    }
    Ok(())
}

/// Makes no claim: for a guest that is already configured, a new one would bring another address.
pub(super) async fn own(services: &Services, machine: &LibvirtMachine) -> Result<()> {
    let Some(vm) = machine.vm() else { return Ok(()) };
    for claim in claims::of_vm(&services.cache, &vm) {
        claims::hand_over(services, &claim, machine).await?;
    }
    Ok(())
}

/// An address is free again only once its VM is proven gone. Until then the tombstone keeps it.
pub(super) async fn release(services: &Services, machine: &LibvirtMachine) -> Result<()> {
    let Some(vm) = machine.vm() else { return Ok(()) };
    let tombstone = services.cache.tombstone_of(machine);
    for claim in claims::of_vm(&services.cache, &vm) {
        let result = match &tombstone {
            Some(tombstone) => claims::hand_over(services, &claim, &**tombstone).await,
            None => services.api.delete(&*claim).await,
        };
        result.context("releasing an address claim")?;
    }
    Ok(())
}
