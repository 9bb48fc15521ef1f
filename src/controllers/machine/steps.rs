//! How each step of a plan is taken.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::addresses;
use super::jobs::JobRunner;
use super::memory::MachineMemory;
use crate::api::capi::{BLOCK_FOR_MIGRATION, BLOCK_MOVE_ANNOTATION, SKIP_FOR_MAINTENANCE, SKIP_REMEDIATION_ANNOTATION};
use crate::api::latest::LibvirtMachine;
use crate::api::request::pruned;
use crate::api::{
    ADOPTED_ANNOTATION, Binding, FINALIZER, LibvirtTombstone, LibvirtTombstoneSpec, MIGRATED_ANNOTATION,
    MIGRATION_ANNOTATION, Migrated, ORIGIN_ANNOTATION, Object,
};
use crate::cache::Cache;
use crate::controllers::events::Note;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::lifecycle::{Observed, Step};

const MOST_STRAYS: usize = 100;

pub(super) async fn take(
    services: &Services,
    memory: &MachineMemory,
    jobs: &Arc<JobRunner>,
    seen: &Observed<'_>,
    step: &Step,
) -> Result<()> {
    let api = &services.api;
    let machine = seen.machine;
    match step {
        Step::AddFinalizer => api.patch(machine, finalizer_patch(machine)).await.context("adding the finalizer"),
        Step::Bind(binding) => bind(services, machine, binding).await.context("writing spec.binding"),
        Step::ClaimAddresses => addresses::claim(services, seen).await.context("claiming addresses"),
        Step::OwnClaims => addresses::own(services, machine).await.context("repairing the address claims' owner"),
        Step::Run(task) => jobs.submit(seen, *task),
        Step::AvoidHost => {
            let host = machine.host().context("the machine has no host")?;
            memory.update(&machine.key(), |progress| progress.avoided_hosts.add(host, seen.now));
            services.triggers.send(Trigger::HostAvoided(machine.key()));
            Ok(())
        }
        Step::SetProviderId => {
            let patch = json!({"spec": {"providerID": machine.vm().map(|vm| vm.provider_id())}});
            api.patch(machine, patch).await.context("writing spec.providerID")
        }
        Step::MarkAdopted => {
            let patch = annotation_patch(ADOPTED_ANNOTATION, machine.uid().as_deref());
            api.patch(machine, patch).await.context("recording the adoption")
        }
        Step::RecordMigration(migrated) => {
            let patch = annotation_patch(MIGRATED_ANNOTATION, migrated.map(Migrated::as_str));
            api.patch(machine, patch).await.context("recording a migration")
        }
        Step::HandOver(migration) => {
            api.patch(machine, hand_over_patch(machine, migration.as_deref())).await.context("annotating the machine")
        }
        Step::Rebind(binding) => rebind(services, machine, binding).await.context("writing spec.binding"),
        Step::SkipRemediation(is_wanted) => {
            let owner = seen.owners.machine.as_deref().context("the machine has no owner")?;
            let value = if *is_wanted { Some(SKIP_FOR_MAINTENANCE) } else { None };
            api.patch(owner, annotation_patch(SKIP_REMEDIATION_ANNOTATION, value))
                .await
                .context("annotating the Machine")
        }
        Step::WriteTombstone => write_tombstone(services, machine).await.context("writing a tombstone"),
        Step::Unbind => {
            addresses::release(services, machine).await?;
            api.patch(machine, json!({"spec": {"binding": null}})).await.context("removing spec.binding")
        }
        Step::Release => {
            addresses::release(services, machine).await?;
            api.set_finalizer(machine, false).await.context("removing the finalizer")
        }
    }
}

/// A `value` of `None` removes the annotation.
fn annotation_patch(name: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {name: value}}})
}

/// The origin is recorded in the same write, so that every backup has it which has a machine that may get a VM.
fn finalizer_patch(machine: &LibvirtMachine) -> Value {
    let mut finalizers = machine.finalizers().to_vec();
    finalizers.push(FINALIZER.to_owned());
    let mut patch = annotation_patch(ORIGIN_ANNOTATION, machine.origin());
    patch["metadata"]["finalizers"] = json!(finalizers);
    patch
}

fn hand_over_patch(machine: &LibvirtMachine, migration: Option<&str>) -> Value {
    let mut patch = annotation_patch(MIGRATION_ANNOTATION, migration);
    if machine.annotations().get(BLOCK_MOVE_ANNOTATION).is_none_or(|value| value == BLOCK_FOR_MIGRATION) {
        patch["metadata"]["annotations"][BLOCK_MOVE_ANNOTATION] = json!(migration.map(|_| BLOCK_FOR_MIGRATION));
    }
    patch
}

async fn rebind(services: &Services, machine: &LibvirtMachine, binding: &Binding) -> Result<()> {
    let mut patch = annotation_patch(MIGRATED_ANNOTATION, None);
    patch["spec"] = json!({"binding": pruned(binding)});
    // A merge patch keeps a list that it leaves out, and an empty one is pruned.
    if binding.resolved.as_ref().is_some_and(|resolved| resolved.devices.is_empty()) {
        patch["spec"]["binding"]["resolved"]["devices"] = Value::Null;
    }
    services.api.patch(machine, patch).await?;
    let message = format!("moved from {} to {}", machine.host().unwrap_or_default(), binding.host);
    services.events.tell(machine, Note::normal("Migrated", message));
    Ok(())
}

async fn bind(services: &Services, machine: &LibvirtMachine, binding: &Binding) -> Result<()> {
    // The object that is given a new VM has nothing to adopt.
    let mut patch = annotation_patch(ADOPTED_ANNOTATION, machine.uid().as_deref());
    patch["spec"] = json!({"binding": pruned(binding)});
    services.api.patch(machine, patch).await?;
    let message = format!("{} on {}, as {}", binding.instance_type, binding.host, binding.uuid);
    services.events.tell(machine, Note::normal("Placed", message));
    Ok(())
}

async fn write_tombstone(services: &Services, machine: &LibvirtMachine) -> Result<()> {
    let tombstone =
        LibvirtTombstone::of(&machine.to_first()).context("the machine has no binding that was resolved")?;
    let spec = &tombstone.spec;
    ensure!(
        !has_too_many_strays(&services.cache, spec),
        "{MOST_STRAYS} LibvirtTombstones of this namespace are for hosts that are not registered; delete those"
    );
    services.api.create::<LibvirtTombstone>(None, json!(tombstone)).await?;
    let message = format!("gave up {} on {}; a LibvirtTombstone removes whatever is there", spec.uuid, spec.host);
    services.events.tell(machine, Note::warning("Abandoned", message));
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
