//! The calls of CSI's Node service.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use bpfman_csi::v1::node_server::Node;
use bpfman_csi::v1::node_service_capability::{self, Rpc, rpc};
use bpfman_csi::v1::*;
use parking_lot::Mutex;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use super::file_system::History;
use super::operations;
use crate::api::MOST_VOLUMES;
use crate::csi::capability::Capability;
use crate::csi::identity::topology;
use crate::csi::server::{Answer, required};
use crate::csi::volume_id::VolumeId;
use crate::model::Serial;

/// The controller half sets this to `true` in the context of a volume that no machine has had before.
pub(in crate::csi) const FIRST_ATTACHMENT: &str = "firstAttachment";

pub(super) struct NodeService {
    uuid: Uuid,
    zone: String,
    /// The IDs of the volumes that are being worked on.
    busy: Arc<Mutex<HashSet<String>>>,
}

impl NodeService {
    pub(super) fn new(uuid: Uuid, zone: String) -> Self {
        Self { uuid, zone, busy: Arc::default() }
    }

    /// Runs one change of a volume at a time. It goes on if its caller gives up, as during a long `mkfs`.
    async fn change<T: Send + 'static>(
        &self,
        volume_id: &str,
        work: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let id = required("volume_id", volume_id)?.to_owned();
        if !self.busy.lock().insert(id.clone()) {
            return Err(Status::aborted("an earlier call for this volume has not ended"));
        }
        let busy = self.busy.clone();
        blocking(move || {
            let result = work().inspect_err(|status| tracing::warn!(volume = id, "{}", status.message()));
            busy.lock().remove(&id);
            result
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Status> + Send + 'static) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))?
}

fn path(field: &str, value: &str) -> Result<PathBuf, Status> {
    required(field, value).map(PathBuf::from)
}

fn serial_of(volume_id: &str) -> Result<Serial, Status> {
    let id = VolumeId::parse(required("volume_id", volume_id)?);
    id.map(|id| id.serial).ok_or_else(|| Status::not_found(format!("{volume_id:?} is no volume of this driver")))
}

#[tonic::async_trait]
impl Node for NodeService {
    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        Ok(Response::new(NodeGetInfoResponse {
            node_id: self.uuid.to_string(),
            max_volumes_per_node: MOST_VOLUMES as i64,
            accessible_topology: Some(topology(&self.zone)),
        }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        use rpc::Type::*;
        let capability = |kind: rpc::Type| NodeServiceCapability {
            r#type: Some(node_service_capability::Type::Rpc(Rpc { r#type: kind.into() })),
        };
        let kinds = [StageUnstageVolume, GetVolumeStats, ExpandVolume, SingleNodeMultiWriter];
        Ok(Response::new(NodeGetCapabilitiesResponse { capabilities: kinds.map(capability).into() }))
    }

    async fn node_stage_volume(&self, request: Request<NodeStageVolumeRequest>) -> Answer<NodeStageVolumeResponse> {
        let request = request.into_inner();
        let staged = path("staging_target_path", &request.staging_target_path)?;
        let capability = Capability::parse(request.volume_capability.as_ref())?;
        let serial = serial_of(&request.volume_id)?;
        let is_new = request.publish_context.get(FIRST_ATTACHMENT).is_some_and(|value| value == "true");
        let history = if is_new { History::New } else { History::Unknown };
        self.change(&request.volume_id, move || operations::stage(&serial, &staged, &capability, history)).await?;
        Ok(Response::new(NodeStageVolumeResponse {}))
    }

    async fn node_unstage_volume(
        &self,
        request: Request<NodeUnstageVolumeRequest>,
    ) -> Answer<NodeUnstageVolumeResponse> {
        let request = request.into_inner();
        let staged = path("staging_target_path", &request.staging_target_path)?;
        self.change(&request.volume_id, move || operations::unstage(&staged)).await?;
        Ok(Response::new(NodeUnstageVolumeResponse {}))
    }

    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let request = request.into_inner();
        let target = path("target_path", &request.target_path)?;
        let mut capability = Capability::parse(request.volume_capability.as_ref())?;
        capability.is_read_only |= request.readonly;
        let serial = serial_of(&request.volume_id)?;
        let staged = path("staging_target_path", &request.staging_target_path)?;
        self.change(&request.volume_id, move || operations::publish(&serial, &staged, &target, &capability)).await?;
        Ok(Response::new(NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let request = request.into_inner();
        let target = path("target_path", &request.target_path)?;
        self.change(&request.volume_id, move || operations::unpublish(&target)).await?;
        Ok(Response::new(NodeUnpublishVolumeResponse {}))
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let request = request.into_inner();
        let path = path("volume_path", &request.volume_path)?;
        let serial = serial_of(&request.volume_id)?;
        let usage = blocking(move || operations::usage(&serial, &path)).await?;
        Ok(Response::new(NodeGetVolumeStatsResponse { usage, volume_condition: None }))
    }

    async fn node_expand_volume(&self, request: Request<NodeExpandVolumeRequest>) -> Answer<NodeExpandVolumeResponse> {
        let request = request.into_inner();
        let path = path("volume_path", &request.volume_path)?;
        let serial = serial_of(&request.volume_id)?;
        let required = request.capacity_range.map_or(0, |range| range.required_bytes.unsigned_abs());
        let size = self.change(&request.volume_id, move || operations::expand(&serial, &path, required)).await?;
        Ok(Response::new(NodeExpandVolumeResponse { capacity_bytes: size.cast_signed() }))
    }
}
