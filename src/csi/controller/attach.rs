//! Attaching volumes to nodes, and detaching them. A node's ID is the UUID of its VM.

use kube::ResourceExt;
use serde_json::json;
use tonic::Status;

use super::volumes::{Volumes, Wait, ask, obstacle};
use crate::api::volume_reason::FAULTS;
use crate::api::{LibvirtVolume, Object, Reason};

/// This annotation has the ID of the node that `spec.machine` was set for, since that machine may be gone at the detach.
const NODE_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/csi-node";

pub(super) fn published_node(volume: &LibvirtVolume) -> Option<&String> {
    volume.annotations().get(NODE_ANNOTATION).filter(|_| volume.spec.machine.is_some())
}

fn is_held_by(volume: &LibvirtVolume, node_id: &str) -> bool {
    volume.attachment().is_some_and(|attached| node_id.is_empty() || attached.uuid.to_string() == node_id)
}

impl Volumes {
    /// Returns the volume once the node's VM has it.
    pub(super) async fn publish(&self, volume_id: &str, node_id: &str) -> Result<LibvirtVolume, Status> {
        let mut volume = self.get(volume_id).await?;
        let machine = self.machine_of(node_id).await?;
        let wait = Wait::begin();
        loop {
            let status = volume.status.clone().unwrap_or_default();
            let is_current = status.observed_generation == volume.metadata.generation;
            match &volume.spec.machine {
                _ if volume.is_deleting() => return Err(Status::not_found("the volume is being deleted")),
                Some(other) if *other != machine => {
                    return Err(Status::failed_precondition(format!("the volume is attached to {other}")));
                }
                _ if published_node(&volume).is_none_or(|published| published != node_id) => {
                    let metadata = json!({"annotations": {NODE_ANNOTATION: node_id}});
                    self.patch(&volume, json!({"metadata": metadata, "spec": {"machine": machine}})).await?;
                }
                _ if is_current && status.attached_to.is_some() && is_held_by(&volume, node_id) => return Ok(volume),
                _ => fail_on_fault(&volume)?,
            }
            wait.for_change_of(&volume).await?;
            volume = self.get(volume_id).await?;
        }
    }

    /// An empty `node_id` stands for every node. A volume or a node that is gone has nothing to detach.
    pub(super) async fn unpublish(&self, volume_id: &str, node_id: &str) -> Result<(), Status> {
        let wait = Wait::begin();
        while let Some(volume) = self.find(volume_id).await? {
            let is_published =
                published_node(&volume).is_some_and(|published| node_id.is_empty() || published == node_id);
            let is_held = is_held_by(&volume, node_id);
            if !is_published && !is_held {
                break;
            }
            if is_published || volume.spec.machine.as_ref() == volume.attachment().map(|attached| &attached.machine) {
                let metadata = json!({"annotations": {NODE_ANNOTATION: null}});
                self.patch(&volume, json!({"metadata": metadata, "spec": {"machine": null}})).await?;
            }
            wait.for_change_of(&volume).await?;
        }
        Ok(())
    }

    async fn machine_of(&self, node_id: &str) -> Result<String, Status> {
        let machines = ask(self.machines.list(&self.of_cluster())).await?;
        let mut machines = machines.into_iter().flat_map(|list| list.items);
        let machine = machines.find(|machine| machine.vm().is_some_and(|vm| vm.uuid.to_string() == node_id));
        machine
            .map(|machine| machine.name_any())
            .ok_or_else(|| Status::not_found(format!("this cluster has no node {node_id:?}")))
    }
}

/// The attacher shows an error in the Pod's events, and then asks again.
fn fail_on_fault(volume: &LibvirtVolume) -> Result<(), Status> {
    match obstacle(volume) {
        Some(ready)
            if FAULTS.contains(&ready.reason.as_str())
                || Reason::named(&ready.reason).is_some_and(Reason::is_fault) =>
        {
            Err(Status::unavailable(format!("LibvirtVolume {}: {}", volume.name_any(), ready.message)))
        }
        _ => Ok(()),
    }
}
