//! The watches that keep the stores current.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::sync::oneshot;

use super::kinds::Cached;
use super::store::Store;
use super::stores::Cache;
use crate::api::{CLAIMED_FOR_LABEL, Object};

/// A page is held whole before it is trimmed, at some 30 KiB for each object.
const PAGE: u32 = 100;

/// Starts the watches, and returns once every store is whole. Secrets are watched only in `own_namespace`.
pub async fn fill(cache: &Cache, client: &Client, namespace: Option<&str>, own_namespace: &str) {
    let synced = [
        follow(&cache.hosts, Api::all(client.clone()), None),
        follow(&cache.images, Api::all(client.clone()), None),
        follow(&cache.instance_types, Api::all(client.clone()), None),
        follow(&cache.tombstones, Api::all(client.clone()), None),
        follow(&cache.migrations, Api::all(client.clone()), None),
        follow(&cache.namespaces, Api::all(client.clone()), None),
        follow(&cache.quotas, scoped(client, namespace), None),
        follow(&cache.queries, scoped(client, namespace), None),
        follow(&cache.clusters, scoped(client, namespace), None),
        follow(&cache.machines, scoped(client, namespace), None),
        follow(&cache.volumes, scoped(client, namespace), None),
        follow(&cache.templates, scoped(client, namespace), None),
        follow(&cache.capi_clusters, scoped(client, namespace), None),
        follow(&cache.capi_machines, scoped(client, namespace), None),
        follow(&cache.claims, scoped(client, namespace), Some(CLAIMED_FOR_LABEL)),
        follow(&cache.addresses, scoped(client, namespace), None),
        follow(&cache.secrets, scoped(client, Some(own_namespace)), None),
    ];
    futures::future::join_all(synced).await;
}

fn scoped<K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Keeps `store` current. The result resolves once the store is whole.
fn follow<K: Cached>(
    store: &Arc<Store<K>>,
    api: Api<DeserializeGuard<K>>,
    label: Option<&str>,
) -> oneshot::Receiver<()> {
    let store = store.clone();
    let (synced, receiver) = oneshot::channel();
    let config =
        watcher::Config { label_selector: label.map(str::to_owned), ..watcher::Config::default() }.page_size(PAGE);
    tokio::spawn(async move {
        let mut synced = Some(synced);
        let mut listed = BTreeSet::new();
        let mut events = watcher::watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {
                    listed.clear();
                    store.relisting();
                }
                Ok(Event::InitApply(object)) => {
                    listed.insert(object.key());
                    apply(&store, object);
                }
                Ok(Event::InitDone) => {
                    store.relisted(&std::mem::take(&mut listed));
                    if let Some(synced) = synced.take() {
                        let _ = synced.send(());
                    }
                }
                Ok(Event::Apply(object)) => apply(&store, object),
                Ok(Event::Delete(object)) => store.remove(&object.key()),
                Err(error) => tracing::warn!(kind = %K::kind(&()), "cannot watch, and will try again: {error}"),
            }
        }
    });
    receiver
}

/// An object that cannot be read stops no other. Its last readable version stands.
fn apply<K: Cached>(store: &Store<K>, object: DeserializeGuard<K>) {
    let key = object.key();
    match object.0 {
        Ok(object) => store.watched(object),
        // The parser's error can quote a value.
        Err(_) if K::kind(&()) == "Secret" => tracing::error!(object = %key, "ignoring a Secret that cannot be read"),
        Err(error) => {
            tracing::error!(kind = %K::kind(&()), object = %key, "ignoring an object that cannot be read: {error}")
        }
    }
}
