//! What is kept of each kind, and what it can be found by.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::api::capi::{self, Cluster, IpAddress, IpAddressClaim, OwnerMachine};
use crate::api::*;
use crate::model::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexKey {
    Host(String),
    Domain(Uuid),
    Cluster(Key),
    Owner(Key),
    /// A namespace, and the value of [`CLAIMED_FOR_LABEL`].
    ClaimedFor(Key),
}

pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static
{
    fn trim(&mut self) {
        trim_common(self.meta_mut());
    }

    fn terms(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}

fn trim_common(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

/// For kinds that we write seldom or never. Without a version, an update to a field that we do not read is no change.
fn trim_read_only(metadata: &mut ObjectMeta, keep_label: fn(&str) -> bool) {
    let ObjectMeta { name, namespace, mut labels, deletion_timestamp, .. } = std::mem::take(metadata);
    labels.iter_mut().for_each(|labels| labels.retain(|label, _| keep_label(label)));
    // An emptied map keeps its node.
    labels.take_if(|labels| labels.is_empty());
    *metadata = ObjectMeta { name, namespace, labels, deletion_timestamp, ..ObjectMeta::default() };
}

impl Cached for LibvirtHost {}
impl Cached for LibvirtImage {}
impl Cached for LibvirtInstanceType {}
impl Cached for LibvirtMachineTemplate {}
impl Cached for LibvirtQuota {}

impl Cached for LibvirtCluster {
    fn terms(&self) -> Vec<IndexKey> {
        self.capi_owner("Cluster").map(IndexKey::Owner).into_iter().collect()
    }
}

impl Cached for LibvirtMachine {
    fn terms(&self) -> Vec<IndexKey> {
        let cluster = self.label(capi::CLUSTER_NAME_LABEL).map(|name| IndexKey::Cluster(self.key().sibling(name)));
        let placed = self
            .spec
            .binding
            .iter()
            .flat_map(|binding| [IndexKey::Host(binding.host.clone()), IndexKey::Domain(binding.uuid)]);
        placed.chain(cluster).chain(self.capi_owner("Machine").map(IndexKey::Owner)).collect()
    }
}

impl Cached for LibvirtTombstone {
    fn terms(&self) -> Vec<IndexKey> {
        vec![IndexKey::Domain(self.spec.uuid), IndexKey::Host(self.spec.host.clone())]
    }
}

impl Cached for Cluster {
    fn trim(&mut self) {
        trim_read_only(&mut self.metadata, |label| label == capi::WATCH_FILTER_LABEL);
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
        (self.metadata.uid, self.metadata.annotations, self.metadata.owner_references) = (uid, skip, controller);
        self.status.conditions.retain(|each| {
            matches!((&*each.kind, &*each.status), ("UpToDate", "False") | (READY | "NodeReady", "True"))
        });
        self.status.conditions.shrink_to_fit();
    }

    fn terms(&self) -> Vec<IndexKey> {
        vec![IndexKey::Cluster(self.cluster())]
    }
}

impl Cached for IpAddressClaim {
    fn terms(&self) -> Vec<IndexKey> {
        self.label(CLAIMED_FOR_LABEL).map(|value| IndexKey::ClaimedFor(self.key().sibling(value))).into_iter().collect()
    }
}

impl Cached for IpAddress {
    fn trim(&mut self) {
        trim_read_only(&mut self.metadata, |_| false);
    }
}

impl Cached for Namespace {
    fn trim(&mut self) {
        trim_read_only(&mut self.metadata, |_| true);
        (self.spec, self.status) = (None, None);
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
        self.data.iter_mut().for_each(|data| data.retain(|key, _| read_keys.contains(&key.as_str())));
    }
}
