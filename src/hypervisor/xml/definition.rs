//! What a domain's definition says that it takes and uses. It may be anyone's, so its depth has no bound of ours.

use roxmltree::{Document, Node};

use super::nodes::{child, children, devices};
use super::read::{number, unreadable};
use super::{metadata, scsi, tuning};
use crate::hypervisor::error::HostResult;
use crate::model::{Bytes, Dedication, Owner, Serial};

/// The parts of a domain's XML that say whose it is and what it takes from its host.
#[derive(Debug, Default)]
pub(crate) struct Definition {
    pub owner: Option<Owner>,
    pub cpu: u64,
    pub cpu_model: Option<String>,
    pub machine_type: Option<String>,
    pub memory: Bytes,
    pub disks: Vec<DefinedDisk>,
    /// Those of the disks that are LibvirtVolumes, each with its path.
    pub volumes: Vec<(Serial, String)>,
    /// QEMU hands these files to the firmware.
    pub firmware_files: Vec<String>,
    pub console_log: Option<String>,
    pub pci_addresses: Vec<String>,
    pub dedication: Option<Dedication>,
    pub ports: Vec<Port>,
}

/// A disk, as a definition states it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DefinedDisk {
    /// The chain has the disk's own file, and then as many of its backing files as the definition states.
    pub chain: Vec<Location>,
    /// The chain's last file may have a backing file that the definition does not state.
    pub is_open_ended: bool,
    pub is_writable: bool,
}

/// A definition names a file either by its path or as a pool's volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Path(String),
    Volume { pool: String, name: String },
}

/// A port is where a running domain is plugged into a network whose bridge libvirt makes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub network: String,
    pub id: String,
}

impl Definition {
    pub(crate) fn parse(xml: &str) -> HostResult<Self> {
        let document = Document::parse(xml).map_err(unreadable)?;
        let domain = document.root_element();
        let may_be_pci = devices(domain, "hostdev").chain(devices(domain, "interface"));
        Ok(Self {
            owner: owner(domain),
            cpu: vcpus(domain).unwrap_or_default(),
            cpu_model: cpu_model(domain),
            machine_type: machine_type(domain),
            memory: memory(domain).unwrap_or_default(),
            disks: devices(domain, "disk").flat_map(disks).collect(),
            volumes: devices(domain, "disk").filter_map(scsi::volume).collect(),
            firmware_files: firmware_files(domain),
            console_log: devices(domain, "serial").find_map(log_file),
            pci_addresses: may_be_pci.filter_map(pci_address).collect(),
            dedication: tuning::dedication(domain, memory(domain).unwrap_or_default()),
            ports: devices(domain, "interface").filter_map(port).collect(),
        })
    }
}

fn owner(domain: Node<'_, '_>) -> Option<Owner> {
    let mut elements = children(domain, "metadata").flat_map(|metadata| metadata.children());
    let ours = elements.find(|node| node.tag_name().namespace() == Some(metadata::URI))?;
    metadata::from_node(ours)
}

fn vcpus(domain: Node<'_, '_>) -> Option<u64> {
    let vcpu = child(domain, "vcpu")?;
    number(vcpu.attribute("current").or(vcpu.text())?)
}

fn cpu_model(domain: Node<'_, '_>) -> Option<String> {
    let cpu = child(domain, "cpu").filter(|cpu| cpu.attribute("mode") == Some("custom"))?;
    child(cpu, "model")?.text().map(str::to_owned)
}

fn machine_type(domain: Node<'_, '_>) -> Option<String> {
    child(child(domain, "os")?, "type")?.attribute("machine").map(str::to_owned)
}

/// libvirt always prints KiB, and includes memory that was plugged in.
fn memory(domain: Node<'_, '_>) -> Option<Bytes> {
    let text = child(domain, "memory")?.text()?;
    number(text).map(Bytes::kib)
}

pub(super) fn firmware_files(domain: Node<'_, '_>) -> Vec<String> {
    let entries = children(domain, "sysinfo").flat_map(|sysinfo| children(sysinfo, "entry"));
    entries.filter_map(|entry| entry.attribute("file")).map(str::to_owned).collect()
}

fn log_file(serial: Node<'_, '_>) -> Option<String> {
    child(serial, "log")?.attribute("file").map(str::to_owned)
}

/// Reads a `<disk>`. One that a block job is copying has a second chain, in `<mirror>`.
fn disks(disk: Node<'_, '_>) -> Vec<DefinedDisk> {
    let is_writable = child(disk, "readonly").is_none();
    let mut tops = vec![disk];
    tops.extend(child(disk, "mirror"));
    tops.into_iter().filter_map(|top| disk_from(top, is_writable)).collect()
}

