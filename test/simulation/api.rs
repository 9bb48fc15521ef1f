//! An API server: versions, preconditions and finalizers. A manager's cache is an older copy of one.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use capi_libvirt::api::capi::{Cluster, OwnerMachine, SKIP_FOR_MAINTENANCE, SKIP_REMEDIATION_ANNOTATION};
use capi_libvirt::api::*;
use capi_libvirt::model::Key;
use capi_libvirt::testing::lifecycle::Family;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{from_value, json};

use super::HOSTS;

#[derive(Clone, Default)]
pub struct Api {
    pub machines: BTreeMap<Key, Arc<LibvirtMachine>>,
    pub owners: BTreeMap<Key, Arc<OwnerMachine>>,
    pub tombstones: BTreeMap<uuid::Uuid, Arc<LibvirtTombstone>>,
    pub modes: [HostMode; HOSTS.len()],
    pub is_paused: bool,
    version: u64,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// Only onto the version in it.
    Replace(Box<LibvirtMachine>),
    /// Onto any version of the object with that UID.
    Status(Key, Option<String>, LibvirtMachineStatus),
    SkipRemediation(Key, bool),
    Tombstone(Arc<LibvirtTombstone>),
    Unbury(uuid::Uuid),
}

impl Api {
    pub fn family(&self, key: &Key) -> Family {
        static CLUSTERS: LazyLock<[Option<Arc<Cluster>>; 2]> = LazyLock::new(|| {
            let cluster = |paused| json!({"spec": {"paused": paused}, "status": {"initialization": {"infrastructureProvisioned": true}}});
            [false, true].map(|paused| from_value(cluster(paused)).unwrap())
        });
        Family {
            owner: self.owners.get(key).cloned(),
            cluster: CLUSTERS[usize::from(self.is_paused)].clone(),
            infrastructure: None,
        }
    }

    pub fn has_tombstone(&self, machine: &LibvirtMachine) -> bool {
        machine.vm().is_some_and(|vm| self.tombstones.get(&vm.uuid).is_some_and(|tombstone| tombstone.spec.vm() == vm))
    }

    /// As a new object, whatever it was before.
    pub fn create(&mut self, mut machine: LibvirtMachine, uid: String) {
        let mut owner = OwnerMachine::default();
        owner.spec.bootstrap.data_secret_name = Some("bootstrap".into());
        // A copy's Machine is copied with it.
        owner.provider_id.clone_from(&machine.spec.provider_id);
        self.owners.insert(machine.key(), Arc::new(owner));
        (machine.metadata.uid, machine.status) = (Some(uid), None);
        self.store(machine);
    }

    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut LibvirtMachine)) {
        if let Some(mut machine) = self.machines.get(key).map(|machine| LibvirtMachine::clone(machine)) {
            edit(&mut machine);
            self.store(machine);
        }
    }

    pub fn delete(&mut self, key: &Key) {
        self.edit(key, |machine| machine.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
    }

    fn store(&mut self, mut machine: LibvirtMachine) {
        self.version += 1;
        machine.metadata.resource_version = Some(self.version.to_string());
        if machine.is_deleting() && !machine.has_finalizer() {
            self.machines.remove(&machine.key());
            self.owners.remove(&machine.key());
        } else {
            // As Cluster API does.
            if let Some(owner) = self.owners.get_mut(&machine.key()).filter(|_| machine.is_provisioned()) {
                Arc::make_mut(owner).provider_id.clone_from(&machine.spec.provider_id);
            }
            self.machines.insert(machine.key(), Arc::new(machine));
        }
    }

    /// Whether it was accepted.
    pub fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Replace(machine) => {
                let stored = self.machines.get(&machine.key());
                let is_current =
                    stored.is_some_and(|stored| stored.metadata.resource_version == machine.metadata.resource_version);
                is_current.then(|| self.store(*machine)).is_some()
            }
            Write::Status(key, uid, status) => {
                let is_same = self.machines.get(&key).is_some_and(|machine| machine.metadata.uid == uid);
                is_same.then(|| self.edit(&key, |machine| machine.status = Some(status))).is_some()
            }
            Write::SkipRemediation(key, wanted) => {
                let annotations =
                    wanted.then(|| [(SKIP_REMEDIATION_ANNOTATION.into(), SKIP_FOR_MAINTENANCE.into())].into());
                self.owners.get_mut(&key).map(|owner| Arc::make_mut(owner).metadata.annotations = annotations).is_some()
            }
            Write::Tombstone(tombstone) => self.tombstones.insert(tombstone.spec.uuid, tombstone).is_none(),
            Write::Unbury(uuid) => self.tombstones.remove(&uuid).is_some(),
        }
    }
}
