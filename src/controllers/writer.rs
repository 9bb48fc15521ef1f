//! The rules of every write: only the leader makes it, only for a change, and the cache takes its answer.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api_server::{ApiServer, Verb, Write, is_stale};
use super::events::{Events, Note};
use crate::api::request::pruned;
use crate::api::{Condition, Conditioned, FINALIZER, Finding, READY};
use crate::cache::{Cache, Cached, Holds};
use crate::fleet::Permit;
use crate::model::Key;
use crate::safeguard::Safeguard;

/// Gives the object's conditions with `Ready` set.
pub(super) fn with_ready(object: &(impl Resource + Conditioned), ready: &Finding) -> Vec<Condition> {
    let mut conditions = object.conditions().to_vec();
    ready.record(&mut conditions, READY, object.meta().generation, Timestamp::now());
    conditions
}

/// Writes objects of the cached kinds.
pub struct Writer {
    pub server: Arc<dyn ApiServer>,
    pub cache: Arc<Cache>,
    pub events: Events,
    pub is_leader: Permit,
}

impl Writer {
    async fn send<K: Cached>(&self, namespace: Option<&str>, name: String, verb: Verb) -> Result<String> {
        ensure!((self.is_leader)(), "this manager no longer leads");
        self.server.write(Write { collection: K::url_path(&(), namespace), name, verb }).await
    }

    async fn send_to<K: Cached>(&self, object: &K, verb: Verb) -> Result<String> {
        self.send::<K>(object.meta().namespace.as_deref(), object.name_any(), verb).await
    }

    pub(super) async fn secret(&self, key: Key) -> Result<Option<Secret>> {
        self.server.secret(key).await
    }

    pub(super) async fn create<K: Cached>(&self, namespace: Option<&str>, mut object: Value) -> Result<()>
    where
        Cache: Holds<K>,
    {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let answer = self.send::<K>(namespace, name, Verb::Create(object)).await?;
        self.cache.store().created(serde_json::from_str::<K>(&answer)?);
        Ok(())
    }

    /// Applies a merge patch only to the very version that was read, or to that object if its version is not kept.
    pub(super) async fn patch<K: Cached>(&self, object: &K, mut patch: Value) -> Result<()>
    where
        Cache: Holds<K>,
    {
        match object.resource_version() {
            Some(version) if Safeguard::WriteNamesVersion.is_on() => {
                patch["metadata"]["resourceVersion"] = json!(version);
            }
            _ => patch["metadata"]["uid"] = json!(object.uid()),
        }
        let answer = self.send_to(object, Verb::Patch(patch)).await?;
        self.cache.store().patched(serde_json::from_str::<K>(&answer)?);
        Ok(())
    }

    pub(super) async fn set_finalizer<K: Cached>(&self, object: &K, is_wanted: bool) -> Result<()>
    where
        Cache: Holds<K>,
    {
        let mut finalizers = object.finalizers().to_vec();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        if is_wanted {
            finalizers.push(FINALIZER.to_owned());
        }
        self.patch(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    /// Writes `new` unless it equals `old`, and sends an Event for each condition whose reason has changed.
    pub(super) async fn write_status<K: Cached, S: Serialize + PartialEq + Default>(
        &self,
        object: &K,
        old: &Option<S>,
        new: S,
    ) -> Result<()>
    where
        Cache: Holds<K>,
    {
        let is_unchanged = match old {
            Some(old) => *old == new,
            None => new == S::default(),
        };
        if is_unchanged {
            return Ok(());
        }
        let status = pruned(new);
        let notes = Note::of_transitions(&conditions_in(&json!(old)), &conditions_in(&status));
        let answer = self.send_to(object, Verb::ReplaceStatus { uid: object.uid(), status }).await?;
        self.cache.store().patched(serde_json::from_str::<K>(&answer)?);
        for note in notes {
            self.events.tell(object, note);
        }
        Ok(())
    }

    /// Succeeds if the object is gone already.
    pub(super) async fn delete<K: Cached>(&self, object: &K) -> Result<()> {
        match self.send_to(object, Verb::Delete { uid: object.uid() }).await {
            Err(error) if !is_stale(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

fn conditions_in(status: &Value) -> Vec<Condition> {
    Vec::deserialize(&status["conditions"]).unwrap_or_default()
}
