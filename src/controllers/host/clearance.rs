//! The `Cleared` condition: whether a host that is draining or in maintenance may be taken down.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{CLEARED, Conditioned, Finding, HostMode, LibvirtHost, LibvirtMachine, Object, Reason, counted};
use crate::controllers::Context;
use crate::controllers::machine::family;
use crate::model::{Inventory, Power};

/// `None` in the other modes, so that no one waits on an old answer.
pub fn finding(
    context: &Context,
    host: &LibvirtHost,
    inventory: Option<&Inventory>,
    machines: &[Arc<LibvirtMachine>],
) -> Option<Finding> {
    let runs = |uuid: &uuid::Uuid| {
        inventory.and_then(|host| host.domains.get(uuid)).is_some_and(|domain| domain.state.power != Power::Off)
    };
    let (reason, blockers): (_, Vec<_>) = match (host.spec.mode(), inventory) {
        (HostMode::Draining, _) => {
            (Reason::Draining, machines.iter().map(|machine| (machine, drain_obstacle(context, machine))).collect())
        }
        (HostMode::Maintenance, Some(inventory)) => {
            let blockers = machines
                .iter()
                .filter_map(|machine| Some((machine, parking_obstacle(context, machine, inventory)?.to_owned())));
            (Reason::ShuttingDown, blockers.collect())
        }
        // A host that was cleared is expected to go down.
        (HostMode::Maintenance, None) if was_cleared(host) || machines.is_empty() => (Reason::ShuttingDown, Vec::new()),
        (HostMode::Maintenance, None) => {
            return Some(Finding::not_ready(Reason::HostUnreachable, "its guests cannot be shut down"));
        }
        _ => return None,
    };
    let mut by_cause: BTreeMap<String, Vec<_>> = BTreeMap::new();
    blockers.into_iter().for_each(|(machine, cause)| by_cause.entry(cause).or_default().push(machine.key()));
    let lines = by_cause.iter().map(|(cause, machines)| match &machines[..] {
        [first, _, ..] => format!("{first} and {} more: {cause}", machines.len() - 1),
        one => format!("{}: {cause}", one.first().cloned().unwrap_or_default()),
    });
    let lines: Vec<_> = lines.collect();
    let others = inventory.map_or(0, |host| host.domains.keys().filter(|uuid| runs(uuid)).count());
    Some(match (lines.is_empty(), others) {
        (false, _) => Finding::not_ready(reason, lines.join("; ")),
        (true, 0) => Finding::holding(Reason::Cleared, ""),
        (true, _) => Finding::holding(
            Reason::Cleared,
            format!("{} not managed from here may still run", counted(others, "domain")),
        ),
    })
}

fn was_cleared(host: &LibvirtHost) -> bool {
    host.condition(CLEARED).is_some_and(|condition| condition.status == "True")
}

fn drain_obstacle(context: &Context, machine: &LibvirtMachine) -> String {
    let cluster = context.cache.cluster_of(machine);
    let told =
        cluster.as_ref().and_then(|cluster| context.drains.lock().get(cluster)?.obstacles.get(&machine.key()).cloned());
    told.unwrap_or_else(|| {
        let words = match cluster {
            _ if !context.passes_filter(machine) => "another manager reconciles it",
            None => "it belongs to no cluster; delete it by hand",
            Some(_) => "it is on its way",
        };
        words.to_owned()
    })
}

fn parking_obstacle(context: &Context, machine: &LibvirtMachine, inventory: &Inventory) -> Option<&'static str> {
    let family = family(&context.cache, machine);
    let domain =
        machine.vm().and_then(|vm| inventory.domains.get(&vm.uuid)).filter(|domain| domain.is_for(&machine.key()));
    let is_at_rest = domain.is_none_or(|domain| domain.state.power == Power::Off && !domain.state.autostart);
    let is_ours = |domain: &Arc<crate::model::Domain>| {
        domain.state.persistent
            && domain
                .owner
                .as_ref()
                .is_some_and(|owner| owner.management_cluster == context.settings.management_cluster)
    };
    match machine.spec.provider_id {
        Some(_) if is_at_rest => None,
        _ if family.pauses(machine) => Some("it is paused, so it is left running"),
        Some(_) if !domain.is_some_and(is_ours) => Some("its domain is not ours to stop; see its Ready condition"),
        Some(_) if family.owner.is_some_and(|owner| owner.skips_remediation().is_none()) => {
            Some("its Machine has yet to be annotated, to hold off remediation")
        }
        Some(_) => Some("its guest is shutting down"),
        None => Some("it is being placed elsewhere"),
    }
}
