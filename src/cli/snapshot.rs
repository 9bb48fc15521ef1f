//! Every object that a command reasons about, read once.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::management::{Management, is_forbidden, is_not_found};
use super::query;
use crate::api::capi::{CLUSTER_NAME_LABEL, Cluster, Machine};
use crate::api::latest::{
    HOST_PASSTHROUGH, LibvirtCluster, LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine,
};
use crate::api::{LibvirtQuota, LibvirtTombstone, LibvirtVolume, Object, Tenant};
use crate::model::Key;

/// All objects of one kind.
pub(super) type Objects<K> = BTreeMap<Key, Arc<K>>;

/// The objects of the management cluster at one moment.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub hosts: Objects<LibvirtHost>,
    pub images: Objects<LibvirtImage>,
    pub instance_types: Objects<LibvirtInstanceType>,
    pub quotas: Objects<LibvirtQuota>,
    pub tombstones: Objects<LibvirtTombstone>,
    pub clusters: Objects<LibvirtCluster>,
    pub machines: Objects<LibvirtMachine>,
    pub volumes: Objects<LibvirtVolume>,
    pub capi_clusters: Objects<Cluster>,
    pub capi_machines: Objects<Machine>,
    pub namespaces: Objects<Namespace>,
    /// The caller is a tenant. It then has one namespace's objects, and only the manager's account of the hosts.
    pub is_tenants: bool,
}

/// An empty `namespace` is all of them.
async fn load<K>(management: &Management, namespace: &str, objects: &mut Objects<K>) -> Result<()>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    for object in management.list_in::<K>(namespace).await? {
        objects.insert(object.key(), object);
    }
    Ok(())
}

impl Snapshot {
    /// Reads the whole fleet, and fails for someone who may not.
    pub(super) async fn take(management: &Management) -> Result<Self> {
        let mut snapshot = Self::default();
        load(management, "", &mut snapshot.hosts).await?;
        snapshot.with_all_namespaces(management).await
    }

    /// Reads the whole fleet, or for someone who may not read the hosts, what concerns their namespace.
    pub(super) async fn take_for_caller(management: &Management) -> Result<Self> {
        let mut snapshot = Self::default();
        match load(management, "", &mut snapshot.hosts).await {
            Err(error) if is_forbidden(&error) => {
                snapshot.is_tenants = true;
                for host in query::hosts(management).await? {
                    snapshot.hosts.insert(host.key(), Arc::new(host));
                }
                snapshot.load_catalog_and(management, &management.namespace).await?;
                Ok(snapshot)
            }
            Err(error) => Err(error),
            Ok(()) => snapshot.with_all_namespaces(management).await,
        }
    }

    async fn with_all_namespaces(mut self, management: &Management) -> Result<Self> {
        tokio::try_join!(load(management, "", &mut self.tombstones), load(management, "", &mut self.namespaces))?;
        self.load_catalog_and(management, "").await?;
        Ok(self)
    }

    async fn load_catalog_and(&mut self, management: &Management, namespace: &str) -> Result<()> {
        tokio::try_join!(
            load(management, "", &mut self.images),
            load(management, "", &mut self.instance_types),
            load(management, namespace, &mut self.quotas),
            load(management, namespace, &mut self.clusters),
            load(management, namespace, &mut self.machines),
            load(management, namespace, &mut self.capi_clusters),
            load(management, namespace, &mut self.capi_machines),
        )?;
        // An account or a provider that was set up before there were volumes cannot list them.
        match load(management, namespace, &mut self.volumes).await {
            Err(error) if !is_forbidden(&error) && !is_not_found(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the volumes whose bindings name the machine as their attachment.
    pub(super) fn volumes_of<'a>(&'a self, machine: &'a LibvirtMachine) -> impl Iterator<Item = &'a LibvirtVolume> {
        let is_its = |volume: &&LibvirtVolume| {
            volume.attachment().is_some_and(|attachment| Some(attachment.vm(&volume.key().namespace)) == machine.vm())
        };
        self.volumes.values().map(Arc::as_ref).filter(is_its)
    }

    pub(super) fn owner_of(&self, machine: &LibvirtMachine) -> Option<&Machine> {
        self.capi_machines.get(&machine.capi_owner("Machine")?).map(Arc::as_ref)
    }

    /// Returns the Cluster that a machine belongs to, if its Machine or its label still says.
    pub(super) fn cluster_of(&self, machine: &LibvirtMachine) -> Option<Key> {
        match self.owner_of(machine) {
            Some(owner) => Some(owner.cluster()),
            None => machine.label(CLUSTER_NAME_LABEL).map(|name| machine.key().sibling(name)),
        }
    }

    /// Returns the LibvirtCluster of the Cluster of that name.
    pub(super) fn infrastructure(&self, cluster: &Key) -> Option<&LibvirtCluster> {
        let key = self.capi_clusters.get(cluster)?.libvirt_cluster()?;
        self.clusters.get(&key).map(Arc::as_ref)
    }

    pub(super) fn host(&self, name: &str) -> Option<&LibvirtHost> {
        self.hosts.get(&Key::global(name)).map(Arc::as_ref)
    }

    pub(super) fn machines_on<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a LibvirtMachine> {
        self.machines.values().map(Arc::as_ref).filter(move |machine| machine.host() == Some(host))
    }

    /// Returns the model of a machine's CPU, as its host reports it. `None` is the host's own CPU.
    pub(super) fn cpu_model_of(&self, machine: &LibvirtMachine) -> Option<&str> {
        let host = self.host(machine.host()?)?;
        let cpu = host.status.as_ref().and_then(|status| status.cpu.as_ref());
        match cpu.and_then(|cpu| cpu.other_guests.get(&machine.vm()?.uuid.to_string())) {
            Some(model) => Some(model.as_str()).filter(|model| *model != HOST_PASSTHROUGH),
            None => host.spec.cpu_model_for(machine.resolved()?.image.architecture),
        }
    }

    /// Returns the control-plane machines of the Cluster of that name.
    pub(super) fn control_plane_of(&self, cluster: &Key) -> Vec<&LibvirtMachine> {
        let is_member = |owner: &Machine| owner.is_control_plane() && owner.cluster() == *cluster;
        self.machines
            .range(cluster.sibling("")..)
            .take_while(|(key, _)| key.namespace == cluster.namespace)
            .map(|(_, machine)| machine.as_ref())
            .filter(|machine| self.owner_of(machine).is_some_and(is_member))
            .collect()
    }

    /// Returns the namespace with its labels. One that does not exist yet has only the label that Kubernetes gives it.
    pub(super) fn tenant(&self, namespace: &str) -> Tenant {
        let object = self.namespaces.get(&Key::global(namespace));
        let mut labels = object.and_then(|object| object.metadata.labels.clone()).unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
        Tenant { namespace: namespace.to_owned(), labels: Some(labels) }
    }
}
