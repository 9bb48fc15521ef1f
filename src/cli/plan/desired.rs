//! The objects as they would be after the merge: those in the files, and otherwise those in the cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::Resource;
use kube::api::{ApiResource, GroupVersionKind};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{key_of, parse, text};
use crate::api::Object;
use crate::api::latest::{LibvirtHost, LibvirtHostSpec};
use crate::cli::management::{Management, is_not_found, request};
use crate::cli::snapshot::{Objects, Snapshot};
use crate::model::Key;

/// The objects in the files, with the management cluster behind them.
pub(super) struct Desired<'a> {
    pub management: &'a Management,
    pub files: Vec<Value>,
}

impl Desired<'_> {
    /// Returns the files' objects of one kind.
    pub(super) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.files.iter().filter(move |object| object["kind"] == kind)
    }

    /// Reads an object as the cluster has it now.
    pub(super) async fn live(&self, api_version: &str, kind: &str, key: &Key) -> Result<Option<Value>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = self.management.api(&resource, &key.namespace);
        match request(&format!("reading {kind} {key}"), api.get(&key.name)).await {
            Ok(object) => Ok(Some(json!(object))),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns an object as it would be after the merge.
    pub(super) async fn get(&self, api_version: &str, kind: &str, key: &Key) -> Result<Value> {
        if let Some(object) = self.of_kind(kind).filter(|object| key_of(object) == *key).last() {
            return Ok(object.clone());
        }
        let live = self.live(api_version, kind, key).await?;
        live.with_context(|| format!("{kind} {key} is neither in the files nor in the cluster"))
    }

    /// Does as [`Self::get`], for a kind that has a Rust type.
    pub(super) async fn get_kind<K: Resource<DynamicType = ()>>(&self, key: &Key) -> Result<Value> {
        self.get(&K::api_version(&()), &K::kind(&()), key).await
    }

    /// Puts the files' objects into the snapshot, and returns notes on what had to be assumed.
    pub(super) fn lay_over(&self, snapshot: &mut Snapshot) -> Result<Vec<String>> {
        let new_hosts = self.replace(&mut snapshot.hosts, keep_what_is_known)?;
        let new_images = self.replace(&mut snapshot.images, |new, old| new.status.clone_from(&old.status))?;
        self.replace(&mut snapshot.instance_types, keep_nothing)?;
        self.replace(&mut snapshot.quotas, keep_nothing)?;
        self.replace(&mut snapshot.clusters, keep_nothing)?;
        self.replace(&mut snapshot.capi_clusters, keep_nothing)?;
        self.replace(&mut snapshot.namespaces, keep_nothing)?;

        let mut notes = Vec::new();
        for key in self.of_kind("LibvirtHost").map(key_of) {
            if new_hosts.contains(&key) {
                notes.push(format!("LibvirtHost {key} is not registered yet, so its room is not counted"));
            } else if snapshot.hosts.get(&key).is_some_and(|host| host.status.is_none()) {
                notes.push(format!(
                    "LibvirtHost {key} has not been seen as the files have it, so its room is not counted"
                ));
            }
        }
        for key in new_images {
            if snapshot.images.get(&key).is_some_and(|image| image.spec.staged(&image.spec.source).is_some()) {
                notes.push(format!("LibvirtImage {key} is new, and is taken to be staged on every host"));
            }
        }
        Ok(notes)
    }

    /// Replaces the objects of one kind, and returns the keys of those that are new.
    ///
    /// `keep` copies to the new version of an object what it keeps of the old one.
    fn replace<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        objects: &mut Objects<K>,
        keep: fn(&mut K, &K),
    ) -> Result<Vec<Key>> {
        let kind = K::kind(&());
        let group = K::group(&());
        let mut added = Vec::new();
        for value in self.of_kind(&kind) {
            if !text(&value["apiVersion"]).starts_with(&*group) {
                continue;
            }
            let mut object: K = parse(value, value)?;
            match objects.get(&object.key()) {
                Some(old) => keep(&mut object, old),
                None => added.push(object.key()),
            }
            objects.insert(object.key(), Arc::new(object));
        }
        Ok(added)
    }
}

/// A status holds only for the host, the virtualization and the pools that it was made of.
fn keep_what_is_known(new: &mut LibvirtHost, old: &LibvirtHost) {
    if new.spec.uri != old.spec.uri
        || new.spec.virtualization.unwrap_or_default() != old.spec.virtualization.unwrap_or_default()
    {
        return;
    }
    new.status.clone_from(&old.status);
    if let Some(status) = &mut new.status {
        let leads_to = |host: &LibvirtHostSpec, name: &str| host.pool(name).map(|pool| pool.pool.clone());
        status.storage_pools.retain(|part| leads_to(&new.spec, &part.name) == leads_to(&old.spec, &part.name));
    }
}

fn keep_nothing<K>(_new: &mut K, _old: &K) {}
