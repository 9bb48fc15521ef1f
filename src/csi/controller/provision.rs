//! Making, growing and deleting volumes.

use std::collections::HashMap;

use bpfman_csi::v1::{CapacityRange, CreateVolumeRequest, TopologyRequirement};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use serde_json::json;
use tonic::Status;

use super::volumes::{Volumes, Wait, ask, obstacle};
use crate::api::capi::CLUSTER_NAME_LABEL;
use crate::api::request::FIELD_MANAGER;
use crate::api::volume_reason::STORAGE_UNAVAILABLE;
use crate::api::{DeletionPolicy, LibvirtVolume, LibvirtVolumeSpec, Object, Reason};
use crate::csi::identity::zone_of;
use crate::csi::server::required;
use crate::model::{Bytes, digest, shorten};

/// xfs needs a third of this. It also bounds how many objects a cluster can make within its quota.
const SMALLEST: Bytes = Bytes::gib(1);
const LARGEST: Bytes = Bytes::gib(1 << 20);
/// The provisioner adds parameters that begin like this.
const PROVISIONERS_PREFIX: &str = "csi.storage.k8s.io/";
/// This annotation tells people which PersistentVolumeClaim a volume was made for.
const CLAIM_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/claim";

impl Volumes {
    /// Returns the volume once its disk has been made.
    pub(super) async fn create(&self, request: &CreateVolumeRequest) -> Result<LibvirtVolume, Status> {
        let wanted = self.volume_for(request)?;
        let name = wanted.name_any();
        let wait = Wait::begin();
        loop {
            let Some(volume) = self.named(&name).await? else {
                let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
                ask(self.api.create(&params, &wanted)).await?;
                wait.for_change_of(&wanted).await?;
                continue;
            };
            if !volume.is_deleting() {
                ensure_compatible(&volume, &wanted, request)?;
                if volume.status.as_ref().is_some_and(|status| status.size.is_some()) {
                    return Ok(volume);
                }
                // No one would delete a volume whose creation was refused, and it would take room once there is some.
                if let Some(refusal) = lack_of_room(&volume).filter(|_| volume.spec.binding.is_none())
                    && self.delete_as_read(&volume).await?
                {
                    return Err(refusal);
                }
            }
            wait.for_change_of(&volume).await?;
        }
    }

    fn volume_for(&self, request: &CreateVolumeRequest) -> Result<LibvirtVolume, Status> {
        let cluster = &self.cluster.name;
        // A name cannot be chosen so as to meet another cluster's.
        let hash = digest(&format!("{cluster}/{}", required("name", &request.name)?), 20);
        if request.volume_content_source.is_some() {
            return Err(Status::invalid_argument("volume_content_source: there are no snapshots or clones"));
        }
        let mut spec = LibvirtVolumeSpec::new(cluster, size_for(request.capacity_range.as_ref())?);
        apply_parameters(&mut spec, &request.parameters)?;
        spec.zone = zones(request.accessibility_requirements.as_ref()).next().map(str::to_owned);

        let mut volume = LibvirtVolume::new(&format!("{}-{hash}", shorten(cluster, 40)), spec);
        volume.labels_mut().insert(CLUSTER_NAME_LABEL.to_owned(), cluster.clone());
        let of_claim = |part: &str| request.parameters.get(&format!("{PROVISIONERS_PREFIX}pvc/{part}"));
        if let (Some(namespace), Some(name)) = (of_claim("namespace"), of_claim("name")) {
            volume.annotations_mut().insert(CLAIM_ANNOTATION.to_owned(), format!("{namespace}/{name}"));
        }
        Ok(volume)
    }

    /// Returns the size that the disk has afterwards.
    pub(super) async fn expand(&self, volume_id: &str, range: &CapacityRange) -> Result<Bytes, Status> {
        let wanted = size_for(Some(range))?;
        let wait = Wait::begin();
        loop {
            let volume = self.get(volume_id).await?;
            let granted = volume.spec.binding.as_ref().map(|binding| binding.size).unwrap_or_default();
            if let Some(size) = volume.status.as_ref().and_then(|status| status.size).filter(|size| *size >= wanted) {
                return Ok(size);
            }
            if volume.spec.size != wanted && granted < wanted {
                self.patch(&volume, json!({"spec": {"size": wanted}})).await?;
            } else if let Some(refusal) = lack_of_room(&volume).filter(|_| granted < wanted)
                && self.patch(&volume, json!({"spec": {"size": granted}})).await?
            {
                return Err(refusal);
            }
            wait.for_change_of(&volume).await?;
        }
    }