/// Follows the chain that begins at `top`. Returns `None` if it names no file or volume.
fn disk_from(top: Node<'_, '_>, is_writable: bool) -> Option<DefinedDisk> {
    let layers: Vec<_> = std::iter::successors(Some(top), |layer| child(*layer, "backingStore")).collect();
    let chain: Vec<_> = layers.iter().filter_map(|layer| location(child(*layer, "source")?)).collect();
    if chain.is_empty() {
        return None;
    }
    let last = *layers.last()?;
    // An empty `<backingStore/>` ends a chain. A disk with no format is raw.
    let format = child(last, "format").or(child(last, "driver")).and_then(|format| format.attribute("type"));
    let is_open_ended = child(last, "source").is_some() && format.is_some_and(|format| format != "raw");
    Some(DefinedDisk { chain, is_open_ended, is_writable })
}

/// Returns the file or the block device that a `<source>` names.
pub(super) fn path_in<'a>(source: Node<'a, '_>) -> Option<&'a str> {
    source.attribute("file").or(source.attribute("dev"))
}

fn location(source: Node<'_, '_>) -> Option<Location> {
    if let Some(path) = path_in(source) {
        return Some(Location::Path(path.to_owned()));
    }
    Some(Location::Volume { pool: source.attribute("pool")?.to_owned(), name: source.attribute("volume")?.to_owned() })
}

fn pci_address(device: Node<'_, '_>) -> Option<String> {
    let address = child(child(device, "source")?, "address")?;
    let part = |name: &str| u32::from_str_radix(address.attribute(name)?.strip_prefix("0x")?, 16).ok();
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", part("domain")?, part("bus")?, part("slot")?, part("function")?))
}

/// A network that only names a bridge of the host shows as `type='bridge'`, and stopping it unplugs nothing.
fn port(interface: Node<'_, '_>) -> Option<Port> {
    if interface.attribute("type") != Some("network") {
        return None;
    }
    let source = child(interface, "source")?;
    Some(Port { network: source.attribute("network")?.to_owned(), id: source.attribute("portid")?.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Key;

    fn path(path: &str) -> Location {
        Location::Path(path.to_owned())
    }

    #[test]
    fn only_an_element_of_our_namespace_names_an_owner() {
        let sample = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml");
        assert_eq!(Definition::parse(sample).unwrap().owner.unwrap().machine, Key::new("stored", "kept"));
        assert_eq!(Definition::parse(&sample.replace(metadata::URI, "urn:other")).unwrap().owner, None);
    }

    #[test]
    fn reads_what_a_foreign_domain_takes() {
        let domain = Definition::parse(
            "<domain><name>db</name><memory unit='KiB'>2097152</memory><vcpu current='2'>8</vcpu><devices>
               <disk><driver type='qcow2'/><source file='/p/a'/>
                 <backingStore><format type='qcow2'/><source file='/p/base'/><backingStore/></backingStore></disk>
               <interface><source><address type='pci' domain='0x0000' bus='0x03' slot='0x10' function='0x2'/></source></interface>
               <disk><driver type='raw'/><source file='/p/cd'/><readonly/></disk>
               <disk><driver type='qcow2'/><source pool='p' volume='v'/></disk>
               <hostdev><source><address bus='1' device='4'/></source></hostdev>
               <hostdev><source><address domain='0x0000' bus='0x65' slot='0x00' function='0x1'/></source></hostdev>
             </devices></domain>",
        )
        .unwrap();
        assert_eq!((domain.cpu, domain.memory), (2, Bytes::gib(2)));
        let in_pool = Location::Volume { pool: "p".into(), name: "v".into() };
        assert_eq!(
            domain.disks,
            [
                DefinedDisk { chain: vec![path("/p/a"), path("/p/base")], is_open_ended: false, is_writable: true },
                DefinedDisk { chain: vec![path("/p/cd")], is_open_ended: false, is_writable: false },
                DefinedDisk { chain: vec![in_pool], is_open_ended: true, is_writable: true },
            ]
        );
        assert_eq!(domain.pci_addresses, ["0000:65:00.1", "0000:03:10.2"]);
    }

    #[test]
    fn reads_the_longest_chain_that_libvirt_allows() {
        let layers = "<backingStore><source file='/p/layer'/>".repeat(200) + &"</backingStore>".repeat(200);
        let xml = format!("<domain><devices><disk><source file='/p/top'/>{layers}</disk></devices></domain>");
        assert_eq!(Definition::parse(&xml).unwrap().disks[0].chain.len(), 201);
    }
}
