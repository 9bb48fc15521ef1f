//! The store of each kind, and the look-ups that join them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Secret};

use super::delta::Delta;
use super::kinds::IndexKey;
use super::store::Store;
use crate::api::capi::{self, Cluster, IpAddress, IpAddressClaim, OwnerMachine};
use crate::api::latest::{LibvirtCluster, LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine};
use crate::api::{
    LibvirtMachineTemplate, LibvirtMigration, LibvirtQuery, LibvirtQuota, LibvirtTombstone, LibvirtVolume,
    MigrationStage, Object, Tenant, VolumeLocation,
};
use crate::model::{Key, VmId};

macro_rules! cache {
    ($($store:ident: $kind:ident),* $(,)?) => {
        /// This manager's copy of the objects that it reads.
        pub struct Cache { $(pub $store: Arc<Store<$kind>>),* }

        /// A change to an object of any kind.
        pub enum Change { $($kind(Delta<$kind>)),* }

        impl Cache {
            /// Makes empty stores, which call `on_change` after each change.
            pub fn new(on_change: impl Fn(Change) + Clone + Send + Sync + 'static) -> Self {
                Self { $($store: {
                    let on_change = on_change.clone();
                    Arc::new(Store::new(move |delta| on_change(Change::$kind(delta))))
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

/// Finds a store by its kind.
pub trait Holds<K> {
    fn store(&self) -> &Store<K>;
}

cache! {
    hosts: LibvirtHost,
    images: LibvirtImage,
    instance_types: LibvirtInstanceType,
    tombstones: LibvirtTombstone,
    migrations: LibvirtMigration,
    quotas: LibvirtQuota,
    queries: LibvirtQuery,
    clusters: LibvirtCluster,
    machines: LibvirtMachine,
    volumes: LibvirtVolume,
    templates: LibvirtMachineTemplate,
    capi_clusters: Cluster,
    capi_machines: OwnerMachine,
    claims: IpAddressClaim,
    addresses: IpAddress,
    namespaces: Namespace,
    secrets: Secret,
}

impl Cache {
    pub fn owner_of(&self, machine: &LibvirtMachine) -> Option<Arc<OwnerMachine>> {
        self.capi_machines.get(&machine.capi_owner("Machine")?)
    }

    /// Gives the LibvirtHost in the machine's binding.
    pub fn host_of(&self, machine: &LibvirtMachine) -> Option<Arc<LibvirtHost>> {
        self.hosts.get(&Key::global(machine.host()?))
    }

    /// Gives the tombstone of the machine's binding.
    pub fn tombstone_of(&self, machine: &LibvirtMachine) -> Option<Arc<LibvirtTombstone>> {
        self.tombstones.get(&Key::global(machine.vm()?.tag()))
    }

    /// Names the Cluster that a LibvirtMachine belongs to, if its Machine or its label still says.
    pub fn cluster_of(&self, machine: &LibvirtMachine) -> Option<Key> {
        match self.owner_of(machine) {
            Some(owner) => Some(owner.cluster()),
            None => Some(machine.key().sibling(machine.label(capi::CLUSTER_NAME_LABEL)?)),
        }
    }

    /// Gives a Cluster's LibvirtMachines, whether their labels or only their Machines say so.
    pub fn machines_of(&self, cluster: &Key) -> Vec<Arc<LibvirtMachine>> {
        let in_cluster = IndexKey::Cluster(cluster.clone());
        let mut machines = self.machines.find(&in_cluster);
        for owner in self.capi_machines.find(&in_cluster) {
            for machine in self.machines.find(&IndexKey::Owner(owner.key())) {
                if machine.label(capi::CLUSTER_NAME_LABEL) != Some(&cluster.name) {
                    machines.push(machine);
                }
            }
        }
        machines
    }

    pub fn machines_on(&self, host: &str) -> Vec<Arc<LibvirtMachine>> {
        self.machines.find(&IndexKey::Host(host.to_owned()))
    }

    /// Gives the migrations of a machine that have not finished, whether or not they have begun.
    pub fn migrations_of(&self, machine: &Key) -> Vec<Arc<LibvirtMigration>> {
        self.migrations.find(&IndexKey::Unfinished(machine.clone()))
    }

    /// Gives the migration that has a machine to itself.
    ///
    /// A write that lands late can begin a second one. The one that has come further then goes first.
    pub fn migration_holding(&self, machine: &Key) -> Option<Arc<LibvirtMigration>> {
        let holders = self.migrations_of(machine).into_iter().filter(|each| each.record().stage.holds_machine());
        holders.min_by_key(|each| each.record().stage == MigrationStage::Preparing)
    }

    /// Gives the migrations that have begun and not finished, to or from the host.
    pub fn migrations_on(&self, host: &str) -> Vec<Arc<LibvirtMigration>> {
        self.migrations.find(&IndexKey::Host(host.to_owned()))
    }

    /// Gives the volumes whose bindings name the VM as their attachment.
    pub fn volumes_of(&self, vm: &VmId) -> Vec<Arc<LibvirtVolume>> {
        let mut volumes = self.volumes.find(&IndexKey::Domain(vm.uuid));
        volumes.retain(|volume| {
            volume.attachment().is_some_and(|attachment| attachment.vm(&volume.key().namespace) == *vm)
        });
        volumes
    }

    /// Returns whether a volume was taken from the VM while its host was Lost, and has yet to be detached from it.
    pub fn has_forfeited_volume(&self, vm: &VmId) -> bool {
        self.volumes.find(&IndexKey::Domain(vm.uuid)).iter().any(|volume| volume.abandoned_vms().contains(vm))
    }

    /// Gives the volumes whose bindings mention the host.
    pub fn volumes_on(&self, host: &str) -> Vec<Arc<LibvirtVolume>> {
        self.volumes.find(&IndexKey::Host(host.to_owned()))
    }

    /// Gives libvirt's name on `host` for the pool of `location`, if the two hosts share it.
    pub fn shared_pool_on(&self, host: &str, location: &VolumeLocation) -> Option<String> {
        let (there, here) = (self.hosts.get(&Key::global(host))?, self.hosts.get(&Key::global(&location.host))?);
        there.spec.pool_shared_with(&here.spec, &location.pool).map(str::to_owned)
    }

    pub fn is_shared(&self, location: &VolumeLocation) -> bool {
        self.shared_pool_on(&location.host, location).is_some()
    }

    /// Gives the LibvirtCluster of the Cluster of that name.
    pub fn infrastructure_of(&self, cluster: &Key) -> Option<Arc<LibvirtCluster>> {
        self.clusters.get(&self.capi_clusters.get(cluster)?.libvirt_cluster()?)
    }

    pub fn tenant(&self, namespace: &str) -> Tenant {
        let object = self.namespaces.get(&Key::global(namespace));
        Tenant {
            namespace: namespace.to_owned(),
            labels: object.map(|object| object.metadata.labels.clone().unwrap_or_default()),
        }
    }
}
