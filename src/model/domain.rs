//! A domain, as we want it and as we find it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, Owner, VmId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Firmware {
    #[default]
    #[serde(rename = "BIOS")]
    Bios,
    #[serde(rename = "UEFI")]
    Uefi,
    #[serde(rename = "UEFISecureBoot")]
    UefiSecureBoot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Virtualization {
    #[default]
    #[serde(rename = "KVM")]
    Kvm,
    Emulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    Paused,
    Off,
}

/// What libvirt says of a domain without reading its definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DomainState {
    pub power: Power,
    pub autostart: bool,
    /// False for a domain that was undefined while it ran.
    pub persistent: bool,
}

pub const DISK_ERROR: &str = "a disk error, most often a full pool";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub name: String,
    pub state: DomainState,
    /// Why it is paused or off, in words.
    pub cause: Option<&'static str>,
    pub owner: Option<Owner>,
    pub cpu: u64,
    pub memory: Bytes,
    /// The vCPUs and memory of its next start. Read only for a machine's domain.
    pub defined_size: (u64, Bytes),
    pub disks: Vec<DiskUse>,
    /// The files that its disks are, or are backed by.
    pub files: Vec<String>,
    pub pci_addresses: Vec<String>,
}

impl Domain {
    /// Stopped domains take no room unless the next boot of the host starts them.
    pub fn takes_room(&self) -> bool {
        self.state.power != Power::Off || self.state.autostart
    }

    pub fn is_parked(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.parked)
    }

    /// The size to put its definition back to, if it has another. A tenant can write `bound`, so that never grows it.
    pub fn size_to_restore(&self, bound: (u64, Bytes)) -> Option<(u64, Bytes)> {
        let no_larger = (bound.0.min(self.defined_size.0), bound.1.min(self.defined_size.1));
        Some(self.granted_size().unwrap_or(no_larger)).filter(|size| *size != self.defined_size)
    }

    pub fn granted_size(&self) -> Option<(u64, Bytes)> {
        self.owner.as_ref()?.size
    }

    pub fn is_for(&self, machine: &super::Key) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.machine == *machine)
    }
}

/// A writable disk, at the size it may grow to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskUse {
    pub pool: String,
    pub size: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    Bridge(String),
    Network(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    pub mac: String,
    pub attachment: Attachment,
    pub vlan: Option<u16>,
    pub mtu: Option<u16>,
}

/// A machine's virtual hardware, less its disks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    pub virtualization: Virtualization,
    pub architecture: Architecture,
    pub firmware: Firmware,
    pub cpu: u64,
    pub memory: Bytes,
    pub tpm: bool,
    pub nics: Vec<Nic>,
    pub pci_addresses: Vec<String>,
}

/// A file with its format stated, so that nothing is ever probed or guessed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskFile {
    pub path: String,
    pub format: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// Shows in the guest as `/dev/disk/by-id/virtio-<serial>`.
    pub serial: Option<String>,
    /// The disk's own file, then its backing chain.
    pub chain: Vec<DiskFile>,
}

/// All that goes into a domain's definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainSpec {
    pub id: VmId,
    pub management_cluster: String,
    pub hardware: Hardware,
    /// The root disk first.
    pub disks: Vec<Disk>,
    pub seed_path: String,
    pub ignition_path: Option<String>,
    pub console_path: String,
}

impl DomainSpec {
    pub fn owner(&self) -> Owner {
        let size = Some((self.hardware.cpu, self.hardware.memory));
        Owner {
            size,
            hostname: self.id.hostname_to_record(),
            ..Owner::new(self.id.machine.clone(), &self.management_cluster)
        }
    }
}

/// Bytes that must reach no log, event or condition.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Sensitive(pub Vec<u8>);

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}

/// The files that carry a machine's bootstrap data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    pub seed: Sensitive,
    pub ignition: Option<Sensitive>,
}

/// Who asks to touch a domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub id: VmId,
    pub management_cluster: String,
    /// The machine is a fresh copy, made by a move or a restore.
    pub may_adopt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ours,
    /// This machine's, under the management cluster that it came from.
    Adoptable,
    /// This machine's once, but another management cluster has adopted it since.
    AdoptedAway,
    Foreign,
}

impl Claim {
    /// `domain` is the one with this claim's UUID.
    pub fn standing(&self, domain: &Domain) -> Standing {
        match domain.owner.as_ref().filter(|owner| owner.machine == self.id.machine) {
            None => Standing::Foreign,
            Some(owner) if owner.management_cluster == self.management_cluster => Standing::Ours,
            Some(_) if self.may_adopt => Standing::Adoptable,
            Some(_) => Standing::AdoptedAway,
        }
    }
}
