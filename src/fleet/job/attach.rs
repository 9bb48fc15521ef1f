//! Attaching a LibvirtVolume to a VM, growing it there, and detaching it.

use super::error::{JobError, JobResult, refused};
use super::ops::VmOps;
use crate::hypervisor::{DomainCommand, Scope};
use crate::model::{Bytes, DiskCache, Domain, Power, Serial, StopCause, VolumeRef, file_name};
use crate::safeguard::Safeguard;

const ATTACHING: &str = "attaching the volume";
const DETACHING: &str = "detaching the volume";

impl VmOps<'_> {
    /// Gives the volume to whichever of the running domain and its definition lacks it.
    /// Without a `cache`, none is used if QEMU shows that it can open the file so.
    /// Returns whether libvirt has confirmed that both have it. Otherwise only another look can tell.
    pub fn attach(&self, serial: &Serial, file: &VolumeRef, cache: Option<DiskCache>) -> JobResult<bool> {
        let domain = self.existing_domain()?;
        ensure_changeable(&domain, ATTACHING)?;
        let path = self.on_host().existing_file(file)?.file.path;
        let present = domain.volume(serial);
        let is_needed_now = domain.state.power != Power::Off && !present.is_some_and(|volume| volume.is_live);
        let is_needed_next = domain.state.persistent && !present.is_some_and(|volume| volume.is_defined);
        let scope = match (is_needed_now, is_needed_next) {
            (true, true) => Scope::Both,
            (true, false) => Scope::Live,
            (false, true) => Scope::Definition,
            (false, false) => return Ok(false),
        };
        let attach = |cache| {
            let command = DomainCommand::AttachVolume { serial: serial.clone(), path: path.clone(), cache, scope };
            self.command(ATTACHING, &command)
        };
        match cache {
            Some(cache) => attach(cache)?,
            // No QEMU would try the file before the next start, which must not fail on it.
            None if scope == Scope::Definition => attach(DiskCache::WriteBack)?,
            None => match attach(DiskCache::None) {
                Err(error) if error.is_about_file(&path) => attach(DiskCache::WriteBack)?,
                other => other?,
            },
        }
        Ok(scope == Scope::Both)
    }

    /// Succeeds only once a second look shows the volume gone. A VM that does not exist has nothing attached.
    pub fn detach(&self, serial: &Serial) -> JobResult {
        let Some(domain) = self.own_domain()? else { return Ok(()) };
        ensure_changeable(&domain, DETACHING)?;
        let Some(volume) = domain.volume(serial) else { return Ok(()) };
        if file_name(&volume.path) != serial.file_name() {
            return refused(DETACHING, "its newest data is in a snapshot's overlay; merge that into it first");
        }
        let detach = |scope| self.command(DETACHING, &DomainCommand::DetachVolume { serial: serial.clone(), scope });
        // The definition goes first, so that a restart in between does not bring the volume back.
        if volume.is_defined && Safeguard::DetachEditsDefinition.is_on() {
            detach(Scope::Definition)?;
        }
        if volume.is_live {
            detach(Scope::Live)?;
        }
        let Some(domain) = self.own_domain()?.filter(|_| Safeguard::DetachIsConfirmed.is_on()) else { return Ok(()) };
        ensure_changeable(&domain, DETACHING)?;
        if domain.volume(serial).is_some_and(|volume| volume.is_live) {
            return refused(DETACHING, "the guest has not let go of it yet");
        }
        Ok(())
    }

    /// Grows the volume through the VM's QEMU if that has it open, so that the guest sees the new size.
    pub fn grow(&self, serial: &Serial, file: &VolumeRef, size: Bytes) -> JobResult {
        let domain = self.own_domain()?;
        let Some(volume) = domain.as_ref().and_then(|domain| domain.volume(serial)).filter(|volume| volume.is_live)
        else {
            return self.on_host().grow_file(file, size);
        };
        // QEMU would just as readily shrink it.
        if self.on_host().existing_file(file)?.capacity >= size {
            return Ok(());
        }
        self.command("growing the volume", &DomainCommand::GrowDisk { path: volume.path.clone(), size })
    }
}

/// A guest that is saved or on its way elsewhere goes on with the disks that it had, whatever is changed here.
fn ensure_changeable(domain: &Domain, step: &'static str) -> JobResult {
    if let Some(unreadable) = &domain.unreadable {
        return refused(step, &unreadable.cause);
    }
    match domain.cause {
        Some(cause) if cause.remedy().is_none() || cause == StopCause::ManagedSave => Err(JobError::LeftAlone(cause)),
        _ => Ok(()),
    }
}
