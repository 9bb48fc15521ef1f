//! The calls of CSI's Controller service.

use bpfman_csi::v1::controller_server::Controller;
use bpfman_csi::v1::controller_service_capability::{self, Rpc, rpc};
use bpfman_csi::v1::*;
use tonic::{Request, Response, Status};

use super::attach::published_node;
use super::volumes::Volumes;
use crate::api::LibvirtVolume;
use crate::csi::capability::Capability;
use crate::csi::identity::topology;
use crate::csi::node::FIRST_ATTACHMENT;
use crate::csi::server::{Answer, required};
use crate::csi::volume_id::VolumeId;

/// Gives `None` for a volume whose disk has yet to be made.
fn describe(volume: &LibvirtVolume) -> Option<Volume> {
    let status = volume.status.as_ref()?;
    let zone = volume.spec.zone.as_ref().or(status.zone.as_ref());
    Some(Volume {
        volume_id: VolumeId::of(volume)?.to_string(),
        capacity_bytes: status.size?.0.cast_signed(),
        accessible_topology: zone.map(|zone| topology(zone)).into_iter().collect(),
        ..Volume::default()
    })
}

fn check_all(capabilities: &[VolumeCapability]) -> Result<(), Status> {
    Capability::parse(capabilities.first())?;
    capabilities.iter().try_for_each(|capability| Capability::parse(Some(capability)).map(drop))
}

fn unimplemented<T>() -> Answer<T> {
    Err(Status::unimplemented("the driver does not have this capability"))
}

#[tonic::async_trait]
impl Controller for Volumes {
    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Answer<ControllerGetCapabilitiesResponse> {
        use rpc::Type::*;
        let kinds = [
            CreateDeleteVolume,
            PublishUnpublishVolume,
            ListVolumes,
            ListVolumesPublishedNodes,
            ExpandVolume,
            SingleNodeMultiWriter,
        ];
        let capability = |kind: rpc::Type| ControllerServiceCapability {
            r#type: Some(controller_service_capability::Type::Rpc(Rpc { r#type: kind.into() })),
        };
        Ok(Response::new(ControllerGetCapabilitiesResponse { capabilities: kinds.map(capability).into() }))
    }

    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Answer<CreateVolumeResponse> {
        let request = request.into_inner();
        check_all(&request.volume_capabilities)?;
        Ok(Response::new(CreateVolumeResponse { volume: describe(&self.create(&request).await?) }))
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Answer<DeleteVolumeResponse> {
        self.delete(&request.get_ref().volume_id).await?;
        Ok(Response::new(DeleteVolumeResponse {}))
    }

    async fn controller_publish_volume(
        &self,
        request: Request<ControllerPublishVolumeRequest>,
    ) -> Answer<ControllerPublishVolumeResponse> {
        let request = request.into_inner();
        Capability::parse(request.volume_capability.as_ref())?;
        let volume = self.publish(&request.volume_id, required("node_id", &request.node_id)?).await?;
        let is_first = volume.spec.binding.is_some_and(|binding| !binding.was_attached);
        let publish_context = [(FIRST_ATTACHMENT.to_owned(), is_first.to_string())].into();
        Ok(Response::new(ControllerPublishVolumeResponse { publish_context }))
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<ControllerUnpublishVolumeRequest>,
    ) -> Answer<ControllerUnpublishVolumeResponse> {
        let request = request.into_inner();
        self.unpublish(&request.volume_id, &request.node_id).await?;
        Ok(Response::new(ControllerUnpublishVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Answer<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities, .. } = request.into_inner();
        if volume_capabilities.is_empty() {
            return Err(Status::invalid_argument("volume_capabilities is missing"));
        }
        self.get(&volume_id).await?;
        let mut response = ValidateVolumeCapabilitiesResponse::default();
        match check_all(&volume_capabilities) {
            Ok(()) => {
                let confirmed =
                    validate_volume_capabilities_response::Confirmed { volume_capabilities, ..Default::default() };
                response.confirmed = Some(confirmed);
            }
            Err(refusal) => response.message = refusal.message().to_owned(),
        }
        Ok(Response::new(response))
    }

    /// A token is the ID of the last volume of the page before. So no volume is missed if others come or go meanwhile.
    async fn list_volumes(&self, request: Request<ListVolumesRequest>) -> Answer<ListVolumesResponse> {
        let ListVolumesRequest { max_entries, starting_token } = request.into_inner();
        let most = usize::try_from(max_entries).map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        if !starting_token.is_empty() && VolumeId::parse(&starting_token).is_none() {
            return Err(Status::aborted("starting_token was not given by this driver"));
        }
        let mut found = Vec::new();
        for volume in self.list().await? {
            let Some(described) = describe(&volume).filter(|described| described.volume_id > starting_token) else {
                continue;
            };
            let published_node_ids = published_node(&volume).cloned().into_iter().collect();
            found.push((described, list_volumes_response::VolumeStatus { published_node_ids, ..Default::default() }));
        }
        found.sort_by(|(one, _), (other, _)| one.volume_id.cmp(&other.volume_id));
        let mut next_token = String::new();
        if most > 0 && found.len() > most {
            found.truncate(most);
            next_token.clone_from(&found[most - 1].0.volume_id);
        }
        let entries = found
            .into_iter()
            .map(|(volume, status)| list_volumes_response::Entry { volume: Some(volume), status: Some(status) });
        Ok(Response::new(ListVolumesResponse { entries: entries.collect(), next_token }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Answer<ControllerExpandVolumeResponse> {
        let request = request.into_inner();
        let range = request.capacity_range.ok_or_else(|| Status::invalid_argument("capacity_range is missing"))?;
        let size = self.expand(&request.volume_id, &range).await?;
        // Even for a raw block volume, the guest has to be told to read the disk's size again.
        Ok(Response::new(ControllerExpandVolumeResponse {
            capacity_bytes: size.0.cast_signed(),
            node_expansion_required: true,
        }))
    }

    async fn get_capacity(&self, _: Request<GetCapacityRequest>) -> Answer<GetCapacityResponse> {
        unimplemented()
    }

    async fn create_snapshot(&self, _: Request<CreateSnapshotRequest>) -> Answer<CreateSnapshotResponse> {
        unimplemented()
    }

    async fn delete_snapshot(&self, _: Request<DeleteSnapshotRequest>) -> Answer<DeleteSnapshotResponse> {
        unimplemented()
    }

    async fn list_snapshots(&self, _: Request<ListSnapshotsRequest>) -> Answer<ListSnapshotsResponse> {
        unimplemented()
    }

    async fn controller_get_volume(
        &self,
        _: Request<ControllerGetVolumeRequest>,
    ) -> Answer<ControllerGetVolumeResponse> {
        unimplemented()
    }

    async fn controller_modify_volume(
        &self,
        _: Request<ControllerModifyVolumeRequest>,
    ) -> Answer<ControllerModifyVolumeResponse> {
        unimplemented()
    }
}
