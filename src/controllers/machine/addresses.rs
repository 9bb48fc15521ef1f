//! A machine's static addresses: one claim for each pool of each interface.

use anyhow::{Context as _, Result};

use crate::api::{BoundInterface, LibvirtMachine};
use crate::cache::Cache;
use crate::controllers::Context;
use crate::controllers::claims::{self, Wanted};
use crate::lifecycle::{Claims, Observed};
use crate::model::{VmId, shorten};

/// The UUID is in the name, so that a machine placed anew does not meet the claims that a tombstone keeps.
pub fn wanted<'a>(vm: &VmId, interface: &'a BoundInterface) -> Vec<Wanted<'a>> {
    let name = |index| format!("{}-{}-{}-{index}", shorten(&vm.machine.name, 160), vm.short_uuid(), interface.name);
    let pools = interface.addressing.addresses_from_pools.iter().enumerate();
    pools.map(|(index, pool)| Wanted { key: vm.machine.sibling(&name(index)), pool }).collect()
}

fn interfaces(machine: &LibvirtMachine) -> &[BoundInterface] {
    machine.resolved().map_or(&[], |resolved| &resolved.interfaces)
}

pub fn observe(cache: &Cache, machine: &LibvirtMachine) -> Claims {
    let mut seen = Claims::default();
    let Some(vm) = machine.vm() else { return seen };
    for interface in interfaces(machine) {
        let mut addresses = Vec::new();
        for wanted in wanted(&vm, interface) {
            let claim = cache.claims.get(&wanted.key);
            seen.any_missing |= claim.is_none();
            seen.any_unowned |= claim.is_some_and(|claim| !claims::is_owned_by(&claim, machine));
            match wanted.address(cache) {
                Ok(address) => addresses.push(address.ip),
                Err(cause) => drop(seen.waiting_for.get_or_insert(format!("interface {}: {cause}", interface.name))),
            }
        }
        seen.addresses.push(addresses);
    }
    seen
}

pub async fn claim(context: &Context, seen: &Observed<'_>) -> Result<()> {
    let (vm, owner) =
        seen.machine.vm().zip(seen.family.owner.as_ref()).context("the machine has no binding or no owner")?;
    let all: Vec<_> = interfaces(seen.machine).iter().flat_map(|interface| wanted(&vm, interface)).collect();
    for wanted in &all {
        context.claim(wanted, seen.machine, &owner.spec.cluster_name, &claims::label_for(&vm)).await?;
    }
    Ok(())
}

/// Makes no claim: for a guest that is already configured, a new one would bring another address.
pub async fn own(context: &Context, machine: &LibvirtMachine) -> Result<()> {
    for claim in machine.vm().map(|vm| claims::of_vm(&context.cache, &vm)).unwrap_or_default() {
        context.hand_over(&claim, machine).await?;
    }
    Ok(())
}
