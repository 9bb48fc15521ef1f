//! LibvirtTombstone: removes the VM once its host answers, and only then frees its addresses.

use std::sync::Arc;
use std::time::Instant;

use super::write::with_ready;
use super::{Context, Reconciled, claims};
use crate::api::{Finding, LibvirtTombstone, LibvirtTombstoneStatus, Reason};
use crate::fleet::job::{JobError, Operator};
use crate::fleet::{Lane, Session};
use crate::hypervisor::Hypervisor;
use crate::lifecycle::RemovalStep;
use crate::model::Key;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let cache = &context.cache;
    let is_in_scope = |tombstone: &Arc<LibvirtTombstone>| {
        context.settings.namespace.as_ref().is_none_or(|only| *only == tombstone.spec.machine_namespace)
    };
    let Some(tombstone) = cache.tombstones.get(&key).filter(is_in_scope) else {
        context.removals.lock().remove(&key);
        return Ok(None);
    };
    let vm = tombstone.spec.vm();
    let removal = context.removals.lock().entry(key.clone()).or_default().clone();
    let step = removal.step(&tombstone.spec, cache.machines.get(&vm.machine).as_deref(), Instant::now());
    if step == RemovalStep::Finish {
        for claim in claims::of_vm(cache, &vm) {
            context.delete(&*claim).await?;
        }
    }
    if matches!(step, RemovalStep::Finish | RemovalStep::Discard) {
        return context.delete(&*tombstone).await.map(|()| None);
    }
    // By UUID, since the host may have come back under another name.
    let leads_there = |session: &Arc<Session>| {
        session.link().inventory().is_some_and(|inventory| inventory.facts.uuid == tombstone.spec.host_uuid)
    };
    let session = context.fleet.sessions().into_iter().find(leads_there);
    let ready = match (&session, &removal.last_error) {
        (None, _) => Finding::not_ready(
            Reason::HostUnreachable,
            "the VM is removed when its host answers; if it never will, delete this tombstone",
        ),
        (Some(_), error) => Finding::not_ready(Reason::Deleting, error.as_deref().unwrap_or("removing the VM")),
    };
    let recheck = if let RemovalStep::Wait(due) = step { due } else { None };
    if let Some(session) = session.filter(|_| step == RemovalStep::TearDown) {
        context.removals.lock().entry(key.clone()).or_default().is_running = true;
        tokio::spawn(remove(context.clone(), key, session, tombstone.clone()));
    }
    let status = LibvirtTombstoneStatus {
        observed_generation: tombstone.metadata.generation,
        conditions: with_ready(&*tombstone, &ready),
    };
    context.write_status(&*tombstone, &tombstone.status, status).await.map(|()| recheck)
}

async fn remove(context: Arc<Context>, key: Key, session: Arc<Session>, tombstone: Arc<LibvirtTombstone>) {
    let spec = &tombstone.spec;
    let claim = spec.claim(&context.settings.management_cluster);
    let (pools, is_leader) = (spec.pools.iter().cloned().collect(), context.is_leader.clone());
    let job = move |host: &dyn Hypervisor| Operator { host, claim: &claim, permit: &*is_leader }.tear_down(&pools);
    let error = match session.run(spec.host_uuid, Lane::Normal, Some(spec.uuid), job).await {
        Ok(Ok(()) | Err(JobError::NotOurs)) => None,
        Ok(Err(error)) => Some(error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    if let Some(removal) = context.removals.lock().get_mut(&key) {
        removal.record(error, Instant::now());
    }
    context.queues.tombstones.wake(key);
}
