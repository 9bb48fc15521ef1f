//! The arguments and results of calls to a host.

use std::net::IpAddr;
use std::time::Duration;

use tokio_util::bytes::Bytes as Chunk;

use crate::model::{Bytes, DiskCache, DiskFile, Owner, Serial, Shape, VolumeRef};

/// A command is one change to a domain that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DomainCommand {
    StartPaused,
    Resume,
    /// Wakes a guest that has put itself to sleep.
    Wake,
    SetAutostart(bool),
    /// Changes the definition, and not a guest that runs.
    Resize(Shape),
    /// Asks the guest to shut down, and does not wait for it.
    ShutDown,
    /// Records in the domain's metadata which machine it belongs to.
    WriteMetadata(Owner),
    /// Powers the guest off at once.
    Destroy,
    /// Removes the definition, with its NVRAM, TPM state, snapshots, checkpoints and managed save.
    Undefine,
    /// Gives a running domain that has no definition the one that it runs with.
    Persist,
    /// Cancels its migration to another host, if that is still copying.
    AbortMigration,
    /// Has its migration, which is under way, end with a pause that is expected to be no longer than this.
    LimitPause(Duration),
    /// Gives a volume to the running domain, its definition or both. A SCSI controller is added if there is none.
    AttachVolume {
        serial: Serial,
        path: String,
        cache: DiskCache,
        scope: Scope,
    },
    /// Asks for the volume to be taken away. Only a later look shows whether it has been.
    DetachVolume {
        serial: Serial,
        scope: Scope,
    },
    /// Grows a disk that the domain's QEMU has open.
    GrowDisk {
        path: String,
        size: Bytes,
    },
}

/// Which of a domain's two descriptions a change is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Live,
    Definition,
    Both,
}

/// What a download does about a file's holes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holes {
    /// The host searches for them, and sends only their lengths. The search for one may run to the file's end.
    Skip,
    /// They are sent as zeros.
    Read,
}

/// A stretch of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Data(Chunk),
    /// This many zeros, which take no room and are not sent.
    Hole(u64),
}

impl Extent {
    pub fn length(&self) -> u64 {
        match self {
            Self::Data(bytes) => bytes.len() as u64,
            Self::Hole(length) => *length,
        }
    }
}

/// A host can learn a guest's addresses from the guest agent, from its own DHCP leases, or from its ARP table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressSource {
    Agent,
    Lease,
    Arp,
}

/// An address that the host has seen on one of a guest's interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenAddress {
    pub mac: String,
    pub ip: IpAddr,
    pub prefix: u32,
}

/// A volume, as its pool describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub file: DiskFile,
    pub capacity: Bytes,
    /// This is the room that its file takes, which its holes do not.
    pub allocation: Bytes,
    /// The chain begins with the volume's backing file, and goes on with that file's.
    pub backing: Vec<DiskFile>,
    /// The chain may go on, since its last file is in no pool.
    pub is_open_ended: bool,
    /// When its file was last written, as the host prints that.
    pub modified: String,
}

/// The kinds of volume that can be created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeSpec {
    /// An empty raw file that grows as it is written.
    File,
    /// A raw volume that takes all of its room at once.
    Filler(Bytes),
    /// A sparse qcow2 file, which may be an overlay on a backing file.
    Qcow2 { size: Bytes, backing: Option<DiskFile> },
    /// A qcow2 copy that does not depend on its source.
    CopyOf { source: VolumeRef, size: Bytes },
    /// A raw copy that takes all of its room at once, and of which every byte is written.
    ThickCopyOf { source: VolumeRef, size: Bytes },
}

/// How much of a domain to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Reads the domain with the sizes of its disks and the state of its network ports.
    Full,
    /// Leaves those out, since each takes more calls.
    Brief,
    /// Reads every file that the domain uses now or at its next start, with all that pools know of their backing files,
    /// but not their sizes.
    Files,
}
