//! Making, growing, copying and removing the file of a LibvirtVolume.

use std::collections::BTreeSet;

use super::copy::FileCopy;
use super::error::{JobError, JobResult, refused, unless_refused};
use super::ops::HostOps;
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::{Volume, VolumeSpec};
use crate::model::{Bytes, DiskFormat, VolumeRef};
use crate::safeguard::Safeguard;

const LOOKING: &str = "looking for the volume";

impl HostOps<'_> {
    /// Makes an empty disk. One that an earlier attempt has made is kept as it is.
    pub fn create_file(&self, file: &VolumeRef, size: Bytes) -> JobResult {
        const STEP: &str = "creating the volume";
        match self.read(STEP, |host| host.volume(file))? {
            Some(found) if found.file.format == DiskFormat::Qcow2 => return self.grow_file(file, size),
            Some(_) => self.change(STEP, |host| host.delete_volume(file))?,
            None => {}
        }
        let created = self.change(STEP, |host| host.create_volume(file, &VolumeSpec::Qcow2 { size, backing: None }));
        // Another host may have made the file in a shared pool, and the next attempt is to know that.
        if created.as_ref().is_err_and(JobError::is_refusal) {
            unless_refused(self.read(STEP, |host| host.refresh_pool(&file.pool)))?;
        }
        created
    }

    /// Grows a file that no guest has open.
    pub fn grow_file(&self, file: &VolumeRef, size: Bytes) -> JobResult {
        if self.existing_file(file)?.capacity >= size {
            return Ok(());
        }
        self.change("growing the volume", |host| host.resize_volume(file, size))
    }

    /// Succeeds if the file is gone already, and fails if a domain uses it.
    pub fn remove_file(&self, file: &VolumeRef) -> JobResult {
        if self.find_file(file)?.is_none() {
            return Ok(());
        }
        self.ensure_unused(file)?;
        self.change("deleting the volume", |host| host.delete_volume(file))
    }

    /// Checks that the volume can be copied from this host. A file that is in the copy's place may have newer data.
    pub fn check_copy(&self, original: &VolumeRef, target: HostOps<'_>, copy: &VolumeRef) -> JobResult {
        self.existing_file(original)?;
        self.ensure_unused(original)?;
        if target.find_file(copy)?.is_some() && Safeguard::CopySparesUnknownFile.is_on() {
            let cause = format!("the target has a file {} of which nothing is known; move that away", copy.name);
            return refused("checking the target", cause);
        }
        Ok(())
    }

    /// `report` is told the percentage that has been copied.
    pub fn copy_file(
        &self,
        original: &VolumeRef,
        target: HostOps<'_>,
        copy: &VolumeRef,
        report: &dyn Fn(u64),
    ) -> JobResult {
        let length = self.read(LOOKING, |host| host.volume_length(original))?;
        target.change("creating the copy", |host| host.create_volume(copy, &VolumeSpec::File))?;
        let report = &|copied: u64| report(copied * 100 / length.max(1));
        FileCopy { source: *self, original, target, copy, report }.run(|_| Ok(()))
    }

    /// Fails with [`JobError::VolumeMissing`] unless the file is there and is a whole disk.
    pub fn existing_file(&self, file: &VolumeRef) -> JobResult<Volume> {
        let is_whole = |found: &Volume| found.file.format == DiskFormat::Qcow2;
        if let Some(found) = self.read(LOOKING, |host| host.volume(file))?.filter(is_whole) {
            return Ok(found);
        }
        self.find_after_refresh(file)?.filter(is_whole).ok_or(JobError::VolumeMissing)
    }

    pub(super) fn find_file(&self, file: &VolumeRef) -> JobResult<Option<Volume>> {
        match self.read(LOOKING, |host| host.volume(file))? {
            Some(found) => Ok(Some(found)),
            None => self.find_after_refresh(file),
        }
    }

    /// libvirt learns of what another host has done in a shared pool only from a refresh.
    fn find_after_refresh(&self, file: &VolumeRef) -> JobResult<Option<Volume>> {
        self.read(LOOKING, |host| host.refresh_pool(&file.pool))?;
        self.read(LOOKING, |host| host.volume(file))
    }

    fn ensure_unused(&self, file: &VolumeRef) -> JobResult {
        const STEP: &str = "checking that no domain uses the volume";
        let in_use = self.read(STEP, |host| FilesInUse::read(host, None, &BTreeSet::from([file.pool.clone()])))?;
        // The domain may be another tenant's, so it is not named.
        if in_use.user_of(&file.name).is_some() && Safeguard::FileInUseIsLeftAlone.is_on() {
            return refused(STEP, "one does, and has to be rid of it first");
        }
        Ok(())
    }
}
