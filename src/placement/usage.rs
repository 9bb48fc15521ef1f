//! What is taken of a host. Tenants can write bindings, so each is held against its domain and its tenant's rights.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::ledger::{Holding, Peer, Tally};
use crate::api::{BoundDevice, BoundDisk, DeviceUnit, HostDevice, LibvirtHostSpec, Resolved, Tenant};
use crate::model::{Bytes, Domain, Inventory, Key};
use crate::safeguard::Safeguard;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub machines: usize,
    pub cpu: u64,
    pub memory: Bytes,
    /// By libvirt's name for the pool. Thin disks count at their full size.
    pub storage: BTreeMap<String, Bytes>,
    pub pci_addresses: BTreeSet<String>,
    pub(super) has_domain_of_unknown_size: bool,
    pub(super) peers: Vec<Peer>,
    /// By namespace: what its domains take beyond their bindings, or with none.
    pub(super) unbound: BTreeMap<String, Tally>,
}

/// Who may hold room.
#[derive(Default)]
pub(super) struct Rights {
    pub management_cluster: String,
    pub tenants: HashMap<String, Tenant>,
    /// Namespaces that take more than a quota allows.
    pub overdrawn: HashSet<String>,
}

impl Rights {
    /// Whether the namespace could have come by this much of the host through placement.
    fn cover(&self, namespace: &str, host: &LibvirtHostSpec, resolved: &Resolved) -> bool {
        let Some(tenant) = self.tenants.get(namespace) else { return true };
        let may_use_pool = |disk: &BoundDisk| {
            host.pools().iter().any(|pool| pool.pool == disk.pool && tenant.is_in(&pool.allowed_namespaces))
        };
        let may_use_device = |bound: &BoundDevice| {
            let named = host.devices.iter().filter(|each| each.name == bound.name);
            let mut units = named.filter(|each| tenant.is_in(&each.allowed_namespaces)).flat_map(|each| &each.units);
            units.any(|unit| bound.pci_addresses.iter().all(|address| unit.has(address)))
        };
        !self.overdrawn.contains(namespace)
            && tenant.is_in(&host.allowed_namespaces)
            && resolved.disks().all(may_use_pool)
            && resolved.devices.iter().all(may_use_device)
    }
}

impl Usage {
    /// Every holding, and every other domain that runs or is set to autostart.
    pub(super) fn of(
        host: &LibvirtHostSpec,
        holdings: Option<&BTreeMap<Key, Holding>>,
        inventory: Option<&Inventory>,
        rights: &Rights,
    ) -> Self {
        let mut usage = Self::default();
        let mut counted = BTreeSet::new();
        for (key, holding) in holdings.into_iter().flatten() {
            // A binding that merely copies a domain's UUID must not hide that domain.
            let domain = inventory
                .and_then(|inventory| inventory.domains.get(&holding.binding.uuid))
                .filter(|domain| domain.is_for(key));
            counted.extend(domain.map(|_| holding.binding.uuid));
            let Some(resolved) = &holding.binding.resolved else { continue };
            let is_believed = holding.is_granted || rights.cover(&key.namespace, host, resolved);
            if is_believed {
                usage.add(resolved.cpu, resolved.memory, resolved.disks().map(|disk| (&disk.pool, disk.size)));
                usage.pci_addresses.extend(resolved.pci_addresses().cloned());
            }
            if let Some(domain) = domain {
                usage.add_domain(domain, is_believed.then_some(resolved));
                usage.charge(&key.namespace, host, domain, Some(resolved));
            }
            usage.machines += usize::from(holding.is_machine);
            usage.peers.extend(holding.peer);
        }
        let domains = inventory.into_iter().flat_map(|inventory| &inventory.domains);
        for (_, domain) in domains.filter(|(uuid, _)| !counted.contains(uuid)) {
            if domain.takes_room() && Safeguard::ForeignDomainsTakeRoom.is_on() {
                usage.add_domain(domain, None);
                usage.add_what_is_unknown_of(domain, host);
            }
            // A tenant can remove a finalizer, and so a machine without its domain.
            if let Some(owner) = domain.owner.as_ref().filter(|it| it.management_cluster == rights.management_cluster) {
                usage.charge(&owner.machine.namespace, host, domain, None);
            }
        }
        usage
    }

