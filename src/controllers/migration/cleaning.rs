//! A migration whose outcome is decided. It removes the obsolete copy, and gives a drained Node back to its cluster.

use std::time::Duration;

use anyhow::{Context, Result};

use super::memory::{Outcome, Task};
use super::pass::{Next, Pass};
use crate::api::{Binding, MigrationRecord, MigrationStage, Object};
use crate::controllers::events::Note;
use crate::controllers::nodes::{self, Return};
use crate::fleet::job::Belongings;
use crate::fleet::job::migrate::{Cleaning, OtherCopy};
use crate::model::{Power, StopCause};
use crate::safeguard::Safeguard;

/// This is longer than a call that was given up can be late.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(6);
const LOOK_AT_NODE_EVERY: Duration = Duration::from_secs(2);
/// A Node has this long to come back, and then its cluster as long again to answer.
const TIME_TO_RETURN: Duration = Duration::from_secs(600);

pub(super) async fn advance(pass: &Pass<'_>) -> Result<Next> {
    let obsolete = pass.record.obsolete().context("its record has no route")?;
    let cleaning = clean(pass, obsolete)?;
    // The Node does not wait for a host that may never answer.
    if let Some(next) = return_node(pass).await.or(cleaning).or(pass.wait_for_volumes()?) {
        return Ok(next);
    }
    let left_because = match pass.host(&obsolete.host) {
        Some(_) => pass.progress.left_because,
        None => Some("its LibvirtHost was deleted"),
    };
    let mut notes = Vec::from_iter(pass.record.cause.clone());
    notes.extend(left_because.map(|cause| format!("the copy on {} was left, since {cause}", obsolete.host)));
    let has_moved = pass.record.stage == MigrationStage::CleaningSource;
    pass.write(MigrationRecord {
        stage: if has_moved { MigrationStage::Succeeded } else { MigrationStage::Failed },
        cause: Some(notes.join("; ")).filter(|cause| !cause.is_empty()),
        ..pass.record.clone()
    })
    .await
}

/// Gives `None` once there is nothing more to remove.
fn clean(pass: &Pass<'_>, obsolete: &Binding) -> Result<Option<Next>> {
    let progress = &pass.progress;
    let host = &obsolete.host;
    let waiting = |state: &str| match &pass.record.cause {
        Some(cause) => pass.waiting(format!("{cause}; cleaning up on {host}: {state}")),
        None => pass.waiting(format!("the machine has moved; cleaning up on {host}: {state}")),
    };
    let removing = || waiting(progress.error.as_deref().unwrap_or("removing the copy there"));
    if progress.job.is_some() {
        return Ok(Some(removing()));
    }
    let needs_second_look = !progress.has_every_answer && Safeguard::CleaningLooksTwice.is_on();
    let due = match progress.cleaned_at[..] {
        [] => progress.retry_at,
        [first] if needs_second_look => Some(first + SECOND_LOOK_AFTER).max(progress.retry_at),
        _ => return Ok(None),
    };
    if pass.host(host).is_none() {
        return Ok(None);
    }
    let link = pass.services.hosts.link(host);
    let Some(inventory) = link.inventory() else {
        return Ok(Some(waiting("waiting for it to answer; if it never will, delete its LibvirtHost")));
    };
    if let Some(due) = due.filter(|due| *due > pass.now) {
        return Ok(Some(removing().recheck_at(due)));
    }

    let resolved = obsolete.resolved.as_ref().context("its route was never resolved")?;
    let is_source = pass.record.stage == MigrationStage::CleaningSource;
    let cleaning = Cleaning {
        belongings: Belongings {
            bound_pools: resolved.pools(),
            spared_pools: pass.route()?.shared_pools_on(host),
            data_disks: resolved.data_disks.iter().map(|disk| disk.name.clone()).collect(),
            ..Belongings::on(inventory)
        },
        may_remove_domain: is_source || pass.record.has_copied,
        other_copy: other_copy(pass, obsolete)?,
        uefi_variables: pass.record.uefi_variables.clone().filter(|_| !is_source),
    };
    pass.submit(Task::Clean, move |ops| {
        let end = if is_source { &ops.source } else { &ops.target };
        end.remove_obsolete_copy(&cleaning).map(Outcome::Cleaned)
    })?;
    Ok(Some(removing()))
}

/// The record may be old, so the VM is looked for where the machine is now.
fn other_copy(pass: &Pass<'_>, obsolete: &Binding) -> Result<OtherCopy> {
    let route = pass.route()?;
    let Some(machine) = pass.machine().filter(|machine| !machine.is_deleting()) else { return Ok(OtherCopy::Safe) };
    let other_end = if obsolete.host == route.from.host { &route.to } else { &route.from };
    let host = machine.host().filter(|host| *host != obsolete.host).unwrap_or(&other_end.host);
    let link = pass.services.hosts.link(host);
    let Some(inventory) = link.inventory() else { return Ok(OtherCopy::Unknown) };
    let has_vm = inventory.domains.get(&obsolete.uuid).is_some_and(|domain| {
        domain.is_for(&machine.key()) && domain.state.persistent && domain.cause != Some(StopCause::Migrated)
    });
    Ok(if has_vm { OtherCopy::Safe } else { OtherCopy::Missing })
}

/// Gives `None` once a Node that was drained takes Pods again, or has been given up.
async fn return_node(pass: &Pass<'_>) -> Option<Next> {
    if !pass.migration.spec.is_cold() || pass.progress.has_returned_node {
        return None;
    }
    let machine = pass.machine().filter(|machine| !machine.is_deleting())?;
    let since = pass.progress.waits_for_node_since.unwrap_or(pass.now);
    pass.remember(|progress| progress.waits_for_node_since = Some(since));
    let has_moved = pass.record.stage == MigrationStage::CleaningSource;
    let is_awaited = has_moved && pass.now < since + TIME_TO_RETURN && !pass.migration.is_deleting();
    let link = pass.services.hosts.link(machine.host()?);
    let domain = link.inventory().and_then(|inventory| inventory.domains.get(&machine.vm()?.uuid));
    let wait = |message: String| Some(pass.waiting(message).recheck_at(pass.now + LOOK_AT_NODE_EVERY));
    if is_awaited && domain.is_none_or(|domain| domain.state.power != Power::Running) {
        return wait("the machine has moved, and has yet to be started".to_owned());
    }
    match nodes::uncordon(pass.services, &machine, if is_awaited { Return::AfterBoot } else { Return::Now }).await {
        Ok(()) => {}
        Err(obstacle) if pass.now < since + 2 * TIME_TO_RETURN => {
            return wait(format!("its Node is still cordoned: {obstacle:#}"));
        }
        Err(obstacle) => {
            let note = Note::warning("NodeLeftCordoned", format!("uncordon its Node by hand: {obstacle:#}"));
            pass.services.events.tell(&*machine, note);
        }
    }
    pass.remember(|progress| progress.has_returned_node = true);
    None
}
