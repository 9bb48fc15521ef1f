//! A change to one object.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{Conditioned, Object};
use crate::model::Key;

/// An object before and after a change. A creation has no `old`, and a deletion no `new`.
pub struct Delta<K> {
    pub old: Option<Arc<K>>,
    pub new: Option<Arc<K>>,
}

impl<K: Object> Delta<K> {
    /// Gives whichever of the two exist.
    pub fn versions(&self) -> impl Iterator<Item = &K> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }

    pub fn key(&self) -> Key {
        self.versions().next().map(Object::key).unwrap_or_default()
    }

    /// Says whether `part` has changed. Every part does in a creation and in a deletion.
    pub fn differs<'a, T: PartialEq>(&'a self, part: impl Fn(&'a K) -> T) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

impl<K: Object + Conditioned> Delta<K> {
    /// Two managers may share the fleet's objects, and must not answer each other's status writes.
    pub fn differs_beyond_status(&self) -> bool {
        self.differs(|object| (object.meta().generation, object.uid()))
            || self.differs(|object| (object.labels(), object.annotations(), object.finalizers()))
            || self.differs(|object| object.ready().is_some())
    }
}
