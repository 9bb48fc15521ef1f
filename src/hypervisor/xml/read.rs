//! The parts of libvirt's documents about hosts, storage and networks that we read.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::hypervisor::error::{HostError, HostResult};
use crate::model::{
    Architecture, Bytes, Cell, Core, CpuSet, DiskFile, HugePages, LogAccess, NetworkKind, Virtualization,
};

pub(crate) fn parse<T: DeserializeOwned>(xml: &str) -> HostResult<T> {
    quick_xml::de::from_str(xml).map_err(unreadable)
}

pub(super) fn unreadable(error: impl Display) -> HostError {
    HostError::Refused(format!("libvirt sent XML that cannot be read: {error}"))
}

pub(super) fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

/// An element of which only the attribute `type` is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    #[serde(rename = "@type")]
    kind: String,
}

/// An element whose text is a number.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Number {
    #[serde(rename = "$text")]
    pub value: u64,
}

/// What a host says that it has and can run.
#[derive(Deserialize)]
pub(crate) struct Capabilities {
    host: CapabilitiesHost,
    #[serde(default)]
    guest: Vec<Guest>,
}

#[derive(Deserialize)]
struct CapabilitiesHost {
    uuid: Uuid,
    #[serde(default)]
    topology: Topology,
    #[serde(default)]
    secmodel: Vec<SecurityModel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Topology {
    cells: Cells,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cells {
    cell: Vec<CellXml>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CellXml {
    #[serde(rename = "@id")]
    id: u32,
    /// libvirt always prints KiB.
    memory: Number,
    pages: Vec<Pages>,
    cpus: Cpus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cpus {
    cpu: Vec<Cpu>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cpu {
    /// The threads of its core, with itself. A CPU that is offline has none.
    #[serde(rename = "@siblings")]
    siblings: String,
}

impl CellXml {
    /// A cell lists its ordinary pages too, and those are the smallest.
    fn read(&self) -> Cell {
        let ordinary = self.pages.iter().map(|pages| pages.size_kib).min();
        let mut huge_pages = Vec::new();
        for pages in self.pages.iter().filter(|pages| Some(pages.size_kib) != ordinary && pages.count > 0) {
            let total = Bytes::kib(pages.size_kib.saturating_mul(pages.count));
            huge_pages.push(HugePages { size: Bytes::kib(pages.size_kib), total });
        }
        let cores = self.cpus.cpu.iter().map(|cpu| Core { cpus: Vec::from_iter(CpuSet::parse(&cpu.siblings).0) });
        let cores: BTreeSet<_> = cores.filter(|core| !core.cpus.is_empty()).collect();
        let memory = Bytes::kib(self.memory.value) - huge_pages.iter().map(|pages| pages.total).sum();
        Cell { id: self.id, memory, cores: Vec::from_iter(cores), huge_pages }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pages {
    #[serde(rename = "@size")]
    size_kib: u64,
    #[serde(rename = "$text")]
    count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecurityModel {
    model: String,
    baselabel: Vec<String>,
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
    #[serde(default)]
    machine: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Text {
    #[serde(rename = "$text")]
    value: String,
}

impl Capabilities {
    pub(crate) fn host_uuid(&self) -> Uuid {
        self.host.uuid
    }

    pub(crate) fn cells(&self) -> Vec<Cell> {
        self.host.topology.cells.cell.iter().map(CellXml::read).collect()
    }

    /// Returns the memory in huge pages.
    pub(crate) fn huge_pages(&self) -> Bytes {
        self.cells().iter().flat_map(|cell| &cell.huge_pages).map(|pages| pages.total).sum()
    }

    /// The model `dac` labels guests with QEMU's user and group, as `+uid:+gid`.
    pub(crate) fn qemu_is_root(&self) -> bool {
        let models = self.host.secmodel.iter().filter(|each| each.model == "dac");
        models.flat_map(|each| &each.baselabel).any(|label| label.starts_with("+0:"))
    }

    /// The reference policy has one type for all guests. That of Fedora, RHEL and SUSE has another for emulated ones.
    pub(crate) fn log_access(&self) -> LogAccess {
        match self.host.secmodel.iter().find(|each| each.model == "selinux") {
            Some(selinux) if !selinux.baselabel.iter().any(|label| label.contains(":svirt_tcg_t:")) => {
                LogAccess::ReadOnly
            }
            _ => LogAccess::Full,
        }
    }

    /// Returns the versions of the two machine types that we use.
    pub(crate) fn machine_types(&self) -> BTreeSet<String> {
        let all = self.guest.iter().flat_map(|guest| &guest.arch.machine).map(|machine| &machine.value);
        all.filter(|name| name.contains("q35") || name.starts_with("virt")).cloned().collect()
    }

    /// Returns the kinds of guest that the host can run, among those that we know.
    pub(crate) fn guests(&self) -> BTreeSet<(Virtualization, Architecture)> {
        let mut guests = BTreeSet::new();
        for guest in &self.guest {
            let architecture = match guest.arch.name.as_str() {
                "x86_64" => Architecture::Amd64,
                "aarch64" => Architecture::Arm64,
                _ => continue,
            };
            for domain in &guest.arch.domain {
                let virtualization = match domain.kind.as_str() {
                    "kvm" => Virtualization::Kvm,
                    "qemu" => Virtualization::Emulated,
                    _ => continue,
                };
                guests.insert((virtualization, architecture));
            }
        }
        guests
    }
}

/// A volume's description.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeXml {
    /// libvirt always prints bytes.
    pub capacity: Number,
    pub allocation: Number,
    pub target: FileXml,
    pub backing_store: Option<FileXml>,
}

/// A file in a volume's description: its own, or its backing file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FileXml {
    path: String,
    format: Typed,
    pub timestamps: Timestamps,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Timestamps {
    pub mtime: String,
}

impl From<FileXml> for DiskFile {
    fn from(xml: FileXml) -> Self {
        Self { path: xml.path, format: xml.format.kind.as_str().into() }
    }
}

/// A pool's description.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PoolXml {
    #[serde(rename = "@type")]
    pub kind: String,
    pub capacity: Number,
    pub available: Number,
    pub target: PoolTarget,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PoolTarget {
    pub path: String,
}

/// A network's description.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NetworkXml {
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
    pub(crate) fn kind(&self) -> NetworkKind {
        if self.virtualport.kind == "openvswitch" {
            NetworkKind::OpenVswitch
        } else if self.forward.mode == "bridge" {
            NetworkKind::HostBridge
        } else {
            NetworkKind::Managed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_selinuxs_reference_policy_keeps_libvirt_from_writing_logs() {
        let access = |model: &str, emulated: &str| {
            let labels =
                ["svirt_t", emulated].map(|kind| format!("<baselabel>system_u:system_r:{kind}:s0</baselabel>"));
            let secmodel = format!("<secmodel><model>{model}</model>{}</secmodel>", labels.concat());
            let xml = format!("<capabilities><host><uuid>{}</uuid>{secmodel}</host></capabilities>", Uuid::max());
            parse::<Capabilities>(&xml).unwrap().log_access()
        };
        assert_eq!(access("selinux", "svirt_t"), LogAccess::ReadOnly);
        assert_eq!(access("selinux", "svirt_tcg_t"), LogAccess::Full);
        assert_eq!(access("apparmor", "svirt_t"), LogAccess::Full);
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
    fn a_cell_has_each_core_that_is_online_once() {
        let cell = "<cell id='1'><memory unit='KiB'>4096</memory><pages size='4'>512</pages><pages size='2048'>1</pages>
            <cpus><cpu id='2' siblings='2,6'/><cpu id='3'/><cpu id='4' siblings='4-5'/><cpu id='6' siblings='2,6'/></cpus></cell>";
        let found = parse::<CellXml>(cell).unwrap().read();
        assert_eq!((found.id, found.memory), (1, Bytes::mib(2)));
        assert_eq!(found.cores, [Core { cpus: vec![2, 6] }, Core { cpus: vec![4, 5] }]);
    }
}
