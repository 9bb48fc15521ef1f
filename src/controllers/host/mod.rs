//! LibvirtHost: keeps its session configured, reports it, and holds the object while it has work.

mod clearance;
mod config;
mod orphans;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::events::Note;
use super::{Context, Reconciled};
use crate::api::{CLEARED, HostMode, LibvirtHost, Object};
use crate::cache::IndexKey;
use crate::model::{Key, Link};

/// What this process remembers of a host.
#[derive(Default)]
pub struct Memory {
    pub orphans: orphans::Watch,
    silent_since: Option<Instant>,
    /// It has been silent for `lostAfterSeconds`.
    pub has_timed_out: bool,
}

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let (cache, now) = (&context.cache, Instant::now());
    let Some(host) = cache.hosts.get(&key) else {
        context.fleet.forget(&key.name);
        context.hosts.lock().remove(&key.name);
        return Ok(None);
    };
    let mut machines = cache.machines.find(&IndexKey::Host(key.name.clone()));
    context.fleet.configure(&key.name, config::derive(&context, &host, &machines));
    // A binding that was never resolved is only a wish, and holds nothing.
    machines.retain(|machine| machine.resolved().is_some());
    let link = context.fleet.link(&key.name);
    let (is_lost, mut recheck) = time_silence(&context, &host, &link, now);
    if host.spec.mode() == HostMode::Draining {
        machines
            .iter()
            .filter_map(|machine| cache.cluster_of(machine))
            .for_each(|key| context.queues.drains.wake_soon(key));
    }

    // A tombstone needs the connection too, but must not hold a host that will never answer.
    let can_bury =
        !matches!(link, Link::Down { .. }) && !cache.tombstones.find(&IndexKey::Host(key.name.clone())).is_empty();
    let is_needed = !machines.is_empty() || can_bury || may_serve_other_namespaces(&context, &host, &link, is_lost);
    match (host.is_deleting(), host.has_finalizer()) {
        (false, false) => context.set_finalizer(&*host, true).await?,
        (true, true) if !is_needed => context.set_finalizer(&*host, false).await?,
        (true, false) => {}
        _ => {
            // The scheduler wakes this again when it has caught up with an edit.
            let view = context
                .scheduler
                .host(&key.name)
                .filter(|view| view.host.metadata.generation == host.metadata.generation);
            let Some(mut status) = view.and_then(|view| status::derive(cache, &host, &view, machines.len(), is_lost))
            else {
                return Ok(recheck);
            };
            match clearance::finding(&context, &host, link.inventory(), &machines) {
                Some(cleared) => {
                    cleared.record(&mut status.conditions, CLEARED, host.metadata.generation, Timestamp::now())
                }
                None => status.conditions.retain(|condition| condition.type_ != CLEARED),
            }
            let known = status.orphans.clone();
            if let Some(inventory) = link.inventory() {
                recheck = context.hosts.lock().entry(key.name).or_default().orphans.report(
                    &context,
                    inventory,
                    &mut status,
                    now,
                );
            }
            let new: Vec<_> = status
                .orphans
                .iter()
                .map(|orphan| orphan.uuid)
                .filter(|uuid| known.iter().all(|old| old.uuid != *uuid))
                .collect();
            context.write_status(&*host, &host.status, status).await?;
            for uuid in new {
                context.events.tell(
                    &*host,
                    Note::warning("OrphanFound", format!("no machine claims {uuid}; see `capi-libvirt orphans`")),
                );
            }
        }
    }
    Ok(recheck)
}

/// A manager of one namespace knows the machines of the others only by their domains.
fn may_serve_other_namespaces(context: &Context, host: &LibvirtHost, link: &Link, is_lost: bool) -> bool {
    let Some(inventory) = link.inventory() else {
        let has_answered = host.status.as_ref().is_some_and(|status| status.host_uuid.is_some());
        return context.settings.namespace.is_some() && has_answered && !is_lost;
    };
    // A second name of a host has no machines of its own.
    let is_duplicate = context.scheduler.host(&host.key().name).is_some_and(|view| view.duplicate_of.is_some());
    !is_duplicate && inventory.domains.values().any(|domain| clearance::is_of_another_namespace(context, domain))
}

/// Whether the host counts as Lost, and when it will. A refusal is an answer, and maintenance an excuse.
fn time_silence(context: &Context, host: &LibvirtHost, link: &Link, now: Instant) -> (bool, Option<Instant>) {
    let is_silent = matches!(link, Link::Down { problem, .. } if problem.is_silence);
    let (name, mut all) = (host.key().name, context.hosts.lock());
    let memory = all.entry(name.clone()).or_default();
    memory.silent_since =
        (is_silent && host.spec.mode() != HostMode::Maintenance).then(|| memory.silent_since.unwrap_or(now));
    let due = memory
        .silent_since
        .zip(host.spec.lost_after_seconds)
        .map(|(since, seconds)| since + Duration::from_secs(seconds.into()));
    let has_timed_out = due.is_some_and(|due| due <= now);
    if std::mem::replace(&mut memory.has_timed_out, has_timed_out) != has_timed_out {
        context
            .cache
            .machines
            .find(&IndexKey::Host(name))
            .iter()
            .for_each(|machine| context.queues.machines.wake(machine.key()));
    }
    (has_timed_out || host.spec.mode() == HostMode::Lost, due.filter(|due| *due > now))
}
