//! LibvirtMachine: observe, plan, take one step, report.

mod addresses;
mod blueprint;
mod jobs;
pub mod work;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::events::Note;
use super::scheduler::Dirty;
use super::write::is_stale;
use super::{Context, Reconciled, claims};
use crate::api::capi::{SKIP_FOR_MAINTENANCE, SKIP_REMEDIATION_ANNOTATION};
use crate::api::request::pruned;
use crate::api::{
    ADOPTED_ANNOTATION, Finding, LibvirtMachine, LibvirtTombstone, LibvirtTombstoneSpec, MIGRATED_ANNOTATION, Migrated,
    Object, Reason,
};
use crate::cache::Cache;
use crate::lifecycle::{self, Elsewhere, Family, Mode, Observed, Progress, Step};
use crate::model::{Claimant, Key, Link, Transfer, VolumeRef};

const MOST_STRAYS: usize = 100;

pub fn family(cache: &Cache, machine: &LibvirtMachine) -> Family {
    let cluster = cache.cluster_of(machine).and_then(|key| cache.capi_clusters.get(&key));
    Family {
        owner: machine.capi_owner("Machine").and_then(|key| cache.capi_machines.get(&key)),
        infrastructure: cluster.as_ref().and_then(|cluster| cache.clusters.get(&cluster.libvirt_cluster()?)),
        cluster,
    }
}

fn tombstone_of(cache: &Cache, machine: &LibvirtMachine) -> Option<Arc<LibvirtTombstone>> {
    cache.tombstones.get(&Key::global(machine.vm()?.tag()))
}

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let (cache, now) = (&context.cache, Instant::now());
    let Some(machine) = cache.machines.get(&key).filter(|machine| context.passes_filter(&**machine)) else {
        context.progress.lock().remove(&key);
        return Ok(None);
    };
    let binding = machine.spec.binding.as_ref();
    let host = binding.and_then(|binding| cache.hosts.get(&Key::global(&binding.host)));
    let mode = host.as_ref().map_or_else(Mode::default, |host| Mode {
        mode: host.spec.mode(),
        is_lost: context.is_lost(host),
        shutdown_grace: host.spec.shutdown_grace(),
    });
    let family = family(cache, &machine);
    // Under one lock: a job's result is recorded after its effect is in the snapshot, and must not be read before it.
    let (link, progress) = {
        let mut all = context.progress.lock();
        let link = host.as_ref().map(|host| context.fleet.link(&host.name_any()));
        let progress = all.entry(key.clone()).or_default();
        progress.observe(&machine, link.as_ref().and_then(Link::inventory), mode.mode, now);
        if machine.is_provisioned() {
            progress.wanted_since.take().into_iter().for_each(|since| context.metrics.count_provisioned(now - since));
        } else if machine.spec.provider_id.is_none() && family.bootstrap_secret().is_ok() {
            progress.wanted_since.get_or_insert(now);
        }
        (link, Progress::clone(progress))
    };
    let management_cluster = &context.settings.management_cluster;
    let offered = || {
        cache
            .images
            .get(&Key::global(&machine.spec.image))?
            .spec
            .volume_on(&host.as_ref()?.spec, management_cluster)
            .ok()
    };
    let bound_image = machine.resolved().map(|resolved| resolved.image.volume_ref());
    let verdict = context.scheduler.verdict(&machine);
    let seen = Observed {
        machine: &machine,
        family: &family,
        mode,
        verdict: verdict.as_ref(),
        link: link.as_ref(),
        elsewhere: &look_elsewhere(&context, &machine, link.as_ref()),
        claims: &addresses::observe(cache, &machine),
        image_is_offered: machine.spec.provider_id.is_none() && offered() == bound_image,
        image_is_on_another_host: bound_image
            .as_ref()
            .is_some_and(|image| has_failed_only_here(&context, link.as_ref(), image)),
        has_tombstone: tombstone_of(cache, &machine).is_some(),
        progress: &progress,
        management_cluster,
        now,
    };

    let plan = lifecycle::plan(&seen);
    let result = match &plan.step {
        Some(step) => take(&context, &seen, step).await,
        None => Ok(()),
    };
    let ready = match (&result, plan.ready) {
        // The step's result brings another pass.
        (Ok(()), None) if plan.step.is_some() => return Ok(plan.recheck),
        (Err(error), _) if !is_stale(error) && machine.is_deleting() => {
            Some(Finding::not_ready(Reason::Deleting, format!("{error:#}")))
        }
        (Err(error), _) if !is_stale(error) && machine.spec.provider_id.is_none() => {
            Some(Finding::not_ready(Reason::ProvisioningFailed, format!("{error:#}")))
        }
        (_, ready) => ready,
    };
    context
        .write_status(&*machine, &machine.status, lifecycle::status(&seen, ready.as_ref(), Timestamp::now()))
        .await?;
    result.map(|()| plan.recheck)
}

/// Read after the machine's progress, so that it shows the effect of every job that has ended.
fn look_elsewhere(context: &Context, machine: &LibvirtMachine, link: Option<&Link>) -> Elsewhere {
    let Some((id, host)) = machine.vm().zip(machine.host()).filter(|_| machine.spec.provider_id.is_some()) else {
        return Elsewhere::default();
    };
    let management_cluster = context.settings.management_cluster.clone();
    let claim = Claimant { id, management_cluster, may_adopt: !machine.has_adopted() };
    let placed_on = machine.resolved().map(|resolved| resolved.host_uuid);
    let reached = link.and_then(Link::inventory).map(|inventory| inventory.facts.uuid);
    let own_uuids: Vec<_> = placed_on.into_iter().chain(reached).collect();
    Elsewhere::of(&claim, &own_uuids, context.hosts_other_than(host))
}

