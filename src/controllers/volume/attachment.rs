//! Which VM is to have the volume, and the steps that give it to one and take it from another.

use super::job::{Then, Work};
use super::moving;
use super::observed::Observed;
use super::step::{Need, Step};
use crate::api::latest::LibvirtMachine;
use crate::api::volume_reason::{MIGRATING, VOLUME_CONFLICT, WAITING_FOR_MACHINE};
use crate::api::{
    MOST_VOLUMES, Migrated, MigrationStage, Object, Reason, VolumeAttachment, VolumeBinding, VolumeLocation,
};
use crate::safeguard::Safeguard;

/// Gives the VM that `spec.machine` stands for, or the wait for that to be fit for a volume.
pub(super) fn wanted_machine(seen: &Observed<'_>) -> Result<Option<VolumeAttachment>, Need> {
    let spec = &seen.volume.spec;
    let Some(name) = &spec.machine else { return Ok(None) };
    let waiting = |state: &str| Need::wait(WAITING_FOR_MACHINE, format!("LibvirtMachine {name} {state}"));
    let invalid = |cause: String| Need::wait(Reason::InvalidConfiguration.as_str(), format!("spec.machine: {cause}"));
    let machine = seen.machine(name).ok_or_else(|| waiting("does not exist"))?;
    if machine.is_deleting() {
        return Err(waiting("is being deleted"));
    }
    let (Some(vm), Some(host), Some(resolved), true) =
        (machine.vm(), machine.host(), machine.resolved(), machine.is_provisioned())
    else {
        return Err(waiting("is not provisioned yet"));
    };
    if seen.cache().cluster_of(&machine) != Some(seen.volume.cluster()) && Safeguard::VolumeStaysInItsCluster.is_on() {
        return Err(invalid(format!("{name} is not a machine of the Cluster {}", spec.cluster_name)));
    }
    if let Some(zone) = spec.zone.as_ref().filter(|zone| **zone != resolved.zone) {
        return Err(invalid(format!("{name} is in the zone {}, and the volume stays in {zone}", resolved.zone)));
    }
    if !machine.has_adopted() || machine.migrated().is_some() {
        return Err(waiting("does not have its VM at hand; its Ready condition says why"));
    }
    let host_uuid =
        seen.services.hosts.link(host).inventory().map_or(resolved.host_uuid, |inventory| inventory.facts.uuid);
    Ok(Some(VolumeAttachment { machine: name.clone(), uuid: vm.uuid, host: host.to_owned(), host_uuid }))
}

/// Takes a volume that no VM has towards its machine, if it has one.
pub(super) fn begin(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    let wanted = match wanted_machine(seen) {
        Ok(Some(wanted)) => wanted,
        Ok(None) => return moving::leave_emptied_host(seen, binding),
        // A machine that is to be replaced because its host is emptied must not keep the volume there.
        Err(wait) => return moving::leave_emptied_host(seen, binding).or(Some(wait)),
    };
    let vm = wanted.vm(&seen.volume.key().namespace);
    if let Some(migration) = seen.cache().migration_holding(&vm.machine) {
        return Some(Need::wait(MIGRATING, format!("waiting for LibvirtMigration {} of its machine", migration.key())));
    }
    if seen.cache().volumes_of(&vm).len() >= MOST_VOLUMES {
        let message = format!("spec.machine: {} has {MOST_VOLUMES} volumes, which is the most", wanted.machine);
        return Some(Need::wait(Reason::InvalidConfiguration.as_str(), message));
    }
    if let Err(wait) = seen.inventory(&wanted.host, wanted.host_uuid) {
        return Some(wait);
    }
    if let Some(wait) =
        seen.other_user(&binding.location, Some(wanted.uuid)).filter(|_| Safeguard::StrayUserBlocksAttach.is_on())
    {
        return Some(wait);
    }
    let pool = match seen.cache().shared_pool_on(&wanted.host, &binding.location) {
        Some(pool) => pool,
        None if wanted.host == binding.location.host => binding.location.pool.clone(),
        None => return Some(moving::copy_to(seen, binding, Some(&wanted.host))),
    };
    let group = seen.machine(&wanted.machine).and_then(|machine| seen.cache().owner_of(&machine));
    let mut binding = binding.clone();
    binding.location = VolumeLocation { host: wanted.host.clone(), host_uuid: wanted.host_uuid, pool };
    binding.abandoned.retain(|abandoned| *abandoned != wanted);
    binding.last_group = group.and_then(|owner| moving::group_of(&owner));
    binding.attachment = Some(wanted.clone());
    Some(record(seen, binding, &wanted))
}

