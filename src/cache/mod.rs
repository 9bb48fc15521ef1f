//! Watches and indexes: one trimmed store for each kind.

mod kinds;
mod store;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Secret};
pub use kinds::{Cached, IndexKey};
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
pub use store::{Delta, Store};
use tokio::sync::{mpsc, oneshot};

use crate::api::capi::{Cluster, IpAddress, IpAddressClaim, OwnerMachine};
use crate::api::*;
use crate::model::Key;

/// A page is held whole before it is trimmed, at some 30 KiB for each object.
const PAGE: u32 = 100;

macro_rules! cache {
    ($($store:ident: $kind:ident),* $(,)?) => {
        pub struct Cache { $(pub $store: Arc<Store<$kind>>),* }

        pub enum Change { $($kind(Delta<$kind>)),* }

        impl Cache {
            fn empty(changes: &mpsc::UnboundedSender<Change>) -> Self {
                Self { $($store: {
                    let changes = changes.clone();
                    Arc::new(Store::new(move |delta| drop(changes.send(Change::$kind(delta)))))
                }),* }
            }
        }

        $(impl Holds<$kind> for Cache {
            fn store(&self) -> &Store<$kind> {
                &self.$store
            }
        })*
    };
}

pub trait Holds<K> {
    fn store(&self) -> &Store<K>;
}

cache! {
    hosts: LibvirtHost,
    images: LibvirtImage,
    instance_types: LibvirtInstanceType,
    tombstones: LibvirtTombstone,
    quotas: LibvirtQuota,
    clusters: LibvirtCluster,
    machines: LibvirtMachine,
    templates: LibvirtMachineTemplate,
    capi_clusters: Cluster,
    capi_machines: OwnerMachine,
    claims: IpAddressClaim,
    addresses: IpAddress,
    namespaces: Namespace,
    secrets: Secret,
}

impl Cache {
    /// Returns once every store is whole. Secrets are watched only in `own_namespace`.
    pub async fn open(
        client: &Client,
        namespace: Option<&str>,
        own_namespace: &str,
    ) -> (Self, mpsc::UnboundedReceiver<Change>) {
        let (sender, changes) = mpsc::unbounded_channel();
        let cache = Self::empty(&sender);
        let synced = [
            follow(&cache.hosts, Api::all(client.clone()), None),
            follow(&cache.images, Api::all(client.clone()), None),
            follow(&cache.instance_types, Api::all(client.clone()), None),
            follow(&cache.tombstones, Api::all(client.clone()), None),
            follow(&cache.namespaces, Api::all(client.clone()), None),
            follow(&cache.quotas, scoped(client, namespace), None),
            follow(&cache.clusters, scoped(client, namespace), None),
            follow(&cache.machines, scoped(client, namespace), None),
            follow(&cache.templates, scoped(client, namespace), None),
            follow(&cache.capi_clusters, scoped(client, namespace), None),
            follow(&cache.capi_machines, scoped(client, namespace), None),
            follow(&cache.claims, scoped(client, namespace), Some(CLAIMED_FOR_LABEL)),
            follow(&cache.addresses, scoped(client, namespace), None),
            follow(&cache.secrets, scoped(client, Some(own_namespace)), None),
        ];
        futures::future::join_all(synced).await;
        (cache, changes)
    }

    /// The Cluster that a LibvirtMachine belongs to, if its Machine or its label still says.
    pub fn cluster_of(&self, machine: &LibvirtMachine) -> Option<Key> {
        let owner = machine.capi_owner("Machine").and_then(|key| self.capi_machines.get(&key));
        owner
            .map(|owner| owner.cluster())
            .or_else(|| machine.label(capi::CLUSTER_NAME_LABEL).map(|name| machine.key().sibling(name)))
    }

    pub fn machines_of(&self, cluster: &Key) -> Vec<Arc<LibvirtMachine>> {
        let term = IndexKey::Cluster(cluster.clone());
        let owned = self
            .capi_machines
            .find(&term)
            .into_iter()
            .flat_map(|owner| self.machines.find(&IndexKey::Owner(owner.key())));
        let unlabelled = owned.filter(|machine| machine.label(capi::CLUSTER_NAME_LABEL) != Some(&cluster.name));
        self.machines.find(&term).into_iter().chain(unlabelled).collect()
    }

    pub fn tenant(&self, namespace: &str) -> Tenant {
        let object = self.namespaces.get(&Key::global(namespace));
        Tenant {
            namespace: namespace.to_owned(),
            labels: object.map(|object| object.metadata.labels.clone().unwrap_or_default()),
        }
    }
}

fn scoped<K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

/// Keeps `store` current. The result resolves once it is whole.
fn follow<K: Cached>(
    store: &Arc<Store<K>>,
    api: Api<DeserializeGuard<K>>,
    label: Option<&str>,
) -> oneshot::Receiver<()> {
    let (store, (synced, receiver)) = (store.clone(), oneshot::channel());
    let config =
        watcher::Config { label_selector: label.map(str::to_owned), ..watcher::Config::default() }.page_size(PAGE);
    tokio::spawn(async move {
        let (mut synced, mut listed) = (Some(synced), BTreeSet::new());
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
                    synced.take().map(|synced| synced.send(()));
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
