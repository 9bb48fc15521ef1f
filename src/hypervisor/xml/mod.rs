//! libvirt's XML: what we write, and the parts that we read.

pub(super) mod definition;
mod domain;
mod element;
pub(super) mod read;
mod resize;

pub use domain::domain;
use element::Element;
pub use resize::resized;

use super::VolumeSpec;
use crate::model::{Bytes, DiskFormat, Owner, PoolKind};

/// A stored format: the namespace of our element in a domain's metadata.
pub const METADATA_URI: &str = "https://infrastructure.cluster.x-k8s.io/libvirt/v1";
pub const METADATA_PREFIX: &str = "capi";

fn owner_element(name: &'static str, owner: &Owner) -> Element {
    Element::new(name)
        .attr("namespace", &owner.machine.namespace)
        .attr("name", &owner.machine.name)
        .attr("managementCluster", &owner.management_cluster)
        .attr_if("cpu", owner.size.map(|size| size.vcpus))
        .attr_if("memory", owner.size.map(|size| size.memory.0))
        .attr_if("hostname", owner.hostname.as_ref())
        .attr_if("scrubbed", owner.scrubbed.then_some("true"))
        .attr_if("parked", owner.parked.then_some("true"))
}

/// For `virDomainSetMetadata`, which adds the namespace itself.
pub fn owner(owner: &Owner) -> String {
    owner_element("machine", owner).to_string()
}

/// A folder that only root can enter.
pub fn pool(name: &str, path: &str) -> String {
    let permissions = Element::new("permissions").child(Element::text("mode", "0700"));
    let target = Element::new("target").child(Element::text("path", path)).child(permissions);
    Element::new("pool").attr("type", PoolKind::Dir).child(Element::text("name", name)).child(target).to_string()
}

pub fn volume(name: &str, spec: &VolumeSpec) -> String {
    let (size, format, backing) = match spec {
        VolumeSpec::File => (Bytes(0), DiskFormat::Raw, None),
        VolumeSpec::Filler(size) => (*size, DiskFormat::Raw, None),
        VolumeSpec::Qcow2 { size, backing } => (*size, DiskFormat::Qcow2, backing.as_ref()),
        VolumeSpec::CopyOf { size, .. } => (*size, DiskFormat::Qcow2, None),
    };
    let allocation = if matches!(spec, VolumeSpec::Filler(_)) { size } else { Bytes(0) };
    let target = Element::new("target")
        .child(Element::new("format").attr("type", &format))
        .child(Element::new("permissions").child(Element::text("mode", "0600")))
        // Older libvirt defaults to qcow2 version 2, which cannot discard over a backing file.
        .children((format == DiskFormat::Qcow2).then(|| Element::text("compat", "1.1")));
    Element::new("volume")
        .child(Element::text("name", name))
        .child(Element::text("capacity", size.0).attr("unit", "bytes"))
        .child(Element::text("allocation", allocation.0).attr("unit", "bytes"))
        .child(target)
        .children(backing.map(|file| {
            Element::new("backingStore")
                .child(Element::text("path", &file.path))
                .child(Element::new("format").attr("type", &file.format))
        }))
        .to_string()
}
