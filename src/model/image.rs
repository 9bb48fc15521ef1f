//! Golden images on a host, and the names of the copies that we download.

use super::{Bytes, DiskFormat, digest};

/// A volume on a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeRef {
    /// libvirt's name for the pool.
    pub pool: String,
    pub name: String,
}

/// An image that is whole and may be cloned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub format: DiskFormat,
    /// The size that a guest sees.
    pub size: Bytes,
}

/// A full pool pauses every guest on it, so a download stops this far short of that.
pub const DOWNLOAD_HEADROOM: Bytes = Bytes::mib(64);

const COPY_PREFIX: &str = "capi-image-";
const UPLOADED_PREFIX: &str = "capi-image-original-";
const BUILT_PREFIX: &str = "capi-built-";
const MARKER: &str = ".whole.";

/// Returns the beginning of the name of every copy that this management cluster makes.
pub fn copy_prefix(management_cluster: &str) -> String {
    format!("{COPY_PREFIX}{}-", digest(management_cluster, 8))
}

/// Copies are named by content, so a changed image never replaces the file under an overlay.
pub fn copy_name(management_cluster: &str, content_id: &str) -> String {
    format!("{}{}", copy_prefix(management_cluster), digest(content_id, 32))
}

/// Returns the name of a file that a command has uploaded. No management cluster's clean-up takes it for its own.
pub fn original_name(checksum: &str) -> String {
    format!("{UPLOADED_PREFIX}{}", digest(checksum, 32))
}

/// Returns the name of a build's result. `tag` tells it from other builds of that image.
pub fn built_name(image: &str, tag: impl std::fmt::Display) -> String {
    format!("{BUILT_PREFIX}{image:.63}-{tag}.qcow2")
}

/// Returns whether a command has uploaded or built the volume.
pub fn is_original(volume: &str) -> bool {
    volume.starts_with(UPLOADED_PREFIX) || volume.starts_with(BUILT_PREFIX)
}

/// Returns the name of the cloud image under the VM of a build.
pub fn build_base_name(build: &str) -> String {
    format!("{COPY_PREFIX}base-{}", digest(build, 32))
}

pub fn is_copy(volume: &str) -> bool {
    volume.starts_with(COPY_PREFIX)
}

/// Returns whether two copies have the same content, whichever management clusters have downloaded them.
pub fn is_same_download(copy: &str, other: &str) -> bool {
    is_copy(copy) && is_copy(other) && copy.rsplit('-').next() == other.rsplit('-').next()
}

impl Image {
    /// Volumes cannot be renamed, and a cut-off upload looks finished. So an empty volume of this
    /// name, made last, is the proof that `copy` is whole.
    pub fn marker_for(&self, copy: &str) -> String {
        format!("{copy}{MARKER}{}.{}", self.size.0, self.format)
    }

    /// Returns the name and the facts of the copy that a marker vouches for.
    pub fn from_marker(volume: &str) -> Option<(&str, Self)> {
        if !is_copy(volume) {
            return None;
        }
        let (copy, facts) = volume.split_once(MARKER)?;
        let (size, format) = facts.split_once('.')?;
        Some((copy, Self { format: format.into(), size: Bytes(size.parse().ok()?) }))
    }

    /// Returns the facts of `copy`, if it and its marker are both among `volumes`.
    pub fn whole_copy(copy: &str, volumes: &[String]) -> Option<Self> {
        if !volumes.iter().any(|volume| volume == copy) {
            return None;
        }
        volumes
            .iter()
            .filter_map(|volume| Self::from_marker(volume))
            .find(|(name, _)| *name == copy)
            .map(|(_, image)| image)
    }
}

/// A download that has not ended well yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transfer {
    Queued,
    /// The text tells the progress in coarse steps, since each change is a status write for every waiting machine.
    Running(String),
    Failed(String),
    /// It failed because the pool is too full, so another host may do.
    NoRoom(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_counts_only_beside_its_marker() {
        let image = Image { format: DiskFormat::Qcow2, size: Bytes::gib(2) };
        let copy = copy_name("cluster", "sha256:00");
        let marker = image.marker_for(&copy);
        assert_eq!(marker, format!("{copy}.whole.2147483648.qcow2"));
        assert_eq!(Image::whole_copy(&copy, &[copy.clone(), marker.clone()]), Some(image));
        assert_eq!(Image::whole_copy(&copy, std::slice::from_ref(&copy)), None);
        assert_eq!(Image::whole_copy(&copy, &[marker]), None);
    }

    #[test]
    fn a_fuzzed_marker_vouches_only_for_the_copy_that_it_is_named_after() {
        let marker = Image { format: DiskFormat::Raw, size: Bytes(1) }.marker_for(&copy_name("a", "b"));
        crate::fuzz::text_mutations(&[&marker], |name| {
            assert!(Image::from_marker(name).is_none_or(|(copy, _)| name.starts_with(&format!("{copy}{MARKER}"))));
        });
    }
}
