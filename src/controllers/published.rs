//! What one controller has found out, for others to read.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::Key;

/// The owner's end, which alone can write.
pub(super) struct Publisher<V>(Published<V>);

/// A reader's end. The owner sends a trigger when there is news.
pub(super) struct Published<V>(Arc<Mutex<HashMap<Key, V>>>);

impl<V: Clone> Published<V> {
    pub(super) fn get(&self, key: &Key) -> Option<V> {
        self.read(key, V::clone)
    }

    /// Reads a part of a value without copying the whole.
    pub(super) fn read<T>(&self, key: &Key, part: impl FnOnce(&V) -> T) -> Option<T> {
        self.0.lock().get(key).map(part)
    }
}

impl<V: Clone> Publisher<V> {
    pub(super) fn new() -> Self {
        Self(Published(Arc::default()))
    }

    pub(super) fn reader(&self) -> Published<V> {
        Published(self.0.0.clone())
    }

    pub(super) fn get(&self, key: &Key) -> Option<V> {
        self.0.get(key)
    }

    pub(super) fn set(&self, key: Key, value: V) {
        self.0.0.lock().insert(key, value);
    }

    pub(super) fn remove(&self, key: &Key) {
        self.0.0.lock().remove(key);
    }
}
