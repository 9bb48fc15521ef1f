//! The requests that controllers make of the API server, apart from the cache's watches.

use anyhow::Result;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api::request::{FIELD_MANAGER, with_deadline};
use crate::model::Key;

/// What a write does to its object.
#[derive(Clone, Debug)]
pub enum Verb {
    Create(Value),
    /// Applies a JSON merge patch. A version or a UID in it is a precondition.
    Patch(Value),
    /// The UID keeps the status off a new object of the same name, and lets others write labels meanwhile.
    ReplaceStatus {
        uid: Option<String>,
        status: Value,
    },
    Delete {
        uid: Option<String>,
    },
}

/// One write to one object.
#[derive(Clone, Debug)]
pub struct Write {
    /// This is the URL path of the object's kind in its namespace.
    pub collection: String,
    pub name: String,
    pub verb: Verb,
}

/// The management cluster's API server. The simulation has a model of it.
pub trait ApiServer: Send + Sync {
    /// Gives the server's answer, which is JSON.
    fn write(&self, write: Write) -> BoxFuture<'_, Result<String>>;

    /// Tenants' Secrets are read by name and never cached: there may be thousands, and each holds a cluster's keys.
    fn secret(&self, key: Key) -> BoxFuture<'_, Result<Option<Secret>>>;
}

/// Says whether the object has changed or gone since it was read. The watch will then bring the news.
pub(super) fn is_stale(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found())
}

impl ApiServer for Client {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<String>> {
        Box::pin(async move {
            let request = http_request(write)?;
            with_deadline(self.request_text(request)).await
        })
    }

    fn secret(&self, key: Key) -> BoxFuture<'_, Result<Option<Secret>>> {
        Box::pin(async move {
            let secrets = Api::<Secret>::namespaced(self.clone(), &key.namespace);
            with_deadline(secrets.get_opt(&key.name)).await
        })
    }
}

fn http_request(Write { collection, name, verb }: Write) -> Result<hyper::Request<Vec<u8>>> {
    let collection = Request::new(collection);
    let patch_params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let request = match verb {
        Verb::Create(object) => {
            let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
            collection.create(&params, object.to_string().into_bytes())?
        }
        Verb::Patch(patch) => collection.patch(&name, &patch_params, &Patch::Merge(patch))?,
        Verb::ReplaceStatus { uid, status } => {
            let operations = json!([
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "add", "path": "/status", "value": status},
            ]);
            let patch = Patch::<()>::Json(serde_json::from_value(operations)?);
            collection.patch_subresource("status", &name, &patch_params, &patch)?
        }
        Verb::Delete { uid } => {
            let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
            collection.delete(&name, &params)?
        }
    };
    Ok(request)
}
