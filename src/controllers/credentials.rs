//! Secrets in the provider's namespace: read for hosts and images, held while a host needs them,
//! and tied to their users so that `clusterctl move` copies them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{Context, Reconciled};
use crate::api::{GROUP, Object, SecretRef, capi};
use crate::hypervisor::Credentials;
use crate::model::{Key, Sensitive};

/// The error is the name of a Secret that does not exist.
pub fn read(context: &Context, reference: Option<&SecretRef>) -> Result<Option<Credentials>, String> {
    let Some(SecretRef { name }) = reference else { return Ok(None) };
    let secret = context.cache.secrets.get(&Key::new(&context.settings.own_namespace, name)).ok_or(name)?;
    Ok(Some(secret.data.iter().flatten().map(|(key, value)| (key.clone(), Sensitive(value.0.clone()))).collect()))
}

/// An empty Secret that is a second owner of every credential, so that none is collected with its host or image.
pub const KEEPER: &str = "capi-libvirt-keeper";

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let cache = &context.cache;
    let Some(secret) = cache.secrets.get(&key) else { return Ok(None) };
    let is_it = |reference: &SecretRef| reference.name == key.name;
    let mut hosts = cache.hosts.all();
    hosts.retain(|host| host.spec.credentials_ref.as_ref().is_some_and(is_it));
    // When everything is deleted at once, the machines still need their host's credentials.
    let is_held = !hosts.is_empty();
    if is_held != secret.has_finalizer() && !(is_held && secret.is_deleting()) {
        return context.set_finalizer(&*secret, is_held).await.map(|()| None);
    }
    let images = cache.images.all();
    let image = || images.iter().find(|image| !image.is_deleting() && image.spec.secrets().any(is_it))?.owner_ref(&());
    let user = hosts.iter().find(|host| !host.is_deleting()).map_or_else(image, |host| host.owner_ref(&()));
    tie(&context, &secret, user).await.map(|()| None)
}

/// clusterctl copies a Secret, and leaves the original, only if a cluster-scoped object owns it.
async fn tie(context: &Context, secret: &Secret, user: Option<OwnerReference>) -> Result<()> {
    let is_ours = |owner: &OwnerReference| owner.api_version.starts_with(GROUP) || owner.name == KEEPER;
    let mut owners: Vec<_> = secret.owner_references().iter().filter(|owner| !is_ours(owner)).cloned().collect();
    // One that an ops owns cannot move anyway, and must still go when that owner does.
    if let Some(user) = user.filter(|_| owners.is_empty() && !secret.is_deleting()) {
        let key = secret.key().sibling(KEEPER);
        let Some(keeper) = context.cache.secrets.get(&key) else {
            let annotations =
                json!({"kubernetes.io/description": "Keeps credentials from being deleted with their host or image."});
            let metadata = json!({"name": KEEPER, "labels": {capi::MOVE_LABEL: ""}, "annotations": annotations});
            return context.create::<Secret>(Some(&key.namespace), json!({"metadata": metadata})).await;
        };
        if keeper.is_deleting() {
            return Ok(());
        }
        owners.extend(keeper.owner_ref(&()).into_iter().chain([user]));
    }
    let uids = |owners: &[OwnerReference]| owners.iter().map(|owner| owner.uid.clone()).collect::<BTreeSet<_>>();
    if uids(&owners) == uids(secret.owner_references()) {
        return Ok(());
    }
    context.patch(secret, json!({"metadata": {"ownerReferences": owners}})).await
}
