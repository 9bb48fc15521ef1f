//! LibvirtImage: a golden image with a name.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, DEFAULT, LibvirtHostSpec, SecretRef, schema};
use crate::model::{Architecture, Bytes, Firmware, VolumeRef, copy_name};

/// Where the image comes from, and what it needs to boot.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtImage")]
#[kube(status = "LibvirtImageStatus", derive = "PartialEq")]
#[kube(doc = "A golden image that tenants choose by name.")]
#[kube(printcolumn(name = "Hosts", type_ = "string", json_path = ".status.readyHosts"))]
#[kube(printcolumn(name = "Kubernetes", type_ = "string", json_path = ".spec.kubernetesVersion"))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::frozen(&["source"], "cannot change: make a LibvirtImage with a new name"))]
#[schemars(transform = schema::rule("!has(self.architecture) || self.architecture != 'arm64' || !has(self.firmware) || self.firmware == 'UEFI'", "an arm64 image boots only with firmware UEFI"))]
pub struct LibvirtImageSpec {
    /// Where the image comes from. It cannot change.
    pub source: ImageSource,
    /// Other sources for the hosts of some zones.
    #[serde(default)]
    #[schemars(transform = schema::keyed(100, "zone"))]
    pub zones: Vec<ZoneSource>,
    /// `amd64` (the default) or `arm64`.
    pub architecture: Option<Architecture>,
    /// `BIOS`, `UEFI` or `UEFISecureBoot`. Default: `BIOS`, and `UEFI` on arm64.
    pub firmware: Option<Firmware>,
    /// The Kubernetes version in the image, such as `v1.34.3`. A Machine of another version is not built.
    #[schemars(transform = schema::text(64, r"^v?[0-9]+\.[0-9]+\.[0-9]+([-+][-+.0-9A-Za-z]+)?$"))]
    pub kubernetes_version: Option<String>,
    /// `OnDemand` (the default) downloads to a host when a machine needs it, `Prefetch` to every host at once.
    pub distribution: Option<Distribution>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule("[has(self.volume), has(self.http), has(self.oci)].exists_one(given, given)", "give exactly one of volume, http and oci"))]
