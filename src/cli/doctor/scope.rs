//! The objects that `doctor` was asked about.

use std::sync::Arc;

use uuid::Uuid;

use crate::api::latest::{LibvirtCluster, LibvirtHost, LibvirtMachine};
use crate::api::{ImageState, Object};
use crate::cli::management::Management;
use crate::cli::snapshot::Snapshot;
use crate::model::Key;
use crate::placement::zones::may_use;

/// The part of a [`Snapshot`] that was asked about: one Cluster, one namespace or everything.
pub(super) struct Scope<'a> {
    pub snapshot: &'a Snapshot,
    pub cluster: Option<Key>,
    pub management: &'a Management,
}

impl Scope<'_> {
    /// Returns whether an object in `namespace` that belongs to `cluster` was asked about.
    fn covers(&self, namespace: &str, cluster: Option<Key>) -> bool {
        match &self.cluster {
            Some(_) => cluster == self.cluster,
            None => self.management.is_asked_about(namespace),
        }
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &LibvirtCluster> {
        let all = self.snapshot.clusters.values().map(Arc::as_ref);
        all.filter(|cluster| self.covers(&cluster.key().namespace, cluster.capi_owner("Cluster")))
    }

    pub(super) fn machines(&self) -> impl Iterator<Item = &LibvirtMachine> {
        let all = self.snapshot.machines.values().map(Arc::as_ref);
        all.filter(|machine| self.covers(&machine.key().namespace, self.snapshot.cluster_of(machine)))
    }

    /// Returns whether the Cluster that was asked about may use the host, or has a machine on it.
    pub(super) fn covers_host(&self, host: &LibvirtHost) -> bool {
        let Some(cluster) = &self.cluster else { return true };
        let settings = self.snapshot.infrastructure(cluster).map(|object| object.spec.clone()).unwrap_or_default();
        may_use(&settings, &self.snapshot.tenant(&cluster.namespace), host)
            || self.machines().any(|machine| machine.host() == Some(&host.key().name))
    }

    /// Returns the command that removes a VM which no machine claims.
    pub(super) fn command_to_remove(&self, uuid: Uuid) -> String {
        let mut foreign =
            self.snapshot.hosts.values().flat_map(|host| &host.status).flat_map(|status| &status.foreign_vms);
        match foreign.find(|vm| vm.uuid == uuid) {
            Some(vm) => format!("capi-libvirt orphans --delete {uuid} --from {}", vm.management_cluster),
            None => format!("capi-libvirt orphans --delete {uuid}"),
        }
    }

    /// Returns what the machine's LibvirtImage reports of the machine's host.
    pub(super) fn image_state_for(&self, machine: &LibvirtMachine) -> Option<ImageState> {
        let host = machine.host()?;
        let image = self.snapshot.images.get(&Key::global(&machine.spec.image))?;
        let on_host = image.status.as_ref()?.hosts.iter().find(|each| each.name == host)?;
        Some(on_host.state)
    }
}
