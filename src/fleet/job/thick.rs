//! Making a disk in a pool of type `logical`.
//!
//! A new logical volume holds whatever was last written to its place, which may be another tenant's data. So it is made
//! as the copy of a qcow2 file of exactly its size, and qemu-img then writes every byte of it.

use super::error::{JobResult, refused};
use super::ops::VmOps;
use crate::hypervisor::VolumeSpec;
use crate::model::{Bytes, DiskFile, DiskFormat, PoolKind, VolumeRef, VolumeRole};

const STEP: &str = "creating a logical volume";

/// What a logical volume is to be.
pub(super) struct ThickDisk<'a> {
    pub role: VolumeRole<'a>,
    pub pool: &'a str,
    /// LVM rounds this up to whole extents.
    pub size: Bytes,
    /// The disk begins with this image. All the rest is zeros.
    pub image: Option<DiskFile>,
    /// The qcow2 file stands here meanwhile, under the name that the disk would have as a file.
    pub file_pool: &'a str,
}

impl VmOps<'_> {
    pub(super) fn is_thick(&self, pool: &str) -> JobResult<bool> {
        let found = self.read("reading a pool", |host| host.pool(pool))?;
        Ok(found.is_some_and(|pool| pool.kind == PoolKind::Logical))
    }

    /// Returns the disk and its real size. One that an earlier attempt has finished is kept if it `may_be_kept`.
    pub(super) fn thick_disk(&self, disk: ThickDisk<'_>, may_be_kept: bool) -> JobResult<(DiskFile, Bytes)> {
        let volume = VolumeRef { pool: disk.pool.to_owned(), name: self.claimant.id.logical_volume_name(disk.role) };
        // The source exists for as long as the volume is unfinished.
        let source = self.volume_ref(disk.file_pool, disk.role);
        if let Some(found) = self.read(STEP, |host| host.volume(&volume))? {
            if may_be_kept && self.read(STEP, |host| host.volume(&source))?.is_none() {
                return Ok((as_raw(found.file), found.capacity));
            }
            self.change(STEP, |host| host.delete_volume(&volume))?;
        }
        let make_source = |size| {
            let spec = VolumeSpec::Qcow2 { size, backing: disk.image.clone() };
            self.ensure_volume(STEP, &source, &spec, |_| false)
        };
        make_source(disk.size)?;

        // libvirt does not tell the size of an extent, so a first volume shows what LVM makes of the size.
        self.change(STEP, |host| host.create_volume(&volume, &VolumeSpec::Filler(disk.size)))?;
        let size = self.size_of(&volume)?;
        self.change(STEP, |host| host.delete_volume(&volume))?;
        if size != disk.size {
            make_source(size)?;
        }

        let copy = VolumeSpec::ThickCopyOf { source: source.clone(), size };
        let file = self.ensure_volume(STEP, &volume, &copy, |_| false)?;
        if self.size_of(&volume)? != size {
            return refused(STEP, "it is larger than what was written to it");
        }
        self.change(STEP, |host| host.delete_volume(&source))?;
        Ok((as_raw(file), size))
    }

    fn size_of(&self, volume: &VolumeRef) -> JobResult<Bytes> {
        match self.read(STEP, |host| host.volume(volume))? {
            Some(found) => Ok(found.capacity),
            None => refused(STEP, "the new volume is gone"),
        }
    }
}

/// The guest decides what the first bytes are, so no probe of them may count.
fn as_raw(file: DiskFile) -> DiskFile {
    DiskFile { format: DiskFormat::Raw, ..file }
}
