//! A domain, as we want it and as we find it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    AttachedVolume, Bytes, Dedication, DiskFormat, Key, Mark, Owner, Provenance, Serial, Shape, StopCause, Tuning,
    VmId, file_name,
};
use crate::safeguard::Safeguard;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    Running,
    /// QEMU exists, and the guest does not run.
    Paused,
    #[default]
    Off,
}

/// What libvirt says of a domain without reading its definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DomainState {
    pub power: Power,
    pub autostart: bool,
    /// This is false for a domain that was undefined while it ran.
    pub persistent: bool,
}

/// A domain as it was found on a host. It may be a machine's, or anyone's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Domain {
    pub name: String,
    pub state: DomainState,
    /// Why it is paused or off.
    pub cause: Option<StopCause>,
    pub owner: Option<Owner>,
    pub cpu: u64,
    pub memory: Bytes,
    /// The vCPUs and memory of its next start. This is read only for a machine's domain.
    pub defined_size: Shape,
    /// The named model of its CPU, or `None` for the host's own. This is read only for a machine's domain.
    pub cpu_model: Option<String>,
    /// Such as `pc-q35-7.2`. This is read only for a machine's domain.
    pub machine_type: Option<String>,
    /// Its writable disks. A machine's `volumes` are not among them, since their own objects count them.
    pub disks: Vec<DiskUse>,
    pub volumes: Vec<AttachedVolume>,
    /// The files that it reads: its disks, what they are backed by, and its Ignition file.
    pub files: Vec<String>,
    /// Those of `files` that may have a backing file which is not known.
    pub open_ends: Vec<String>,
    pub console_log: Option<String>,
    pub pci_addresses: Vec<String>,
    pub dedication: Option<Box<Dedication>>,
    /// The networks that were stopped while it ran on them. This is read only for a machine's domain.
    pub unplugged_from: Vec<String>,
    pub unreadable: Option<Box<Unreadable>>,
}

/// libvirt would not give a domain's definition, so only a part of it is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub cause: String,
    pub has_size: bool,
    pub has_files: bool,
}

impl Domain {
    /// Forgets the owner of a clone.
    ///
    /// A clone has its original's metadata under another UUID, which neither its name nor any of its files has.
    pub fn drop_copied_stamp(&mut self, uuid: Uuid) {
        let Some(owner) = &self.owner else { return };
        if self.unreadable.as_ref().is_some_and(|unreadable| !unreadable.has_files) {
            return;
        }
        let vm = VmId { uuid, machine: owner.machine.clone() };
        // The UUID alone decides, so that a domain stays another's even if its metadata names some other machine.
        let prefix = format!("capi-{uuid}-");
        let has_our_name = self.name == vm.domain_name();
        let has_our_file = self.files.iter().any(|path| file_name(path).starts_with(&prefix))
            && Safeguard::RenamedDomainIsKnown.is_on();
        if !has_our_name && !has_our_file && Safeguard::CopiedMetadataIsIgnored.is_on() {
            self.owner = None;
        }
    }

    /// Fills in what an unreadable domain lacks from its last reading.
    pub fn complete_from(&mut self, earlier: &Self) {
        let Some(unreadable) = &mut self.unreadable else { return };
        if !unreadable.has_size {
            self.cpu = earlier.cpu;
            self.memory = earlier.memory;
            unreadable.has_size = earlier.unreadable.as_ref().is_none_or(|earlier| earlier.has_size);
        }
        self.defined_size = earlier.defined_size;
        self.cpu_model.clone_from(&earlier.cpu_model);
        self.machine_type.clone_from(&earlier.machine_type);
        self.disks.clone_from(&earlier.disks);
        self.volumes.clone_from(&earlier.volumes);
        self.console_log.clone_from(&earlier.console_log);
        self.pci_addresses.clone_from(&earlier.pci_addresses);
        self.dedication.clone_from(&earlier.dedication);
        self.unplugged_from.clone_from(&earlier.unplugged_from);
    }

    /// Returns the size that it runs with, or would start with if it is off.
    pub fn shape(&self) -> Shape {
        Shape { vcpus: self.cpu, memory: self.memory }
    }

    pub fn volume(&self, serial: &Serial) -> Option<&AttachedVolume> {
        self.volumes.iter().find(|volume| volume.serial == *serial)
    }

    /// Returns whether the guest has the volume now if it runs, and will have it after its next start.
    pub fn has_attached(&self, serial: &Serial) -> bool {
        self.volume(serial).is_some_and(|volume| {
            (volume.is_live || self.state.power == Power::Off) && (volume.is_defined || !self.state.persistent)
        })
    }

