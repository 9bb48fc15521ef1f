//! What a domain's definition says that it takes and uses. It may be anyone's, so its depth has no bound of ours.

use roxmltree::{Document, Node};

use super::METADATA_URI;
use crate::hypervisor::{HostError, HostResult};
use crate::model::{Bytes, Key, Owner, Shape};

#[derive(Debug, Default)]
pub struct Definition {
    pub owner: Option<Owner>,
    pub cpu: u64,
    pub memory: Bytes,
    pub disks: Vec<DefinedDisk>,
    /// The files that QEMU hands to the firmware.
    pub firmware_files: Vec<String>,
    pub console_log: Option<String>,
    pub pci_addresses: Vec<String>,
    pub ports: Vec<Port>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct DefinedDisk {
    /// The disk's own file, then as much of its backing chain as the definition states.
    pub chain: Vec<Location>,
    /// The last of them may have a backing file that the definition does not state.
    pub is_open_ended: bool,
    pub is_writable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Path(String),
    Volume { pool: String, name: String },
}

/// Where a running domain is plugged into a network whose bridge libvirt makes.
#[derive(Debug, PartialEq, Eq)]
pub struct Port {
    pub network: String,
    pub id: String,
}

fn document(xml: &str) -> HostResult<Document<'_>> {
    Document::parse(xml).map_err(|error| HostError::Refused(format!("libvirt sent XML that cannot be read: {error}")))
}

fn children<'a, 'input>(parent: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    parent.children().filter(move |node| node.has_tag_name(name))
}

fn child<'a, 'input>(parent: Node<'a, 'input>, name: &'static str) -> Option<Node<'a, 'input>> {
    children(parent, name).next()
}

fn number(text: Option<&str>) -> Option<u64> {
    text?.trim().parse().ok()
}

impl Definition {
    pub fn parse(xml: &str) -> HostResult<Self> {
        let document = document(xml)?;
        let domain = document.root_element();
        let devices = |name| children(domain, "devices").flat_map(move |devices| children(devices, name));
        let mut metadata = children(domain, "metadata").flat_map(|metadata| metadata.children());
        let vcpu = child(domain, "vcpu");
        let firmware_entries = children(domain, "sysinfo").flat_map(|sysinfo| children(sysinfo, "entry"));
        Ok(Self {
            owner: metadata.find(|node| node.tag_name().namespace() == Some(METADATA_URI)).and_then(owner),
            cpu: number(vcpu.and_then(|vcpu| vcpu.attribute("current").or(vcpu.text()))).unwrap_or_default(),
            // libvirt always prints KiB, and includes memory that was plugged in.
            memory: Bytes::kib(number(child(domain, "memory").and_then(|memory| memory.text())).unwrap_or_default()),
            disks: devices("disk").flat_map(disks).collect(),
            firmware_files: firmware_entries.filter_map(|entry| entry.attribute("file")).map(str::to_owned).collect(),
            console_log: devices("serial")
                .find_map(|serial| child(serial, "log")?.attribute("file"))
                .map(str::to_owned),
            pci_addresses: devices("hostdev").chain(devices("interface")).filter_map(pci_address).collect(),
            ports: devices("interface").filter_map(port).collect(),
        })
    }
}

/// Reads our element as `virDomainGetMetadata` gives it.
pub fn parse_owner(xml: &str) -> Option<Owner> {
    owner(document(xml).ok()?.root_element())
}

/// Metadata that cannot be read proves nothing, so it gives `None`.
fn owner(element: Node<'_, '_>) -> Option<Owner> {
    let is_set = |name: &str| element.attribute(name) == Some("true");
    let cpu = number(element.attribute("cpu"));
    let memory = number(element.attribute("memory")).map(Bytes);
    Some(Owner {
        machine: Key::new(element.attribute("namespace")?, element.attribute("name")?),
        management_cluster: element.attribute("managementCluster")?.to_owned(),
        scrubbed: is_set("scrubbed"),
        parked: is_set("parked"),
        size: cpu.zip(memory).map(|(vcpus, memory)| Shape { vcpus, memory }),
        hostname: element.attribute("hostname").map(str::to_owned),
    })
}

/// A disk that a block job is copying has a second chain, in `<mirror>`.
fn disks(disk: Node<'_, '_>) -> impl Iterator<Item = DefinedDisk> {
    let is_writable = child(disk, "readonly").is_none();
    std::iter::once(disk).chain(child(disk, "mirror")).filter_map(move |top| {
        let layers: Vec<_> = std::iter::successors(Some(top), |layer| child(*layer, "backingStore")).collect();
        let chain: Vec<_> = layers.iter().filter_map(|layer| location(child(*layer, "source")?)).collect();
        let last = *layers.last()?;
        // An empty `<backingStore/>` ends a chain. A disk with no format is raw.
        let format = child(last, "format").or(child(last, "driver")).and_then(|format| format.attribute("type"));
        let is_open_ended = child(last, "source").is_some() && format.is_some_and(|format| format != "raw");
        (!chain.is_empty()).then_some(DefinedDisk { chain, is_open_ended, is_writable })
    })
}

fn location(source: Node<'_, '_>) -> Option<Location> {
    if let Some(path) = source.attribute("file").or(source.attribute("dev")) {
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
    let source = child(interface, "source").filter(|_| interface.attribute("type") == Some("network"))?;
    Some(Port { network: source.attribute("network")?.to_owned(), id: source.attribute("portid")?.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(path: &str) -> Location {
        Location::Path(path.to_owned())
    }

    #[test]
    fn stored_metadata_is_read_with_or_without_its_optional_attributes() {
        let read =
            |more: &str| parse_owner(&format!(r#"<machine namespace="a" name="b" managementCluster="c"{more}/>"#));
        let plain = Owner::new(Key::new("a", "b"), "c".to_owned());
        assert_eq!(read(""), Some(plain.clone()));
        assert_eq!(
            read(r#" cpu="2" memory="1073741824" scrubbed="true" parked="true""#),
            Some(Owner {
                size: Some(Shape { vcpus: 2, memory: Bytes::gib(1) }),
                scrubbed: true,
                parked: true,
                ..plain
            })
        );
    }

    #[test]
    fn only_an_element_of_our_namespace_names_an_owner() {
        let sample = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml");
        assert_eq!(Definition::parse(sample).unwrap().owner.unwrap().machine, Key::new("stored", "kept"));
        assert_eq!(Definition::parse(&sample.replace(METADATA_URI, "urn:other")).unwrap().owner, None);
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
