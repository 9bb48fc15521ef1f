//! A migration that has not begun. It waits for its machine, for its turn, and for a target.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::following;
use super::pass::{Next, Pass};
use super::request;
use crate::api::capi::{OwnerCondition, OwnerMachine};
use crate::api::latest::LibvirtMachine;
use crate::api::{Binding, LibvirtMigration, MigrationRecord, MigrationRoute, MigrationStage, Object};
use crate::cache::IndexKey;
use crate::controllers::owners::owners_of;
use crate::model::{Link, Power};
use crate::placement::{NoTarget, Obstacle, Target, immovable};

/// A leader that gives up the Lease and gets it back does not try again sooner, since nothing leads meanwhile.
const YIELD_EVERY: Duration = Duration::from_secs(600);

pub(super) async fn advance(pass: &Pass<'_>) -> Result<Next> {
    let refuse = |cause: String| pass.give_up(MigrationStage::Failed, cause);
    let key = pass.migration.spec.machine();
    // A write that timed out may have left the finalizer, or someone else has one on it.
    if pass.migration.is_deleting() {
        return refuse("it was aborted".to_owned()).await;
    }
    let Some(machine) = pass.machine() else {
        return refuse(format!("spec.machine: there is no LibvirtMachine {key}")).await;
    };
    if machine.is_deleting() {
        return refuse("the machine is being deleted".to_owned()).await;
    }
    let (Some(from), Some(resolved), true) = (&machine.spec.binding, machine.resolved(), machine.is_provisioned())
    else {
        return Ok(pass.waiting("the machine is not provisioned yet"));
    };
    if owners_of(&pass.services.cache, &machine).have_paused(&machine) {
        return Ok(pass.waiting("the machine or its cluster is paused"));
    }
    if pass.migration.is_following() {
        return match following::route(pass.services, &pass.shared.scheduler, &machine) {
            Ok(route) => begin(pass, route).await,
            Err(cause) => refuse(cause).await,
        };
    }
    if let Some(cause) = immovable(&machine.spec, resolved, pass.migration.spec.method()) {
        return refuse(cause).await;
    }
    if pass.services.settings.own_vm == Some(from.uuid) {
        return yield_lease(pass).await;
    }
    seek_target(pass, &machine, from).await
}

async fn seek_target(pass: &Pass<'_>, machine: &LibvirtMachine, from: &Binding) -> Result<Next> {
    let services = pass.services;
    let link = services.hosts.link(&from.host);
    let Some(inventory) = link.inventory() else {
        return Ok(pass.waiting(format!("LibvirtHost {} does not answer", from.host)));
    };
    let domain = inventory.domains.get(&from.uuid).filter(|domain| {
        let is_ours = domain.owner.as_ref().is_some_and(|owner| {
            owner.machine == machine.key() && owner.management_cluster == services.settings.management_cluster
        });
        is_ours && domain.state.power == Power::Running && domain.state.persistent && !domain.is_parked()
    });
    let Some(domain) = domain.filter(|_| machine.has_adopted() && machine.migrated().is_none()) else {
        return Ok(pass.waiting("only a machine that runs is moved; its Ready condition says why it does not"));
    };

    let _turn = pass.shared.admission.lock().await;
    if let Some(holder) = services.cache.migration_holding(&machine.key()) {
        return Ok(pass.waiting(format!("LibvirtMigration {} moves the machine first", holder.name_any())));
    }
    if let Some(cause) = control_plane_obstacle(pass, machine) {
        return Ok(pass.waiting(cause));
    }
    if request::is_busy(pass, &from.host) {
        return Ok(pass.waiting(format!("LibvirtHost {} is {}", from.host, Obstacle::Busy)));
    }
    match request::reserve(pass, machine, from, domain, pass.migration.spec.host.clone()).await? {
        Err(NoTarget::Never(cause)) => pass.give_up(MigrationStage::Failed, cause).await,
        Err(NoTarget::NotNow(finding)) => Ok(Next::report(finding)),
        Ok(Target { binding, uses_image, .. }) => {
            let mut from = from.clone();
            if let Some(resolved) = &mut from.resolved {
                resolved.host_uuid = inventory.facts.uuid;
            }
            let shared_pools = request::shared_pools(&services.cache, &from.host, &binding.host);
            let autostart = domain.state.autostart;
            begin(pass, MigrationRoute { from, to: binding, uses_image, autostart, shared_pools }).await
        }
    }
}