    fn add<'a>(&mut self, cpu: u64, memory: Bytes, disks: impl Iterator<Item = (&'a String, Bytes)>) {
        self.cpu = self.cpu.saturating_add(cpu);
        self.memory += memory;
        for (pool, size) in disks {
            match self.storage.get_mut(pool) {
                Some(total) => *total += size,
                None => drop(self.storage.insert(pool.clone(), size)),
            }
        }
    }

    fn add_domain(&mut self, domain: &Domain, counted: Option<&Resolved>) {
        let (cpu, memory, disks) = excess(domain, counted);
        self.add(cpu, memory, disks);
        self.pci_addresses.extend(domain.pci_addresses.iter().cloned());
    }

    /// A domain that cannot be read may hold any device. One whose size is unknown too may take all that is left.
    fn add_what_is_unknown_of(&mut self, domain: &Domain, host: &LibvirtHostSpec) {
        let Some(unreadable) = &domain.unreadable else { return };
        let addresses = host.devices.iter().flat_map(|device| &device.units).flat_map(|unit| &unit.pci_addresses);
        self.pci_addresses.extend(addresses.map(|address| address.to_lowercase()));
        self.has_domain_of_unknown_size |= !unreadable.has_size;
    }

    fn charge(&mut self, namespace: &str, host: &LibvirtHostSpec, domain: &Domain, bound: Option<&Resolved>) {
        let (cpu, memory, _) = excess(domain, bound);
        let beyond_binding = |device: &HostDevice| {
            let attached = |unit: &&DeviceUnit| domain.pci_addresses.iter().any(|address| unit.has(address));
            let listed = bound.iter().flat_map(|bound| &bound.devices).filter(|each| each.name == device.name);
            device.units.iter().filter(attached).count().saturating_sub(listed.count())
        };
        let devices = host.devices.iter().map(|device| (&device.name, beyond_binding(device)));
        // Not by pool, since a pool that was renamed would count twice.
        let real: Bytes = domain.disks.iter().map(|disk| disk.size).sum();
        let storage = real - bound.into_iter().flat_map(Resolved::disks).map(|disk| disk.size).sum();
        let more = Tally::of(bound.is_none().into(), cpu, memory, storage, devices);
        if more != Tally::default() {
            *self.unbound.entry(namespace.to_owned()).or_default() += &more;
        }
    }

    pub fn in_pool(&self, pool: &str) -> Bytes {
        self.storage.get(pool).copied().unwrap_or_default()
    }

    /// What is promised in `pool`, and in the host's other pools on the same file system.
    pub fn on_file_system_of(&self, pool: &str, inventory: &Inventory) -> Bytes {
        self.storage.iter().filter(|(other, _)| inventory.share_a_file_system(pool, other)).map(|(_, size)| *size).sum()
    }

    pub fn free_units<'a>(&self, device: &'a HostDevice) -> impl Iterator<Item = &'a DeviceUnit> {
        device.units.iter().filter(|unit| {
            unit.pci_addresses.iter().all(|address| !self.pci_addresses.contains(&address.to_lowercase()))
        })
    }

    /// The machines here that `peer` should keep away from. Those on their way out do not count, or a rollout would deadlock.
    pub(super) fn rivals_of(&self, peer: Option<Peer>) -> usize {
        let Some(peer) = peer else { return 0 };
        let is_rival = |other: &&Peer| (peer.group, peer.revision) == (other.group, other.revision) && !other.outgoing;
        self.peers.iter().filter(is_rival).count()
    }
}

/// The vCPUs, memory and storage by pool that a domain has beyond `bound`.
fn excess<'a>(domain: &'a Domain, bound: Option<&Resolved>) -> (u64, Bytes, impl Iterator<Item = (&'a String, Bytes)>) {
    let (cpu, memory) = bound.map_or((0, Bytes(0)), |bound| (bound.cpu, bound.memory));
    let in_pool = move |pool: &String| {
        let real: Bytes = domain.disks.iter().filter(|disk| disk.pool == *pool).map(|disk| disk.size).sum();
        let listed = bound.into_iter().flat_map(Resolved::disks).filter(|disk| disk.pool == *pool);
        real - listed.map(|disk| disk.size).sum()
    };
    let is_first_in_its_pool =
        |index: usize, pool: &String| domain.disks.iter().take(index).all(|earlier| earlier.pool != *pool);
    let pools = domain.disks.iter().enumerate().filter(move |(index, disk)| is_first_in_its_pool(*index, &disk.pool));
    (
        domain.cpu.saturating_sub(cpu),
        domain.memory - memory,
        pools.map(move |(_, disk)| (&disk.pool, in_pool(&disk.pool))),
    )
}
