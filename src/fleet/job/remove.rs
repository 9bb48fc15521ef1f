//! Erasing a VM's bootstrap data, and removing the VM.

use std::collections::BTreeMap;

use super::{Belongings, JobError, JobResult, VmOps, refused, unless_refused};
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::{DomainCommand, Hypervisor};
use crate::model::{Domain, Power, StopCause, VolumeRef, VolumeRole};
use crate::safeguard::Safeguard;

/// A seed holds one Secret of 1 MiB at most.
const LARGEST_SEED: u64 = 4 << 20;

/// Gives the offset and the bytes that erase the bootstrap data in a file.
pub type Eraser = fn(&[u8]) -> Option<(u64, Vec<u8>)>;

/// What to do with a domain that was migrated away, whose disks may be the very files that it now runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMigrated {
    Refuse,
    /// The VM is known to run nowhere else.
    Remove,
}

/// By volume: the name of the other domain that uses it.
pub type Kept = BTreeMap<String, String>;

impl VmOps<'_> {
    /// In place, since QEMU holds the files open.
    pub fn scrub(&self, belongings: &Belongings, erasers: [(VolumeRole<'_>, Eraser); 2]) -> JobResult {
        const STEP: &str = "overwriting the bootstrap data";
        let domain = self.existing_domain()?;
        for volume in self.own_volumes(Some(&domain), belongings)? {
            if let Some((_, eraser)) =
                erasers.iter().find(|(role, _)| self.claimant.id.volume_name(*role) == volume.name)
            {
                let content = self.read(STEP, |host| host.read_volume(&volume, 0, LARGEST_SEED))?;
                let Some((offset, filler)) = eraser(&content) else { return refused(STEP, "the seed is damaged") };
                self.change(STEP, |host| host.write_volume(&volume, offset, &mut &filler[..]))?;
            }
        }
        self.stamp(&domain, |owner| owner.scrubbed = true)
    }

    /// Succeeds only once a second look finds nothing left but what other domains use.
    pub fn tear_down(&self, belongings: &Belongings, if_migrated: IfMigrated) -> JobResult<Kept> {
        let mut domain = self.removable_domain(if_migrated)?;
        let is_active = |domain: &Option<Domain>| domain.as_ref().is_some_and(|it| it.state.power != Power::Off);
        let is_persistent = domain.as_ref().is_some_and(|domain| domain.state.persistent);
        if is_persistent && is_active(&domain) {
            self.command("stopping the domain", &DomainCommand::Destroy)?;
            // The definition of a domain whose QEMU hung can be read only now.
            if domain.as_ref().is_some_and(|domain| domain.unreadable.is_some()) {
                domain = self.removable_domain(if_migrated)?;
            }
        }
        // The definition goes last, since only it says where the files really are.
        let volumes = self.own_volumes(domain.as_ref(), belongings)?;
        if !is_persistent && is_active(&domain) {
            self.command("stopping the domain", &DomainCommand::Destroy)?;
        }

        let mut kept = Kept::new();
        let mut in_use = FilesInUse::default();
        let has_anything = domain.is_some() || !volumes.is_empty();
        if has_anything {
            let read =
                |host: &dyn Hypervisor| FilesInUse::read(host, Some(self.claimant.id.uuid), &belongings.all_pools());
            in_use = self.read("checking that no other domain uses the volumes", read)?;
        }
        let log_name = self.claimant.id.volume_name(VolumeRole::Console);
        let mut delete = |volumes: &[VolumeRef]| -> JobResult {
            for volume in volumes {
                match in_use.user_of(&volume.name) {
                    Some(user) if Safeguard::VolumeInUseIsKept.is_on() => {
                        drop(kept.insert(volume.name.clone(), user.to_owned()))
                    }
                    _ => self.change("deleting a volume", |host| host.delete_volume(volume))?,
                }
            }
            Ok(())
        };
        delete(&volumes)?;
        // The first release kept the log beside the disks, where libvirt learns of its older parts only by a refresh.
        if let Some(log) = volumes.iter().find(|volume| volume.name == log_name) {
            unless_refused(self.read("listing volumes", |host| host.refresh_pool(&log.pool)))?;
            delete(&self.own_volumes(None, belongings)?)?;
        }
        if has_anything && in_use.user_of(&log_name).is_none() {
            self.delete_log()?;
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

    /// As [`Self::tear_down`], on a host that the VM was migrated to. Finding none there proves nothing.
    pub fn tear_down_moved(&self, belongings: &Belongings, if_migrated: IfMigrated) -> JobResult<Kept> {
        self.own_domain()?.ok_or(JobError::Withdrawn)?;
        self.tear_down(belongings, if_migrated)
    }

    fn removable_domain(&self, if_migrated: IfMigrated) -> JobResult<Option<Domain>> {
        let domain = self.own_domain()?;
        match domain.as_ref().and_then(|domain| domain.cause) {
            Some(cause @ (StopCause::Migrated | StopCause::Migrating))
                if if_migrated == IfMigrated::Refuse && Safeguard::RemovalSparesMigratedDomain.is_on() =>
            {
                Err(JobError::LeftAlone(cause))
            }
            _ => Ok(domain),
        }
    }
}