async fn begin(pass: &Pass<'_>, route: MigrationRoute) -> Result<Next> {
    let record = MigrationRecord { stage: MigrationStage::Preparing, route: Some(route), ..pass.record.clone() };
    let written = pass.write(record).await;
    if written.is_ok() {
        pass.remember(|progress| progress.has_every_answer = true);
    } else {
        // If the write lands after all, the room is checked again before it is used.
        let name = pass.migration.name_any();
        pass.shared.scheduler.ask(move |scheduler| scheduler.set_migration(&name, None, None)).await?;
    }
    written
}

/// A control plane's members move one at a time, and none is shut down while another is not Ready.
fn control_plane_obstacle(pass: &Pass<'_>, machine: &LibvirtMachine) -> Option<String> {
    let cache = &pass.services.cache;
    let own = cache.owner_of(machine).filter(|owner| owner.is_control_plane())?;
    let is_other_member = |other: &OwnerMachine| other.is_control_plane() && other.key() != own.key();
    for other in cache.capi_machines.find(&IndexKey::Cluster(own.cluster())) {
        if !is_other_member(&other) {
            continue;
        }
        let machines = cache.machines.find_keys(&IndexKey::Owner(other.key()));
        if machines.iter().flat_map(|key| cache.migrations_of(key)).any(|each| is_at_work(pass, &each)) {
            return Some(format!("{} of the same control plane is being moved", other.key()));
        }
        if pass.migration.spec.is_cold() && !other.has(OwnerCondition::Ready) {
            return Some(format!("{} of the same control plane is not Ready", other.key()));
        }
    }
    None
}

/// One that only waits to clean up on a dead host holds up nothing.
fn is_at_work(pass: &Pass<'_>, migration: &LibvirtMigration) -> bool {
    let record = migration.record();
    let can_clean = |obsolete: &Binding| !matches!(pass.services.hosts.link(&obsolete.host), Link::Down { .. });
    record.stage.holds_machine() || record.obsolete().is_some_and(can_clean)
}

/// This very process would be paused at the end of the copy, and could never complete it.
async fn yield_lease(pass: &Pass<'_>) -> Result<Next> {
    const CAUSE: &str = "the manager that leads runs in this VM";
    let Some(resignation) = &pass.services.settings.resignation else {
        let cause = format!("{CAUSE}, and has no --leader-elect by which another replica could take over");
        return pass.give_up(MigrationStage::Failed, cause).await;
    };
    let since = pass.record.yielded_at.and_then(|at| Duration::try_from(Timestamp::now().duration_since(at)).ok());
    if let Some(left) = since.and_then(|since| YIELD_EVERY.checked_sub(since)) {
        let message = format!("{CAUSE}, and no other took the Lease; run a second replica on another Node");
        return Ok(pass.waiting(message).recheck_at(pass.now + left));
    }
    let _turn = pass.shared.admission.lock().await;
    if pass.services.cache.migrations.all().iter().any(|each| each.record().stage.holds_machine()) {
        return Ok(pass.waiting(format!("{CAUSE}, and hands over the Lease when the other migrations have ended")));
    }
    pass.write(MigrationRecord { yielded_at: Some(Timestamp::now()), ..pass.record.clone() }).await?;
    resignation.notify_one();
    // The process ends, and no other migration is to begin before that.
    std::future::pending().await
}
