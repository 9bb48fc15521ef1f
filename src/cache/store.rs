//! One kind's objects, with indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;
use parking_lot::RwLock;

use super::delta::Delta;
use super::kinds::{Cached, IndexKey};
use crate::api::Object;
use crate::model::Key;

struct Slot<K> {
    object: Arc<K>,
    /// It came from our own write, and the watch has not caught up.
    is_ahead: bool,
}

struct Contents<K> {
    slots: BTreeMap<Arc<Key>, Slot<K>>,
    /// This is one set, since most index keys find one object and a set for each would be nearly empty.
    index: BTreeSet<(IndexKey, Arc<Key>)>,
}

/// The objects of one kind. It takes both the watch's events and the answers to our own writes.
pub struct Store<K> {
    contents: RwLock<Contents<K>>,
    on_change: Box<dyn Fn(Delta<K>) + Send + Sync>,
}

fn version(object: &impl Resource) -> Option<u128> {
    object.meta().resource_version.as_deref()?.parse().ok()
}

impl<K: Cached> Store<K> {
    pub fn new(on_change: impl Fn(Delta<K>) + Send + Sync + 'static) -> Self {
        Self {
            contents: RwLock::new(Contents { slots: BTreeMap::new(), index: BTreeSet::new() }),
            on_change: Box::new(on_change),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.contents.read().slots.get(key).map(|slot| slot.object.clone())
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.contents.read().slots.values().map(|slot| slot.object.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.contents.read().slots.len()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.contents.read().slots.keys().map(|key| Key::clone(key)).collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let contents = self.contents.read();
        let slots = contents.slots.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        slots.map(|(_, slot)| slot.object.clone()).collect()
    }

    pub fn find(&self, index_key: &IndexKey) -> Vec<Arc<K>> {
        let contents = self.contents.read();
        let found =
            contents.index.range((index_key.clone(), Arc::default())..).take_while(|(each, _)| each == index_key);
        found.filter_map(|(_, key)| Some(contents.slots.get(key)?.object.clone())).collect()
    }

    pub fn find_keys(&self, index_key: &IndexKey) -> Vec<Key> {
        self.find(index_key).iter().map(|object| object.key()).collect()
    }

    /// Takes the answer to our own patch, so that the next pass neither waits for the watch nor repeats the write.
    pub fn patched(&self, object: K) {
        // An object that the watch has seen deleted must not come back.
        self.put(object, true, |known, new| {
            known.is_some_and(|known| {
                known.object.meta().uid == new.meta().uid && version(&*known.object) < version(new)
            })
        });
    }

    pub fn created(&self, object: K) {
        self.put(object, true, |known, _| known.is_none());
    }

    /// Takes an object from the watch.
    pub fn watched(&self, object: K) {
        self.put(object, false, |known, new| {
            known.is_none_or(|known| !known.is_ahead || version(&*known.object) <= version(new))
        });
    }

    /// A list that begins now is newer than every write so far, even if etcd was restored and its versions went back.
    pub(super) fn relisting(&self) {
        self.contents.write().slots.values_mut().for_each(|slot| slot.is_ahead = false);
    }

    pub(super) fn relisted(&self, listed: &BTreeSet<Key>) {
        let gone: Vec<_> = self
            .contents
            .read()
            .slots
            .iter()
            .filter(|(key, slot)| !listed.contains(&***key) && !slot.is_ahead)
            .map(|(key, _)| key.clone())
            .collect();
        for key in gone {
            self.remove(&key);
        }
    }

    pub fn remove(&self, key: &Key) {
        let old = self.contents.write().replace(key, None);
        if old.is_some() {
            (self.on_change)(Delta { old, new: None });
        }
    }

    fn put(&self, mut object: K, is_ahead: bool, accept: impl FnOnce(Option<&Slot<K>>, &K) -> bool) {
        object.trim();
        let key = object.key();
        let mut contents = self.contents.write();
        if !accept(contents.slots.get(&key), &object) {
            return;
        }
        let object = Arc::new(object);
        let old = contents.replace(&key, Some(Slot { object: object.clone(), is_ahead }));
        drop(contents);
        if old.as_ref() != Some(&object) {
            (self.on_change)(Delta { old, new: Some(object) });
        }
    }
}

impl<K: Cached> Contents<K> {
    fn replace(&mut self, key: &Key, slot: Option<Slot<K>>) -> Option<Arc<K>> {
        let (key, old) = match self.slots.remove_entry(key) {
            Some((key, old)) => (key, Some(old.object)),
            None => (Arc::new(key.clone()), None),
        };
        let old_index_keys = old.as_ref().map(|old| old.index_keys()).unwrap_or_default();
        let new_index_keys = slot.as_ref().map(|slot| slot.object.index_keys()).unwrap_or_default();
        if old_index_keys != new_index_keys {
            for index_key in old_index_keys {
                self.index.remove(&(index_key, key.clone()));
            }
            for index_key in new_index_keys {
                self.index.insert((index_key, key.clone()));
            }
        }
        if let Some(slot) = slot {
            self.slots.insert(key, slot);
        }
        old
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::latest::LibvirtMachine;

    fn machine(version: u32, host: &str) -> LibvirtMachine {
        let binding = json!({"host": host, "uuid": uuid::Uuid::nil(), "instanceType": "t"});
        let metadata = json!({"name": "m", "uid": "u", "resourceVersion": version.to_string(), "managedFields": [{"manager": "x"}]});
        from_value(json!({"metadata": metadata, "spec": {"instanceType": "t", "image": "i", "binding": binding}}))
            .unwrap()
    }

    fn count_on(store: &Store<LibvirtMachine>, host: &str) -> usize {
        store.find(&IndexKey::Host(host.into())).len()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let store = Store::new(|_| ());
        store.watched(machine(8, "a"));
        store.patched(machine(10, "b"));
        store.watched(machine(9, "a"));
        assert_eq!((count_on(&store, "a"), count_on(&store, "b")), (0, 1));
        assert_eq!(store.all()[0].metadata.managed_fields, None);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let store = Store::new(|_| ());
        store.watched(machine(1, "a"));
        store.remove(&Key::global("m"));
        store.patched(machine(2, "a"));
        assert_eq!(count_on(&store, "a"), 0);
    }

    #[test]
    fn a_new_list_is_believed_even_if_versions_went_back() {
        let store = Store::new(|_| ());
        store.watched(machine(8, "a"));
        store.patched(machine(10, "b"));
        store.relisting();
        store.watched(machine(3, "a"));
        assert_eq!(count_on(&store, "a"), 1);
        store.relisted(&BTreeSet::new());
        assert!(store.all().is_empty());
    }
}
