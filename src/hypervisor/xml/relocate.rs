//! Rewrites a definition for another host. The rest stays byte for byte, since the guest's hardware must not change.

use std::ops::Range;

use roxmltree::{Document, Node};

use super::definition::path_in;
use super::domain::{self, attachment, backing_chain, cpu, host_device, interface_type};
use super::element::Element;
use super::nodes::{child, children, devices};
use super::read::{number, unreadable};
use super::tuning;
use crate::hypervisor::error::HostResult;
use crate::hypervisor::migration::Relocation;
use crate::model::{DiskCache, Sensitive, Tuning};

/// How the guest comes to run on the other host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    FromItsMemory,
    /// It boots, so it can have another CPU and other devices.
    Anew,
}

/// The parts of a text that are to be replaced. They do not overlap.
#[derive(Default)]
struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    fn replace(&mut self, node: Node<'_, '_>, elements: impl IntoIterator<Item = Element>) {
        self.0.push((node.range(), elements.into_iter().map(|element| element.to_string()).collect()));
    }

    fn remove_children(&mut self, parent: Node<'_, '_>, name: &'static str) {
        for node in children(parent, name) {
            self.replace(node, []);
        }
    }

    fn set_attribute(&mut self, node: Node<'_, '_>, name: &str, value: &str) {
        if let Some(attribute) = node.attribute_node(name) {
            self.0.push((attribute.range(), format!("{name}=\"{}\"", quick_xml::escape::escape(value))));
        }
    }

    fn remove_attribute(&mut self, node: Node<'_, '_>, name: &str) {
        if let Some(attribute) = node.attribute_node(name) {
            self.0.push((attribute.range(), String::new()));
        }
    }

    fn apply(mut self, text: &str) -> String {
        let mut result = text.to_owned();
        self.0.sort_by_key(|(range, _)| range.start);
        for (range, replacement) in self.0.into_iter().rev() {
            result.replace_range(range, &replacement);
        }
        result
    }
}

/// Returns `definition` with the files and the networks of `relocation`.
pub(crate) fn relocated(definition: &Sensitive, relocation: &Relocation, start: Start) -> HostResult<String> {
    let text = std::str::from_utf8(&definition.0).map_err(unreadable)?;
    let document = Document::parse(text).map_err(unreadable)?;
    let domain = document.root_element();
    let mut edits = Edits::default();
    for disk in devices(domain, "disk") {
        relocate_disk(&mut edits, disk, relocation);
    }
    for interface in devices(domain, "interface") {
        relocate_interface(&mut edits, interface, relocation);
    }
    for entry in children(domain, "sysinfo").flat_map(|sysinfo| children(sysinfo, "entry")) {
        if let Some(path) = entry.attribute("file").and_then(|old| relocation.firmware_files.get(old)) {
            edits.set_attribute(entry, "file", path);
        }
    }
    // libvirt shows the first serial port once more, as the console.
    for port in devices(domain, "serial").take(1).chain(devices(domain, "console").take(1)) {
        match (child(port, "log"), &relocation.console_log) {
            (Some(log), Some(path)) => edits.set_attribute(log, "file", path),
            _ => edits.remove_children(port, "log"),
        }
    }
    // Distributions keep QEMU in different places, and libvirt knows its own.
    for emulator in devices(domain, "emulator") {
        edits.replace(emulator, []);
    }
    relocate_pinning(&mut edits, domain, &relocation.hardware.tuning);
    if start == Start::Anew {
        replace_hardware(&mut edits, domain, relocation);
    }
    Ok(edits.apply(text))
}

fn relocate_disk(edits: &mut Edits, disk: Node<'_, '_>, relocation: &Relocation) {
    let Some(source) = child(disk, "source") else { return };
    let Some(new) = path_in(source).and_then(|old| relocation.disks.get(old)) else { return };
    let Some((file, backing)) = new.chain.split_first() else { return };
    let mut elements = vec![domain::source(&file.path)];
    elements.extend(backing_chain(backing, new.is_open_ended));
    edits.replace(source, elements);
    edits.remove_children(disk, "backingStore");
    let direct_driver = child(disk, "driver").filter(|driver| driver.attribute("cache") == Some("none"));
    if let Some(driver) = direct_driver.filter(|_| relocation.hardware.tuning.cache_of(new) == DiskCache::WriteBack) {
        edits.set_attribute(driver, "cache", "writeback");
        edits.remove_attribute(driver, "io");
    }
}

/// The source's CPUs and NUMA nodes mean nothing on the target.
fn relocate_pinning(edits: &mut Edits, domain: Node<'_, '_>, tuning: &Tuning) {
    let Some(vcpu) = child(domain, "vcpu") else { return };
    let count = vcpu.text().and_then(number).unwrap_or(1);
    let new_vcpu = tuning::vcpu(count, &tuning.shared_cpus).optional_attr("current", vcpu.attribute("current"));
    edits.replace(vcpu, std::iter::once(new_vcpu).chain(tuning::pinning(tuning)));
    edits.remove_children(domain, "numatune");
    for cputune in children(domain, "cputune") {
        if tuning.dedication.is_some() {
            edits.replace(cputune, []);
            continue;
        }
        // An administrator's shares and quotas hold anywhere.
        for name in ["vcpupin", "emulatorpin", "iothreadpin"] {
            edits.remove_children(cputune, name);
        }
    }
}

