//! A migration that may have moved its VM. The copy is tried once, and then the hosts say where the VM is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::memory::{Outcome, Task};
use super::objection::objection;
use super::pass::{Next, Pass};
use crate::api::latest::{HostMode, LibvirtHostSpec, MigrationTransport};
use crate::api::{MigrationRecord, MigrationStage, Object};
use crate::fleet::job::migrate::{Prepared, Settled, Terms};
use crate::hypervisor::Channel;
use crate::model::{Link, Power};
use crate::placement::transport_between;

/// A guest that is still booting misses the first request.
const ASK_EVERY: Duration = Duration::from_secs(15);
/// A call that was given up takes effect within this time, or never.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(5);

pub(super) async fn advance(pass: &Pass<'_>) -> Result<Next> {
    let progress = &pass.progress;
    match progress.job {
        Some(Task::Settle) => return Ok(undecided(pass)),
        Some(_) => return copying(pass),
        None => {}
    }
    if let (Some(prepared), None) = (&progress.prepared, &progress.failure) {
        match objection(pass.services, pass.migration, pass.route()?) {
            None if pass.migration.spec.is_cold() => return copy_cold(pass, prepared.clone()),
            None => return copy_live(pass, prepared.clone()),
            cause => pass.remember(|progress| progress.failure = cause),
        }
    }
    let cause = || progress.failure.clone().unwrap_or("the manager restarted in the middle of it".to_owned());
    match &progress.settled {
        Some(Settled::OnTarget { downtime }) => {
            let downtime_ms = downtime.and_then(|downtime| downtime.as_millis().try_into().ok());
            pass.write(MigrationRecord { stage: MigrationStage::Arrived, downtime_ms, ..pass.record.clone() }).await
        }
        Some(Settled::OnSource) => pass.give_up(MigrationStage::CleaningTarget, cause()).await,
        Some(Settled::Nowhere) => {
            let cause = "someone has removed the domain, so its files are left on both hosts";
            pass.give_up(MigrationStage::Failed, cause).await
        }
        None | Some(Settled::Incoming | Settled::Undecided(_)) => settle(pass),
    }
}

fn copying(pass: &Pass<'_>) -> Result<Next> {
    let host = &pass.route()?.to.host;
    Ok(match (pass.progress.job, pass.progress.report) {
        (Some(Task::ShutDown | Task::PowerOff), _) => pass.waiting("the guest is shutting down"),
        (_, Some(report)) if report.is_throttled => {
            pass.waiting(format!("copying to {host}; the guest is slowed down, since it writes its memory so fast"))
        }
        _ => pass.waiting(format!("copying to {host}")),
    })
}

fn copy_live(pass: &Pass<'_>, prepared: Arc<Prepared>) -> Result<Next> {
    let route = pass.route()?;
    let source = pass.host(&route.from.host).context("the source is gone")?;
    let target = pass.host(&route.to.host).context("the target is gone")?;
    let Some(channel) = channel_between(&source.spec, &target.spec) else {
        pass.remember(|progress| progress.failure = Some("a host's spec.migration was edited".to_owned()));
        return settle(pass);
    };
    let bandwidth = [source.spec.migration.bandwidth, target.spec.migration.bandwidth].into_iter().flatten().min();
    pass.submit(Task::Copy, move |ops| ops.copy_live(&prepared, channel, bandwidth).map(|()| Outcome::Done))?;
    copying(pass)
}

fn channel_between(source: &LibvirtHostSpec, target: &LibvirtHostSpec) -> Option<Channel> {
    Some(match transport_between(source, target)? {
        MigrationTransport::Relayed => Channel::Relayed,
        MigrationTransport::Tls => Channel::Tls(target.migration_address()?),
        MigrationTransport::Plaintext => Channel::Plaintext(target.migration_address()?),
    })
}

/// The guest is parked as for Maintenance, so its own controller starts it again, on whichever host.
fn copy_cold(pass: &Pass<'_>, prepared: Arc<Prepared>) -> Result<Next> {
    let from = &pass.route()?.from;
    let grace = pass.host(&from.host).context("the source is gone")?.spec.shutdown_grace();
    let link = pass.services.hosts.link(&from.host);
    let domain = link.inventory().and_then(|inventory| inventory.domains.get(&from.uuid));
    let shutting_down = pass.waiting("the guest is shutting down");
    match pass.progress.shutdown_requests {
        Some(_) if domain.is_none_or(|domain| domain.state.power == Power::Off) => {
            pass.submit(Task::Copy, move |ops| ops.copy_cold(&prepared).map(|()| Outcome::Done))?;
            return copying(pass);
        }
        Some((first, _)) if first + grace <= pass.now => {
            pass.submit(Task::PowerOff, |ops| ops.source.power_off().map(|()| Outcome::Done))?;
        }
        Some((first, last)) if pass.now < last + ASK_EVERY => {
            return Ok(shutting_down.recheck_at((first + grace).min(last + ASK_EVERY)));
        }
        _ => pass.submit(Task::ShutDown, |ops| ops.source.shut_down().map(|()| Outcome::Done))?,
    }
    Ok(shutting_down)
}

fn settle(pass: &Pass<'_>) -> Result<Next> {
    let route = pass.route()?;
    if let Some(due) = pass.progress.retry_at.filter(|due| *due > pass.now) {
        return Ok(undecided(pass).recheck_at(due));
    }
    let is_connecting = |host: &str| pass.host(host).is_some() && pass.services.hosts.link(host) == Link::Connecting;
    if is_connecting(&route.from.host) || is_connecting(&route.to.host) {
        return Ok(pass.waiting("a host is still connecting"));
    }
    let terms = Terms {
        is_cold: pass.migration.spec.is_cold(),
        autostart: route.autostart,
        may_stop_incoming: pass.progress.incoming_since.is_some_and(|since| since + TIME_TO_ARRIVE <= pass.now),
        is_source_lost: is_lost(pass, &route.from.host),
        is_target_lost: is_lost(pass, &route.to.host),
    };
    pass.submit(Task::Settle, move |ops| ops.settle(terms).map(Outcome::Settled))?;
    Ok(undecided(pass))
}

/// Silence alone may be a partition, so it counts only for a machine that no one needs any more.
fn is_lost(pass: &Pass<'_>, host: &str) -> bool {
    let Some(host) = pass.host(host) else { return true };
    let is_unwanted = pass.machine().is_none_or(|machine| machine.is_deleting());
    host.spec.mode() == HostMode::Lost || (is_unwanted && pass.shared.silences.is_lost(&host))
}

fn undecided(pass: &Pass<'_>) -> Next {
    match (&pass.progress.error, &pass.progress.settled) {
        (Some(error), _) => pass.waiting(error),
        (None, Some(Settled::Undecided(cause))) => pass.waiting(cause),
        _ => pass.waiting("finding out which host has the VM"),
    }
}

/// The machine's own controller writes the new binding.
pub(super) async fn await_binding(pass: &Pass<'_>) -> Result<Next> {
    let host = &pass.route()?.to.host;
    if pass.machine().is_some_and(|machine| machine.host() != Some(host)) {
        return Ok(pass.waiting(format!("the VM is on {host}, and the machine's binding has yet to say so")));
    }
    match pass.wait_for_volumes()? {
        Some(wait) => Ok(wait),
        None => pass.go_to(MigrationStage::CleaningSource).await,
    }
}
