//! A host's status, from the scheduler's view of it.

use kube::ResourceExt;

use crate::api::*;
use crate::cache::Cache;
use crate::controllers::write::with_ready;
use crate::model::{Bytes, Inventory, LOG_POOL, Link, Sharing, Virtualization};
use crate::placement::{Amount, HostView, LEAST_FREE_SPACE, Obstacle, network_obstacle, pool_obstacle};

/// `None` while it is too early to say anything new, as just after a restart.
pub fn derive(
    cache: &Cache,
    host: &LibvirtHost,
    view: &HostView,
    machines: usize,
    is_lost: bool,
) -> Option<LibvirtHostStatus> {
    let mut status = LibvirtHostStatus { available: Vec::new(), ..host.status.clone().unwrap_or_default() };
    let ready = match &view.link {
        _ if host.is_deleting() => Finding::not_ready(
            Reason::Deleting,
            format!("waiting for {} on this host to go", counted(machines, "machine")),
        ),
        Link::Connecting if host.ready().is_some() => return None,
        Link::Connecting => Finding::not_ready(Reason::Connecting, "the first attempt has not ended yet"),
        Link::Down { problem, .. } if is_lost => Finding::not_ready(
            problem.kind.into(),
            format!("it counts as Lost, so its machines can be deleted; {}", problem.message),
        ),
        Link::Down { problem, .. } => Finding::not_ready(problem.kind.into(), &problem.message),
        Link::Up(inventory) => {
            measure(&mut status, cache, view, inventory);
            readiness(view, inventory)?
        }
    };
    status.machines = i64::try_from(machines).unwrap_or(i64::MAX);
    status.observed_generation = host.metadata.generation;
    status.conditions = with_ready(host, &ready);
    Some(status)
}

fn measure(status: &mut LibvirtHostStatus, cache: &Cache, view: &HostView, inventory: &Inventory) {
    let spec = &view.host.spec;
    status.allocatable.clear();
    status.allocated.clear();
    for Amount { resource, allocatable, allocated } in view.amounts() {
        status.allocatable.insert(resource.to_string(), resource.quantity(allocatable));
        status.allocated.insert(resource.to_string(), resource.quantity(allocated));
    }
    let facts = &inventory.facts;
    let sizes = spec
        .pools()
        .iter()
        .filter_map(|pool| Some((format!("storage/{}", pool.name), inventory.pool(&pool.pool)?.capacity)));
    let sizes = sizes.chain([("memory".to_owned(), facts.memory)]).map(|(name, size)| (name, size.to_string()));
    status.capacity = sizes.chain([("cpu".to_owned(), facts.cpu.to_string())]).collect();
    if facts.huge_pages > Bytes(0) {
        status.capacity.insert("hugepages".to_owned(), facts.huge_pages.to_string());
    }
    let guests = facts.guests.iter().filter(|(offered, _)| *offered == spec.virtualization.unwrap_or_default());
    status.architectures = guests.map(|(_, architecture)| *architecture).collect();
    status.storage_pools = spec.pools().iter().map(|pool| pool_status(inventory, pool)).collect();
    let network = |each: &HostNetwork| PartStatus {
        name: each.name.clone(),
        state: state(network_obstacle(inventory, each)),
        free: None,
    };
    status.networks = spec.networks().iter().map(network).collect();
    let types = cache.instance_types.all().into_iter().take(1024);
    let room = |name: String, count: u64| Room { instance_type: name, count: count.min(i32::MAX as u64) as i64 };
    status.available = types.map(|each| room(each.name_any(), view.room_for(&each.name_any(), &each.spec))).collect();
    status.host_uuid = view.duplicate_of.is_none().then_some(inventory.facts.uuid);
    status.libvirt_version = Some(inventory.facts.version_text());
}

fn state(usable: Result<(), Obstacle<'_>>) -> PartState {
    match usable {
        Ok(()) => PartState::Active,
        Err(Obstacle::Missing(..)) => PartState::Missing,
        Err(Obstacle::Inactive(..) | Obstacle::Unreadable(..) | Obstacle::UncheckedPool(_)) => PartState::Inactive,
        Err(Obstacle::SharedPool(_)) => PartState::Shared,
        Err(_) => PartState::Unsupported,
    }
}

fn pool_status(inventory: &Inventory, pool: &HostPool) -> PartStatus {
    let free = inventory.pool(&pool.pool).filter(|facts| facts.active).map(|facts| facts.available);
    let state = match state(pool_obstacle(inventory, &pool.name, &pool.pool)) {
        PartState::Active if free < Some(LEAST_FREE_SPACE) => PartState::Full,
        other => other,
    };
    // The four highest bits.
    let coarse = |Bytes(free)| Bytes(free & (u64::MAX << free.checked_ilog2().unwrap_or(0).saturating_sub(3).max(20)));
    PartStatus { name: pool.name.clone(), state, free: free.map(coarse) }
}

