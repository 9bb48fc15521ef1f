//! A volume goes along with its machine's LibvirtMigration.
//!
//! The volume hands itself over by writing the migration's UID, and where its copy will be. The migration then copies
//! it with the VM's other disks, and does not end before the volume has written which of the two copies counts.

use std::sync::Arc;

use kube::ResourceExt;

use super::moving::{give_up_incoming, has_obsolete_copy_on, take_incoming};
use super::observed::Observed;
use super::step::Need;
use crate::api::volume_reason::{MIGRATING, VOLUME_CONFLICT};
use crate::api::{
    LibvirtMigration, LibvirtVolume, MigrationRoute, MigrationStage, Object, VolumeAttachment, VolumeBinding,
    VolumeLocation,
};
use crate::cache::{Cache, IndexKey};
use crate::controllers::services::Services;
use crate::model::{Key, Power, folder_of};

/// Gives a volume that has yet to be handed over to the migration, if there is one.
pub(in crate::controllers) fn awaited_at_the_start(
    cache: &Cache,
    migration: &LibvirtMigration,
    route: &MigrationRoute,
) -> Option<Key> {
    let volumes = cache.volumes_of(&migration.vm(route));
    volumes.iter().find(|volume| !is_handed_to(volume, migration)).map(|volume| volume.key())
}

/// Gives a volume that has yet to record how the migration has ended, if there is one.
pub(in crate::controllers) fn awaited_at_the_end(
    services: &Services,
    migration: &LibvirtMigration,
    route: &MigrationRoute,
) -> Option<Key> {
    let is_awaited = |volume: &&Arc<LibvirtVolume>| {
        is_handed_to(volume, migration) || followed_to(services, volume, migration).is_some()
    };
    services.cache.volumes_of(&migration.vm(route)).iter().find(is_awaited).map(|volume| volume.key())
}

/// Returns libvirt's name for the pool that has, or is to have, the volume on a migration's target.
pub(in crate::controllers) fn pool_on_target(cache: &Cache, binding: &VolumeBinding, target: &str) -> Option<String> {
    match &binding.incoming {
        Some(incoming) => Some(incoming.pool.clone()),
        None => cache.shared_pool_on(target, &binding.location),
    }
}

fn is_handed_to(volume: &LibvirtVolume, migration: &LibvirtMigration) -> bool {
    volume
        .spec
        .binding
        .as_ref()
        .is_some_and(|binding| binding.migration.is_some() && binding.migration == migration.uid())
}

/// Hands over a volume whose attachment is whole, once its machine's migration has a target.
pub(super) fn hand_over(seen: &Observed<'_>, binding: &VolumeBinding, attached: &VolumeAttachment) -> Option<Need> {
    let vm = attached.vm(&seen.volume.key().namespace);
    let migration = seen.cache().migration_holding(&vm.machine).filter(|migration| !migration.is_following())?;
    let record = migration.record();
    let route = record.route.filter(|route| record.stage == MigrationStage::Preparing && route.from.uuid == vm.uuid)?;
    if route.from.host != attached.host || !seen.is_attached(attached) {
        return None;
    }
    if let Err(wait) = seen.wait_for_late_calls(&attached.host) {
        return Some(wait);
    }
    let host = &route.to.host;
    let mut incoming = None;
    if seen.cache().shared_pool_on(host, &binding.location).is_none() {
        if has_obsolete_copy_on(seen, binding, host) {
            return None;
        }
        let pool = seen.host(host)?.spec.pool(seen.volume.spec.pool())?.pool.clone();
        incoming = Some(VolumeLocation { host: host.clone(), host_uuid: route.to.resolved.as_ref()?.host_uuid, pool });
    }
    Some(Need::write(binding, |binding| {
        binding.migration = migration.uid();
        binding.incoming = incoming;
    }))
}

