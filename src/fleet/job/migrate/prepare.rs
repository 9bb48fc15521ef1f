//! Checks that a VM can be moved, and gives the target all of its files but the content of its disks.

use std::collections::{BTreeMap, BTreeSet};

use super::image::EqualImages;
use super::ops::MigrationOps;
use crate::fleet::job::error::{JobResult, refused, unless_refused};
use crate::fleet::job::remove::MAX_SEED;
use crate::fleet::job::thick::ThickDisk;
use crate::hypervisor::{DepartingDisk, Departure, HostError, Relocation, VolumeSpec};
use crate::model::{
    Disk, DiskFile, DiskFormat, Hardware, LOG_POOL, LogAccess, Power, Tuning, VolumeRef, VolumeRole, file_name,
    folder_of, is_logical_volume,
};
use crate::safeguard::Safeguard;

const CHECKING: &str = "checking that the VM can be moved";
const CREATING: &str = "creating a disk on the target";
/// virtlogd begins a new part at 2 MiB, unless it is told otherwise.
const LONGEST_LOG_PART: u64 = 4 << 20;

/// Where the VM's parts go on the target.
#[derive(Clone, Debug)]
pub struct Destination {
    pub is_cold: bool,
    pub root_pool: String,
    /// A logical pool takes no files, so those that belong with its disks go in this one.
    pub file_pool: String,
    /// The pool of each data disk, by the disk's name.
    pub data_pools: BTreeMap<String, String>,
    /// The pool of each LibvirtVolume that the VM takes along, by the name of its file.
    pub volume_pools: BTreeMap<String, String>,
    /// The source has these pools too, so the VM's files are in them already.
    pub shared_pools: BTreeSet<String>,
    /// The image under the root disk. Without one, the root disk is to stand alone.
    pub image: Option<VolumeRef>,
    pub hardware: Hardware,
    pub log_access: LogAccess,
}

/// A target that waits for the VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prepared {
    pub(super) departure: Departure,
    pub(super) relocation: Relocation,
    /// The disks that the guest writes to, each with its volume on the target.
    pub(super) copies: Vec<(DepartingDisk, VolumeRef)>,
    pub(super) has_image: bool,
    pub(super) has_shared_disks: bool,
}

impl Prepared {
    pub(super) fn with_tuning(&self, tuning: &Tuning) -> Self {
        let mut prepared = self.clone();
        prepared.relocation.hardware.tuning.clone_from(tuning);
        prepared
    }

    pub fn uefi_variables(&self) -> Option<String> {
        self.departure.uefi.as_ref().map(|files| files.variables.clone())
    }
}

