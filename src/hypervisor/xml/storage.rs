//! The definitions of pools and volumes.

use super::element::Element;
use crate::hypervisor::types::VolumeSpec;
use crate::model::{Bytes, DiskFile, DiskFormat, PoolKind};

/// Writes the definition of a pool on a folder that only root can enter.
pub(crate) fn pool(name: &str, path: &str) -> String {
    let target = Element::new("target").child(Element::text("path", path)).child(permissions("0700"));
    Element::new("pool").attr("type", PoolKind::Dir).child(Element::text("name", name)).child(target).to_string()
}

/// Writes the definition of a volume that only its owner can read.
pub fn volume(name: &str, spec: &VolumeSpec) -> String {
    let (size, format, backing) = match spec {
        VolumeSpec::File => (Bytes(0), DiskFormat::Raw, None),
        VolumeSpec::Filler(size) | VolumeSpec::ThickCopyOf { size, .. } => (*size, DiskFormat::Raw, None),
        VolumeSpec::Qcow2 { size, backing } => (*size, DiskFormat::Qcow2, backing.as_ref()),
        VolumeSpec::CopyOf { size, .. } => (*size, DiskFormat::Qcow2, None),
    };
    // A logical volume with a smaller allocation is a snapshot, which is lost once that is full.
    let allocation =
        if matches!(spec, VolumeSpec::Filler(_) | VolumeSpec::ThickCopyOf { .. }) { size } else { Bytes(0) };
    let target = Element::new("target")
        .child(Element::new("format").attr("type", &format))
        .child(permissions("0600"))
        // Older libvirt defaults to qcow2 version 2, which cannot discard over a backing file.
        .child_if(format == DiskFormat::Qcow2, Element::text("compat", "1.1"))
        .children(backing.map(|_| subclusters()).into_iter().flatten());
    Element::new("volume")
        .child(Element::text("name", name))
        .child(Element::text("capacity", size.0).attr("unit", "bytes"))
        .child(Element::text("allocation", allocation.0).attr("unit", "bytes"))
        .child(target)
        .optional_child(backing.map(backing_store))
        .to_string()
}

/// A cluster of 128 KiB has 32 subclusters of 4 KiB, so a first write of one page copies nothing from the image.
fn subclusters() -> [Element; 2] {
    [Element::text("clusterSize", 128).attr("unit", "KiB"), Element::new("features").child(Element::new("extended_l2"))]
}

fn permissions(mode: &str) -> Element {
    Element::new("permissions").child(Element::text("mode", mode))
}

fn backing_store(file: &DiskFile) -> Element {
    Element::new("backingStore")
        .child(Element::text("path", &file.path))
        .child(Element::new("format").attr("type", &file.format))
}
