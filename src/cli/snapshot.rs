//! Every object that a command reasons about, read once.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::Management;
use crate::api::capi::{CLUSTER_NAME_LABEL, Cluster, Machine};
use crate::api::*;
use crate::model::Key;

pub type Objects<K> = BTreeMap<Key, Arc<K>>;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub hosts: Objects<LibvirtHost>,
    pub images: Objects<LibvirtImage>,
    pub instance_types: Objects<LibvirtInstanceType>,
    pub quotas: Objects<LibvirtQuota>,
    pub tombstones: Objects<LibvirtTombstone>,
    pub clusters: Objects<LibvirtCluster>,
    pub machines: Objects<LibvirtMachine>,
    pub capi_clusters: Objects<Cluster>,
    pub capi_machines: Objects<Machine>,
    pub namespaces: Objects<Namespace>,
}

pub async fn load<K: Resource<DynamicType = ()> + DeserializeOwned>(from: &Management) -> Result<Objects<K>> {
    Ok(from.list::<K>().await?.into_iter().map(|object| (object.key(), object)).collect())
}

impl Snapshot {
    pub async fn take(from: &Management) -> Result<Self> {
        let (
            hosts,
            images,
            instance_types,
            quotas,
            tombstones,
            clusters,
            machines,
            capi_clusters,
            capi_machines,
            namespaces,
        ) = tokio::try_join!(
            load(from),
            load(from),
            load(from),
            load(from),
            load(from),
            load(from),
            load(from),
            load(from),
            load(from),
            load(from)
        )?;
        Ok(Self {
            hosts,
            images,
            instance_types,
            quotas,
            tombstones,
            clusters,
            machines,
            capi_clusters,
            capi_machines,
            namespaces,
        })
    }

    pub fn owner_of(&self, machine: &LibvirtMachine) -> Option<&Arc<Machine>> {
        self.capi_machines.get(&machine.capi_owner("Machine")?)
    }

    pub fn cluster_of(&self, machine: &LibvirtMachine) -> Option<Key> {
        let labelled = || machine.label(CLUSTER_NAME_LABEL).map(|name| machine.key().sibling(name));
        self.owner_of(machine).map(|owner| owner.cluster()).or_else(labelled)
    }

    /// Of the Cluster of that name.
    pub fn infrastructure(&self, cluster: &Key) -> Option<&Arc<LibvirtCluster>> {
        self.clusters.get(&self.capi_clusters.get(cluster)?.libvirt_cluster()?)
    }

    pub fn machines_on<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Arc<LibvirtMachine>> {
        self.machines.values().filter(move |machine| machine.host() == Some(host))
    }

    /// A namespace that does not exist yet has only the label that Kubernetes gives it.
    pub fn tenant(&self, namespace: &str) -> Tenant {
        let mut labels = self
            .namespaces
            .get(&Key::global(namespace))
            .and_then(|object| object.metadata.labels.clone())
            .unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
        Tenant { namespace: namespace.to_owned(), labels: Some(labels) }
    }
}
