//! The watches that fill a manager's cache. Each kind has one of its own, which may lag behind the others.

use capi_libvirt::api::capi::Cluster;
use capi_libvirt::api::latest::{LibvirtHost, LibvirtImage, LibvirtInstanceType};
use capi_libvirt::model::Key;
use capi_libvirt::testing::cache::{Cache, Cached, Store};
use capi_libvirt::testing::hypervisor::fake::{GOLDEN, POOL, SHARED_POOL};
use serde_json::{from_value, json};
use uuid::Uuid;

use super::api::{Api, CLUSTER, NAMESPACE, OTHER_CLUSTER, Objects};
use super::{HOSTS, shares_pool};

#[derive(Clone, Copy)]
pub enum Watch {
    Machines,
    Owners,
    /// This follows the tombstones and the migrations.
    Records,
    Claims,
    Volumes,
    /// This follows the LibvirtHosts and the Cluster.
    Settings,
}

impl Watch {
    /// These are all that a history without volumes needs.
    pub const BASIC: [Self; 5] = [Self::Machines, Self::Owners, Self::Records, Self::Claims, Self::Settings];

    pub fn catch_up(self, cache: &Cache, api: &Api) {
        match self {
            Self::Machines => deliver(&cache.machines, &api.machines),
            Self::Owners => deliver(&cache.capi_machines, &api.owners),
            Self::Records => {
                deliver(&cache.tombstones, &api.tombstones);
                deliver(&cache.migrations, &api.migrations);
            }
            Self::Claims => {
                deliver(&cache.claims, &api.claims);
                deliver(&cache.addresses, &api.addresses);
            }
            Self::Volumes => deliver(&cache.volumes, &api.volumes),
            Self::Settings => {
                deliver_hosts(cache, api);
                deliver_cluster(cache, api);
            }
        }
    }
}

/// Delivers the objects that no history changes.
pub fn deliver_catalog(cache: &Cache) {
    let size = from_value(json!({"cpu": 1, "memory": "1Gi"})).unwrap();
    cache.instance_types.watched(LibvirtInstanceType::new("small", size));
    let image = from_value(json!({"source": {"volume": {"name": GOLDEN}}})).unwrap();
    cache.images.watched(LibvirtImage::new("os", image));
}

fn deliver<K: Cached>(store: &Store<K>, objects: &Objects<K>) {
    for key in store.keys() {
        if !objects.contains_key(&key) {
            store.remove(&key);
        }
    }
    for (key, object) in objects {
        let version = &object.meta().resource_version;
        let is_known =
            version.is_some() && store.get(key).is_some_and(|known| known.meta().resource_version == *version);
        if !is_known {
            store.watched(K::clone(object));
        }
    }
}

fn deliver_hosts(cache: &Cache, api: &Api) {
    for (index, name) in HOSTS.into_iter().enumerate() {
        let mode = api.modes[index];
        let known = cache.hosts.get(&Key::global(name));
        if known.as_ref().is_none_or(|known| known.spec.mode() != mode) {
            let mut spec =
                json!({"uri": format!("qemu+tcp://{name}/system"), "mode": mode, "shutdownGraceSeconds": 20});
            if api.lists_shared_pool {
                let shared = json!({"name": SHARED_POOL, "pool": SHARED_POOL, "shared": shares_pool(index)});
                spec["storagePools"] = json!([{"name": POOL, "pool": POOL}, shared]);
            }
            let mut host = LibvirtHost::new(name, from_value(spec).unwrap());
            host.metadata.generation = Some(known.and_then(|known| known.metadata.generation).unwrap_or(0) + 1);
            host.status = from_value(json!({"hostUUID": Uuid::from_u128(index as u128)})).unwrap();
            cache.hosts.watched(host);
        }
    }
}

fn deliver_cluster(cache: &Cache, api: &Api) {
    for name in [CLUSTER, OTHER_CLUSTER] {
        let mut cluster = Cluster::default();
        cluster.metadata.namespace = Some(NAMESPACE.into());
        cluster.metadata.name = Some(name.into());
        cluster.metadata.uid = Some(format!("uid-{name}"));
        cluster.spec.paused = api.is_paused;
        cluster.status.initialization.infrastructure_provisioned = true;
        cache.capi_clusters.watched(cluster);
    }
}
