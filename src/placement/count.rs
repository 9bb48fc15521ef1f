//! Adds up what is taken of a host.
//!
//! Tenants can write bindings, so each is compared with its domain and its tenant's rights.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::ledger::{BoundRoom, Holder, HolderKind, Holding};
use super::rights::Rights;
use super::summary::{HostSummary, Occupants};
use super::tally::Tally;
use super::usage::Usage;
use crate::api::latest::LibvirtHostSpec;
use crate::api::{DeviceUnit, Resolved};
use crate::model::{Bytes, Domain};
use crate::safeguard::Safeguard;

impl Usage {
    pub(super) fn of<'a>(
        host: &LibvirtHostSpec,
        summary: Option<&HostSummary>,
        holdings: impl Iterator<Item = (&'a Holder, &'a Holding)>,
        rights: &Rights,
    ) -> Self {
        let mut count = Count { host, summary, rights, usage: Self::default(), bound_domains: BTreeSet::new() };
        for (holder, holding) in holdings {
            match holding {
                Holding::Bound(room) => count.add_bound_room(holder, room),
                Holding::Reserved(resources) => count.usage.taken += resources,
            }
        }
        match summary.map(|summary| &summary.occupants) {
            Some(Occupants::Listed(inventory)) => {
                for (uuid, domain) in &inventory.domains {
                    if !count.bound_domains.contains(uuid) {
                        count.add_unbound_domain(*uuid, domain);
                    }
                }
            }
            Some(Occupants::Summed(rest)) => {
                count.usage.taken += &rest.taken;
                count.usage.has_domain_of_unknown_size = rest.has_domain_of_unknown_size;
                count.usage.dedications.extend_from_slice(&rest.dedications);
                count.usage.unbound.clone_from(&rest.unbound);
            }
            None => {}
        }
        count.usage
    }
}

/// A [`Usage`] while it is being added up.
struct Count<'a> {
    host: &'a LibvirtHostSpec,
    summary: Option<&'a HostSummary>,
    rights: &'a Rights,
    usage: Usage,
    /// The domains that have been counted with their bindings.
    bound_domains: BTreeSet<Uuid>,
}

impl Count<'_> {
    fn add_bound_room(&mut self, holder: &Holder, room: &BoundRoom) {
        let is_machine = holder.kind == HolderKind::Machine;
        let namespace = &holder.key.namespace;
        // A binding that merely copies a domain's UUID must not hide that domain.
        let own_domain = match self.summary.and_then(|summary| summary.domain(room.binding.uuid)) {
            Some(domain) if is_machine && domain.is_for(&holder.key) => Some(domain),
            Some(domain) if holder.kind == HolderKind::Migration && domain.owner.is_some() => Some(domain),
            _ => None,
        };
        if own_domain.is_some() {
            self.bound_domains.insert(room.binding.uuid);
        }
        let Some(resolved) = &room.binding.resolved else { return };

        let is_believed = room.is_granted || self.rights.allow(namespace, self.host, resolved);
        if is_believed {
            self.usage.taken.add_bound(resolved);
        }
        let dedication = own_domain.and_then(|domain| domain.dedication.as_deref()).or(room.dedication.as_deref());
        self.usage.dedications.extend(dedication.map(|dedication| (room.binding.uuid, dedication.clone())));
        // A migration makes no second copy of a disk in a shared pool.
        if holder.kind == HolderKind::Migration {
            for disk in resolved.disks().filter(|disk| self.host.shared_pools().any(|pool| pool.pool == disk.pool)) {
                self.usage.taken.remove_storage(&disk.pool, disk.size);
            }
        }
        if let Some(domain) = own_domain {
            let counted = if is_believed { Some(resolved) } else { None };
            self.add_domain(domain, counted);
            if is_machine {
                self.charge(namespace, domain, Some(resolved));
            }
        }
        if is_machine {
            self.usage.machines += 1;
        }
        self.usage.peers.extend(room.peer);
    }

    fn add_unbound_domain(&mut self, uuid: Uuid, domain: &Domain) {
        if domain.takes_room() && Safeguard::ForeignDomainsTakeRoom.is_on() {
            self.add_domain(domain, None);
            self.add_what_is_unknown_of(domain);
            self.usage.dedications.extend(domain.dedication.as_deref().map(|own| (uuid, own.clone())));
        }
        // A tenant can remove a finalizer, and with it a machine whose domain is still there.
        if let Some(owner) = &domain.owner
            && owner.management_cluster == self.rights.management_cluster
        {
            self.charge(&owner.machine.namespace, domain, None);
        }
    }

    /// Adds what a domain has beyond the binding that has been `counted` for it.
    fn add_domain(&mut self, domain: &Domain, counted: Option<&Resolved>) {
        let taken = &mut self.usage.taken;
        taken.shape += domain.shape() - counted.map(Resolved::shape).unwrap_or_default();
        for (index, disk) in domain.disks.iter().enumerate() {
            let is_first_in_its_pool = domain.disks[..index].iter().all(|earlier| earlier.pool != disk.pool);
            if is_first_in_its_pool {
                taken.add_storage(&disk.pool, excess_in_pool(domain, counted, &disk.pool));
            }
        }
        taken.pci_addresses.extend(domain.pci_addresses.iter().cloned());
    }

    /// A domain that cannot be read may hold any device. One whose size is unknown too may take all that is left.
    fn add_what_is_unknown_of(&mut self, domain: &Domain) {
        let Some(unreadable) = &domain.unreadable else { return };
        for unit in self.host.devices.iter().flat_map(|device| &device.units) {
            self.usage.taken.add_unit(unit);
        }
        if !unreadable.has_size {
            self.usage.has_domain_of_unknown_size = true;
        }
    }

    /// Counts against the namespace's quota what a domain has beyond its binding.
    fn charge(&mut self, namespace: &str, domain: &Domain, bound: Option<&Resolved>) {
        let machines = if bound.is_some() { 0 } else { 1 };
        let shape = domain.shape() - bound.map(Resolved::shape).unwrap_or_default();
        // This is not summed by pool, since a pool that was renamed would count twice.
        let real_storage: Bytes = domain.disks.iter().map(|disk| disk.size).sum();
        let storage = real_storage - bound.map(Resolved::storage).unwrap_or_default();
        let mut excess = Tally::new(machines, shape, storage);

        let is_attached = |unit: &DeviceUnit| domain.pci_addresses.iter().any(|address| unit.has(address));
        let bound_devices = bound.map(|bound| bound.devices.as_slice()).unwrap_or_default();
        for device in &self.host.devices {
            let attached = device.units.iter().filter(|unit| is_attached(unit)).count();
            let listed = bound_devices.iter().filter(|each| each.name == device.name).count();
            if attached > listed {
                excess.add_devices(&device.name, attached - listed);
            }
        }
        if !excess.is_empty() {
            *self.usage.unbound.entry(namespace.to_owned()).or_default() += &excess;
        }
    }
}

/// Returns how much more storage a domain has in `pool` than `bound` lists there.
fn excess_in_pool(domain: &Domain, bound: Option<&Resolved>, pool: &str) -> Bytes {
    let real: Bytes = domain.disks.iter().filter(|disk| disk.pool == pool).map(|disk| disk.size).sum();
    let Some(bound) = bound else { return real };
    let listed: Bytes = bound.disks().filter(|disk| disk.pool == pool).map(|disk| disk.size).sum();
    real - listed
}
