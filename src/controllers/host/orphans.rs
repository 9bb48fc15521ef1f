//! The provider's domains and volumes that no machine claims. They are only reported.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::latest::{ForeignVm, LibvirtHost, LibvirtHostStatus, MOST_STRAY_ADDRESSES, StrayAddress};
use crate::api::{MOST_ORPHANS, Object, Orphan};
use crate::cache::{Cache, IndexKey};
use crate::controllers::services::Services;
use crate::model::{Inventory, Owner, Power, file_name, volume_owner};

/// Volumes are listed only every few seconds, and are made before their domain.
const VOLUME_GRACE: Duration = Duration::from_secs(20);

/// What is remembered of one host's unclaimed VMs.
#[derive(Default)]
pub(super) struct OrphanWatch {
    /// These VMs were moved away, or were seen under another management cluster. A volume's name does not tell.
    handed_over: BTreeSet<Uuid>,
    unclaimed_since: BTreeMap<Uuid, Instant>,
    has_read_status: bool,
}

impl OrphanWatch {
    /// Notes that another management cluster has taken the VM.
    pub(super) fn hand_over(&mut self, uuid: Uuid) {
        self.handed_over.insert(uuid);
    }

    /// Puts the orphans into `status`, and says when to look again.
    pub(super) fn report(
        &mut self,
        services: &Services,
        host: &LibvirtHost,
        inventory: &Inventory,
        status: &mut LibvirtHostStatus,
        now: Instant,
    ) -> Option<Instant> {
        let settings = &services.settings;
        if !self.has_read_status {
            self.read_status(status, now);
        }
        let mut unclaimed = unclaimed_vms(&services.cache, inventory);
        unclaimed.retain(|uuid| !may_run_on_a_sharer(services, host, inventory, *uuid));
        let is_anothers = |uuid: &Uuid| {
            owner_of(inventory, uuid).is_some_and(|owner| owner.management_cluster != settings.management_cluster)
        };
        self.handed_over.retain(|uuid| unclaimed.contains(uuid));
        self.handed_over.extend(unclaimed.iter().filter(|uuid| is_anothers(uuid)));
        status.handed_over =
            self.handed_over.iter().filter(|uuid| !is_anothers(uuid)).copied().take(MOST_ORPHANS).collect();

        // A manager of one namespace does not know the machines of the others.
        let is_in_scope = |uuid: &Uuid| match &settings.namespace {
            Some(only) => owner_of(inventory, uuid).is_some_and(|owner| owner.machine.namespace == *only),
            None => true,
        };
        let suspects: BTreeSet<_> = unclaimed.difference(&self.handed_over).copied().filter(is_in_scope).collect();
        self.unclaimed_since.retain(|uuid, _| suspects.contains(uuid));
        for uuid in suspects {
            self.unclaimed_since.entry(uuid).or_insert(now);
        }
        let orphans = self.unclaimed_since.iter().filter_map(|(uuid, since)| orphan(inventory, *uuid, *since, now));
        status.orphans = orphans.take(MOST_ORPHANS).collect();
        let foreign = unclaimed.iter().filter(|uuid| is_anothers(uuid));
        status.foreign_vms = foreign.filter_map(|uuid| foreign_vm(inventory, *uuid)).take(MOST_ORPHANS).collect();
        status.stray_addresses = stray_addresses(inventory, status);
        self.unclaimed_since.values().map(|since| *since + VOLUME_GRACE).filter(|due| *due > now).min()
    }

    /// After a restart, what was reported stands.
    fn read_status(&mut self, status: &LibvirtHostStatus, now: Instant) {
        self.has_read_status = true;
        self.handed_over.extend(&status.handed_over);
        if let Some(long_ago) = now.checked_sub(VOLUME_GRACE) {
            self.unclaimed_since.extend(status.orphans.iter().map(|orphan| (orphan.uuid, long_ago)));
        }
    }
}

