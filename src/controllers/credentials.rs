//! Secrets in the provider's namespace: read for hosts and images, and held while a host needs them.

use std::sync::Arc;

use super::{Context, Reconciled};
use crate::api::{Object, SecretRef};
use crate::hypervisor::Credentials;
use crate::model::{Key, Sensitive};

/// The error is the name of a Secret that does not exist.
pub fn read(context: &Context, reference: Option<&SecretRef>) -> Result<Option<Credentials>, String> {
    let Some(SecretRef { name }) = reference else { return Ok(None) };
    let secret = context.cache.secrets.get(&Key::new(&context.settings.own_namespace, name)).ok_or(name)?;
    Ok(Some(secret.data.iter().flatten().map(|(key, value)| (key.clone(), Sensitive(value.0.clone()))).collect()))
}

/// When everything is deleted at once, the machines still need their host's credentials.
pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some(secret) = context.cache.secrets.get(&key) else { return Ok(None) };
    let is_used = context
        .cache
        .hosts
        .all()
        .iter()
        .any(|host| host.spec.credentials_ref.as_ref().is_some_and(|each| each.name == key.name));
    if is_used != secret.has_finalizer() && !(is_used && secret.is_deleting()) {
        context.set_finalizer(&*secret, is_used).await?;
    }
    Ok(None)
}
