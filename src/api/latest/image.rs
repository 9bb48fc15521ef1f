//! LibvirtImage, with what lets it travel between hosts.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LibvirtHostSpec;
use crate::api::{DEFAULT, ImageSource, LibvirtImageStatus, VolumeSource, schema};
use crate::model::{VolumeRef, copy_name};

/// Where the image comes from, and what it needs to boot.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtImage")]
#[kube(status = "LibvirtImageStatus", derive = "PartialEq")]
#[kube(doc = "A golden image that tenants choose by name.")]
#[kube(printcolumn(name = "Hosts", type_ = "string", json_path = ".status.readyHosts"))]
#[kube(printcolumn(name = "Kubernetes", type_ = "string", json_path = ".spec.kubernetesVersion"))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::frozen(&["volumeChecksum"], "cannot change: make a LibvirtImage with a new name"))]
#[schemars(transform = schema::rule("!has(self.volumeChecksum) || has(self.source.volume)", "volumeChecksum is only for source.volume"))]
#[non_exhaustive]
pub struct LibvirtImageSpec {
    // The spec dereferences to these fields.
    #[serde(flatten)]
    first: crate::api::LibvirtImageSpec,
    /// `sha256:<hex>` of the file in `source.volume`. With it, one host's file is enough: the manager copies that to each host that needs the image. It cannot change.
    #[schemars(length(max = 71))]
    #[schemars(transform = schema::rule("self.matches('^sha256:[0-9a-f]{64}$')", "must be sha256: and 64 hex digits in lower case"))]
    pub volume_checksum: Option<String>,
}

impl LibvirtImageSpec {
    /// Returns the volume that the hosts' copies are made from and its checksum, if `source` is such an original.
    pub fn original(&self, source: &ImageSource) -> Option<(&VolumeSource, &str)> {
        if *source != self.source {
            return None;
        }
        Some((self.source.volume.as_ref()?, self.volume_checksum.as_deref()?))
    }

    /// Returns the volume of a source that each host must have been given by hand.
    pub fn staged<'s>(&self, source: &'s ImageSource) -> Option<&'s VolumeSource> {
        if self.original(source).is_some() { None } else { source.volume.as_ref() }
    }

    /// Returns where that host would have the original, if the image has one.
    pub fn original_on(&self, host: &LibvirtHostSpec) -> Option<VolumeRef> {
        let (volume, _) = self.original(&self.source)?;
        Some(VolumeRef { pool: staged_pool(volume, host).ok()?.to_owned(), name: volume.name.clone() })
    }

    /// Returns libvirt's name for the pool that holds the image. The error is the name of a pool that the host lacks.
    pub fn pool_on<'s, 'h>(&self, source: &'s ImageSource, host: &'h LibvirtHostSpec) -> Result<&'h str, &'s str> {
        match self.staged(source) {
            Some(volume) => staged_pool(volume, host),
            None => host.pools().first().map(|pool| pool.pool.as_str()).ok_or(DEFAULT),
        }
    }

    /// Returns the name of the staged volume, or else of the copy that this management cluster makes.
    pub fn volume_name(&self, source: &ImageSource, management_cluster: &str) -> String {
        match self.original(source) {
            Some((_, checksum)) => copy_name(management_cluster, checksum),
            None => self.first.volume_name(source, management_cluster),
        }
    }

    /// Returns where the image is, or will be, on that host. The error is the name of a pool that the host lacks.
    pub fn volume_on(&self, host: &LibvirtHostSpec, management_cluster: &str) -> Result<VolumeRef, &str> {
        let source = self.source_in(host.zone());
        let pool = self.pool_on(source, host)?;
        Ok(VolumeRef { pool: pool.to_owned(), name: self.volume_name(source, management_cluster) })
    }
}

fn staged_pool<'v, 'h>(volume: &'v VolumeSource, host: &'h LibvirtHostSpec) -> Result<&'h str, &'v str> {
    let name = volume.storage_pool.as_deref().unwrap_or(DEFAULT);
    host.pool(name).map(|pool| pool.pool.as_str()).ok_or(name)
}

impl From<crate::api::LibvirtImageSpec> for LibvirtImageSpec {
    fn from(first: crate::api::LibvirtImageSpec) -> Self {
        Self { first, ..Self::default() }
    }
}

dereferences_to_first!(LibvirtImageSpec);