fn owner_of<'a>(inventory: &'a Inventory, uuid: &Uuid) -> Option<&'a Owner> {
    inventory.domains.get(uuid)?.owner.as_ref()
}

fn unclaimed_vms(cache: &Cache, inventory: &Inventory) -> BTreeSet<Uuid> {
    let is_claimed = |uuid: &Uuid| {
        let machines = cache.machines.find(&IndexKey::Domain(*uuid));
        machines.iter().any(|machine| !machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION))
            || !cache.tombstones.find(&IndexKey::Domain(*uuid)).is_empty()
    };
    // A clone's disks are named for its original, and a disk that was lent outlives its machine.
    let is_borrowed = |uuid: &Uuid| {
        let mut files = inventory.domains.values().flat_map(|domain| &domain.files);
        !inventory.domains.contains_key(uuid) && files.any(|path| volume_owner(file_name(path)) == Some(*uuid))
    };
    let with_domain = inventory.domains.keys().filter(|uuid| owner_of(inventory, uuid).is_some());
    let present = with_domain.chain(&inventory.volume_owners);
    present.filter(|uuid| !is_claimed(uuid) && !is_borrowed(uuid)).copied().collect()
}

/// A shared pool shows the files of other hosts' VMs too, and removing an orphan here would remove those.
fn may_run_on_a_sharer(services: &Services, host: &LibvirtHost, inventory: &Inventory, uuid: Uuid) -> bool {
    let own = inventory.domains.get(&uuid);
    if host.spec.shared_pools().next().is_none() || own.is_some_and(|domain| domain.state.power != Power::Off) {
        return false;
    }
    let shares = |other: &LibvirtHost| {
        host.spec.shared_pools().any(|pool| other.spec.pool_shared_with(&host.spec, &pool.pool).is_some())
    };
    let may_have_it = |other: &LibvirtHost| match services.hosts.link(&other.key().name).inventory() {
        Some(theirs) => {
            theirs.domains.get(&uuid).is_some_and(|domain| own.is_none() || domain.state.power != Power::Off)
        }
        None => true,
    };
    services.cache.hosts.all().iter().any(|other| other.key() != host.key() && shares(other) && may_have_it(other))
}

fn orphan(inventory: &Inventory, uuid: Uuid, unclaimed_since: Instant, now: Instant) -> Option<Orphan> {
    match inventory.domains.get(&uuid) {
        Some(domain) => {
            // A domain without metadata is someone's own, made over these volumes.
            let owner = domain.owner.as_ref()?;
            Some(Orphan {
                uuid,
                domain: Some(domain.name.clone()),
                machine: Some(owner.machine.to_string()),
                running: domain.state.power != Power::Off,
            })
        }
        None if unclaimed_since + VOLUME_GRACE <= now => Some(Orphan { uuid, ..Orphan::default() }),
        None => None,
    }
}

fn foreign_vm(inventory: &Inventory, uuid: Uuid) -> Option<ForeignVm> {
    let domain = inventory.domains.get(&uuid)?;
    let owner = domain.owner.as_ref()?;
    Some(ForeignVm {
        uuid,
        domain: domain.name.clone(),
        machine: owner.machine.to_string(),
        management_cluster: owner.management_cluster.clone(),
        running: domain.state.power != Power::Off,
    })
}

/// Returns the addresses of the VMs that `status` lists.
fn stray_addresses(inventory: &Inventory, status: &LibvirtHostStatus) -> Vec<StrayAddress> {
    let orphans = status.orphans.iter().map(|orphan| orphan.uuid);
    let mut addresses = Vec::new();
    for uuid in orphans.chain(status.foreign_vms.iter().map(|vm| vm.uuid)) {
        for address in owner_of(inventory, &uuid).iter().flat_map(|owner| &owner.provenance.addresses) {
            addresses.push(StrayAddress { uuid, network: address.network.clone(), address: address.ip.to_string() });
        }
    }
    addresses.truncate(MOST_STRAY_ADDRESSES);
    addresses
}
