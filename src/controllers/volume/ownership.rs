//! The metadata that ties a volume to its Cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::api::capi::{self, CLUSTER_NAME_LABEL, Cluster, WATCH_FILTER_LABEL};
use crate::api::{DeletionPolicy, FINALIZER, LibvirtVolume, Object};

/// Gives the patch that the volume's finalizer, labels and owner need, if they need one.
pub(super) fn patch(volume: &LibvirtVolume, cluster: Option<&Cluster>) -> Option<Value> {
    let mut finalizers = volume.finalizers().to_vec();
    if !volume.has_finalizer() {
        finalizers.push(FINALIZER.to_owned());
    }
    let mut labels = volume.labels().clone();
    labels.insert(CLUSTER_NAME_LABEL.to_owned(), volume.spec.cluster_name.clone());
    if let Some(filter) = cluster.and_then(|cluster| cluster.label(WATCH_FILTER_LABEL)) {
        labels.insert(WATCH_FILTER_LABEL.to_owned(), filter.to_owned());
    }
    let owners = owners(volume, cluster);
    if finalizers == volume.finalizers() && labels == *volume.labels() && owners == volume.owner_references() {
        return None;
    }
    Some(json!({"metadata": {"finalizers": finalizers, "labels": labels, "ownerReferences": owners}}))
}

/// Kubernetes deletes a volume with the Cluster that owns it, so one that is retained has no such owner.
fn owners(volume: &LibvirtVolume, cluster: Option<&Cluster>) -> Vec<OwnerReference> {
    let is_cluster = |owner: &OwnerReference| owner.kind == "Cluster" && owner.api_version.starts_with(capi::GROUP);
    let goes_with_cluster = volume.spec.deletion_policy != Some(DeletionPolicy::Retain);
    let mut owners = volume.owner_references().to_vec();
    owners.retain(|owner| !is_cluster(owner) || (goes_with_cluster && owner.name == volume.spec.cluster_name));
    if goes_with_cluster && !owners.iter().any(is_cluster) {
        owners.extend(cluster.and_then(|cluster| cluster.owner_ref(&())));
    }
    owners
}