fn has_failed_only_here(context: &Context, link: Option<&Link>, image: &VolumeRef) -> bool {
    let transfer = link.and_then(Link::inventory).and_then(|inventory| inventory.transfers.get(&image.name));
    let has_it =
        |link: Link| link.inventory().is_some_and(|inventory| inventory.copy_lengths.contains_key(&image.name));
    matches!(transfer, Some(Transfer::Failed(_)))
        && context.fleet.sessions().iter().any(|session| has_it(session.link()))
}

async fn take(context: &Arc<Context>, seen: &Observed<'_>, step: &Step) -> Result<()> {
    let machine = seen.machine;
    let adopted = json!({"annotations": {ADOPTED_ANNOTATION: machine.uid()}});
    match step {
        Step::AddFinalizer => context.set_finalizer(machine, true).await.context("adding the finalizer"),
        Step::Bind(binding) => {
            let patch = json!({"metadata": adopted, "spec": {"binding": pruned(binding)}});
            context.patch(machine, patch).await.context("writing spec.binding")?;
            context.events.tell(
                machine,
                Note::normal("Placed", format!("{} on {}, as {}", binding.instance_type, binding.host, binding.uuid)),
            );
            Ok(())
        }
        Step::ClaimAddresses => addresses::claim(context, seen).await.context("claiming addresses"),
        Step::OwnClaims => addresses::own(context, machine).await.context("repairing the address claims' owner"),
        Step::Run(task) => jobs::submit(context, seen, *task),
        Step::AvoidHost => {
            if let Some((progress, binding)) =
                context.progress.lock().get_mut(&machine.key()).zip(machine.spec.binding.as_ref())
            {
                progress.shun(&binding.host, seen.now);
            }
            context.scheduler.mark(Dirty::Machine(machine.key()));
            context.queues.machines.wake(machine.key());
            Ok(())
        }
        Step::SetProviderId => {
            let patch = json!({"spec": {"providerID": machine.vm().map(|vm| vm.provider_id())}});
            context.patch(machine, patch).await.context("writing spec.providerID")
        }
        Step::MarkAdopted => {
            context.patch(machine, json!({"metadata": adopted})).await.context("recording the adoption")
        }
        Step::RecordMigration(migrated) => {
            let annotations = json!({MIGRATED_ANNOTATION: migrated.map(Migrated::as_str)});
            context
                .patch(machine, json!({"metadata": {"annotations": annotations}}))
                .await
                .context("recording a migration")
        }
        Step::SkipRemediation(wanted) => {
            let owner = seen.family.owner.as_deref().context("the machine has no owner")?;
            let annotations = json!({SKIP_REMEDIATION_ANNOTATION: wanted.then_some(SKIP_FOR_MAINTENANCE)});
            context
                .patch(owner, json!({"metadata": {"annotations": annotations}}))
                .await
                .context("annotating the Machine")
        }
        Step::WriteTombstone => bury(context, machine).await.context("writing a tombstone"),
        Step::Unbind => {
            let_go_of_claims(context, machine).await?;
            context.patch(machine, json!({"spec": {"binding": null}})).await.context("removing spec.binding")
        }
        Step::Release => {
            let_go_of_claims(context, machine).await?;
            context.set_finalizer(machine, false).await.context("removing the finalizer")
        }
    }
}

async fn bury(context: &Context, machine: &LibvirtMachine) -> Result<()> {
    let tombstone = LibvirtTombstone::of(machine).context("the machine has no binding that was resolved")?;
    let spec = &tombstone.spec;
    ensure!(
        !has_too_many_strays(&context.cache, spec),
        "{MOST_STRAYS} LibvirtTombstones of this namespace are for hosts that are not registered; delete those"
    );
    context.create::<LibvirtTombstone>(None, json!(tombstone)).await?;
    let message = format!("gave up {} on {}; a LibvirtTombstone removes whatever is there", spec.uuid, spec.host);
    context.events.tell(machine, Note::warning("Abandoned", message));
    Ok(())
}

/// A tombstone for a made-up host never ends, and a tenant can write any number of bindings.
fn has_too_many_strays(cache: &Cache, new: &LibvirtTombstoneSpec) -> bool {
    let hosts: HashSet<_> = cache.hosts.all().iter().filter_map(|host| host.status.as_ref()?.host_uuid).collect();
    let is_stray = |each: &LibvirtTombstoneSpec| {
        each.machine_namespace == new.machine_namespace && !hosts.contains(&each.host_uuid)
    };
    is_stray(new) && cache.tombstones.all().iter().filter(|each| is_stray(&each.spec)).count() >= MOST_STRAYS
}

/// An address is free again only once its VM is proven gone. Until then the tombstone keeps it.
async fn let_go_of_claims(context: &Context, machine: &LibvirtMachine) -> Result<()> {
    let tombstone = tombstone_of(&context.cache, machine);
    for claim in machine.vm().map(|vm| claims::of_vm(&context.cache, &vm)).unwrap_or_default() {
        match &tombstone {
            Some(tombstone) => context.hand_over(&claim, &**tombstone).await,
            None => context.delete(&*claim).await,
        }
        .context("releasing an address claim")?;
    }
    Ok(())
}
