//! Why a domain does not run, and what may be done about it.

use std::fmt;

/// Why a domain is off, in the first group of variants, or paused, in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// libvirt forgets the cause when its daemon restarts.
    Unknown,
    ShutDown,
    ForcedOff,
    Crashed,
    FailedToStart,
    /// A snapshot stopped it, or it was reverted to one.
    Snapshot,
    /// libvirt holds its memory, and restores that at the next start.
    ManagedSave,
    /// `virsh save` put its memory in a file that libvirt no longer knows of.
    SavedToFile,
    Migrated,

    /// Someone paused it, or it was started paused.
    Suspended,
    DiskError,
    /// The guest crashed, and QEMU was kept for a look at it.
    Panicked,
    Asleep,
    Migrating,
    /// libvirt is in the middle of something else, or gives a reason that is newer than this code.
    Busy,
}

/// How a stopped domain is made to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Start,
    Resume,
    Restart,
    Wake,
}

impl StopCause {
    /// Returns `None` if running the domain could run the guest twice, or spoil what someone is doing with it.
    pub fn remedy(self) -> Option<Remedy> {
        match self {
            Self::Unknown
            | Self::ShutDown
            | Self::ForcedOff
            | Self::Crashed
            | Self::FailedToStart
            | Self::Snapshot
            | Self::ManagedSave => Some(Remedy::Start),
            Self::Suspended | Self::DiskError => Some(Remedy::Resume),
            Self::Panicked => Some(Remedy::Restart),
            Self::Asleep => Some(Remedy::Wake),
            Self::Migrated | Self::Migrating | Self::SavedToFile | Self::Busy => None,
        }
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "libvirt does not know why",
            Self::ShutDown => "it was shut down",
            Self::ForcedOff => "it was forced off",
            Self::Crashed => "it crashed",
            Self::FailedToStart => "it failed to start",
            Self::Snapshot => "a snapshot stopped it",
            Self::ManagedSave => "libvirt saved its memory",
            Self::SavedToFile => "its memory was saved to a file",
            Self::Migrated => "it was migrated to another host",
            Self::Suspended => "it was suspended",
            Self::DiskError => "a disk error, most often a full pool",
            Self::Panicked => "the guest crashed",
            Self::Asleep => "the guest went to sleep",
            Self::Migrating => "it is being migrated",
            Self::Busy => "libvirt is working on it",
        })
    }
}
