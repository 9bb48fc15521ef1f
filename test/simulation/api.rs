//! The objects of one management cluster, with versions, finalizers, and what Cluster API and IPAM do to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use capi_libvirt::api::capi::{IpAddress, IpAddressClaim, OwnerMachine};
use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::*;
use capi_libvirt::model::{Bytes, Key, digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;

use super::HOSTS;

pub const NAMESPACE: &str = "team";
pub const CLUSTER: &str = "web";
/// It has volumes, and no machines.
pub const OTHER_CLUSTER: &str = "other";

pub type Objects<K> = BTreeMap<Key, Arc<K>>;

/// Its address comes from a pool, so that no timer looks at it once it is at rest.
pub fn new_machine(name: &str, drift_policy: Option<DriftPolicy>) -> LibvirtMachine {
    let pool =
        PoolRef { api_group: "ipam.cluster.x-k8s.io".into(), kind: "InClusterIPPool".into(), name: "lan".into() };
    let addressing = Addressing { addresses_from_pools: vec![pool], ..Addressing::default() };
    let spec = LibvirtMachineSpec {
        instance_type: "small".into(),
        image: "os".into(),
        drift_policy,
        data_disks: vec![DataDisk { name: "etcd".into(), size: Bytes::gib(2), storage_pool: None }],
        interfaces: vec![Interface { name: "eth0".into(), network: None, addressing }],
        ..LibvirtMachineSpec::default()
    };
    let mut machine = LibvirtMachine::new(name, spec.into());
    machine.metadata.namespace = Some(NAMESPACE.into());
    machine
}

#[derive(Default)]
pub struct Api {
    pub machines: Objects<LibvirtMachine>,
    pub owners: Objects<OwnerMachine>,
    pub tombstones: Objects<LibvirtTombstone>,
    pub migrations: Objects<LibvirtMigration>,
    pub volumes: Objects<LibvirtVolume>,
    pub claims: Objects<IpAddressClaim>,
    pub addresses: Objects<IpAddress>,
    pub modes: [HostMode; HOSTS.len()],
    pub is_paused: bool,
    pub lists_shared_pool: bool,
    version: u64,
}

impl Api {
    pub fn new(lists_shared_pool: bool) -> Self {
        Self { lists_shared_pool, ..Self::default() }
    }

    /// Gives the object a new version, and a UID if it has none.
    pub fn stamp(&mut self, metadata: &mut ObjectMeta) {
        self.version += 1;
        metadata.resource_version = Some(self.version.to_string());
        metadata.uid.get_or_insert_with(|| format!("uid-{}", self.version));
    }

    /// Stores the machine and a Machine for it, as new objects whatever they were before.
    pub fn create(&mut self, mut machine: LibvirtMachine, uid: String) {
        let mut owner = OwnerMachine::default();
        owner.metadata.namespace.clone_from(&machine.metadata.namespace);
        owner.metadata.name.clone_from(&machine.metadata.name);
        owner.metadata.uid = Some(format!("owner of {uid}"));
        owner.spec.cluster_name = CLUSTER.into();
        owner.spec.bootstrap.data_secret_name = Some("bootstrap".into());
        // A copy's Machine is copied with it.
        owner.provider_id.clone_from(&machine.spec.provider_id);
        machine.metadata.owner_references = Some(Vec::from_iter(owner.controller_owner_ref(&())));
        machine.metadata.uid = Some(uid);
        machine.status = None;
        self.owners.insert(machine.key(), Arc::new(owner));
        self.store_machine(machine);
    }

    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut LibvirtMachine)) {
        if let Some(machine) = self.machines.get(key) {
            let mut machine = LibvirtMachine::clone(machine);
            edit(&mut machine);
            self.store_machine(machine);
        }
    }

    pub fn delete(&mut self, key: &Key) {
        self.edit(key, |machine| machine.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
    }

    /// Gives the machine as it was stored, or as it was last if it has gone.
    pub fn store_machine(&mut self, mut machine: LibvirtMachine) -> Arc<LibvirtMachine> {
        self.stamp(&mut machine.metadata);
        let key = machine.key();
        let machine = Arc::new(machine);
        if machine.is_deleting() && !machine.has_finalizer() {
            self.machines.remove(&key);
            self.owners.remove(&key);
            return machine;
        }
        // Cluster API copies the provider ID of a provisioned machine.
        if let Some(owner) = self.owners.get_mut(&key)
            && machine.is_provisioned()
            && owner.provider_id != machine.spec.provider_id
        {
            Arc::make_mut(owner).provider_id.clone_from(&machine.spec.provider_id);
        }
        self.machines.insert(key, machine.clone());
        machine
    }

    /// Gives the migration as it was stored, or as it was last if it has gone.
    pub fn store_migration(&mut self, mut migration: LibvirtMigration) -> Arc<LibvirtMigration> {
        self.stamp(&mut migration.metadata);
        let migration = Arc::new(migration);
        if migration.is_deleting() && !migration.has_finalizer() {
            self.migrations.remove(&migration.key());
        } else {
            self.migrations.insert(migration.key(), migration.clone());
        }
        migration
    }

    pub fn delete_migration(&mut self, mut migration: LibvirtMigration) {
        migration.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        self.store_migration(migration);
    }

    /// Gives the volume as it was stored, or as it was last if it has gone.
    pub fn store_volume(&mut self, mut volume: LibvirtVolume) -> Arc<LibvirtVolume> {
        self.stamp(&mut volume.metadata);
        let volume = Arc::new(volume);
        if volume.is_deleting() && !volume.has_finalizer() {
            self.volumes.remove(&volume.key());
        } else {
            self.volumes.insert(volume.key(), volume.clone());
        }
        volume
    }

    pub fn edit_volume(&mut self, key: &Key, edit: impl FnOnce(&mut LibvirtVolume)) {
        if let Some(volume) = self.volumes.get(key) {
            let mut volume = LibvirtVolume::clone(volume);
            edit(&mut volume);
            self.store_volume(volume);
        }
    }

    pub fn delete_volume(&mut self, key: &Key) {
        self.edit_volume(key, |volume| volume.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
    }

    /// Gives the migrations that still have work on a host.
    pub fn open_migrations(&self) -> impl Iterator<Item = &Arc<LibvirtMigration>> {
        self.migrations.values().filter(|migration| migration.has_finalizer())
    }

    /// The IPAM provider answers at once.
    pub fn store_claim(&mut self, mut claim: IpAddressClaim) {
        self.stamp(&mut claim.metadata);
        let key = claim.key();
        claim.status.address_ref.name.clone_from(&key.name);
        let mut address = IpAddress::default();
        address.metadata.namespace = Some(key.namespace.clone());
        address.metadata.name = Some(key.name.clone());
        address.spec.claim_ref.name.clone_from(&key.name);
        let hash = digest(&key.name, 12);
        address.spec.address = format!("2001:db8::{}:{}:{}", &hash[..4], &hash[4..8], &hash[8..]);
        address.spec.prefix = 64;
        self.addresses.entry(key.clone()).or_insert(Arc::new(address));
        self.claims.insert(key, Arc::new(claim));
    }

    pub fn has_tombstone_for(&self, uuid: uuid::Uuid) -> bool {
        self.tombstones.values().any(|tombstone| tombstone.spec.uuid == uuid)
    }
}
