//! What a running domain's definition says of the things that a migration has to carry, or cannot.

use roxmltree::{Document, Node};

use super::definition::{firmware_files, path_in};
use super::nodes::{child, devices};
use super::read::unreadable;
use crate::hypervisor::error::HostResult;
use crate::hypervisor::migration::{DepartingDisk, Departure, UefiFiles};
use crate::model::Bytes;

/// Fills in all that the XML tells. The sizes of the disks are not in it.
pub(crate) fn parse(xml: &str) -> HostResult<Departure> {
    let document = Document::parse(xml).map_err(unreadable)?;
    let domain = document.root_element();
    let is_host_device = |interface: Node<'_, '_>| interface.attribute("type") == Some("hostdev");
    Ok(Departure {
        disks: devices(domain, "disk").filter_map(disk).collect(),
        firmware_files: firmware_files(domain),
        uefi: uefi(domain),
        has_tpm: devices(domain, "tpm").next().is_some(),
        has_host_device: devices(domain, "hostdev").next().is_some()
            || devices(domain, "interface").any(is_host_device),
        has_block_job: devices(domain, "disk").any(|disk| child(disk, "mirror").is_some()),
        ..Departure::default()
    })
}

/// Returns `None` for a drive with nothing in it.
fn disk(disk: Node<'_, '_>) -> Option<DepartingDisk> {
    let path_of = |layer: Node<'_, '_>| Some(path_in(child(layer, "source")?).unwrap_or_default().to_owned());
    let below = std::iter::successors(child(disk, "backingStore"), |layer| child(*layer, "backingStore"));
    let path = path_of(disk).filter(|path| !path.is_empty() || disk.attribute("type") != Some("file"))?;
    Some(DepartingDisk {
        device: child(disk, "target")?.attribute("dev")?.to_owned(),
        path,
        backing: below.filter_map(path_of).collect(),
        size: Bytes(0),
    })
}

fn uefi(domain: Node<'_, '_>) -> Option<UefiFiles> {
    let os = child(domain, "os")?;
    let text = |name| Some(child(os, name)?.text()?.trim().to_owned());
    Some(UefiFiles { code: text("loader")?, variables: text("nvram")? })
}
