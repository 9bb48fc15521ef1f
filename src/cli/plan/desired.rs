//! The objects as they would be after the merge: those in the files, and else those in the cluster.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use kube::Resource;
use kube::api::{ApiResource, GroupVersionKind};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::Object;
use crate::cli::Management;
use crate::cli::management::{is_not_found, request};
use crate::cli::snapshot::{Objects, Snapshot};
use crate::model::Key;

pub struct Desired<'a> {
    pub management: &'a Management,
    pub files: Vec<Value>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

pub fn parse<T: DeserializeOwned>(value: &Value, of: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{} {}: {error}", text(&of["kind"]), key_of(of)))
}

impl Desired<'_> {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.files.iter().filter(move |object| object["kind"] == kind)
    }

    pub async fn live(&self, api_version: &str, kind: &str, key: &Key) -> Result<Option<Value>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let api =
            self.management.api(&ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)), &key.namespace);
        match request(&format!("reading {kind} {key}"), api.get(&key.name)).await {
            Err(error) if is_not_found(&error) => Ok(None),
            other => Ok(Some(json!(other?))),
        }
    }

    pub async fn get(&self, api_version: &str, kind: &str, key: &Key) -> Result<Value> {
        if let Some(object) = self.of_kind(kind).filter(|object| key_of(object) == *key).last() {
            return Ok(object.clone());
        }
        self.live(api_version, kind, key)
            .await?
            .with_context(|| format!("{kind} {key} is neither in the files nor in the cluster"))
    }

    /// Gives notes on what had to be assumed.
    pub fn lay_over(&self, snapshot: &mut Snapshot) -> Result<Vec<String>> {
        let hosts = self.replace(&mut snapshot.hosts, |new, old| new.status.clone_from(&old.status))?;
        let images = self.replace(&mut snapshot.images, |new, old| new.status.clone_from(&old.status))?;
        self.replace(&mut snapshot.instance_types, |_, _| ())?;
        self.replace(&mut snapshot.quotas, |_, _| ())?;
        self.replace(&mut snapshot.clusters, |_, _| ())?;
        self.replace(&mut snapshot.capi_clusters, |_, _| ())?;
        self.replace(&mut snapshot.namespaces, |_, _| ())?;
        let staged = images
            .iter()
            .filter(|key| snapshot.images.get(key).is_some_and(|image| image.spec.source.volume.is_some()));
        let hosts =
            hosts.iter().map(|key| format!("LibvirtHost {key} is not registered yet, so its room is not counted"));
        Ok(hosts
            .chain(staged.map(|key| format!("LibvirtImage {key} is new, and is taken to be staged on every host")))
            .collect())
    }

    /// Gives the objects that are new.
    fn replace<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        objects: &mut Objects<K>,
        inherit: fn(&mut K, &K),
    ) -> Result<Vec<Key>> {
        let (kind, group, mut added) = (K::kind(&()), K::group(&()), Vec::new());
        for value in self.of_kind(&kind).filter(|value| text(&value["apiVersion"]).starts_with(&*group)) {
            let mut object: K = parse(value, value)?;
            match objects.get(&object.key()) {
                Some(old) => inherit(&mut object, old),
                None => added.push(object.key()),
            }
            objects.insert(object.key(), Arc::new(object));
        }
        Ok(added)
    }
}
