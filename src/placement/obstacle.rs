//! The causes for which a host cannot take a machine.

use std::fmt;

use crate::api::latest::HostMode;
use crate::model::{Architecture, Bytes, DiskFormat, PoolKind, Virtualization};

/// Why a host cannot take a machine. It prints as the words after a count of hosts, as in "2 short of memory".
///
/// The names in it are those that the tenant uses, and never a path or a bridge. Among causes that rule out equally
/// many hosts, a message lists them in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle<'a> {
    ShortOfMemory,
    ShortOfCpu,
    ShortOfStorage(&'a str),
    PoolFull(&'a str),
    ShortOfDevice(&'a str),
    ShortOfCores,
    ShortOfHugePages(Bytes),
    ShortOfCellMemory,

    /// There is no answer yet, because the host or a part of it has not been looked at.
    Loading,
    OtherHost,
    OtherZone,
    Selector,
    Namespace,
    Mode(HostMode),
    Deleting,
    Unreachable,
    Duplicate,
    CannotRun(Virtualization, Architecture),
    Missing(Part, &'a str),
    Forbidden(Part, &'a str),
    Inactive(Part, &'a str),
    Unreadable(Part, &'a str),
    UncheckedPool(&'a str),
    UnsupportedPool(&'a str, &'a PoolKind),
    ThickPool(&'a str),
    SharedPool(&'a str),
    SeparatePool(&'a str),
    NoVlans(&'a str),
    NoImage(&'a str),
    UnsupportedFormat(&'a DiskFormat),
    /// The image has this size, which is more than the root disk's.
    RootTooSmall(Bytes),
    AntiAffinity,
    TypeNotAllowed,
    UnusableCpuModel,

    // Only a migration meets these.
    Source,
    OtherVirtualization,
    OtherCpu,
    LacksCpuModel(&'a str),
    LacksMachineType(&'a str),
    OtherPoolType(&'a str),
    HasCopy,
    NoRelay,
    NoAddress,
    Busy,

    // Only a volume meets this.
    HasVolumeCopy,
}

/// A kind of thing that a LibvirtHost offers by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Device,
    Network,
    Pool,
}

/// The result of checking a host.
pub(super) type Checked<'a, T = ()> = Result<T, Obstacle<'a>>;

impl Obstacle<'_> {
    /// Returns whether the host would do if it were emptier.
    pub(super) fn is_lack_of_room(self) -> bool {
        matches!(
            self,
            Self::ShortOfMemory
                | Self::ShortOfCpu
                | Self::ShortOfStorage(_)
                | Self::PoolFull(_)
                | Self::ShortOfDevice(_)
                | Self::ShortOfCores
                | Self::ShortOfHugePages(_)
                | Self::ShortOfCellMemory
        )
    }

    /// Returns whether only other hardware, other software or another machine would get past it.
    pub(super) fn is_lasting(self) -> bool {
        matches!(
            self,
            Self::Source
                | Self::OtherZone
                | Self::OtherVirtualization
                | Self::OtherCpu
                | Self::LacksCpuModel(_)
                | Self::LacksMachineType(_)
                | Self::OtherPoolType(_)
        )
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Network => "network",
            Self::Pool => "pool",
        })
    }
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ShortOfMemory => write!(f, "short of memory"),
            Self::ShortOfCpu => write!(f, "short of vCPUs"),
            Self::ShortOfStorage(pool) => write!(f, "short of storage in pool {pool}"),
            Self::PoolFull(pool) => write!(f, "short of free space in pool {pool}"),
            Self::ShortOfDevice(device) => write!(f, "short of device {device}"),
            Self::ShortOfCores => write!(f, "short of dedicated cores in one NUMA node"),
            Self::ShortOfHugePages(size) => write!(f, "short of huge pages of {size} in one NUMA node"),
            Self::ShortOfCellMemory => write!(f, "short of memory in the NUMA nodes that have the cores"),
            Self::Loading => write!(f, "still connecting"),
            Self::OtherHost => write!(f, "not named by spec.binding"),
            Self::OtherZone => write!(f, "in another zone"),
            Self::Selector => write!(f, "not matching the host selector"),
            Self::Namespace => write!(f, "closed to this namespace"),
            Self::Mode(HostMode::Maintenance) => write!(f, "in maintenance"),
            Self::Mode(mode) => f.write_str(&format!("{mode:?}").to_lowercase()),
            Self::Deleting => write!(f, "being deleted"),
            Self::Unreachable => write!(f, "unreachable"),
            Self::Duplicate => write!(f, "a duplicate of another host"),
            Self::CannotRun(Virtualization::Kvm, architecture) => write!(f, "without KVM for {architecture}"),
            Self::CannotRun(Virtualization::Emulated, architecture) => {
                write!(f, "without an emulator for {architecture}")
            }
            Self::Missing(part, name) => write!(f, "without {part} {name}"),
            Self::Forbidden(part, name) => write!(f, "with {part} {name} closed to this namespace"),
            Self::Inactive(part, name) => write!(f, "with {part} {name} inactive"),
            Self::Unreadable(part, name) => write!(f, "with {part} {name} unreadable"),
            Self::UncheckedPool(name) => write!(f, "with pool {name} not yet checked for being shared"),
            Self::UnsupportedPool(name, PoolKind::Logical) => {
                write!(f, "with pool {name} of type logical and shared (only dir and netfs pools can be shared)")
            }
            Self::UnsupportedPool(name, kind) => {
                write!(f, "with pool {name} of type {kind} (only dir, netfs and logical pools are supported)")
            }
            Self::ThickPool(name) => {
                write!(
                    f,
                    "with pool {name} of type logical (it takes no LibvirtVolume, and cannot be a host's first pool)"
                )
            }
            Self::SharedPool(name) => {
                write!(
                    f,
                    "with pool {name} shared with another host (to use it, list it under one name with shared: true on each)"
                )
            }
            Self::SeparatePool(name) => {
                write!(
                    f,
                    "with pool {name} marked shared, though other hosts have other files in theirs (is it mounted?)"
                )
            }
            Self::NoVlans(name) => write!(
                f,
                "unable to tag a VLAN on network {name} (that needs Open vSwitch, or libvirt 11 on a Linux bridge)"
            ),
            Self::NoImage(volume) => write!(f, "without the staged image {volume}"),
            Self::UnsupportedFormat(format) => write!(f, "with the image in format {format} (it must be qcow2 or raw)"),
            Self::RootTooSmall(image) => write!(f, "with an image of {image}, larger than rootDisk.size"),
            Self::AntiAffinity => write!(f, "ruled out by anti-affinity"),
            Self::TypeNotAllowed => write!(f, "closed to this instance type"),
            Self::UnusableCpuModel => write!(f, "with a cpuModel that its CPU cannot give"),
            Self::Source => write!(f, "with the machine on it now"),
            Self::OtherVirtualization => write!(f, "with another virtualization"),
            Self::OtherCpu => write!(f, "with another CPU (a host-passthrough guest moves there only cold)"),
            Self::LacksCpuModel(model) => write!(f, "without the CPU model {model} (the guest moves there only cold)"),
            Self::LacksMachineType(name) => write!(f, "with a QEMU that does not know {name}"),
            Self::OtherPoolType(name) => write!(f, "with another type of pool {name} (only one of the two is logical)"),
            Self::HasCopy => write!(f, "with another copy of the VM"),
            Self::NoRelay => write!(
                f,
                "with no encrypted way there (Relayed needs SSH to both hosts; set migration.transport to TLS)"
            ),
            Self::NoAddress => write!(f, "without a migration.address"),
            Self::Busy => write!(f, "at its migration.maxConcurrent"),
            Self::HasVolumeCopy => write!(f, "with a copy of the volume already"),
        }
    }
}
