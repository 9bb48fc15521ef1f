//! Taking a volume that no VM has to another host, and having new machines come to their volumes instead.

use std::collections::BTreeSet;

use super::job::{Task, Then, Work};
use super::observed::Observed;
use super::step::Need;
use crate::api::capi::{DEPLOYMENT_NAME_LABEL, Machine};
use crate::api::latest::HostMode;
use crate::api::volume_reason::COPYING;
use crate::api::{LibvirtVolume, Object, VolumeBinding, VolumeLocation};
use crate::cache::{Cache, IndexKey};
use crate::placement::{PoolState, VolumeWish};

/// No MachineDeployment can have this name.
const CONTROL_PLANE: &str = "/control-plane";

/// Asks for room on `host`, or else on any other host of the zone.
pub(super) fn copy_to(seen: &Observed<'_>, binding: &VolumeBinding, host: Option<&str>) -> Need {
    let source = &binding.location;
    if let Err(wait) = seen.inventory(&source.host, source.host_uuid).and_then(|_| seen.wait_for_retry(Task::Copy)) {
        return wait;
    }
    if let Some(host) = host.filter(|host| has_obsolete_copy_on(seen, binding, host)) {
        return Need::wait(COPYING, format!("its old copy on {host} has to be removed first"));
    }
    let zone = seen.host(&source.host).map(|source| source.spec.zone().to_owned()).filter(|_| host.is_none());
    seen.reserve(VolumeWish::Copy, host, zone.as_deref())
}

pub(super) fn has_obsolete_copy_on(seen: &Observed<'_>, binding: &VolumeBinding, host: &str) -> bool {
    binding
        .obsolete
        .iter()
        .any(|obsolete| obsolete.host == host || seen.cache().shared_pool_on(host, obsolete).is_some())
}

/// `granted` is the binding with the copy in it, which is written once the hosts have been checked.
pub(super) fn check_copy(seen: &Observed<'_>, binding: &VolumeBinding, granted: VolumeBinding) -> Need {
    let Some(target) = granted.incoming.clone() else { return Need::default() };
    seen.run(binding, Work::CheckCopy(target), Then::Write(Box::new(granted)))
}

/// A copy is tried once. One that has failed, or that another manager began, becomes obsolete, and a new one follows.
pub(super) fn go_on_with_copy(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    let target = binding.incoming.as_ref()?;
    let is_silent = seen.is_down(&binding.location.host) || seen.is_down(&target.host);
    if seen.progress.may_copy.as_ref() != Some(binding) || seen.volume.is_deleting() || is_silent {
        return Some(Need::write(binding, give_up_incoming));
    }
    Some(seen.run(binding, Work::Copy(target.clone()), Then::write(binding, take_incoming)))
}

pub(super) fn give_up_incoming(binding: &mut VolumeBinding) {
    binding.obsolete.extend(binding.incoming.take());
}

pub(super) fn take_incoming(binding: &mut VolumeBinding) {
    if let Some(incoming) = binding.incoming.take() {
        binding.obsolete.push(std::mem::replace(&mut binding.location, incoming));
    }
}

/// No machine's migration or replacement would take a detached volume off a host that is being emptied.
pub(super) fn leave_emptied_host(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    let host = seen.host(&binding.location.host)?;
    let is_emptied = matches!(host.spec.mode(), HostMode::Evacuating | HostMode::Draining);
    (is_emptied && !seen.cache().is_shared(&binding.location)).then(|| copy_to(seen, binding, None).minor())
}

pub(super) fn leave_silent_sharer(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    let location = other_sharer(seen, &binding.location)?;
    Some(Need::write(binding, |binding| binding.location = location))
}

/// Gives the same file as another host has it, if it is in a shared pool and its own host is silent or is going.
pub(super) fn other_sharer(seen: &Observed<'_>, location: &VolumeLocation) -> Option<VolumeLocation> {
    let is_going = seen.host(&location.host)?.is_deleting();
    if !(is_going || seen.is_down(&location.host)) || !seen.cache().is_shared(location) {
        return None;
    }
    seen.cache().hosts.all().iter().filter(|host| !host.is_deleting()).find_map(|host| {
        let name = host.key().name;
        let pool = seen.cache().shared_pool_on(&name, location)?;
        let link = seen.services.hosts.link(&name);
        let inventory = link.inventory().filter(|inventory| PoolState::of(inventory, &pool) == PoolState::Usable)?;
        Some(VolumeLocation { host: name, host_uuid: inventory.facts.uuid, pool })
    })
}

/// Names the machines that replace one another.
pub(super) fn group_of(owner: &Machine) -> Option<String> {
    if owner.is_control_plane() {
        Some(CONTROL_PLANE.to_owned())
    } else {
        owner.label(DEPLOYMENT_NAME_LABEL).map(str::to_owned)
    }
}

/// Returns the hosts of the volumes that name the machine, or that the machines which it replaces have had.
pub(in crate::controllers) fn hosts_with_volumes_for(
    cache: &Cache,
    machine: &str,
    owner: &Machine,
) -> BTreeSet<String> {
    let group = group_of(owner);
    let is_staying = |volume: &LibvirtVolume| {
        let user =
            volume.attachment().and_then(|attachment| cache.machines.get(&volume.key().sibling(&attachment.machine)));
        user.and_then(|user| cache.owner_of(&user)).is_some_and(|user| !user.is_deleting() && !user.is_outdated())
    };
    let mut hosts = BTreeSet::new();
    for volume in cache.volumes.find(&IndexKey::Cluster(owner.cluster())) {
        let Some(binding) = volume.spec.binding.as_ref().filter(|binding| !cache.is_shared(&binding.location)) else {
            continue;
        };
        let is_of_its_group = group.is_some() && binding.last_group == group && !is_staying(&volume);
        if is_of_its_group || volume.spec.machine.as_deref() == Some(machine) {
            hosts.insert(binding.location.host.clone());
        }
    }
    hosts
}
