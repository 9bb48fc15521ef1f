//! A machine that has its host. It gets its addresses and its image, then a paused domain, then its provider ID.

use super::adopting;
use crate::api::{Binding, Reason, Resolved};
use crate::lifecycle::observed::{Host, Observed};
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::relocation;
use crate::lifecycle::task::Task;
use crate::model::{Domain, Inventory, Ownership, Power, Transfer, is_copy};

const FAILURES_BEFORE_MOVING: usize = 3;

pub(super) fn plan(seen: &Observed<'_>, binding: &Binding, resolved: &Resolved) -> Plan {
    let Host::Up { inventory, domain } = seen.host(binding) else {
        return relocation::wait_for_host(seen, binding);
    };
    if let Some((domain, ownership)) = domain {
        if ownership != Ownership::Ours || !seen.machine.has_adopted() {
            return adopting::plan(seen, ownership);
        }
        if let Some(plan) = mend_addresses(seen, domain) {
            return plan;
        }
        let progress = seen.progress;
        if progress.done.is_created && !progress.jobs.is_changing() && domain.state.power != Power::Off {
            return Plan::take(Step::SetProviderId);
        }
    }
    if seen.claims.any_missing || seen.claims.any_unowned {
        return Plan::take(Step::ClaimAddresses);
    }
    if let Some(plan) = wait_for_image(seen, inventory, binding, resolved) {
        return plan;
    }
    if let Some(cause) = &seen.claims.waiting_for {
        return Plan::wait_for(Awaited::Address).not_ready(Reason::WaitingForIPAddress, cause);
    }
    create(seen, binding)
}

/// Catches a domain that was made for other addresses than its claims now have, as after a restore.
fn mend_addresses(seen: &Observed<'_>, domain: &Domain) -> Option<Plan> {
    let recorded = &domain.owner.as_ref()?.provenance.addresses;
    if recorded.is_empty() || seen.claims.waiting_for.is_some() || *recorded == seen.claims.on_networks(seen.machine) {
        return None;
    }
    if !domain.has_started() {
        return Some(relocation::give_up_binding(seen));
    }
    let addresses: Vec<_> = recorded.iter().map(|address| address.ip.to_string()).collect();
    let message = format!(
        "its VM runs with {}, which its address claims no longer have; delete the Machine, so that it is replaced",
        addresses.join(", ")
    );
    Some(Plan::wait_for(Awaited::Address).not_ready(Reason::DomainConflict, message))
}

fn create(seen: &Observed<'_>, binding: &Binding) -> Plan {
    let failures = &seen.progress.failures;
    let mut plan = Plan::run(Task::Create, seen);
    if failures.count_on_host(Task::Create) >= FAILURES_BEFORE_MOVING {
        plan = relocation::seek_other_host(seen, binding).or(plan);
    }
    plan.report(failures.provisioning_finding(Task::Create))
}

/// A staged image is not waited for: if it has gone since placement, the creation fails and says so.
fn wait_for_image(seen: &Observed<'_>, inventory: &Inventory, binding: &Binding, resolved: &Resolved) -> Option<Plan> {
    let volume = resolved.image.volume_ref();
    match inventory.image(&volume) {
        // The image's size was unknown at placement.
        Some(image) if image.size > resolved.root_disk.size => Some(relocation::give_up_binding(seen)),
        Some(_) => None,
        None if !is_copy(&volume.name) => None,
        None if !seen.image_is_offered => Some(relocation::give_up_binding(seen)),
        None => Some(wait_for_download(seen, binding, inventory.transfers.get(&volume.name))),
    }
}

fn wait_for_download(seen: &Observed<'_>, binding: &Binding, transfer: Option<&Transfer>) -> Plan {
    let image = &seen.machine.spec.image;
    let message = match transfer {
        None | Some(Transfer::Queued) => format!("{image} is queued for download to the host"),
        Some(Transfer::Running(progress)) => format!("downloading {image}: {progress}"),
        Some(Transfer::Failed(cause) | Transfer::NoRoom(cause)) => {
            format!("downloading {image} failed, and will be tried again: {cause}")
        }
    };
    let plan = Plan::wait_for(Awaited::Image).not_ready(Reason::WaitingForImage, message);
    // A source that is at fault would fail on every host.
    let may_work_elsewhere = matches!(transfer, Some(Transfer::NoRoom(_))) || seen.image_is_on_another_host;
    if may_work_elsewhere { plan.or(relocation::seek_other_host(seen, binding)) } else { plan }
}