impl MigrationOps<'_> {
    /// Nothing is changed on the source, and nothing on the target until every check has passed.
    pub fn prepare(&self, destination: &Destination, equal_images: &EqualImages) -> JobResult<Prepared> {
        let departure = self.movable_departure(destination)?;
        // A domain there would later be taken for this migration's own arrival.
        if self.target.own_domain()?.is_some() && Safeguard::TargetHasNoDomain.is_on() {
            return refused(CHECKING, "the target already has a domain of this machine; undefine it there");
        }
        let mut volumes = Vec::new();
        for disk in &departure.disks {
            volumes.push(self.volume_for(&disk.path, destination)?);
        }
        // Each of these is taken to be on the target afterwards.
        if let Some(name) = destination.volume_pools.keys().find(|name| volumes.iter().all(|each| each.name != **name))
        {
            return refused(CHECKING, format!("someone has detached {name} from it"));
        }
        let id = &self.source.claimant.id;
        let is_root = |disk: &&DepartingDisk| id.role_of(file_name(&disk.path)) == Some(VolumeRole::Root);
        let Some(root) = departure.disks.iter().find(is_root) else { return refused(CHECKING, "it has no root disk") };
        let is_shared = |volume: &VolumeRef| destination.shared_pools.contains(&volume.pool);
        let has_shared_disks = volumes.iter().any(is_shared);
        let is_root_shared = destination.shared_pools.contains(&destination.root_pool);
        let image = match &destination.image {
            Some(image) => self.equal_image(&root.backing, image, equal_images)?,
            None if (destination.is_cold || is_root_shared) && !root.backing.is_empty() => {
                return refused(CHECKING, "its LibvirtImage no longer offers the image under its root disk");
            }
            None => Vec::new(),
        };

        let mut copies = Vec::new();
        let mut disks = BTreeMap::new();
        for (disk, volume) in departure.disks.iter().zip(volumes) {
            let mut chain = Vec::new();
            let backing: &[DiskFile] = if disk == root { &image } else { &[] };
            if id.role_of(&volume.name) == Some(VolumeRole::Seed) {
                chain.push(DiskFile {
                    path: self.copy_file(&disk.path, &volume, destination)?,
                    format: DiskFormat::Raw,
                });
            } else if is_shared(&volume) {
                chain.push(DiskFile { path: self.shared_path(&volume)?, format: DiskFormat::Qcow2 });
            } else {
                chain.push(self.empty_disk(disk, &volume, backing.first(), destination)?);
                copies.push((disk.clone(), volume));
            }
            chain.extend_from_slice(backing);
            disks.insert(disk.path.clone(), Disk { serial: None, chain, is_open_ended: false });
        }
        let mut firmware_files = BTreeMap::new();
        for path in &departure.firmware_files {
            if !firmware_files.contains_key(path) {
                firmware_files
                    .insert(path.clone(), self.copy_file(path, &self.volume_for(path, destination)?, destination)?);
            }
        }
        let console_log = match &departure.domain.console_log {
            Some(path) => self.copy_log(path, destination.log_access)?,
            None => None,
        };
        let relocation = Relocation { disks, firmware_files, console_log, hardware: destination.hardware.clone() };
        Ok(Prepared { departure, relocation, copies, has_image: !image.is_empty(), has_shared_disks })
    }

    fn movable_departure(&self, destination: &Destination) -> JobResult<Departure> {
        let domain = self.source.existing_domain()?;
        if domain.state.power != Power::Running || !domain.state.persistent {
            return refused(CHECKING, "it does not run, or has no definition");
        }
        let uuid = self.source.claimant.id.uuid;
        if self.source.read(CHECKING, |host| host.outgoing(uuid))?.is_some() {
            return refused(CHECKING, "someone else is migrating it");
        }
        let departure = self.source.read(CHECKING, |host| host.departure(uuid))?;
        let bound_devices = destination.hardware.pci_addresses.len();
        let obstacle = if departure.has_snapshot {
            "it has snapshots, which would be lost; delete them first"
        } else if departure.has_block_job {
            "a block job is running on one of its disks"
        } else if departure.has_host_device && !destination.is_cold {
            "it has a passed-through device, so it can only be moved cold"
        } else if departure.has_host_device && departure.domain.pci_addresses.len().max(1) > bound_devices {
            "it has a passed-through device that its instance type does not name; detach that first"
        } else if departure.has_tpm && destination.is_cold {
            "it has a TPM, whose state only a live migration can carry"
        } else {
            for path in &departure.firmware_files {
                self.volume_for(path, destination)?;
            }
            return Ok(departure);
        };
        refused(CHECKING, obstacle)
    }

    /// Returns the volume on the target for one of the VM's files.
    fn volume_for(&self, path: &str, destination: &Destination) -> JobResult<VolumeRef> {
        let name = file_name(path);
        let pool = match self.source.claimant.id.role_of(name) {
            Some(VolumeRole::Seed | VolumeRole::Ignition) if self.target.is_thick(&destination.root_pool)? => {
                Some(&destination.file_pool)
            }
            Some(VolumeRole::Root | VolumeRole::Seed | VolumeRole::Ignition) => Some(&destination.root_pool),
            Some(VolumeRole::Data(disk)) => destination.data_pools.get(disk),
            Some(VolumeRole::Console) => None,
            None => destination.volume_pools.get(name),
        };
        match pool {
            Some(pool) => Ok(VolumeRef { pool: pool.clone(), name: name.to_owned() }),
            None => refused(CHECKING, format!("it uses the file {name:?}, which is not its own; detach that first")),
        }
    }

    /// A leftover is never reused: wherever the source's disk is blank, the leftover's old data would show through.
    fn empty_disk(
        &self,
        disk: &DepartingDisk,
        volume: &VolumeRef,
        backing: Option<&DiskFile>,
        destination: &Destination,
    ) -> JobResult<DiskFile> {
        if let Some(role) = self.target.claimant.id.role_of(&volume.name).filter(|_| is_logical_volume(&volume.name)) {
            let thick =
                ThickDisk { role, pool: &volume.pool, size: disk.size, image: None, file_pool: &destination.file_pool };
            let (file, size) = self.target.thick_disk(thick, false)?;
            if size != disk.size {
                return refused(
                    CREATING,
                    format!("its volume group has larger extents, and makes {size} of {}", disk.size),
                );
            }
            return Ok(file);
        }
        // A cold move writes the file as it is, with its own header.
        let spec = if destination.is_cold {
            VolumeSpec::File
        } else {
            VolumeSpec::Qcow2 { size: disk.size, backing: backing.cloned() }
        };
        let file = self.target.ensure_volume(CREATING, volume, &spec, |_| false)?;
        Ok(DiskFile { format: DiskFormat::Qcow2, ..file })
    }

    /// Returns the target's path for a file that both hosts have.
    fn shared_path(&self, volume: &VolumeRef) -> JobResult<String> {
        match self.target.on_host().find_file(volume)? {
            Some(found) => Ok(found.file.path),
            None => refused(CHECKING, format!("the target does not see {} in the shared pool", volume.name)),
        }
    }

    /// Copies a small file as it is now, and returns its path on the target.
    fn copy_file(&self, path: &str, copy: &VolumeRef, destination: &Destination) -> JobResult<String> {
        const STEP: &str = "copying the bootstrap data";
        if destination.shared_pools.contains(&copy.pool) {
            return self.shared_path(copy);
        }
        let original = self.source_volume(STEP, path)?;
        let content = self.source.read(STEP, |host| host.read_volume(&original, 0, MAX_SEED))?;
        self.target.write_file(STEP, copy, &content)
    }

    /// Makes the console's log on the target. A migration does not fail for want of one, or of its content.
    fn copy_log(&self, path: &str, access: LogAccess) -> JobResult<Option<String>> {
        const STEP: &str = "copying the console log";
        if access == LogAccess::ReadOnly {
            return self.target.path_for_log();
        }
        let Some(new_path) = self.target.create_log()? else { return Ok(None) };
        let copy_parts = || {
            let pool = self.source_volume(STEP, path)?.pool;
            for name in self.source.claimant.id.console_log_names() {
                let part = VolumeRef { pool: pool.clone(), name: name.clone() };
                if self.source.read(STEP, |host| host.volume_length(&part))? == 0 {
                    break;
                }
                let content = self.source.read(STEP, |host| host.read_volume(&part, 0, LONGEST_LOG_PART))?;
                let copy = VolumeRef { pool: LOG_POOL.to_owned(), name };
                self.target.change(STEP, |host| host.write_volume(&copy, 0, &mut &content[..]))?;
            }
            Ok(())
        };
        unless_refused(copy_parts())?;
        Ok(Some(new_path))
    }

    pub(super) fn source_volume(&self, step: &'static str, path: &str) -> JobResult<VolumeRef> {
        if let Some(volume) = self.source.read(step, |host| host.volume_at(path))? {
            return Ok(volume);
        }
        // libvirt learns of a file that was copied there by hand only from a refresh.
        for name in self.source.read(step, |host| host.pool_names())? {
            let pool = self.source.read(step, |host| HostError::or_default(host.pool(&name)))?;
            if pool.is_some_and(|pool| pool.active && pool.path == folder_of(path)) {
                self.source.read(step, |host| host.refresh_pool(&name))?;
            }
        }
        match self.source.read(step, |host| host.volume_at(path))? {
            Some(volume) => Ok(volume),
            None => refused(step, format!("the file {} is in no active pool of the source", file_name(path))),
        }
    }

    /// Reads the VM again just before it is copied, since a drain may have taken long.
    pub(super) fn current_departure(&self, prepared: &Prepared) -> JobResult<Departure> {
        self.source.existing_domain()?;
        let departure = self.source.read(CHECKING, |host| host.departure(prepared.departure.uuid))?;
        if departure.disks != prepared.departure.disks || departure.has_snapshot {
            return refused(CHECKING, "its disks have changed since the migration began");
        }
        Ok(departure)
    }
}
