//! Erasing a VM's bootstrap data, and removing the VM.

use std::collections::BTreeMap;

use super::error::{JobError, JobResult, refused, unless_refused};
use super::ops::VmOps;
use super::volumes::Belongings;
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::DomainCommand;
use crate::model::{Domain, LogAccess, Power, StopCause, VolumeRef, VolumeRole};
use crate::safeguard::Safeguard;

/// A seed holds one Secret of 1 MiB at most.
pub(super) const MAX_SEED: u64 = 4 << 20;

/// An eraser takes a file's content, and returns the offset and the bytes that erase the bootstrap data in it.
pub type Eraser = fn(&[u8]) -> Option<(u64, Vec<u8>)>;

/// This says what to do with a domain that was migrated away, whose disks may be the very files that it now runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMigrated {
    Refuse,
    /// The VM is known to run nowhere else.
    Remove,
}

/// This maps each volume that was not deleted to the name of the other domain that uses it.
pub(super) type Kept = BTreeMap<String, String>;

impl VmOps<'_> {
    /// Overwrites the bootstrap data. It does so in place, since QEMU holds the files open.
    pub fn scrub(&self, belongings: &Belongings, erasers: [(VolumeRole<'_>, Eraser); 2]) -> JobResult {
        const STEP: &str = "overwriting the bootstrap data";
        let domain = self.existing_domain()?;
        for volume in self.own_volumes(Some(&domain), belongings)? {
            let for_this_volume = erasers.iter().find(|(role, _)| self.claimant.id.volume_name(*role) == volume.name);
            let Some((_, eraser)) = for_this_volume else { continue };
            let content = self.read(STEP, |host| host.read_volume(&volume, 0, MAX_SEED))?;
            let Some((offset, filler)) = eraser(&content) else { return refused(STEP, "the seed is damaged") };
            self.change(STEP, |host| host.write_volume(&volume, offset, &mut &filler[..]))?;
        }
        self.write_metadata(&domain, |owner| owner.scrubbed = true)
    }

    /// Removes the VM. It succeeds only once a second look finds nothing left but what other domains use.
    pub fn tear_down(&self, belongings: &Belongings, if_migrated: IfMigrated) -> JobResult<Kept> {
        let mut domain = self.removable_domain(if_migrated)?;
        let is_persistent = domain.as_ref().is_some_and(|domain| domain.state.persistent);
        if is_persistent && domain.as_ref().is_some_and(is_active) {
            self.command("stopping the domain", &DomainCommand::Destroy)?;
            // The definition of a domain whose QEMU hung can be read only now.
            if domain.as_ref().is_some_and(|domain| domain.unreadable.is_some()) {
                domain = self.removable_domain(if_migrated)?;
            }
        }
        // The definition goes last, since only it says where the files really are.
        let volumes = self.own_volumes(domain.as_ref(), belongings)?;
        if !is_persistent && domain.as_ref().is_some_and(is_active) {
            self.command("stopping the domain", &DomainCommand::Destroy)?;
        }

        let mut kept = Kept::new();
        if domain.is_some() || !volumes.is_empty() {
            self.delete_files(&volumes, belongings, &mut kept)?;
        }
        if is_persistent {
            self.command("undefining the domain", &DomainCommand::Undefine)?;
        }

        let left = self.own_volumes(None, belongings)?;
        if self.own_domain()?.is_some() || left.iter().any(|volume| !kept.contains_key(&volume.name)) {
            return refused("checking that nothing is left", "the domain or a volume is still there");
        }
        Ok(kept)
    }

    /// Does as [`Self::tear_down`], on a host that the VM was migrated to. Finding no domain there proves nothing.
    pub fn tear_down_moved(&self, belongings: &Belongings, if_migrated: IfMigrated) -> JobResult<Kept> {
        if self.own_domain()?.is_none() {
            return Err(JobError::Withdrawn);
        }
        self.tear_down(belongings, if_migrated)
    }

    fn removable_domain(&self, if_migrated: IfMigrated) -> JobResult<Option<Domain>> {
        let Some(domain) = self.own_domain()? else { return Ok(None) };
        if let Some(cause @ (StopCause::Migrated | StopCause::Migrating)) = domain.cause
            && if_migrated == IfMigrated::Refuse
            && Safeguard::RemovalSparesMigratedDomain.is_on()
        {
            return Err(JobError::LeftAlone(cause));
        }
        Ok(Some(domain))
    }

    /// Deletes `volumes` and the console log, but for what other domains use.
    fn delete_files(&self, volumes: &[VolumeRef], belongings: &Belongings, kept: &mut Kept) -> JobResult {
        let in_use = self.read("checking that no other domain uses the volumes", |host| {
            FilesInUse::read(host, Some(self.claimant.id.uuid), &belongings.all_pools())
        })?;
        self.delete_unused(volumes, &in_use, kept)?;
        // The first release kept the log beside the disks, where libvirt learns of its older parts only by a refresh.
        let log_name = self.claimant.id.volume_name(VolumeRole::Console);
        if let Some(log) = volumes.iter().find(|volume| volume.name == log_name) {
            unless_refused(self.read("listing volumes", |host| host.refresh_pool(&log.pool)))?;
            self.delete_unused(&self.own_volumes(None, belongings)?, &in_use, kept)?;
        }
        if belongings.log_access == LogAccess::Full && in_use.user_of(&log_name).is_none() {
            self.delete_log()?;
        }
        Ok(())
    }

    fn delete_unused(&self, volumes: &[VolumeRef], in_use: &FilesInUse, kept: &mut Kept) -> JobResult {
        for volume in volumes {
            if let Some(user) = in_use.user_of(&volume.name)
                && Safeguard::VolumeInUseIsKept.is_on()
            {
                kept.insert(volume.name.clone(), user.to_owned());
            } else {
                self.change("deleting a volume", |host| host.delete_volume(volume))?;
            }
        }
        Ok(())
    }
}

fn is_active(domain: &Domain) -> bool {
    domain.state.power != Power::Off
}
