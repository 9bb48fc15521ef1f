//! LibvirtTombstone: removes the VM once its host answers, and only then frees its addresses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::write::with_ready;
use super::{Context, Reconciled, claims};
use crate::api::{Finding, LibvirtTombstone, LibvirtTombstoneStatus, Reason};
use crate::fleet::job::{JobError, Operator};
use crate::fleet::{Lane, Session};
use crate::hypervisor::Hypervisor;
use crate::model::{Claim, Key, backoff};

/// A call that timed out lands when its daemon wakes, so the host must be found clean twice, this far apart.
const SETTLE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Removal {
    is_running: bool,
    clean_runs: usize,
    failures: usize,
    last_error: Option<String>,
    next_run: Option<Instant>,
}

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
    if let Some(machine) = cache.machines.get(&vm.machine).filter(|machine| machine.vm().as_ref() == Some(&vm)) {
        // The write of this tombstone timed out and landed late, after the machine had gone on with its VM.
        if machine.spec.provider_id.is_some() && machine.metadata.deletion_timestamp.is_none() {
            context.delete(&*tombstone).await?;
        }
        return Ok(None);
    }

    let removal = context.removals.lock().entry(key.clone()).or_default().clone();
    if removal.clean_runs >= 2 {
        for claim in claims::of_vm(cache, &vm) {
            context.delete(&*claim).await?;
        }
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
    let recheck = removal.next_run.filter(|due| *due > Instant::now());
    if let Some(session) = session.filter(|_| !removal.is_running && recheck.is_none()) {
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
    let claim =
        Claim { id: spec.vm(), management_cluster: context.settings.management_cluster.clone(), may_adopt: false };
    let (pools, is_leader) = (spec.pools.iter().cloned().collect(), context.is_leader.clone());
    let job = move |host: &dyn Hypervisor| Operator { host, claim: &claim, permit: &*is_leader }.tear_down(&pools);
    let error = match session.run(spec.host_uuid, Lane::Normal, Some(spec.uuid), job).await {
        Ok(Ok(()) | Err(JobError::NotOurs)) => None,
        Ok(Err(error)) => Some(error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    if let Some(removal) = context.removals.lock().get_mut(&key) {
        let (clean_runs, failures) =
            if error.is_none() { (removal.clean_runs + 1, 0) } else { (0, removal.failures + 1) };
        let wait =
            if error.is_none() { SETTLE } else { backoff(Duration::from_secs(1), Duration::from_secs(30), failures) };
        *removal = Removal {
            is_running: false,
            clean_runs,
            failures,
            last_error: error,
            next_run: Some(Instant::now() + wait),
        };
    }
    context.queues.tombstones.wake(key);
}
