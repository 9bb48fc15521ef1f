//! Derives a host's status from the scheduler's view of it.
//!
//! The status publishes the host's [`HostSummary`], and `placement::reported` reads that back for the commands.

use k8s_openapi::jiff::Timestamp;

use crate::api::latest::{
    HOST_PASSTHROUGH, HostColumns, HostCpuStatus, HostPool, LibvirtHost, LibvirtHostSpec, LibvirtHostStatus,
    MOST_CPU_MODELS,
};
use crate::api::{
    AUTOSTART_ENABLED, Amounts, Conditioned, Finding, HostNetwork, Object, PartState, PartStatus, Reason, Room, counted,
};
use crate::controllers::writer::with_ready;
use crate::model::{Bytes, CpuSet, Domain, HostCpu, Inventory, LOG_POOL, Link, LogAccess, Sharing, Virtualization};
use crate::placement::{
    Amount, Catalog, HostSummary, HostView, LEAST_FREE_SPACE, NetworkState, Obstacle, Part, PoolState, Resource,
    placement_status,
};

/// The schema of `status.available` allows this many entries.
const MOST_INSTANCE_TYPES: usize = 1024;
const NO_AUTOSTART: &str = "is not set to autostart, so machines will not start when the host boots";

/// Returns the status, or `None` while it is too early to say anything new, as just after a restart.
pub(crate) fn derive(
    catalog: &Catalog,
    host: &LibvirtHost,
    view: &HostView,
    machines: usize,
    volumes: usize,
    is_lost: bool,
) -> Option<LibvirtHostStatus> {
    let mut status = host.status.clone().unwrap_or_default();
    status.available.clear();
    let ready = match &view.link {
        _ if host.is_deleting() => {
            let mut awaited = counted(machines, "machine");
            if volumes > 0 {
                awaited += &format!(" and {}", counted(volumes, "volume"));
            }
            let message = format!("waiting for {awaited} on this host to go");
            Finding::not_ready(Reason::Deleting, message)
        }
        Link::Connecting if host.ready().is_some() => return None,
        Link::Connecting => Finding::not_ready(Reason::Connecting, "the first attempt has not ended yet"),
        Link::Down { problem, .. } if is_lost => {
            let message = format!("it counts as Lost, so its machines can be deleted; {}", problem.message);
            Finding::not_ready(problem.kind.into(), message)
        }
        Link::Down { problem, .. } => Finding::not_ready(problem.kind.into(), &problem.message),
        Link::Up(inventory) => {
            let summary = view.summary()?;
            publish(&mut status, view, summary, inventory);
            status.available = available(catalog, view);
            status.placement = Some(placement_status(view, summary, inventory, catalog));
            readiness(view, summary, inventory)?
        }
    };
    status.machines = i64::try_from(machines).unwrap_or(i64::MAX);
    status.columns = columns(host, view);
    status.observed_generation = host.metadata.generation;
    status.conditions = with_ready(host, &ready);
    if let Link::Up(inventory) = &view.link {
        record_autostart(&mut status, host, inventory);
    }
    Some(status)
}

fn columns(host: &LibvirtHost, view: &HostView) -> HostColumns {
    let mut columns = HostColumns { mode: format!("{:?}", host.spec.mode()), ..HostColumns::default() };
    if view.summary().is_some() {
        let (taken, all) = (view.allocated(), view.allocatable());
        columns.cpu = format!("{}/{}", taken.vcpus, all.vcpus);
        columns.memory = format!("{}/{}", taken.memory.rounded(), all.memory.rounded());
    }
    columns
}

fn record_autostart(status: &mut LibvirtHostStatus, host: &LibvirtHost, inventory: &Inventory) {
    let warnings = autostart_warnings(&host.spec, inventory);
    if warnings.is_empty() {
        status.conditions.retain(|condition| condition.type_ != AUTOSTART_ENABLED);
    } else {
        let finding = Finding::not_ready(Reason::InvalidConfiguration, warnings.join("; "));
        finding.record(&mut status.conditions, AUTOSTART_ENABLED, host.metadata.generation, Timestamp::now());
    }
}

fn publish(status: &mut LibvirtHostStatus, view: &HostView, summary: &HostSummary, inventory: &Inventory) {
    let spec = &view.host.spec;
    status.host_uuid = if view.duplicate_of.is_none() { Some(summary.uuid) } else { None };
    status.libvirt_version = Some(inventory.facts.version_text());
    status.architectures.clone_from(&summary.architectures);
    status.cpu = summary.cpu.as_ref().map(|cpu| cpu_status(spec, cpu, inventory));
    status.capacity = capacity(spec, summary, inventory.facts.huge_pages);
    status.allocatable.clear();
    status.allocated.clear();
    for Amount { resource, allocatable, allocated } in view.amounts() {
        insert(&mut status.allocatable, &resource, allocatable);
        insert(&mut status.allocated, &resource, allocated);
    }
    status.storage_pools = spec.pools().iter().map(|pool| pool_status(summary, inventory, pool)).collect();
    status.networks = spec.networks().iter().map(|network| network_status(summary, network)).collect();
}

