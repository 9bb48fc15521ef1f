//! What can be asked of any Kubernetes object's metadata.

use kube::{Resource, ResourceExt};

use super::names::{CAPI_GROUP, FINALIZER};
use crate::model::Key;

/// The questions about metadata that every controller asks.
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

    /// Returns whether the object has our own finalizer.
    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Returns the owner of that Cluster API kind, whether or not it is marked as the controller.
    fn capi_owner(&self, kind: &str) -> Option<Key> {
        let is_core = |api_version: &str| api_version.split('/').next() == Some(CAPI_GROUP);
        let owner = self.owner_references().iter().find(|owner| owner.kind == kind && is_core(&owner.api_version))?;
        Some(self.key().sibling(&owner.name))
    }
}

impl<K: Resource> Object for K {}
