//! One cluster's LibvirtVolumes. Every request comes from that cluster's administrator, and reaches no others.

use std::time::Duration;

use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::api::capi::CLUSTER_NAME_LABEL;
use crate::api::latest::LibvirtMachine;
use crate::api::request::{FIELD_MANAGER, with_deadline};
use crate::api::{Condition, ConditionExt, Conditioned, LibvirtVolume};
use crate::csi::server::required;
use crate::csi::volume_id::VolumeId;
use crate::model::Key;

/// The sidecars wait for a minute. An answer before that can say what is awaited.
const LONGEST_WAIT: Duration = Duration::from_secs(45);
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(25);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Volumes {
    pub api: Api<LibvirtVolume>,
    pub machines: Api<LibvirtMachine>,
    pub cluster: Key,
}

/// Makes a request of the management cluster. It gives `None` if the object has changed or gone, or exists already.
pub(super) async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>, Status> {
    match with_deadline(request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(error) => match error.downcast_ref() {
            Some(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(None),
            Some(kube::Error::Api(status)) if status.code == 422 => Err(Status::invalid_argument(&status.message)),
            // The cause would tell the workload cluster of the management cluster's addresses and accounts.
            _ => {
                tracing::warn!("{error:#}");
                Err(Status::unavailable(
                    "the management cluster did not take the request; the driver's log there says why",
                ))
            }
        },
    }
}

/// Gives `Ready`, if it is about the spec as it is now and is not True.
pub(super) fn obstacle(volume: &LibvirtVolume) -> Option<&Condition> {
    volume.ready().filter(|ready| ready.observed_generation == volume.metadata.generation && !ready.is_true())
}

impl Volumes {
    pub(super) fn new(client: Client, cluster: Key) -> Self {
        let namespace = &cluster.namespace;
        Self { api: Api::namespaced(client.clone(), namespace), machines: Api::namespaced(client, namespace), cluster }
    }

    pub(super) fn of_cluster(&self) -> ListParams {
        ListParams::default().labels(&format!("{CLUSTER_NAME_LABEL}={}", self.cluster.name))
    }

    /// Another cluster's volume is as good as none.
    pub(super) async fn named(&self, name: &str) -> Result<Option<LibvirtVolume>, Status> {
        Ok(ask(self.api.get(name)).await?.filter(|volume| volume.cluster() == self.cluster))
    }

    pub(super) async fn find(&self, volume_id: &str) -> Result<Option<LibvirtVolume>, Status> {
        let Some(id) = VolumeId::parse(required("volume_id", volume_id)?) else { return Ok(None) };
        Ok(self.named(&id.name).await?.filter(|volume| volume.serial() == Some(id.serial)))
    }

    pub(super) async fn get(&self, volume_id: &str) -> Result<LibvirtVolume, Status> {
        self.find(volume_id)
            .await?
            .ok_or_else(|| Status::not_found(format!("this cluster has no volume {volume_id:?}")))
    }

    pub(super) async fn list(&self) -> Result<Vec<LibvirtVolume>, Status> {
        let list = ask(self.api.list(&self.of_cluster())).await?;
        let list = list.ok_or_else(|| Status::unavailable("the management cluster has no LibvirtVolumes"))?;
        Ok(list.items.into_iter().filter(|volume| volume.cluster() == self.cluster).collect())
    }

    /// Patches the very version that was read, and returns whether that was still current.
    pub(super) async fn patch(&self, volume: &LibvirtVolume, mut patch: Value) -> Result<bool, Status> {
        patch["metadata"]["resourceVersion"] = json!(volume.resource_version());
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        Ok(ask(self.api.patch(&volume.name_any(), &params, &Patch::Merge(patch))).await?.is_some())
    }
}

/// Paces the looks at a volume, and ends them in time.
pub(super) struct Wait {
    began: Instant,
}

impl Wait {
    pub(super) fn begin() -> Self {
        Self { began: Instant::now() }
    }

    /// Returns when it is time for the next look, or fails with what `volume` waits for.
    pub(super) async fn for_change_of(&self, volume: &LibvirtVolume) -> Result<(), Status> {
        let waited = self.began.elapsed();
        if waited >= LONGEST_WAIT {
            let cause = obstacle(volume)
                .map_or("the manager has not answered, or the cluster is paused", |ready| &ready.message);
            return Err(Status::deadline_exceeded(format!("LibvirtVolume {}: {cause}", volume.name_any())));
        }
        sleep((waited / 4).clamp(FIRST_LOOK_AFTER, LOOK_AT_LEAST_EVERY)).await;
        Ok(())
    }
}