fn cpu_status(spec: &LibvirtHostSpec, cpu: &HostCpu, inventory: &Inventory) -> HostCpuStatus {
    let usual = spec.cpu_model_for(cpu.architecture);
    let machines = inventory.domains.iter().filter(|(_, domain)| domain.owner.is_some() && domain.unreadable.is_none());
    let others = machines.filter(|(_, domain)| domain.cpu_model.as_deref() != usual);
    let name = |domain: &Domain| domain.cpu_model.as_deref().unwrap_or(HOST_PASSTHROUGH).to_owned();
    HostCpuStatus {
        model: cpu.model.clone(),
        fingerprint: cpu.fingerprint.clone(),
        usable_models: cpu.usable_models.iter().take(MOST_CPU_MODELS).cloned().collect(),
        other_guests: others.map(|(uuid, domain)| (uuid.to_string(), name(domain))).collect(),
    }
}

fn insert(amounts: &mut Amounts, resource: &Resource, amount: u64) {
    amounts.insert(resource.to_string(), resource.quantity(amount));
}

fn capacity(spec: &LibvirtHostSpec, summary: &HostSummary, huge_pages: Bytes) -> Amounts {
    let mut capacity = Amounts::new();
    insert(&mut capacity, &Resource::Cpu, summary.size.vcpus);
    insert(&mut capacity, &Resource::Memory, summary.size.memory.0);
    if huge_pages > Bytes(0) {
        insert(&mut capacity, &Resource::HugePages, huge_pages.0);
    }
    for pool in spec.pools() {
        if let Some(space) = summary.pool_space(&pool.pool) {
            insert(&mut capacity, &Resource::Storage(pool.name.clone()), space.capacity.0);
        }
    }
    capacity
}

fn available(catalog: &Catalog, view: &HostView) -> Vec<Room> {
    let mut rooms = Vec::new();
    for (name, instance_type) in catalog.instance_types.iter().take(MOST_INSTANCE_TYPES) {
        let count = i32::try_from(view.room_for(name, &instance_type.spec)).unwrap_or(i32::MAX);
        rooms.push(Room { instance_type: name.clone(), count: count.into() });
    }
    rooms
}

fn pool_status(summary: &HostSummary, inventory: &Inventory, pool: &HostPool) -> PartStatus {
    let free = inventory.pool(&pool.pool).filter(|facts| facts.active).map(|facts| facts.available);
    let state = match summary.pool_state(&pool.pool) {
        PoolState::Usable | PoolState::Thick if is_full(summary, pool) => PartState::Full,
        PoolState::Usable | PoolState::Thick => PartState::Active,
        PoolState::Missing => PartState::Missing,
        PoolState::Inactive | PoolState::Unreadable | PoolState::Unchecked => PartState::Inactive,
        PoolState::Shared | PoolState::Separate => PartState::Shared,
        // No status is written while a pool is loading.
        PoolState::Unsupported(_) | PoolState::Loading => PartState::Unsupported,
    };
    PartStatus { name: pool.name.clone(), state, free: free.map(rounded_down) }
}

fn is_full(summary: &HostSummary, pool: &HostPool) -> bool {
    let has_no_space = summary.pool_space(&pool.pool).is_some_and(|space| space.available < LEAST_FREE_SPACE);
    has_no_space && matches!(summary.pool_state(&pool.pool), PoolState::Usable | PoolState::Thick)
}

/// Keeps the four highest bits of a size, and whole MiB only, so that a guest's writes seldom change the status.
fn rounded_down(Bytes(size): Bytes) -> Bytes {
    let highest_bit = size.checked_ilog2().unwrap_or(0);
    let dropped_bits = highest_bit.saturating_sub(3).max(20);
    Bytes(size & (u64::MAX << dropped_bits))
}

fn network_status(summary: &HostSummary, network: &HostNetwork) -> PartStatus {
    let state = match summary.network_state(&network.name) {
        NetworkState::Usable => PartState::Active,
        NetworkState::Missing => PartState::Missing,
        NetworkState::Inactive | NetworkState::Unreadable => PartState::Inactive,
        NetworkState::CannotTag => PartState::Unsupported,
    };
    PartStatus { name: network.name.clone(), state, free: None }
}

