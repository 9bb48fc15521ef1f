//! From a new object to a provider ID. No guest runs in here.

use std::time::Duration;

use super::{Host, Observed, Plan, Step, Task, ownership};
use crate::api::{Binding, Finding, HostMode, Reason, Resolved, Verdict};
use crate::model::{Inventory, Link, Power, Transfer, is_copy};

const FAILURES_BEFORE_MOVING: usize = 3;
const OUTAGE_BEFORE_MOVING: Duration = Duration::from_secs(30);

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    if seen.has_tombstone {
        return Plan::step(Step::Unbind);
    }
    if let Err(waiting) = seen.family.bootstrap_secret() {
        return Plan::report(waiting);
    }
    let binding = seen.machine.spec.binding.as_ref();
    let is_unwelcome = seen.mode.is_lost || matches!(seen.mode.mode, HostMode::Draining | HostMode::Maintenance);
    if is_unwelcome && seen.machine.resolved().is_some() {
        return if !seen.progress.jobs.is_changing() { Plan::step(Step::WriteTombstone) } else { Plan::default() };
    }
    match (seen.verdict, binding) {
        (Some(Verdict::Granted(granted)), _) if binding == Some(granted) => {
            granted.resolved.as_ref().map_or_else(Plan::default, |resolved| build(seen, granted, resolved))
        }
        (Some(Verdict::Granted(granted)), None) => Plan::step(Step::Bind(granted.clone())),
        (Some(Verdict::Granted(granted)), Some(claim)) if claim.resolved.is_none() && claim.uuid == granted.uuid => {
            Plan::step(Step::Bind(granted.clone()))
        }
        (Some(Verdict::Revoked(uuid)), Some(binding)) if binding.uuid == *uuid && !seen.progress.jobs.is_changing() => {
            Plan::step(Step::WriteTombstone)
        }
        (Some(Verdict::Refused(finding)), _) => Plan::report((**finding).clone()),
        // The scheduler cannot check a binding on a host that does not answer.
        (None, Some(binding)) if matches!(seen.link, Some(Link::Down { .. })) => wait_for_host(seen, binding),
        _ => Plan::default(),
    }
}

fn wait_for_host(seen: &Observed<'_>, binding: &Binding) -> Plan {
    let Host::Unreachable { cause, since } = seen.host(binding) else { return Plan::default() };
    let plan = Plan::not_ready(Reason::HostUnreachable, cause);
    match since.map(|since| since + OUTAGE_BEFORE_MOVING).filter(|due| *due > seen.now) {
        Some(due) => Plan { recheck: Some(due), ..plan },
        None => seek_other_host(plan, seen, binding),
    }
}

fn seek_other_host(mut plan: Plan, seen: &Observed<'_>, binding: &Binding) -> Plan {
    match seen.progress.shuns_until(&binding.host).filter(|until| *until > seen.now) {
        // Asking again then forgives the hosts that failed long ago.
        Some(until) => plan.recheck_by(until),
        None => plan.step = Some(Step::AvoidHost),
    }
    plan
}

fn build(seen: &Observed<'_>, binding: &Binding, resolved: &Resolved) -> Plan {
    let Host::Up { inventory, domain } = seen.host(binding) else { return wait_for_host(seen, binding) };
    if let Some(plan) = domain.and_then(|(_, standing)| ownership(standing, seen)) {
        return plan;
    }
    let progress = seen.progress;
    if progress.is_created
        && !progress.jobs.is_changing()
        && domain.is_some_and(|(domain, _)| domain.state.power != Power::Off)
    {
        return Plan::step(Step::SetProviderId);
    }
    if seen.claims.any_missing || seen.claims.any_unowned {
        return Plan::step(Step::ClaimAddresses);
    }
    if let Some(plan) = wait_for_image(seen, inventory, binding, resolved) {
        return plan;
    }
    if let Some(cause) = &seen.claims.waiting_for {
        return Plan::not_ready(Reason::WaitingForIPAddress, cause);
    }
    let mut plan = Plan::report(progress.provisioning(Task::Create));
    if progress.host_failures(Task::Create) >= FAILURES_BEFORE_MOVING {
        plan = seek_other_host(plan, seen, binding);
    }
    plan.and_run(Task::Create, None, seen)
}

/// A staged image is not waited for: if it has gone since placement, creating fails and says so.
fn wait_for_image(seen: &Observed<'_>, inventory: &Inventory, binding: &Binding, resolved: &Resolved) -> Option<Plan> {
    let volume = resolved.image.volume_ref();
    let place_again =
        || Some(if !seen.progress.jobs.is_changing() { Plan::step(Step::WriteTombstone) } else { Plan::default() });
    match inventory.image(&volume) {
        // Its size was unknown at placement.
        Some(image) if image.size > resolved.root_disk.size => place_again(),
        Some(_) => None,
        None if !is_copy(&volume.name) => None,
        None if !seen.image_is_offered => place_again(),
        None => {
            let image = &seen.machine.spec.image;
            let transfer = inventory.transfers.get(&volume.name);
            let message = match transfer {
                None | Some(Transfer::Queued) => format!("{image} is queued for download to the host"),
                Some(Transfer::Running(progress)) => format!("downloading {image}: {progress}"),
                Some(Transfer::Failed(cause) | Transfer::NoRoom(cause)) => {
                    format!("downloading {image} failed, and will be tried again: {cause}")
                }
            };
            let plan = Plan::report(Finding::not_ready(Reason::WaitingForImage, message));
            // A source that is at fault would fail on every host.
            let may_work_elsewhere = matches!(transfer, Some(Transfer::NoRoom(_))) || seen.image_is_on_another_host;
            Some(if may_work_elsewhere { seek_other_host(plan, seen, binding) } else { plan })
        }
    }
}
