//! A domain's virtio-scsi controller, and the volumes on it.

use std::collections::BTreeSet;

use roxmltree::{Document, Node};

use super::element::Element;
use super::nodes::{child, devices};
use super::read::{number, unreadable};
use super::tuning;
use crate::hypervisor::error::HostResult;
use crate::model::{DiskCache, DiskFormat, Serial, file_name};

/// One controller carries all volumes, since PCIe ports cannot be added to a running VM.
pub(super) fn controller(index: u64) -> Element {
    Element::new("controller").attr("type", "scsi").attr("index", index).attr("model", "virtio-scsi")
}

/// Returns the serial and the path of a `<disk>` that is a volume. The volume's own file is somewhere in its chain.
pub(super) fn volume(disk: Node<'_, '_>) -> Option<(Serial, String)> {
    let serial = Serial::parse(child(disk, "serial")?.text()?)?;
    let layers = std::iter::successors(Some(disk), |layer| child(*layer, "backingStore"));
    let paths: Vec<_> = layers.filter_map(|layer| child(layer, "source")?.attribute("file")).collect();
    let own_name = serial.file_name();
    paths.iter().any(|path| file_name(path) == own_name).then(|| (serial, paths[0].to_owned()))
}

/// The devices to add to a domain, in this order, so that it has a volume.
#[derive(PartialEq, Eq)]
pub(crate) struct Plug {
    pub controller: Option<String>,
    pub disk: String,
}

/// Finds the first place in `definition` that is free. The volume gets the limits of the root disk.
pub(crate) fn plug(definition: &str, serial: &Serial, path: &str, cache: DiskCache) -> HostResult<Plug> {
    let document = Document::parse(definition).map_err(unreadable)?;
    let domain = document.root_element();
    let index_of = |node: &Node<'_, '_>| node.attribute("index").and_then(number);
    let controllers: Vec<_> =
        devices(domain, "controller").filter(|each| each.attribute("type") == Some("scsi")).collect();
    let existing = controllers.iter().filter(|each| each.attribute("model") == Some("virtio-scsi")).find_map(index_of);
    let index = existing.unwrap_or_else(|| controllers.iter().filter_map(index_of).max().map_or(0, |last| last + 1));

    let disks: Vec<_> = devices(domain, "disk").collect();
    let names: BTreeSet<_> = disks.iter().filter_map(|disk| child(*disk, "target")?.attribute("dev")).collect();
    let units: BTreeSet<_> =
        disks.iter().filter_map(|disk| number(child(*disk, "address")?.attribute("unit")?)).collect();
    let mut unit = 0;
    while units.contains(&unit) || names.contains(&*device_name(unit)) {
        unit += 1;
    }
    // Without an address, libvirt would add a controller of another model for every seventh disk.
    let address = Element::new("address").attr("type", "drive").attr("controller", index).attr("unit", unit);
    let disk = Element::new("disk")
        .attr("type", "file")
        .attr("device", "disk")
        .child(tuning::disk_driver(&DiskFormat::Qcow2, cache))
        .child(Element::new("source").attr("file", path))
        .child(Element::new("backingStore"))
        .child(Element::new("target").attr("dev", device_name(unit)).attr("bus", "scsi"))
        .optional_child(disks.first().and_then(|root| tuning::disk_limits(&tuning::limits_of(*root))))
        .child(Element::text("serial", serial))
        .child(address);
    Ok(Plug { controller: existing.is_none().then(|| controller(index).to_string()), disk: disk.to_string() })
}

/// Returns the `<disk>` of a volume, as `definition` has it.
pub(crate) fn disk_of<'a>(definition: &'a str, serial: &Serial) -> HostResult<Option<&'a str>> {
    let document = Document::parse(definition).map_err(unreadable)?;
    let mut disks = devices(document.root_element(), "disk");
    let disk = disks.find(|disk| volume(*disk).is_some_and(|(found, _)| found == *serial));
    Ok(disk.map(|disk| &definition[disk.range()]))
}

/// Counts as Linux does: `sda` to `sdz`, then `sdaa`.
fn device_name(index: u64) -> String {
    let letter = char::from(b'a' + (index % 26) as u8);
    match index / 26 {
        0 => format!("sd{letter}"),
        rounds => format!("{}{letter}", device_name(rounds - 1)),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::model::Key;

    #[test]
    fn each_volume_gets_its_own_place_on_one_controller_and_is_found_by_its_serial() {
        let mut definition = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml").to_owned();
        for index in 0..30 {
            let serial = Serial::of(Uuid::nil(), &Key::global(index.to_string()));
            let Plug { controller, disk } =
                plug(&definition, &serial, &format!("/'&/{}", serial.file_name()), DiskCache::None).unwrap();
            assert_eq!(controller.is_some(), index == 0);
            assert!(disk.contains(&format!(r#"controller="0" unit="{index}""#)), "{disk}");
            definition =
                definition.replace("</devices>", &format!("{}{disk}</devices>", controller.unwrap_or_default()));
            assert_eq!(disk_of(&definition, &serial).unwrap(), Some(&*disk));
        }
        assert!(definition.contains(r#"dev="sdz""#) && definition.contains(r#"dev="sdad""#));
    }
}