    /// Stopped domains take no room unless the next boot of the host starts them.
    pub fn takes_room(&self) -> bool {
        self.state.power != Power::Off || self.state.autostart
    }

    /// Returns whether a machine's domain shows that its guest has run. Autostart is set just after it first does.
    pub fn has_started(&self) -> bool {
        self.state.power == Power::Running || self.state.autostart || self.is_parked()
    }

    /// Returns whether it is off for no known cause, so that it may have been migrated away.
    pub fn stopped_unexplained(&self) -> bool {
        self.cause == Some(StopCause::Unknown) && !self.is_parked()
    }

    /// Returns whether we stopped it for its host's maintenance.
    pub fn is_parked(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.parked)
    }

    /// Returns the size to put its definition back to, if it has another.
    ///
    /// A tenant can write `bound`, so that never makes it grow.
    pub fn size_to_restore(&self, bound: Shape) -> Option<Shape> {
        let size = self.granted_size().unwrap_or(bound.limited_to(self.defined_size));
        if size == self.defined_size { None } else { Some(size) }
    }

    pub fn granted_size(&self) -> Option<Shape> {
        self.owner.as_ref()?.size
    }

    pub fn marks(&self) -> impl Iterator<Item = Mark<'_>> {
        self.owner.iter().flat_map(|owner| owner.provenance.marks())
    }

    pub fn is_for(&self, machine: &Key) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.machine == *machine)
    }
}

/// A writable disk, at the size it may grow to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskUse {
    pub pool: String,
    pub size: Bytes,
}

/// What a network interface is plugged into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    Bridge(String),
    Network(String),
}

impl Attachment {
    /// Takes the bridge if there is one, and else libvirt's network.
    pub(crate) fn of(bridge: Option<&str>, network: Option<&str>) -> Self {
        match bridge {
            Some(bridge) => Self::Bridge(bridge.to_owned()),
            None => Self::Network(network.unwrap_or_default().to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    pub mac: String,
    pub attachment: Attachment,
    pub vlan: Option<u16>,
}

/// A machine's virtual hardware, less its disks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    pub virtualization: Virtualization,
    pub architecture: Architecture,
    pub firmware: Firmware,
    pub cpu: u64,
    /// Without one, the guest gets the default for its virtualization.
    pub cpu_model: Option<String>,
    pub memory: Bytes,
    pub tpm: bool,
    pub nics: Vec<Nic>,
    pub pci_addresses: Vec<String>,
    pub tuning: Tuning,
}

impl Hardware {
    pub fn shape(&self) -> Shape {
        Shape { vcpus: self.cpu, memory: self.memory }
    }
}

/// A file with its format stated, so that nothing is ever probed or guessed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskFile {
    pub path: String,
    pub format: DiskFormat,
}

/// A disk in a domain's definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// The guest sees the disk as `/dev/disk/by-id/virtio-<serial>`.
    pub serial: Option<String>,
    /// The disk's own file, then its backing chain.
    pub chain: Vec<DiskFile>,
    /// The last file is in no pool, so libvirt has to find out whether the chain goes on.
    pub is_open_ended: bool,
}

/// All that goes into a domain's definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainSpec {
    pub id: VmId,
    pub management_cluster: String,
    pub provenance: Provenance,
    pub hardware: Hardware,
    /// The root disk comes first.
    pub disks: Vec<Disk>,
    pub seed_path: String,
    pub ignition_path: Option<String>,
    pub console_path: Option<String>,
}

impl DomainSpec {
    pub fn owner(&self) -> Owner {
        Owner {
            size: Some(self.hardware.shape()),
            hostname: self.id.hostname_to_record(),
            provenance: self.provenance.clone(),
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
pub struct Claimant {
    pub id: VmId,
    pub management_cluster: String,
    /// The machine is a fresh copy, made by a move or a restore.
    pub may_adopt: bool,
}

/// Whose a domain is, as a [`Claimant`] sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// It is this machine's, under the management cluster that it came from.
    Adoptable,
    /// It was this machine's, but another management cluster has adopted it since.
    AdoptedAway,
    Foreign,
}

impl Claimant {
    /// Returns whose the domain with this claimant's UUID is.
    pub fn ownership(&self, domain: &Domain) -> Ownership {
        match domain.owner.as_ref().filter(|owner| owner.machine == self.id.machine) {
            None => Ownership::Foreign,
            Some(owner) if owner.management_cluster == self.management_cluster => Ownership::Ours,
            Some(_) if self.may_adopt || Safeguard::AdoptOnce.is_off() => Ownership::Adoptable,
            Some(_) => Ownership::AdoptedAway,
        }
    }
}
