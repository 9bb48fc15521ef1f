//! Deploys both halves of the CSI driver for a cluster that asks for it, and removes them again.

mod manifests;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

pub(super) use self::manifests::Driver;
use self::manifests::kind_of;
use super::workload::Workload;
use crate::api::latest::LibvirtCluster;
use crate::api::request::{FIELD_MANAGER, with_deadline};
use crate::api::{Object, counted};
use crate::cache::IndexKey;
use crate::controllers::api_server::is_stale;
use crate::controllers::services::Services;
use crate::model::Key;

/// A LibvirtCluster has this annotation for as long as any part of its driver may exist.
const DEPLOYED_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/csi-deployed";
const DEFAULT_CLASS_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

/// Gives `None` for a cluster that neither wants the driver nor has it.
pub(super) fn wanted(services: &Services, cluster: &Key, object: &LibvirtCluster) -> Option<Driver> {
    if !object.spec.has_csi_driver() && !object.is_annotated(DEPLOYED_ANNOTATION) {
        return None;
    }
    let machines = services.cache.machines_of(cluster);
    let zones =
        machines.iter().filter_map(|machine| Some((machine.vm()?.uuid.to_string(), machine.resolved()?.zone.clone())));
    Some(Driver {
        cluster: cluster.clone(),
        image: services.settings.csi_image.clone().unwrap_or_default(),
        sidecar_repository: services.settings.csi_sidecar_repository.clone(),
        zones: zones.collect(),
    })
}

pub(super) async fn converge(
    workload: &Workload<'_>,
    management: &Client,
    object: &LibvirtCluster,
    driver: &Driver,
) -> Result<()> {
    if object.spec.has_csi_driver() {
        deploy(workload, management, object, driver).await.context("deploying the CSI driver")
    } else {
        remove(workload, management, object, driver).await.context("removing the CSI driver")
    }
}

async fn deploy(workload: &Workload<'_>, management: &Client, object: &LibvirtCluster, driver: &Driver) -> Result<()> {
    ensure!(!driver.image.is_empty(), "the manager does not know its own image; start it with --csi-image");
    if !object.is_annotated(DEPLOYED_ANNOTATION) {
        workload.services.api.patch(object, json!({"metadata": {"annotations": {DEPLOYED_ANNOTATION: ""}}})).await?;
    }
    for mut part in driver.in_management_cluster()? {
        part.metadata.owner_references = Some(object.owner_ref(&()).into_iter().collect());
        apply(workload, management, &part).await?;
    }
    for mut part in driver.in_workload_cluster()? {
        // The StorageClass is the cluster administrator's to change, and is the default only if there is no other.
        if kind_of(&part) == "StorageClass" {
            let facts = |class: StorageClass| {
                let is_default = class.annotations().get(DEFAULT_CLASS_ANNOTATION).is_some_and(|value| value == "true");
                Some((class.metadata.name == part.metadata.name, is_default))
            };
            let classes = workload.list(ListParams::default(), facts).await?;
            if classes.iter().any(|(is_ours, _)| *is_ours) {
                continue;
            }
            let is_default = classes.iter().all(|(_, is_default)| !is_default);
            part.annotations_mut().insert(DEFAULT_CLASS_ANNOTATION.to_owned(), is_default.to_string());
        }
        apply(workload, &workload.client, &part).await?;
    }
    Ok(())
}

async fn remove(workload: &Workload<'_>, management: &Client, object: &LibvirtCluster, driver: &Driver) -> Result<()> {
    let volumes = workload.services.cache.volumes.find(&IndexKey::Cluster(driver.cluster.clone()));
    let attached = volumes.iter().filter(|volume| volume.attachment().is_some()).count();
    ensure!(attached == 0, "it stays while the cluster has {} attached", counted(attached, "volume"));
    for (client, parts) in
        [(&workload.client, driver.in_workload_cluster()?), (management, driver.in_management_cluster()?)]
    {
        for part in parts {
            workload.ensure_leader()?;
            match with_deadline(api_for(client, &part)?.delete(&part.name_any(), &DeleteParams::background())).await {
                Err(error) if !is_stale(&error) => return Err(error),
                _ => {}
            }
        }
    }
    workload.services.api.patch(object, json!({"metadata": {"annotations": {DEPLOYED_ANNOTATION: null}}})).await
}

async fn apply(workload: &Workload<'_>, client: &Client, part: &DynamicObject) -> Result<()> {
    workload.ensure_leader()?;
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let applied = with_deadline(api_for(client, part)?.patch(&part.name_any(), &params, &Patch::Apply(part))).await;
    applied.map(drop).with_context(|| format!("{} {}", kind_of(part), part.name_any()))
}

fn api_for(client: &Client, part: &DynamicObject) -> Result<Api<DynamicObject>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::try_from(part.types.clone().unwrap_or_default())?);
    Ok(match part.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    })
}
