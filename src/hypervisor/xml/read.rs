//! The parts of libvirt's documents that we read.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::hypervisor::{HostError, HostResult};
use crate::model::{Architecture, Bytes, DiskFile, Key, NetworkKind, Owner, Virtualization};

pub fn parse<T: DeserializeOwned>(xml: &str) -> HostResult<T> {
    quick_xml::de::from_str(xml)
        .map_err(|error| HostError::Refused(format!("libvirt sent XML that cannot be read: {error}")))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Typed {
    #[serde(rename = "@type")]
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Number {
    #[serde(rename = "$text")]
    pub value: u64,
}

#[derive(Deserialize)]
pub struct Capabilities {
    host: CapabilitiesHost,
    #[serde(default)]
    guest: Vec<Guest>,
}

#[derive(Deserialize)]
struct CapabilitiesHost {
    uuid: Uuid,
    #[serde(default)]
    topology: Topology,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Topology {
    cells: Cells,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cells {
    cell: Vec<Cell>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cell {
    pages: Vec<Pages>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pages {
    #[serde(rename = "@size")]
    size_kib: u64,
    #[serde(rename = "$text")]
    count: u64,
}

#[derive(Deserialize)]
struct Guest {
    arch: GuestArch,
}

#[derive(Deserialize)]
struct GuestArch {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    domain: Vec<Typed>,
}

impl Capabilities {
    pub fn host_uuid(&self) -> Uuid {
        self.host.uuid
    }

    /// Each NUMA cell lists its ordinary pages too, and those are the smallest.
    pub fn huge_pages(&self) -> Bytes {
        let pages = self.host.topology.cells.cell.iter().flat_map(|cell| &cell.pages);
        let ordinary = pages.clone().map(|pages| pages.size_kib).min();
        let huge = pages.filter(|pages| Some(pages.size_kib) != ordinary);
        huge.map(|pages| Bytes::kib(pages.size_kib.saturating_mul(pages.count))).sum()
    }

    pub fn guests(&self) -> BTreeSet<(Virtualization, Architecture)> {
        let offers = self
            .guest
            .iter()
            .flat_map(|guest| guest.arch.domain.iter().map(|domain| (&*domain.kind, &*guest.arch.name)));
        offers
            .filter_map(|(kind, arch)| {
                let virtualization = [("kvm", Virtualization::Kvm), ("qemu", Virtualization::Emulated)];
                let architectures = [("x86_64", Architecture::Amd64), ("aarch64", Architecture::Arm64)];
                Some((
                    virtualization.iter().find(|known| known.0 == kind)?.1,
                    architectures.iter().find(|known| known.0 == arch)?.1,
                ))
            })
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DomainXml {
    pub name: String,
    /// libvirt always prints KiB.
    memory: Number,
    vcpu: Vcpu,
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vcpu {
    #[serde(rename = "@current")]
    current: Option<u64>,
    #[serde(rename = "$text")]
    maximum: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    disk: Vec<DiskXml>,
    hostdev: Vec<DeviceXml>,
    interface: Vec<DeviceXml>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskXml {
    source: Source,
    readonly: Option<()>,
    backing_store: Option<Box<DiskXml>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceXml {
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    #[serde(rename = "@file")]
    pub file: Option<String>,
    #[serde(rename = "@pool")]
    pub pool: Option<String>,
    #[serde(rename = "@volume")]
    pub volume: Option<String>,
    address: Option<PciAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PciAddress {
    #[serde(rename = "@domain")]
    domain: String,
    #[serde(rename = "@bus")]
    bus: String,
    #[serde(rename = "@slot")]
    slot: String,
    #[serde(rename = "@function")]
    function: String,
}

impl DomainXml {
    pub fn memory(&self) -> Bytes {
        Bytes::kib(self.memory.value)
    }

    pub fn cpu(&self) -> u64 {
        self.vcpu.current.unwrap_or(self.vcpu.maximum)
    }

    pub fn writable_disks(&self) -> impl Iterator<Item = &Source> {
        self.devices.disk.iter().filter(|disk| disk.readonly.is_none()).map(|disk| &disk.source)
    }

    pub fn files(&self) -> Vec<String> {
        let layers = self
            .devices
            .disk
            .iter()
            .flat_map(|disk| std::iter::successors(Some(disk), |layer| layer.backing_store.as_deref()));
        layers.filter_map(|layer| layer.source.file.clone().or(layer.source.volume.clone())).collect()
    }

    pub fn pci_addresses(&self) -> Vec<String> {
        let sources = self
            .devices
            .hostdev
            .iter()
            .chain(&self.devices.interface)
            .filter_map(|device| device.source.address.as_ref());
        let number = |text: &str| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        sources
            .filter_map(|pci| {
                let (domain, bus, slot) = (number(&pci.domain)?, number(&pci.bus)?, number(&pci.slot)?);
                Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{:x}", number(&pci.function)?))
            })
            .collect()
    }
}

#[derive(Deserialize)]
pub struct OwnerXml {
    #[serde(rename = "@namespace")]
    namespace: String,
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@managementCluster")]
    management_cluster: String,
    #[serde(rename = "@scrubbed", default)]
    scrubbed: bool,
    #[serde(rename = "@parked", default)]
    parked: bool,
    #[serde(rename = "@cpu")]
    cpu: Option<u64>,
    #[serde(rename = "@memory")]
    memory: Option<u64>,
    #[serde(rename = "@hostname")]
    hostname: Option<String>,
}

impl From<OwnerXml> for Owner {
    fn from(xml: OwnerXml) -> Self {
        Self {
            machine: Key::new(xml.namespace, xml.name),
            management_cluster: xml.management_cluster,
            scrubbed: xml.scrubbed,
            parked: xml.parked,
            size: xml.cpu.zip(xml.memory.map(Bytes)),
            hostname: xml.hostname,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeXml {
    /// libvirt always prints bytes.
    pub capacity: Number,
    pub target: FileXml,
    pub backing_store: Option<FileXml>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FileXml {
    path: String,
    format: Typed,
}

impl From<FileXml> for DiskFile {
    fn from(xml: FileXml) -> Self {
        Self { path: xml.path, format: xml.format.kind }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PoolXml {
    #[serde(rename = "@type")]
    pub kind: String,
    pub capacity: Number,
    pub available: Number,
    pub target: PoolTarget,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PoolTarget {
    pub path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetworkXml {
    forward: Forward,
    virtualport: Typed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Forward {
    #[serde(rename = "@mode")]
    mode: String,
}

impl NetworkXml {
    pub fn kind(&self) -> NetworkKind {
        match (&*self.virtualport.kind, &*self.forward.mode) {
            ("openvswitch", _) => NetworkKind::OpenVswitch,
            (_, "bridge") => NetworkKind::HostBridge,
            _ => NetworkKind::Managed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_metadata_is_read_with_or_without_its_optional_attributes() {
        let read = |more: &str| {
            let xml = format!(r#"<machine namespace="a" name="b" managementCluster="c"{more}/>"#);
            Owner::from(parse::<OwnerXml>(&xml).unwrap())
        };
        let plain = Owner::new(Key::new("a", "b"), "c".to_owned());
        assert_eq!(read(""), plain);
        assert_eq!(
            read(r#" cpu="2" memory="1073741824" scrubbed="true" parked="true""#),
            Owner { size: Some((2, Bytes::gib(1))), scrubbed: true, parked: true, ..plain }
        );
    }

    #[test]
    fn huge_pages_are_summed_over_sizes_and_cells() {
        let huge_pages = |topology: &str| {
            let xml = format!("<capabilities><host><uuid>{}</uuid>{topology}</host></capabilities>", Uuid::max());
            parse::<Capabilities>(&xml).unwrap().huge_pages()
        };
        let cell = "<cell><memory unit='KiB'>8388608</memory><pages unit='KiB' size='4'>1310720</pages>
            <pages unit='KiB' size='2048'>512</pages><pages unit='KiB' size='1048576'>2</pages></cell>";
        assert_eq!(huge_pages(&format!("<topology><cells num='2'>{cell}{cell}</cells></topology>")), Bytes::gib(6));
        assert_eq!(huge_pages(""), Bytes(0));
    }

    #[test]
    fn reads_what_a_foreign_domain_takes() {
        let domain: DomainXml = parse(
            "<domain><name>db</name><memory unit='KiB'>2097152</memory><vcpu current='2'>8</vcpu><devices>
               <disk><source file='/p/a'/><backingStore><source file='/p/base'/><backingStore/></backingStore></disk>
               <interface><source><address type='pci' domain='0x0000' bus='0x03' slot='0x10' function='0x2'/></source></interface>
               <disk><source file='/p/cd'/><readonly/></disk>
               <hostdev><source><address bus='1' device='4'/></source></hostdev>
               <hostdev><source><address domain='0x0000' bus='0x65' slot='0x00' function='0x1'/></source></hostdev>
             </devices></domain>",
        )
        .unwrap();
        assert_eq!((domain.cpu(), domain.memory()), (2, Bytes::gib(2)));
        assert_eq!(domain.writable_disks().count(), 1);
        assert_eq!(domain.files(), ["/p/a", "/p/base", "/p/cd"]);
        assert_eq!(domain.pci_addresses(), ["0000:65:00.1", "0000:03:10.2"]);
    }
}
