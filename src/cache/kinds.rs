//! What is kept of each kind, and what it can be found by.

use std::fmt::Debug;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::api::capi::{self, Cluster, IpAddress, IpAddressClaim, OwnerMachine};
use crate::api::latest::{LibvirtCluster, LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine};
use crate::api::*;
use crate::model::Key;

/// Something that objects can be found by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexKey {
    Host(String),
    Domain(Uuid),
    Cluster(Key),
    Owner(Key),
    /// This finds all migrations of a LibvirtMachine, and the volumes that it has or is to have.
    Machine(Key),
    /// This finds those of them that have not finished.
    Unfinished(Key),
    /// This finds the migrations that have yet to begin, and the volumes that wait for something.
    Pending,
    /// This finds the LibvirtMachines whose VMs an administrator has taken to another host.
    Away,
    /// This holds a namespace, and the value of [`CLAIMED_FOR_LABEL`].
    ClaimedFor(Key),
    /// This finds the IPAddresses of all pools that have given out that address.
    Address(IpAddr),
    /// This names a Secret in the provider's namespace.
    Secret(String),
}

/// A kind that the cache holds.
pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static
{
    /// Drops what the manager never reads.
    fn trim(&mut self) {
        trim_common(self.meta_mut());
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}

fn trim_common(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

/// This is for kinds that we write seldom or never. Without a version, an update to an unread field is no change.
fn trim_read_only(metadata: &mut ObjectMeta, keep_label: fn(&str) -> bool) {
    let ObjectMeta { name, namespace, mut labels, deletion_timestamp, .. } = std::mem::take(metadata);
    if let Some(labels) = &mut labels {
        labels.retain(|label, _| keep_label(label));
    }
    // An emptied map would keep its memory.
    labels.take_if(|labels| labels.is_empty());
    *metadata = ObjectMeta { name, namespace, labels, deletion_timestamp, ..ObjectMeta::default() };
}

impl Cached for LibvirtInstanceType {}
impl Cached for LibvirtMachineTemplate {}
impl Cached for LibvirtQuota {}

impl Cached for LibvirtQuery {
    fn trim(&mut self) {
        trim_common(&mut self.metadata);
        if let Some(status) = &mut self.status {
            status.answer = None;
        }
    }
}

impl Cached for LibvirtHost {
    fn index_keys(&self) -> Vec<IndexKey> {
        self.spec.credentials_ref.iter().map(|secret| IndexKey::Secret(secret.name.clone())).collect()
    }
}

impl Cached for LibvirtImage {
    fn index_keys(&self) -> Vec<IndexKey> {
        self.spec.secrets().map(|secret| IndexKey::Secret(secret.name.clone())).collect()
    }
}

impl Cached for LibvirtCluster {
    fn index_keys(&self) -> Vec<IndexKey> {
        self.capi_owner("Cluster").map(IndexKey::Owner).into_iter().collect()
    }
}

impl Cached for LibvirtMachine {
    fn index_keys(&self) -> Vec<IndexKey> {
        let mut keys = Vec::new();
        if let Some(binding) = &self.spec.binding {
            keys.push(IndexKey::Host(binding.host.clone()));
            keys.push(IndexKey::Domain(binding.uuid));
        }
        if let Some(cluster) = self.label(capi::CLUSTER_NAME_LABEL) {
            keys.push(IndexKey::Cluster(self.key().sibling(cluster)));
        }
        if let Some(owner) = self.capi_owner("Machine") {
            keys.push(IndexKey::Owner(owner));
        }
        if self.migrated() == Some(Migrated::Away) {
            keys.push(IndexKey::Away);
        }
        keys
    }
}

impl Cached for LibvirtTombstone {
    fn index_keys(&self) -> Vec<IndexKey> {
        vec![IndexKey::Domain(self.spec.uuid), IndexKey::Host(self.spec.host.clone())]
    }
}

impl Cached for LibvirtMigration {
    fn index_keys(&self) -> Vec<IndexKey> {
        let record = self.record();
        let mut keys = vec![IndexKey::Machine(self.spec.machine())];
        if !record.stage.is_finished() {
            keys.push(IndexKey::Unfinished(self.spec.machine()));
        }
        if record.stage == MigrationStage::Pending {
            keys.push(IndexKey::Pending);
        }
        if let Some(route) = record.open_route() {
            keys.extend([&route.from, &route.to].map(|binding| IndexKey::Host(binding.host.clone())));
        }
        keys
    }
}

impl Cached for LibvirtVolume {
    fn index_keys(&self) -> Vec<IndexKey> {
        let mut keys = vec![IndexKey::Cluster(self.cluster())];
        let machines = self.spec.machine.iter().chain(self.attachment().map(|attachment| &attachment.machine));
        keys.extend(machines.map(|name| IndexKey::Machine(self.key().sibling(name))));
        if let Some(binding) = &self.spec.binding {
            keys.extend(binding.hosts().cloned().map(IndexKey::Host));
            keys.extend(binding.attachment.iter().chain(&binding.abandoned).map(|each| IndexKey::Domain(each.uuid)));
        }
        if !self.ready().is_some_and(|ready| ready.is_true() && ready.message.is_empty()) {
            keys.push(IndexKey::Pending);
        }
        keys
    }
}

impl Cached for Cluster {
    fn trim(&mut self) {
        // Volumes name it as their owner.
        let uid = self.metadata.uid.take();
        trim_read_only(&mut self.metadata, |label| label == capi::WATCH_FILTER_LABEL);
        self.metadata.uid = uid;
    }
}

impl Cached for OwnerMachine {
    fn trim(&mut self) {
        let skip = self
            .skips_remediation()
            .map(|value| [(capi::SKIP_REMEDIATION_ANNOTATION.to_owned(), value.to_owned())].into());
        let controller =
            self.has_controller().then(|| vec![OwnerReference { controller: Some(true), ..OwnerReference::default() }]);
        let uid = self.metadata.uid.take();
        trim_read_only(&mut self.metadata, |label| {
            [capi::CONTROL_PLANE_LABEL, capi::DEPLOYMENT_NAME_LABEL, capi::SET_NAME_LABEL].contains(&label)
        });
        self.metadata.uid = uid;
        self.metadata.annotations = skip;
        self.metadata.owner_references = controller;
        self.drop_other_conditions();
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        vec![IndexKey::Cluster(self.cluster())]
    }
}

impl Cached for IpAddressClaim {
    fn index_keys(&self) -> Vec<IndexKey> {
        self.label(CLAIMED_FOR_LABEL).map(|value| IndexKey::ClaimedFor(self.key().sibling(value))).into_iter().collect()
    }
}

impl Cached for IpAddress {
    fn trim(&mut self) {
        trim_read_only(&mut self.metadata, |_| false);
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        self.spec.address.parse().map(IndexKey::Address).into_iter().collect()
    }
}

impl Cached for Namespace {
    fn trim(&mut self) {
        trim_read_only(&mut self.metadata, |_| true);
        self.spec = None;
        self.status = None;
    }
}

impl Cached for Secret {
    fn trim(&mut self) {
        trim_common(&mut self.metadata);
        let read_keys = [
            "ssh-privatekey",
            "known_hosts",
            "tls.crt",
            "tls.key",
            "ca.crt",
            "username",
            "password",
            ".dockerconfigjson",
        ];
        if let Some(data) = &mut self.data {
            data.retain(|key, _| read_keys.contains(&key.as_str()));
        }
    }
}