/// Gives `None` unless a migration has the volume.
pub(super) fn record_outcome(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    let attached = binding.attachment.as_ref()?;
    let migrations = seen.cache().migrations.find(&IndexKey::Machine(seen.volume.key().sibling(&attached.machine)));
    if binding.migration.is_none() {
        let location = migrations.iter().find_map(|migration| followed_to(seen.services, seen.volume, migration))?;
        return Some(Need::write(binding, |binding| {
            binding.incoming = Some(location.clone());
            take_incoming(binding);
            move_attachment(binding, location);
        }));
    }
    let Some(migration) = migrations.iter().find(|migration| is_handed_to(seen.volume, migration)) else {
        return Some(judge_by_the_hosts(seen, binding, attached));
    };
    let record = migration.record();
    Some(match (record.stage, &record.route) {
        (MigrationStage::Preparing | MigrationStage::Copying, _) => {
            Need::wait(MIGRATING, format!("LibvirtMigration {} takes it along", migration.key())).minor()
        }
        (MigrationStage::Arrived, Some(route)) => {
            let host_uuid = route.to.resolved.as_ref().map(|resolved| resolved.host_uuid).unwrap_or_default();
            let shared = route.shared_pools.iter().find(|pool| pool.from == binding.location.pool);
            let pool = pool_on_target(seen.cache(), binding, &route.to.host).or(shared.map(|pool| pool.to.clone()))?;
            arrive(binding, VolumeLocation { host: route.to.host.clone(), host_uuid, pool })
        }
        (MigrationStage::CleaningTarget, _) => stay(binding),
        (MigrationStage::Failed, _) if !record.has_copied => stay(binding),
        _ => judge_by_the_hosts(seen, binding, attached),
    })
}

/// The migration's record is gone, or says that it does not know. The copy under a guest that runs is the good one.
fn judge_by_the_hosts(seen: &Observed<'_>, binding: &VolumeBinding, attached: &VolumeAttachment) -> Need {
    let Some(incoming) = &binding.incoming else { return stay(binding) };
    let runs_on = |location: &VolumeLocation| {
        let there = VolumeAttachment { host: location.host.clone(), host_uuid: location.host_uuid, ..attached.clone() };
        seen.is_attached(&there)
            && matches!(seen.domain(&there), Ok(Some(domain)) if domain.state.power == Power::Running)
    };
    match (runs_on(&binding.location), runs_on(incoming)) {
        (true, false) => stay(binding),
        (false, true) => arrive(binding, incoming.clone()),
        _ if seen.volume.is_deleting() => stay(binding),
        _ => {
            let message = format!(
                "a migration has left copies on {} and on {}, and nothing says which is the newer; an administrator \
                 has to make that one spec.binding.location, and remove spec.binding.migration",
                binding.location.host, incoming.host
            );
            Need::wait(VOLUME_CONFLICT, message)
        }
    }
}

fn stay(binding: &VolumeBinding) -> Need {
    Need::write(binding, |binding| {
        give_up_incoming(binding);
        binding.migration = None;
    })
}

fn arrive(binding: &VolumeBinding, location: VolumeLocation) -> Need {
    Need::write(binding, |binding| {
        take_incoming(binding);
        move_attachment(binding, location);
        binding.migration = None;
    })
}

fn move_attachment(binding: &mut VolumeBinding, location: VolumeLocation) {
    if let Some(attachment) = &mut binding.attachment {
        attachment.host.clone_from(&location.host);
        attachment.host_uuid = location.host_uuid;
    }
    binding.obsolete.retain(|obsolete| *obsolete != location);
    binding.location = location;
}

/// Gives the file that the volume's VM runs on, if the migration has just followed that to another host.
fn followed_to(services: &Services, volume: &LibvirtVolume, migration: &LibvirtMigration) -> Option<VolumeLocation> {
    if !migration.is_following() {
        return None;
    }
    let attached = volume.attachment()?;
    let record = migration.record();
    let route = record.route.filter(|route| route.from.uuid == attached.uuid && route.from.host == attached.host)?;
    let link = services.hosts.link(&route.to.host);
    let inventory = link.inventory().filter(|_| record.stage == MigrationStage::Arrived)?;
    let path = &inventory.domains.get(&attached.uuid)?.volume(&volume.serial()?)?.path;
    let (pool, _) =
        inventory.pools.iter().find(|(_, pool)| pool.as_ref().is_some_and(|pool| pool.path == folder_of(path)))?;
    Some(VolumeLocation { host: route.to.host, host_uuid: inventory.facts.uuid, pool: pool.clone() })
}
