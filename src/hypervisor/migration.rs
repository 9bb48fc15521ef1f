//! The arguments and results of the calls that move a domain to another host.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::model::{Bytes, Disk, Domain, Hardware, Sensitive};

/// A running domain, in as much detail as it takes to make it again elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Departure {
    pub uuid: Uuid,
    pub domain: Domain,
    /// Its XML as it runs, which may hold passwords.
    pub current_definition: Sensitive,
    /// Its XML for its next start.
    pub next_definition: Sensitive,
    pub disks: Vec<DepartingDisk>,
    /// QEMU hands these files to the firmware.
    pub firmware_files: Vec<String>,
    pub uefi: Option<UefiFiles>,
    pub has_tpm: bool,
    pub has_host_device: bool,
    pub has_snapshot: bool,
    pub has_block_job: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DepartingDisk {
    /// Such as `vda`.
    pub device: String,
    /// This is empty for a disk that is no file.
    pub path: String,
    /// The paths of its backing files.
    pub backing: Vec<String>,
    /// The size that the guest sees, to the byte.
    pub size: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UefiFiles {
    pub code: String,
    pub variables: String,
}

/// What takes the place of each thing that a definition names on its old host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// The keys are the paths on the old host.
    pub disks: BTreeMap<String, Disk>,
    pub firmware_files: BTreeMap<String, String>,
    pub console_log: Option<String>,
    /// Its interfaces always count. Its CPU and its devices count only for a guest that is started anew.
    pub hardware: Hardware,
}

/// The way that a guest's memory and disks take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Through this process's SSH logins on both hosts.
    Relayed,
    /// Straight to the target at this address.
    Tls(String),
    Plaintext(String),
}

/// One live migration. The target has every file of the relocation already.
pub struct LiveMigration<'a> {
    pub departure: &'a Departure,
    pub relocation: &'a Relocation,
    /// The disks whose content is copied, such as `vda`.
    pub devices: Vec<String>,
    /// The target has the backing files, so only what is not in them is copied.
    pub is_incremental: bool,
    /// Some disks are on storage that both hosts have.
    pub has_shared_disks: bool,
    pub channel: Channel,
    /// The limit for each second.
    pub bandwidth: Option<Bytes>,
}

/// How far a migration from a host has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outgoing {
    pub disk_total: u64,
    pub disk_sent: u64,
    /// This is zero until the disks have been copied.
    pub memory_total: u64,
    pub memory_left: u64,
    pub memory_sent: u64,
    /// How many times the memory has been gone through.
    pub passes: u64,
    /// How much of its time, in percent, the guest is kept from running.
    pub throttle: u64,
}