fn relocate_interface(edits: &mut Edits, interface: Node<'_, '_>, relocation: &Relocation) {
    let mac = child(interface, "mac").and_then(|mac| mac.attribute("address"));
    let Some(nic) = relocation.hardware.nics.iter().find(|nic| Some(&*nic.mac) == mac) else { return };
    let Some(source) = child(interface, "source") else { return };
    edits.set_attribute(interface, "type", interface_type(nic));
    edits.replace(source, attachment(nic));
    for name in ["vlan", "virtualport", "target"] {
        edits.remove_children(interface, name);
    }
}

fn replace_hardware(edits: &mut Edits, domain: Node<'_, '_>, relocation: &Relocation) {
    let hardware = &relocation.hardware;
    if let Some(old) = child(domain, "cpu") {
        edits.replace(old, [cpu(hardware)]);
    }
    let mut new_devices = Some(hardware.pci_addresses.iter().map(|address| host_device(address)));
    for old in devices(domain, "hostdev") {
        edits.replace(old, new_devices.take().into_iter().flatten());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hypervisor::xml::definition::{Definition, Location};
    use crate::hypervisor::xml::departure;
    use crate::model::*;

    const STORED: &str = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml");

    fn relocation(xml: &str) -> Relocation {
        let file = |path: &str| DiskFile { path: path.to_owned(), format: DiskFormat::Qcow2 };
        let root = Disk { serial: None, chain: vec![file("/b/'root&"), file("/b/image")], is_open_ended: false };
        let old_root = departure::parse(xml).ok().and_then(|found| found.disks.into_iter().next());
        let mac = xml.split_once("<mac address='").and_then(|(_, rest)| rest.get(..17)).unwrap_or_default().to_owned();
        let (virtualization, architecture, firmware) = Default::default();
        Relocation {
            disks: old_root.into_iter().map(|old| (old.path, root.clone())).collect(),
            firmware_files: Default::default(),
            console_log: Some("/b/log".to_owned()),
            hardware: Hardware {
                virtualization,
                architecture,
                firmware,
                cpu: 1,
                cpu_model: Some("EPYC".to_owned()),
                memory: Bytes::gib(1),
                tpm: false,
                nics: vec![Nic { mac, attachment: Attachment::Network("ovs".to_owned()), vlan: Some(7) }],
                pci_addresses: vec!["0000:41:00.0".to_owned(), "0000:41:00.1".to_owned()],
                tuning: Tuning::default(),
            },
        }
    }

    fn moved(xml: &str, start: Start) -> HostResult<String> {
        relocated(&Sensitive(xml.into()), &relocation(xml), start)
    }

    #[test]
    fn a_live_guest_gets_new_files_and_networks_and_keeps_its_hardware() {
        let xml = moved(STORED, Start::FromItsMemory).unwrap();
        let (old, new) = (Definition::parse(STORED).unwrap(), Definition::parse(&xml).unwrap());
        assert_eq!(new.disks[0].chain, ["/b/'root&", "/b/image"].map(|path| Location::Path(path.to_owned())));
        assert_eq!((&new.disks[1..], new.owner, new.cpu_model), (&old.disks[1..], old.owner, old.cpu_model));
        assert_eq!(xml.matches("/b/log").count(), STORED.matches("<log ").count());
        assert!(xml.contains(r#"<source network="ovs"/><vlan><tag id="7"/></vlan>"#));
        assert!(xml.contains(r#"<interface type="network">"#));
        assert_eq!(xml.matches("<address ").count(), STORED.matches("<address ").count());
    }

    #[test]
    fn a_guest_that_starts_anew_gets_the_targets_cpu_and_devices() {
        let device = "<hostdev><source><address domain='0x0' bus='0x65' slot='0x0' function='0x0'/></source></hostdev>";
        let with_devices = STORED.replace("</devices>", &format!("{device}{device}</devices>"));
        let new = Definition::parse(&moved(&with_devices, Start::Anew).unwrap()).unwrap();
        assert_eq!(new.cpu_model.as_deref(), Some("EPYC"));
        assert_eq!(new.pci_addresses, ["0000:41:00.0", "0000:41:00.1"]);
    }

    #[test]
    fn a_guest_gets_the_targets_cores_and_the_cache_that_its_pool_needs() {
        let pinned = "<numatune><memory nodeset='0'/></numatune><cputune><vcpupin vcpu='0' cpuset='3'/></cputune><os>";
        let old = STORED.replace("<os>", pinned).replacen("discard='unmap'", "cache='none' io='native'", 1);
        let mut relocation = relocation(&old);
        let dedication = Dedication { cell: 1, cpus: vec![9], memory: Bytes::mib(64), page_size: None };
        relocation.hardware.tuning = Tuning {
            dedication: Some(dedication.clone()),
            shared_cpus: CpuSet::parse("0-7"),
            caches: [("/b".to_owned(), DiskCache::WriteBack)].into(),
            ..Tuning::default()
        };
        let new = relocated(&Sensitive(old.into()), &relocation, Start::FromItsMemory).unwrap();
        assert_eq!(Definition::parse(&new).unwrap().dedication, Some(dedication));
        assert!(
            new.contains(r#"<vcpu cpuset="0-7">1<"#) && new.contains(r#"cache="writeback""#) && !new.contains("native")
        );
    }

    #[test]
    fn a_fuzzed_definition_is_refused_or_stays_well_formed() {
        crate::fuzz::text_mutations(&[STORED], |xml| {
            if let Ok(moved) = moved(xml, Start::Anew) {
                assert!(Document::parse(&moved).is_ok(), "{moved}");
            }
        });
    }
}