/// A host is ready if some machine could run on it. Lesser faults are warnings in the message.
fn readiness(view: &HostView, summary: &HostSummary, inventory: &Inventory) -> Option<Finding> {
    let spec = &view.host.spec;
    if let Some(first) = &view.duplicate_of {
        let message = format!(
            "LibvirtHost {first} reports the same host UUID; delete one of the two, or if they are different hosts \
             set host_uuid_source = \"machine-id\" in the libvirtd.conf or virtqemud.conf of this one, \
             and restart that daemon"
        );
        return Some(Finding::not_ready(Reason::DuplicateHost, message));
    }
    if summary.architectures.is_empty() {
        let message = match spec.virtualization.unwrap_or_default() {
            Virtualization::Kvm => {
                "libvirt offers no KVM; enable it on the host, or set spec.virtualization to Emulated"
            }
            Virtualization::Emulated => "libvirt finds no QEMU system emulator on the host",
        };
        return Some(Finding::not_ready(Reason::VirtualizationUnavailable, message));
    }
    if let Some(model) = spec.named_cpu_model()
        && !summary.architectures.iter().any(|architecture| summary.offers_cpu_model(model, *architecture))
    {
        let message = format!("spec.cpuModel: its CPU cannot give {model}; status.cpu.usableModels lists what it can");
        return Some(Finding::not_ready(Reason::VirtualizationUnavailable, message));
    }

    let mut pool_faults = Vec::new();
    for (index, pool) in spec.pools().iter().enumerate() {
        let state = summary.pool_state(&pool.pool);
        // The administrator reads this, so a pool goes by libvirt's name for it.
        let checked = if index == 0 { state.check(&pool.pool) } else { state.check_for_disks(&pool.pool) };
        match checked {
            Ok(()) => {}
            Err(Obstacle::Loading) => return None,
            Err(obstacle) => pool_faults.push(describe(obstacle, inventory)),
        }
    }
    if pool_faults.len() == spec.pools().len() {
        return Some(Finding::not_ready(Reason::StoragePoolUnavailable, pool_faults.join("; ")));
    }
    let mut network_faults = Vec::new();
    for network in spec.networks() {
        if let Err(obstacle) = summary.network_state(&network.name).check(&network.name) {
            network_faults.push(describe(obstacle, inventory));
        }
    }
    if network_faults.len() == spec.networks().len() {
        return Some(Finding::not_ready(Reason::NetworkUnavailable, network_faults.join("; ")));
    }

    let mut warnings = pool_faults;
    warnings.extend(network_faults);
    if let Some(failures) = inventory.keeps_failing() {
        let message = format!("it keeps failing to make VMs, so it is used last: {}", failures.last_cause);
        if failures.are_of_several_machines {
            return Some(Finding::not_ready(Reason::ProvisioningFailed, message));
        }
        warnings.push(message);
    }
    for pool in spec.pools() {
        if is_full(summary, pool) {
            warnings.push(format!("pool {} is full", pool.pool));
        }
    }
    warnings.extend(dedicated_cpus_warning(spec, summary));
    warnings.extend(autostart_warnings(spec, inventory));
    warnings.extend(unreadable_domains_warning(inventory));
    if let Some(cause) = &inventory.log_pool_failure {
        warnings.push(format!("pool {LOG_POOL} does not start, so new machines get no console log: {cause}"));
    }
    if inventory.facts.log_access == LogAccess::ReadOnly {
        warnings.push(format!("its SELinux policy makes the console logs of deleted machines stay in pool {LOG_POOL}"));
    }
    Some(Finding::ready(warnings.join("; ")))
}

/// Describes an obstacle with libvirt's own words, which a tenant's message leaves out.
fn describe(obstacle: Obstacle<'_>, inventory: &Inventory) -> String {
    let cause = match obstacle {
        Obstacle::Unreadable(Part::Pool, name) => inventory.unreadable_pools.get(name),
        Obstacle::Unreadable(Part::Network, _) => inventory.unreadable_networks.as_ref(),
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

fn dedicated_cpus_warning(spec: &LibvirtHostSpec, summary: &HostSummary) -> Option<String> {
    let mut unused = spec.dedicated_cpu_set();
    for cpu in summary.cells.iter().flat_map(|cell| &cell.cores).flat_map(|core| &core.cpus) {
        unused.0.remove(cpu);
    }
    let is_backwards =
        spec.dedicated_cpus.as_ref().is_some_and(|text| text.split(',').any(|part| CpuSet::parse(part).0.is_empty()));
    if is_backwards {
        return Some("spec.dedicatedCPUs has a range that names no CPU".to_owned());
    }
    (!unused.0.is_empty()).then(|| {
        format!("spec.dedicatedCPUs: {unused} cannot be given out, being offline or not listed with every thread of its core")
    })
}

fn autostart_warnings(spec: &LibvirtHostSpec, inventory: &Inventory) -> Vec<String> {
    let mut warnings = Vec::new();
    for pool in spec.pools() {
        if inventory.pool(&pool.pool).is_some_and(|facts| !facts.autostart) {
            warnings.push(format!("pool {} {NO_AUTOSTART}", pool.pool));
        }
    }
    for name in spec.networks().iter().filter_map(|network| network.network.as_ref()) {
        if inventory.networks.get(name).is_some_and(|facts| !facts.autostart) {
            warnings.push(format!("network {name} {NO_AUTOSTART}"));
        }
    }
    warnings
}

fn unreadable_domains_warning(inventory: &Inventory) -> Option<String> {
    let mut domains = inventory.domains.values().filter_map(|domain| Some((&domain.name, domain.unreadable.as_ref()?)));
    let (name, unreadable) = domains.next()?;
    let others = match domains.count() {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    Some(format!("the domain {name}{others} cannot be read, and is counted cautiously: {}", unreadable.cause))
}
