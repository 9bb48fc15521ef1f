//! LibvirtTombstone: removes the VM once its host answers, and only then frees its addresses.

use std::sync::Arc;
use std::time::Instant;

use kube::ResourceExt;

use super::write::with_ready;
use super::{Context, Reconciled, claims};
use crate::api::{Finding, LibvirtTombstone, LibvirtTombstoneStatus, MIGRATED_ANNOTATION, Migrated, Reason};
use crate::fleet::job::{Belongings, IfMigrated, JobError, VmOps};
use crate::fleet::{Lane, Session};
use crate::hypervisor::Hypervisor;
use crate::lifecycle::{Candidate, Elsewhere, Removal, RemovalStep};
use crate::model::{Key, StopCause};

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let cache = &context.cache;
    let is_in_scope = |tombstone: &Arc<LibvirtTombstone>| {
        context.settings.namespace.as_ref().is_none_or(|only| *only == tombstone.spec.machine_namespace)
    };
    let Some(tombstone) = cache.tombstones.get(&key).filter(is_in_scope) else {
        context.removals.lock().remove(&key);
        return Ok(None);
    };
    let spec = &tombstone.spec;
    let vm = spec.vm();
    let (removal, own_host) = {
        let mut removals = context.removals.lock();
        let removal = removals.entry(key.clone()).or_default();
        let own_host = choose_host(&context, &tombstone, removal);
        (removal.clone(), own_host)
    };
    let claim = spec.claim(&context.settings.management_cluster);
    let elsewhere = Elsewhere::of(&claim, &[spec.host_uuid], context.hosts_other_than(&spec.host));
    let step = removal.step(spec, cache.machines.get(&vm.machine).as_deref(), &elsewhere, Instant::now());
    if step == RemovalStep::Finish {
        for claim in claims::of_vm(cache, &vm) {
            context.delete(&*claim).await?;
        }
    }
    let (host, recheck) = match &step {
        RemovalStep::Finish | RemovalStep::Discard => return context.delete(&*tombstone).await.map(|()| None),
        RemovalStep::Wait(due) => (None, *due),
        RemovalStep::TearDown => (own_host.as_ref(), None),
        RemovalStep::RemoveMoved(host) => (Some(host), None),
    };
    if let Some(session) = host.and_then(|host| context.fleet.session(host)) {
        let is_gone = removal.has_removed_moved_domain || Migrated::of(&*tombstone) == Some(Migrated::Gone);
        let if_migrated =
            if is_gone && step == RemovalStep::TearDown { IfMigrated::Remove } else { IfMigrated::Refuse };
        context.removals.lock().entry(key.clone()).or_default().is_running = true;
        tokio::spawn(remove(context.clone(), key, session, tombstone.clone(), step, if_migrated));
    }
    let ready = match own_host {
        None => Finding::not_ready(
            Reason::HostUnreachable,
            "the VM is removed when its host answers; if it never will, delete this tombstone",
        ),
        Some(_) => Finding::not_ready(Reason::Deleting, removal.last_error.as_deref().unwrap_or("removing the VM")),
    };
    let status = LibvirtTombstoneStatus {
        observed_generation: tombstone.metadata.generation,
        conditions: with_ready(&*tombstone, &ready),
    };
    context.write_status(&*tombstone, &tombstone.status, status).await.map(|()| recheck)
}

/// By UUID, since the host may have come back under another name.
fn choose_host(context: &Context, tombstone: &LibvirtTombstone, removal: &mut Removal) -> Option<String> {
    let spec = &tombstone.spec;
    let is_still_registered = context.cache.hosts.get(&Key::global(&spec.host)).is_some();
    let hosts = context.cache.hosts.all();
    let links: Vec<_> =
        hosts.iter().map(|host| (host, host.name_any(), context.fleet.link(&host.name_any()))).collect();
    let mut candidates = Vec::new();
    for (host, name, link) in &links {
        if let Some(inventory) = link.inventory().filter(|inventory| inventory.facts.uuid == spec.host_uuid) {
            let is_successor = !is_still_registered && host.creation_timestamp() >= tombstone.creation_timestamp();
            candidates.push(Candidate { name, inventory, stands_for_the_host: *name == spec.host || is_successor });
        }
    }
    removal.choose_host(spec, &candidates)
}

async fn remove(
    context: Arc<Context>,
    key: Key,
    session: Arc<Session>,
    tombstone: Arc<LibvirtTombstone>,
    step: RemovalStep,
    if_migrated: IfMigrated,
) {
    let spec = &tombstone.spec;
    let claim = spec.claim(&context.settings.management_cluster);
    let is_own_host = step == RemovalStep::TearDown;
    let link = session.link();
    let belongings = Belongings {
        bound_pools: spec.pools.iter().filter(|_| is_own_host).cloned().collect(),
        host_pools: link.inventory().into_iter().flat_map(|inventory| inventory.pools.keys().cloned()).collect(),
        data_disks: tombstone.data_disks(),
    };
    let other_uuid = link.inventory().filter(|_| !is_own_host).map(|inventory| inventory.facts.uuid);
    drop(link);
    let is_leader = context.is_leader.clone();
    let job = move |host: &dyn Hypervisor| {
        let ops = VmOps { host, claimant: &claim, permit: &*is_leader };
        if is_own_host {
            ops.tear_down(&belongings, if_migrated)
        } else {
            ops.tear_down_moved(&belongings, if_migrated)
        }
    };
    let error = match session.run(other_uuid.unwrap_or(spec.host_uuid), Lane::Storage, Some(spec.uuid), job).await {
        Ok(Ok(_)) => None,
        Ok(Err(JobError::NotOurs)) if is_own_host => None,
        Ok(Err(error @ JobError::LeftAlone(StopCause::Migrated))) => {
            Some(format!("{error}; once it runs nowhere, set the annotation {MIGRATED_ANNOTATION} to gone"))
        }
        Ok(Err(error)) => Some(error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    if let Some(removal) = context.removals.lock().get_mut(&key) {
        removal.record(&step, error, Instant::now());
    }
    context.queues.tombstones.wake(key);
}
