//! Every write to the API server: under a deadline, only by the leader, and only on a change.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Context;
use super::events::Note;
use crate::api::request::{FIELD_MANAGER, pruned, with_deadline};
use crate::api::{Condition, Conditioned, FINALIZER, Finding, READY};
use crate::cache::{Cache, Cached, Holds};

/// The object changed or went since it was read, and the watch will bring the news.
pub fn is_stale(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found())
}

/// `conditions` with `Ready` set.
pub fn with_ready(object: &(impl Resource + Conditioned), ready: &Finding) -> Vec<Condition> {
    let mut conditions = object.conditions().to_vec();
    ready.record(&mut conditions, READY, object.meta().generation, Timestamp::now());
    conditions
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

impl Context {
    fn collection<K: Cached>(&self, namespace: Option<&str>) -> Result<Request> {
        ensure!((self.is_leader)(), "this manager no longer leads");
        Ok(Request::new(K::url_path(&(), namespace)))
    }

    pub(super) async fn create<K: Cached>(&self, namespace: Option<&str>, mut object: Value) -> Result<()>
    where
        Cache: Holds<K>,
    {
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let request = self.collection::<K>(namespace)?.create(&params, object.to_string().into_bytes())?;
        self.cache.store().created(with_deadline(self.client.request::<K>(request)).await?);
        Ok(())
    }

    /// A merge patch that applies only to the very version that was read, or to that object if its version is not kept.
    pub(super) async fn patch<K: Cached>(&self, object: &K, mut patch: Value) -> Result<()>
    where
        Cache: Holds<K>,
    {
        match object.resource_version() {
            Some(version) => patch["metadata"]["resourceVersion"] = json!(version),
            None => patch["metadata"]["uid"] = json!(object.uid()),
        }
        let request = self.collection::<K>(object.meta().namespace.as_deref())?.patch(
            &object.name_any(),
            &patch_params(),
            &Patch::Merge(patch),
        )?;
        self.cache.store().patched(with_deadline(self.client.request::<K>(request)).await?);
        Ok(())
    }

    pub(super) async fn set_finalizer<K: Cached>(&self, object: &K, wanted: bool) -> Result<()>
    where
        Cache: Holds<K>,
    {
        let others = object.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
        self.patch(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    pub(super) async fn write_status<K: Cached, S: Serialize + PartialEq + Default>(
        &self,
        object: &K,
        old: &Option<S>,
        new: S,
    ) -> Result<()>
    where
        Cache: Holds<K>,
    {
        if old.as_ref().map_or(new == S::default(), |old| *old == new) {
            return Ok(());
        }
        let (old, new) = (json!(old), pruned(new));
        let conditions = |status: &Value| Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
        // The UID keeps the status off a new object of the same name, and lets others write labels meanwhile.
        let operations = json!([{"op": "test", "path": "/metadata/uid", "value": object.uid()}, {"op": "add", "path": "/status", "value": new}]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations)?);
        let request = self.collection::<K>(object.meta().namespace.as_deref())?.patch_subresource(
            "status",
            &object.name_any(),
            &patch_params(),
            &patch,
        )?;
        self.cache.store().patched(with_deadline(self.client.request::<K>(request)).await?);
        Note::of_transitions(&conditions(&old), &conditions(&new)).for_each(|note| self.events.tell(object, note));
        Ok(())
    }

    /// Succeeds if it is gone already.
    pub(super) async fn delete<K: Cached>(&self, object: &K) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        let request = self.collection::<K>(object.meta().namespace.as_deref())?.delete(&object.name_any(), &params)?;
        with_deadline(self.client.request_text(request))
            .await
            .map(drop)
            .or_else(|error| if is_stale(&error) { Ok(()) } else { Err(error) })
    }
}