    pub(super) async fn delete(&self, volume_id: &str) -> Result<(), Status> {
        let wait = Wait::begin();
        while let Some(volume) = self.find(volume_id).await? {
            if let Some(machine) =
                volume.spec.machine.as_ref().or(volume.attachment().map(|attached| &attached.machine))
            {
                return Err(Status::failed_precondition(format!("the volume is attached to {machine}")));
            }
            if !volume.is_deleting() {
                self.delete_as_read(&volume).await?;
            }
            wait.for_change_of(&volume).await?;
        }
        Ok(())
    }

    /// Deletes the very version that was read, and returns whether that was still current.
    async fn delete_as_read(&self, volume: &LibvirtVolume) -> Result<bool, Status> {
        let as_read = Preconditions { uid: volume.uid(), resource_version: volume.resource_version() };
        let params = DeleteParams::default().preconditions(as_read);
        Ok(ask(self.api.delete(&volume.name_any(), &params)).await?.is_some())
    }
}

fn size_for(range: Option<&CapacityRange>) -> Result<Bytes, Status> {
    let bytes = |number: i64| {
        u64::try_from(number).map(Bytes).map_err(|_| Status::invalid_argument("capacity_range is negative"))
    };
    let CapacityRange { required_bytes, limit_bytes } = range.cloned().unwrap_or_default();
    let size = bytes(required_bytes)?.max(SMALLEST).rounded_up_to_mib();
    if size > LARGEST || (limit_bytes != 0 && size > bytes(limit_bytes)?) {
        return Err(Status::out_of_range(format!(
            "capacity_range: a volume has whole MiB, from {SMALLEST} to {LARGEST}"
        )));
    }
    Ok(size)
}

fn apply_parameters(spec: &mut LibvirtVolumeSpec, parameters: &HashMap<String, String>) -> Result<(), Status> {
    for (name, value) in parameters {
        let invalid = |cause: &str| Err(Status::invalid_argument(format!("parameters.{name}: {cause}")));
        match (name.as_str(), value.as_str()) {
            ("storagePool", _) => spec.storage_pool = Some(value.clone()),
            ("deletionPolicy", "Delete") => spec.deletion_policy = Some(DeletionPolicy::Delete),
            ("deletionPolicy", "Retain") => spec.deletion_policy = Some(DeletionPolicy::Retain),
            ("deletionPolicy", _) => return invalid("it is Delete or Retain"),
            _ if name.starts_with(PROVISIONERS_PREFIX) => {}
            _ => return invalid("the parameters are storagePool and deletionPolicy"),
        }
    }
    Ok(())
}

/// Returns the zones that will do, with the best first.
fn zones(requirement: Option<&TopologyRequirement>) -> impl Iterator<Item = &str> {
    requirement.into_iter().flat_map(|each| each.preferred.iter().chain(&each.requisite)).filter_map(zone_of)
}

fn ensure_compatible(
    volume: &LibvirtVolume,
    wanted: &LibvirtVolume,
    request: &CreateVolumeRequest,
) -> Result<(), Status> {
    let limit = request.capacity_range.as_ref().map_or(0, |range| range.limit_bytes);
    let fits = volume.spec.size >= wanted.spec.size && (limit == 0 || volume.spec.size.0 <= limit.unsigned_abs());
    let is_in_reach = wanted.spec.zone.is_none()
        || zones(request.accessibility_requirements.as_ref()).any(|zone| Some(zone) == volume.spec.zone.as_deref());
    if fits && is_in_reach && volume.spec.pool() == wanted.spec.pool() {
        return Ok(());
    }
    Err(Status::already_exists("a volume of this name exists, with another size, pool or zone"))
}

fn lack_of_room(volume: &LibvirtVolume) -> Option<Status> {
    let ready = obstacle(volume)?;
    let is_refused = [STORAGE_UNAVAILABLE, Reason::QuotaExceeded.as_str()].contains(&ready.reason.as_str());
    is_refused.then(|| Status::resource_exhausted(&ready.message))
}
