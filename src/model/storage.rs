//! The kinds of disks and pools, under libvirt's names for them.

use std::fmt;

/// How a file holds a disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskFormat {
    Raw,
    Qcow2,
    /// A format that the provider does not make, such as `vmdk`.
    Other(String),
}

impl From<&str> for DiskFormat {
    fn from(name: &str) -> Self {
        match name {
            "raw" => Self::Raw,
            "qcow2" => Self::Qcow2,
            other => Self::Other(other.to_owned()),
        }
    }
}

impl fmt::Display for DiskFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Other(name) => name,
        })
    }
}

/// How a pool holds its volumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PoolKind {
    /// Each volume is a file in one folder.
    #[default]
    Dir,
    /// The same, in a folder that libvirt mounts from a server.
    Netfs,
    /// Each volume is a logical volume of LVM: a block device that has all of its room from the start.
    Logical,
    /// A type of pool that gets no machines, such as `rbd`.
    Other(String),
}

impl PoolKind {
    pub fn holds_files(&self) -> bool {
        matches!(self, Self::Dir | Self::Netfs)
    }
}

impl From<&str> for PoolKind {
    fn from(name: &str) -> Self {
        match name {
            "dir" => Self::Dir,
            "netfs" => Self::Netfs,
            "logical" => Self::Logical,
            other => Self::Other(other.to_owned()),
        }
    }
}

impl fmt::Display for PoolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dir => "dir",
            Self::Netfs => "netfs",
            Self::Logical => "logical",
            Self::Other(name) => name,
        })
    }
}