/// Writes a new attachment. If the next pass would run its job, that begins at once.
fn record(seen: &Observed<'_>, binding: VolumeBinding, attached: &VolumeAttachment) -> Need {
    match keep_or_end(seen, &binding, attached).and_then(|need| need.step) {
        Some(Step::Run(job)) if !seen.progress.has_begun_early => Need::take(Step::WriteAndRun(job)),
        _ => Need::take(Step::Write(Box::new(binding))),
    }
}

/// Gives `None` for an attachment that is whole and wanted.
pub(super) fn keep_or_end(seen: &Observed<'_>, binding: &VolumeBinding, attached: &VolumeAttachment) -> Option<Need> {
    let machine = seen.machine(&attached.machine);
    if let Some(wait) = wait_for_migration(seen, attached, machine.as_deref()) {
        return Some(wait);
    }
    let is_named = seen.volume.spec.machine.as_ref() == Some(&attached.machine);
    let is_over = match &machine {
        _ if !is_named => true,
        Some(machine) => {
            machine.vm().map(|vm| vm.uuid) != Some(attached.uuid) || machine.host() != Some(&attached.host)
        }
        // The object alone may be missing, as it is in the middle of a `clusterctl move`.
        None => {
            matches!(seen.domain(attached), Ok(None))
                || (seen.volume.is_deleting() && seen.is_declared_dead(&attached.host))
        }
    };
    if is_over {
        return Some(end(seen, binding, attached));
    }
    let domain = match seen.domain(attached) {
        Ok(domain) => domain,
        Err(wait) => return Some(wait),
    };
    if seen.is_attached(attached) {
        return None;
    }
    Some(match (wanted_machine(seen), domain) {
        (Err(wait), _) => wait,
        (Ok(_), None) => Need::wait(WAITING_FOR_MACHINE, format!("the VM of {} is missing", attached.machine)),
        (Ok(_), Some(_)) => {
            let other_user = seen.other_user(&binding.location, Some(attached.uuid));
            let other_user = other_user.filter(|_| Safeguard::StrayUserBlocksAttach.is_on());
            other_user.unwrap_or_else(|| seen.run(binding, Work::Attach(attached.clone()), Then::Nothing))
        }
    })
}

/// The volume's own jobs may go on until the migration begins to copy, which it does only once they have ended.
fn wait_for_migration(
    seen: &Observed<'_>,
    attached: &VolumeAttachment,
    machine: Option<&LibvirtMachine>,
) -> Option<Need> {
    let machine = machine.filter(|machine| machine.vm().is_some_and(|vm| vm.uuid == attached.uuid))?;
    let holder = seen.cache().migration_holding(&machine.key());
    if let Some(migration) = holder.filter(|migration| migration.record().stage != MigrationStage::Preparing) {
        return Some(Need::wait(MIGRATING, format!("waiting for LibvirtMigration {} of its machine", migration.key())));
    }
    let message = format!("{} was migrated by hand, so it is not known where the volume is in use", attached.machine);
    (machine.migrated() == Some(Migrated::Away)).then(|| Need::wait(VOLUME_CONFLICT, message))
}

fn end(seen: &Observed<'_>, binding: &VolumeBinding, attached: &VolumeAttachment) -> Need {
    let forget = |binding: &mut VolumeBinding| {
        binding.attachment = None;
        binding.was_attached = true;
    };
    if seen.is_declared_dead(&attached.host) {
        return Need::write(binding, |binding| {
            forget(binding);
            binding.abandoned.push(attached.clone());
        });
    }
    if seen.is_down(&attached.host) {
        let VolumeAttachment { host, machine, .. } = attached;
        let message = format!(
            "LibvirtHost {host} does not answer, so {machine} may still write to the volume; \
             if that host is off and stays off, set its mode to Lost"
        );
        return Need::wait(Reason::HostUnreachable.as_str(), message);
    }
    seen.run(binding, Work::Detach(attached.clone()), Then::write(binding, forget))
}

/// Detaches the volume from the VMs of Lost hosts that have come back.
pub(super) fn clean_up_abandoned(seen: &Observed<'_>, binding: &VolumeBinding) -> Vec<Need> {
    let mut needs = Vec::new();
    for abandoned in binding.abandoned.iter().filter(|abandoned| !seen.is_down(&abandoned.host)) {
        let forget = |binding: &mut VolumeBinding| binding.abandoned.retain(|other| other != abandoned);
        if seen.host(&abandoned.host).is_some() && Safeguard::AbandonedVolumeIsDetached.is_on() {
            needs.push(seen.run(binding, Work::Detach(abandoned.clone()), Then::write(binding, forget)).minor());
        } else if seen.cluster.is_some() {
            needs.push(Need::write(binding, forget));
        }
    }
    needs
}
