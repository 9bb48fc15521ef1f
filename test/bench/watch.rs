//! When each change to an object reaches a watcher, as it would reach Cluster API.

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use capi_libvirt::api::LibvirtMachine;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use crate::harness::Lab;

pub struct Watch<K = LibvirtMachine> {
    _runtime: Runtime,
    changes: Receiver<(Instant, Event<K>)>,
}

impl<K> Watch<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn start(lab: &Lab) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (namespace, (sender, changes)) = (lab.namespace.clone(), channel());
        runtime.spawn(async move {
            let mut events =
                watcher(Api::namespaced(Client::try_default().await.unwrap(), &namespace), Config::default()).boxed();
            while events.next().await.is_some_and(|event| sender.send((Instant::now(), event.unwrap())).is_ok()) {}
        });
        let watch = Self { _runtime: runtime, changes };
        watch.until(|event| matches!(event, Event::InitDone));
        watch
    }

    pub fn until(&self, mut is_it: impl FnMut(&Event<K>) -> bool) -> Instant {
        loop {
            let (at, event) = self.changes.recv_timeout(Duration::from_secs(120)).unwrap();
            if is_it(&event) {
                return at;
            }
        }
    }

    pub fn until_it(&self, name: &str, holds: impl Fn(&K) -> bool) -> Instant {
        self.until(|event| matches!(event, Event::Apply(object) if object.name_any() == name && holds(object)))
    }

    pub fn until_gone(&self, name: &str) -> Instant {
        self.until(|event| matches!(event, Event::Delete(object) if object.name_any() == name))
    }
}
