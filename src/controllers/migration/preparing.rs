//! A migration that has its target. That gets the image and the small files, and a cold one drains the Node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::ResourceExt;

use super::memory::{Outcome, Task};
use super::objection::objection;
use super::pass::{Next, Pass};
use super::request;
use crate::api::latest::LibvirtMachine;
use crate::api::{
    LibvirtMigration, LibvirtVolume, MIGRATION_ANNOTATION, MigrationRecord, MigrationRoute, MigrationStage, Reason, Tpm,
};
use crate::cache::Cache;
use crate::controllers::machine::{hardware, tuning_on};
use crate::controllers::{nodes, volume};
use crate::fleet::job::migrate::{Destination, Prepared};
use crate::model::{Inventory, Transfer, is_copy};
use crate::placement::NoTarget;

const LOOK_AT_NODE_EVERY: Duration = Duration::from_secs(2);

pub(super) async fn advance(pass: &Pass<'_>) -> Result<Next> {
    let route = pass.route()?;
    if pass.progress.job.is_some() {
        return Ok(pass.waiting(format!("preparing {}", route.to.host)));
    }
    let cause = pass.progress.failure.clone().or_else(|| objection(pass.services, pass.migration, route));
    if let Some(cause) = cause {
        return fail(pass, cause).await;
    }
    let machine = pass.machine().context("the machine is gone")?;
    if machine.annotations().get(MIGRATION_ANNOTATION) != pass.migration.metadata.uid.as_ref() {
        return Ok(pass.waiting("the machine's own work on its host has to end first"));
    }
    let (source, target) = (pass.services.hosts.link(&route.from.host), pass.services.hosts.link(&route.to.host));
    let (Some(source), Some(target)) = (source.inventory(), target.inventory()) else {
        return Ok(pass.waiting("a host is still connecting"));
    };
    if pass.migration.is_following() {
        return follow(pass, route).await;
    }
    if let Some(volume) = volume::awaited_at_the_start(&pass.services.cache, pass.migration, route) {
        return Ok(pass.waiting(format!("LibvirtVolume {volume} is not ready to go along; its conditions say why")));
    }
    match &pass.progress.prepared {
        None => prepare(pass, &machine, source, target).await,
        Some(prepared) => begin_copying(pass, &machine, prepared).await,
    }
}

/// Nothing on the target of a VM that is only followed is the migration's own.
async fn fail(pass: &Pass<'_>, cause: String) -> Result<Next> {
    let stage = if pass.migration.is_following() { MigrationStage::Failed } else { MigrationStage::CleaningTarget };
    pass.give_up(stage, cause).await
}

async fn follow(pass: &Pass<'_>, route: &MigrationRoute) -> Result<Next> {
    if pass.progress.has_followed {
        return pass.go_to(MigrationStage::Arrived).await;
    }
    let autostart = route.autostart;
    pass.submit(Task::Follow, move |ops| ops.follow(autostart).map(|()| Outcome::Done))?;
    Ok(pass.waiting(format!("following the VM to {}", route.to.host)))
}

async fn prepare(pass: &Pass<'_>, machine: &LibvirtMachine, source: &Inventory, target: &Inventory) -> Result<Next> {
    let route = pass.route()?;
    let resolved = route.to.resolved.as_ref().context("its route was never resolved")?;
    // The record may be another manager's, and a download may have taken long.
    let Some(domain) = source.domains.get(&route.from.uuid) else {
        return fail(pass, "the VM has left its host".to_owned()).await;
    };
    let cache = &pass.services.cache;
    let shares_as_before = request::shared_pools(cache, &route.from.host, &route.to.host) == route.shared_pools;
    let dedication = match request::reserve(pass, machine, &route.from, domain, Some(route.to.host.clone())).await? {
        Ok(found) if found.binding == route.to && found.uses_image == route.uses_image && shares_as_before => {
            found.dedication
        }
        Ok(_) => return fail(pass, format!("LibvirtHost {} or the image was edited", route.to.host)).await,
        Err(NoTarget::NotNow(finding)) if finding.reason == Reason::Connecting => {
            return Ok(pass.waiting("a host is still connecting").recheck_at(pass.now + LOOK_AT_NODE_EVERY));
        }
        Err(NoTarget::NotNow(finding)) => return fail(pass, finding.message).await,
        Err(NoTarget::Never(cause)) => return fail(pass, cause).await,
    };

    let image = route.uses_image.then(|| resolved.image.volume_ref());
    if let Some(image) = image.as_ref().filter(|image| is_copy(&image.name) && target.image(image).is_none()) {
        let (name, host) = (&machine.spec.image, &route.to.host);
        return match target.transfers.get(&image.name) {
            None | Some(Transfer::Queued) => Ok(pass.waiting(format!("{name} is queued for download to {host}"))),
            Some(Transfer::Running(progress)) => Ok(pass.waiting(format!("downloading {name} to {host}: {progress}"))),
            Some(Transfer::Failed(cause) | Transfer::NoRoom(cause)) => {
                fail(pass, format!("downloading {name} to {host}: {cause}")).await
            }
        };
    }
    let host = pass.host(&route.to.host).context("its target is gone")?;
    let tuning = tuning_on(&host, target, dedication);
    let tpm = machine.spec.tpm == Some(Tpm::Enabled);
    let destination = Destination {
        is_cold: pass.migration.spec.is_cold(),
        root_pool: resolved.root_disk.pool.clone(),
        file_pool: host.spec.pools().first().map_or(&resolved.root_disk.pool, |first| &first.pool).clone(),
        data_pools: resolved.data_disks.iter().map(|disk| (disk.name.clone(), disk.pool.clone())).collect(),
        volume_pools: volume_pools(cache, pass.migration, route),
        shared_pools: route.shared_pools_on(&route.to.host),
        image,
        hardware: hardware(Some(&host), &pass.migration.vm(route), resolved, tpm, tuning),
        log_access: target.facts.log_access,
    };
    let shared = pass.shared.clone();
    pass.submit(Task::Prepare, move |ops| {
        ops.prepare(&destination, &shared.equal_images).map(|prepared| Outcome::Prepared(Arc::new(prepared)))
    })?;
    Ok(pass.waiting(format!("preparing {}", route.to.host)))
}

fn volume_pools(cache: &Cache, migration: &LibvirtMigration, route: &MigrationRoute) -> BTreeMap<String, String> {
    let on_target = |volume: &Arc<LibvirtVolume>| {
        let binding = volume.spec.binding.as_ref().filter(|binding| binding.migration == migration.uid())?;
        Some((volume.serial()?.file_name(), volume::pool_on_target(cache, binding, &route.to.host)?))
    };
    cache.volumes_of(&migration.vm(route)).iter().filter_map(on_target).collect()
}

async fn begin_copying(pass: &Pass<'_>, machine: &LibvirtMachine, prepared: &Prepared) -> Result<Next> {
    if pass.migration.spec.is_cold()
        && let Err(obstacle) = nodes::drain(pass.services, machine).await
    {
        let message = format!("draining its Node: {obstacle:#}");
        return Ok(pass.waiting(message).recheck_at(pass.now + LOOK_AT_NODE_EVERY));
    }
    let uefi_variables = prepared.uefi_variables();
    pass.write(MigrationRecord {
        stage: MigrationStage::Copying,
        has_copied: true,
        uefi_variables,
        ..pass.record.clone()
    })
    .await
}
