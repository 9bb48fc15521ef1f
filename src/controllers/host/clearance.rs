//! The `Cleared` condition: whether a host that is draining or in maintenance may be taken down.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{CLEARED, Conditioned, Finding, HostMode, LibvirtHost, LibvirtMachine, Object, Reason, counted};
use crate::cache::IndexKey;
use crate::controllers::Context;
use crate::controllers::machine::family;
use crate::model::{Domain, Inventory, Key, Power};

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
    let is_draining = match host.spec.mode() {
        HostMode::Draining => true,
        HostMode::Maintenance => false,
        _ => return None,
    };
    let knows_all_machines = context.settings.namespace.is_none();
    let mut blockers: Vec<(Key, String)> = Vec::new();
    for machine in machines {
        let obstacle = match inventory {
            _ if is_draining => Some(drain_obstacle(context, machine)),
            Some(inventory) => parking_obstacle(context, machine, inventory).map(str::to_owned),
            None => None,
        };
        blockers.extend(obstacle.map(|obstacle| (machine.key(), obstacle)));
    }
    match inventory {
        Some(inventory) => blockers.extend(unbound_blockers(context, host, inventory, is_draining)),
        // A host that was cleared is expected to go down.
        None if was_cleared(host) || !blockers.is_empty() || (machines.is_empty() && knows_all_machines) => {}
        None if is_draining => {
            return Some(Finding::not_ready(Reason::HostUnreachable, "it may have machines of other namespaces"));
        }
        None => return Some(Finding::not_ready(Reason::HostUnreachable, "its guests cannot be shut down")),
    }
    let reason = if is_draining { Reason::Draining } else { Reason::ShuttingDown };
    let mut by_cause: BTreeMap<String, Vec<Key>> = BTreeMap::new();
    for (machine, cause) in blockers {
        by_cause.entry(cause).or_default().push(machine);
    }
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

pub fn is_of_another_namespace(context: &Context, domain: &Domain) -> bool {
    let settings = &context.settings;
    domain.owner.as_ref().zip(settings.namespace.as_ref()).is_some_and(|(owner, only)| {
        owner.management_cluster == settings.management_cluster && owner.machine.namespace != *only
    })
}

/// This management cluster's machines that have a domain here, though no binding that this manager sees says so.
fn unbound_blockers(
    context: &Context,
    host: &LibvirtHost,
    inventory: &Inventory,
    is_draining: bool,
) -> Vec<(Key, String)> {
    let mut blockers = Vec::new();
    for (uuid, domain) in &inventory.domains {
        let Some(owner) = &domain.owner else { continue };
        let is_placed_elsewhere = |machine: &Arc<LibvirtMachine>| {
            let placed_on = machine.resolved().map(|resolved| resolved.host_uuid);
            machine.key() == owner.machine
                && machine.host() != host.metadata.name.as_deref()
                && placed_on != Some(inventory.facts.uuid)
        };
        if is_of_another_namespace(context, domain) && (is_draining || domain.takes_room()) {
            blockers.push((owner.machine.clone(), "another manager reconciles it".to_owned()));
        } else if domain.takes_room()
            && context.cache.machines.find(&IndexKey::Domain(*uuid)).iter().any(is_placed_elsewhere)
        {
            blockers.push((
                owner.machine.clone(),
                "it was migrated here by hand; migrate it back, or delete it".to_owned(),
            ));
        }
    }
    blockers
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
    let may_be_its = |domain: &&Arc<Domain>| domain.is_for(&machine.key()) || domain.unreadable.is_some();
    let domain = machine.vm().and_then(|vm| inventory.domains.get(&vm.uuid)).filter(may_be_its);
    let is_at_rest = domain.is_none_or(|domain| domain.state.power == Power::Off && !domain.state.autostart);
    let is_ours = |domain: &Arc<Domain>| {
        domain.state.persistent
            && domain
                .owner
                .as_ref()
                .is_some_and(|owner| owner.management_cluster == context.settings.management_cluster)
    };
    let is_other_host = machine.resolved().is_some_and(|resolved| resolved.host_uuid != inventory.facts.uuid);
    match machine.spec.provider_id {
        Some(_) if domain.is_none() && is_other_host => Some("spec.uri now leads to another host than it runs on"),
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
