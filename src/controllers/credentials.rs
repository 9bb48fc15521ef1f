//! Secrets in the provider's namespace. Each is held while a host needs it, and tied to its user so that
//! `clusterctl move` copies it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::controller::{Controller, Reconciled, Wakeups};
use super::services::Services;
use super::trigger::{Trigger, is_host_edit};
use crate::api::{GROUP, Object, capi};
use crate::cache::{Change, IndexKey};
use crate::model::Key;

/// This empty Secret is a second owner of every credential, so that none is collected with its host or image.
const KEEPER: &str = "capi-libvirt-keeper";

/// Reconciles the Secrets of hosts and images.
pub(super) struct CredentialsController {
    services: Arc<Services>,
}

impl Controller for CredentialsController {
    const NAME: &'static str = "credentials";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let secrets = &self.services.cache.secrets;
        let Trigger::Object(change) = trigger else { return };
        match change {
            Change::Secret(delta) => {
                wakeups.now([delta.key()]);
                if delta.key().name == KEEPER {
                    wakeups.soon(secrets.keys());
                }
            }
            Change::LibvirtImage(delta) if delta.differs_beyond_status() => wakeups.soon(secrets.keys()),
            Change::LibvirtHost(delta) if is_host_edit(delta) => {
                let references = delta.versions().filter_map(|host| host.spec.credentials_ref.as_ref());
                wakeups.now(references.map(|secret| Key::new(&self.services.settings.own_namespace, &secret.name)));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let cache = &self.services.cache;
        let Some(secret) = cache.secrets.get(&key) else { return Ok(None) };
        let uses_it = IndexKey::Secret(key.name);
        let hosts = cache.hosts.find(&uses_it);
        // When everything is deleted at once, the machines still need their host's credentials.
        let is_held = !hosts.is_empty();
        let is_too_late = is_held && secret.is_deleting();
        if is_held != secret.has_finalizer() && !is_too_late {
            self.services.api.set_finalizer(&*secret, is_held).await?;
            return Ok(None);
        }
        let user = match hosts.iter().find(|host| !host.is_deleting()) {
            Some(host) => host.owner_ref(&()),
            None => {
                let images = cache.images.find(&uses_it);
                images.iter().find(|image| !image.is_deleting()).and_then(|image| image.owner_ref(&()))
            }
        };
        self.tie(&secret, user).await?;
        Ok(None)
    }
}

impl CredentialsController {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services }
    }

    /// clusterctl copies a Secret, and leaves the original, only if a cluster-scoped object owns it.
    async fn tie(&self, secret: &Secret, user: Option<OwnerReference>) -> Result<()> {
        let mut owners = secret.owner_references().to_vec();
        owners.retain(|owner| !owner.api_version.starts_with(GROUP) && owner.name != KEEPER);
        // A Secret that an operator owns cannot move anyway, and must still go when that owner does.
        if let Some(user) = user
            && owners.is_empty()
            && !secret.is_deleting()
        {
            let key = secret.key().sibling(KEEPER);
            let Some(keeper) = self.services.cache.secrets.get(&key) else { return self.create_keeper(&key).await };
            if keeper.is_deleting() {
                return Ok(());
            }
            owners.extend(keeper.owner_ref(&()));
            owners.push(user);
        }
        let uids = |owners: &[OwnerReference]| owners.iter().map(|owner| owner.uid.clone()).collect::<BTreeSet<_>>();
        if uids(&owners) == uids(secret.owner_references()) {
            return Ok(());
        }
        self.services.api.patch(secret, json!({"metadata": {"ownerReferences": owners}})).await
    }

    async fn create_keeper(&self, key: &Key) -> Result<()> {
        let metadata = json!({
            "name": key.name,
            "labels": {capi::MOVE_LABEL: ""},
            "annotations": {"kubernetes.io/description": "Keeps credentials from being deleted with their host or image."},
        });
        self.services.api.create::<Secret>(Some(&key.namespace), json!({"metadata": metadata})).await
    }
}