pub struct ImageSource {
    /// A volume staged on each host, or with `volumeChecksum` on one. It is never written or deleted.
    pub volume: Option<VolumeSource>,
    /// A qcow2 or raw file, plain or compressed with gzip, xz or zstd.
    pub http: Option<HttpSource>,
    /// A KubeVirt containerDisk, or an artifact whose layer is the image.
    pub oci: Option<OciSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSource {
    /// The volume's name, which is its file name.
    #[schemars(transform = schema::libvirt_name)]
    pub name: String,
    /// The pool, as the LibvirtHost names it. Default: `default`.
    #[schemars(transform = schema::alias)]
    pub storage_pool: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSource {
    /// An http or https URL.
    #[schemars(length(max = 2048))]
    #[schemars(transform = schema::rule("isURL(self) && url(self).getScheme() in ['http', 'https'] && url(self).getHostname() != ''", "must be an http or https URL"))]
    pub url: String,
    /// `sha256:<hex>` or `sha512:<hex>`, of the bytes as served.
    #[schemars(length(max = 135))]
    #[schemars(transform = schema::rule("self.matches('^(?i)((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})$')", "must be sha256: and 64 hex digits, or sha512: and 128"))]
    pub checksum: String,
    /// A Secret in the provider's namespace, with `ca.crt` for a private CA, `username` and `password`, or both.
    pub credentials_ref: Option<SecretRef>,
}

impl HttpSource {
    /// Returns the checksum in lower case and with its prefix, however it was written.
    pub fn digest(&self) -> String {
        let digits = self.checksum.rsplit(':').next().unwrap_or_default().to_lowercase();
        format!("sha{}:{digits}", digits.len() * 4)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OciSource {
    /// `registry/repository@sha256:<hex>`.
    #[schemars(length(max = 512))]
    #[schemars(transform = schema::rule("self.matches('^[A-Za-z0-9][-A-Za-z0-9_.:]*(/[a-z0-9][-a-z0-9_.]*)+(:[-A-Za-z0-9_.]+)?@sha256:[0-9a-f]{64}$')", "must be registry/repository@sha256:<digest>; a tag alone can move"))]
    pub reference: String,
    /// A Secret in the provider's namespace, with `.dockerconfigjson` or `username` and `password`, and `ca.crt` for a private CA.
    pub credentials_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZoneSource {
    /// The zone.
    #[schemars(transform = schema::zone)]
    pub zone: String,
    /// Where its hosts get the image.
    pub source: ImageSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Distribution {
    #[default]
    OnDemand,
    Prefetch,
}

impl LibvirtImageSpec {
    /// Returns the source for the hosts of a zone.
    pub fn source_in(&self, zone: &str) -> &ImageSource {
        self.zones.iter().find(|entry| entry.zone == zone).map_or(&self.source, |entry| &entry.source)
    }

    /// Returns the Secrets of all of its sources.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let zone_sources = self.zones.iter().map(|entry| &entry.source);
        std::iter::once(&self.source).chain(zone_sources).filter_map(ImageSource::secret)
    }

    pub fn firmware(&self) -> Firmware {
        match (self.firmware, self.architecture) {
            (Some(firmware), _) => firmware,
            (None, Some(Architecture::Arm64)) => Firmware::Uefi,
            (None, _) => Firmware::Bios,
        }
    }

    /// Returns where the image is, or will be, on that host. The error is the name of a pool that the host lacks.
    pub fn volume_on(&self, host: &LibvirtHostSpec, management_cluster: &str) -> Result<VolumeRef, &str> {
        let source = self.source_in(host.zone());
        Ok(VolumeRef { pool: source.pool_on(host)?.to_owned(), name: self.volume_name(source, management_cluster) })
    }

    /// Returns the name of the staged volume, or else of the copy that this management cluster downloads.
    pub fn volume_name(&self, source: &ImageSource, management_cluster: &str) -> String {
        if let Some(staged) = &source.volume {
            return staged.name.clone();
        }
        let content_id = if let Some(http) = &source.http {
            http.digest()
        } else if let Some(oci) = &source.oci {
            // One OCI index can hold a disk for each architecture.
            let digest = oci.reference.rsplit('@').next().unwrap_or_default();
            format!("{digest}/{}", self.architecture.unwrap_or_default())
        } else {
            String::new()
        };
        copy_name(management_cluster, &content_id)
    }
}

impl ImageSource {
    /// Returns libvirt's name for the pool that holds the image. The error is the name of a pool that the host lacks.
    pub fn pool_on<'h>(&self, host: &'h LibvirtHostSpec) -> Result<&'h str, &str> {
        let pool = match &self.volume {
            Some(staged) => {
                let name = staged.storage_pool.as_deref().unwrap_or(DEFAULT);
                host.pool(name).ok_or(name)?
            }
            None => host.pools().first().ok_or(DEFAULT)?,
        };
        Ok(&pool.pool)
    }

    fn secret(&self) -> Option<&SecretRef> {
        match &self.http {
            Some(http) => http.credentials_ref.as_ref(),
            None => self.oci.as_ref()?.credentials_ref.as_ref(),
        }
    }
}

/// Where the image can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtImageStatus {
    /// How many hosts have the image, out of all, such as `2/3`.
    pub ready_hosts: String,
    /// The image on each host.
    #[schemars(transform = schema::keyed(2048, "name"))]
    pub hosts: Vec<ImageOnHost>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageOnHost {
    /// The LibvirtHost.
    pub name: String,
    /// Its zone.
    pub zone: String,
    /// `Present`, `Absent`, `Downloading`, `Failed`, or `Unknown` while the host does not answer.
    pub state: ImageState,
    /// The size that a guest sees, once the image is there.
    pub size: Option<Bytes>,
    /// The cause or the progress.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ImageState {
    #[default]
    Unknown,
    Present,
    Absent,
    Downloading,
    Failed,
}