/// A host is ready if some machine could run on it. Lesser faults are warnings in the message.
fn readiness(view: &HostView, inventory: &Inventory) -> Option<Finding> {
    let spec = &view.host.spec;
    if let Some(first) = &view.duplicate_of {
        let message = format!(
            "LibvirtHost {first} reports the same host UUID; delete one of the two, or if they are different hosts set host_uuid_source = \"machine-id\" in the libvirtd.conf or virtqemud.conf of this one, and restart that daemon"
        );
        return Some(Finding::not_ready(Reason::DuplicateHost, message));
    }
    let virtualization = spec.virtualization.unwrap_or_default();
    if inventory.facts.guests.iter().all(|(offered, _)| *offered != virtualization) {
        let message = match virtualization {
            Virtualization::Kvm => {
                "libvirt offers no KVM; enable it on the host, or set spec.virtualization to Emulated"
            }
            Virtualization::Emulated => "libvirt finds no QEMU system emulator on the host",
        };
        return Some(Finding::not_ready(Reason::VirtualizationUnavailable, message));
    }
    let pools: Vec<_> =
        spec.pools().iter().filter_map(|pool| pool_obstacle(inventory, &pool.pool, &pool.pool).err()).collect();
    let networks: Vec<_> =
        spec.networks().iter().filter_map(|network| network_obstacle(inventory, network).err()).collect();
    if pools.contains(&Obstacle::Loading) {
        return None;
    }
    let faults =
        |obstacles: &[Obstacle<'_>]| obstacles.iter().map(|each| describe(*each, inventory)).collect::<Vec<_>>();
    if pools.len() == spec.pools().len() {
        return Some(Finding::not_ready(Reason::StoragePoolUnavailable, faults(&pools).join("; ")));
    }
    if networks.len() == spec.networks().len() {
        return Some(Finding::not_ready(Reason::NetworkUnavailable, faults(&networks).join("; ")));
    }
    let failures = inventory.keeps_failing();
    let failing =
        failures.map(|failures| format!("it keeps failing to make VMs, so it is used last: {}", failures.last_cause));
    if let Some(message) =
        failing.as_ref().filter(|_| failures.is_some_and(|failures| failures.are_of_several_machines))
    {
        return Some(Finding::not_ready(Reason::ProvisioningFailed, message));
    }
    let manual_pools = spec
        .pools()
        .iter()
        .map(|pool| &pool.pool)
        .filter(|name| inventory.pool(name).is_some_and(|pool| !pool.autostart));
    let named_networks = spec.networks().iter().filter_map(|network| network.network.as_ref());
    let manual_networks =
        named_networks.filter(|name| inventory.networks.get(*name).is_some_and(|network| !network.autostart));
    let manual = manual_pools.map(|name| ("pool", name)).chain(manual_networks.map(|name| ("network", name)));
    let warnings = manual.map(|(kind, name)| {
        format!("{kind} {name} is not set to autostart, so machines will not start when the host boots")
    });
    let full = spec.pools().iter().filter(|pool| pool_status(inventory, pool).state == PartState::Full);
    let warnings = full.map(|pool| format!("pool {} is full", pool.pool)).chain(warnings);
    let warnings = failing.into_iter().chain(warnings).chain(sick_parts(inventory));
    Some(Finding::ready(
        faults(&pools).into_iter().chain(faults(&networks)).chain(warnings).collect::<Vec<_>>().join("; "),
    ))
}

/// With libvirt's own words, which a tenant's message leaves out. Pools go by libvirt's names here.
fn describe(obstacle: Obstacle<'_>, inventory: &Inventory) -> String {
    let cause = match obstacle {
        Obstacle::Unreadable("pool", name) => inventory.unreadable_pools.get(name),
        Obstacle::Unreadable(..) => inventory.unreadable_networks.as_ref(),
        Obstacle::UncheckedPool(name) => match inventory.sharing.get(name) {
            Some(Sharing::Unchecked(cause)) => Some(cause),
            _ => None,
        },
        _ => None,
    };
    match cause {
        Some(cause) => format!("connected, but {obstacle}: {cause}"),
        None => format!("connected, but {obstacle}"),
    }
}

fn sick_parts(inventory: &Inventory) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut sick = inventory.domains.values().filter_map(|domain| Some((&domain.name, domain.unreadable.as_ref()?)));
    if let Some((name, unreadable)) = sick.next() {
        let others = match sick.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        warnings
            .push(format!("the domain {name}{others} cannot be read, and is counted cautiously: {}", unreadable.cause));
    }
    if let Some(cause) = &inventory.log_pool_failure {
        warnings.push(format!("pool {LOG_POOL} does not start, so new machines get no console log: {cause}"));
    }
    warnings
}
