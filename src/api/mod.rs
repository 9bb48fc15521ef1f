//! Our kinds, and thin views of Cluster API's.
//!
//! Doc comments on these types become the descriptions that `kubectl explain` prints. Defaults are
//! applied by accessors and never by the schema, so that a GitOps tool sees no drift.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod binding;
pub mod capi;
mod cluster;
mod condition;
pub mod crd;
mod host;
mod host_status;
mod image;
mod instance_type;
mod machine;
mod network;
mod quota;
mod remark;
pub mod request;
mod schema;
mod selector;
mod template;
mod tombstone;

pub use binding::*;
pub use cluster::*;
pub use condition::*;
pub use host::*;
pub use host_status::*;
pub use image::*;
pub use instance_type::*;
pub use machine::*;
pub use network::*;
pub use quota::*;
pub use remark::Remark;
pub use selector::*;
pub use template::*;
pub use tombstone::*;

use kube::{Resource, ResourceExt};

use crate::model::Key;

pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";
pub const FINALIZER: &str = "libvirt.infrastructure.cluster.x-k8s.io/finalizer";
pub const LEASE_NAME: &str = "capi-libvirt-manager";
pub const PROVIDER_NAMESPACE: &str = "capi-libvirt-system";
/// The name that zones, pools and networks have unless they are given one.
pub const DEFAULT: &str = "default";

/// Metadata questions that every controller asks.
pub trait Object: Resource + Sized {
    fn key(&self) -> Key {
        Key::new(self.namespace().unwrap_or_default(), self.name_any())
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.labels().get(name).map(String::as_str)
    }

    fn is_annotated(&self, name: &str) -> bool {
        self.annotations().contains_key(name)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// The owner of that Cluster API kind, whether or not it is marked as the controller.
    fn capi_owner(&self, kind: &str) -> Option<Key> {
        let is_core = |api_version: &str| api_version.split('/').next() == Some(capi::GROUP);
        let owner = self.owner_references().iter().find(|owner| owner.kind == kind && is_core(&owner.api_version))?;
        Some(self.key().sibling(&owner.name))
    }
}

impl<K: Resource> Object for K {}

/// A kind whose status has conditions.
pub trait Conditioned {
    fn conditions(&self) -> &[Condition];

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == type_)
    }

    fn ready(&self) -> Option<&Condition> {
        self.condition(READY)
    }
}

macro_rules! conditioned {
    ($($kind:ty),*) => {$(
        impl Conditioned for $kind {
            fn conditions(&self) -> &[Condition] {
                self.status.as_ref().map_or(&[], |status| &status.conditions)
            }
        }
    )*};
}
conditioned!(
    LibvirtCluster,
    LibvirtHost,
    LibvirtImage,
    LibvirtInstanceType,
    LibvirtMachine,
    LibvirtQuota,
    LibvirtTombstone
);
