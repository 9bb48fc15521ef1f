//! Copying a VM whose guest is shut off. Its files pass through this process, on the libvirt connections.

use super::ops::{MigrationOps, Report};
use super::prepare::Prepared;
use crate::fleet::job::copy::FileCopy;
use crate::fleet::job::direct_io::with_cache_if_refused;
use crate::fleet::job::error::{JobResult, refused};
use crate::hypervisor::DomainCommand;
use crate::model::{DiskFile, Power, VolumeRef};
use crate::safeguard::Safeguard;

const STEP: &str = "copying a disk";

impl MigrationOps<'_> {
    /// Copies the disks, and starts the domain paused on the target, which shows that it can run there.
    pub fn copy_cold(&self, prepared: &Prepared) -> JobResult {
        self.ensure_source_is_unchanged(prepared)?;
        let mut disks = Vec::new();
        for (disk, copy) in &prepared.copies {
            let original = self.source_volume(STEP, &disk.path)?;
            let length = self.source.read(STEP, |host| host.volume_length(&original))?;
            let backing = prepared.relocation.disks.get(&disk.path).and_then(|new| new.chain.get(1));
            disks.push(DiskCopy { original, copy, length, backing });
        }
        let total = disks.iter().map(|disk| disk.length).sum();
        let mut done = 0;
        for disk in &disks {
            self.copy_disk(disk, &|offset| (self.report)(Report::of(done + offset, total)))?;
            done += disk.length;
        }
        self.ensure_source_is_unchanged(prepared)?;
        with_cache_if_refused(&prepared.relocation.hardware.tuning, prepared.relocation.disks.values(), |tuning| {
            self.start_on_target(&prepared.with_tuning(tuning))
        })?;
        self.check_firmware(prepared)
    }

    fn start_on_target(&self, prepared: &Prepared) -> JobResult {
        let departure = &prepared.departure;
        self.target.change("defining the domain on the target", |host| {
            host.define_relocated(departure, &prepared.relocation)
        })?;
        // The machine's own controller starts a parked domain, once the binding names this host.
        self.target.write_metadata(&departure.domain, |owner| owner.parked = true)?;
        if let Some(uefi) = &departure.uefi {
            const VARIABLES: &str = "copying the UEFI variables";
            let content = self.source.read(VARIABLES, |host| host.read_variables(&uefi.variables))?;
            self.target.change(VARIABLES, |host| host.replace_variables(&uefi.variables, Some(&content)))?;
        }
        self.target.command("starting the domain on the target", &DomainCommand::StartPaused)
    }

    /// Anyone who starts the guest meanwhile makes the copy worthless.
    fn ensure_source_is_unchanged(&self, prepared: &Prepared) -> JobResult {
        let domain = self.source.existing_domain()?;
        if (domain.state.power != Power::Off || !domain.is_parked()) && Safeguard::ColdCopyIsOfStoppedVm.is_on() {
            return refused(STEP, "the VM was started on the source meanwhile");
        }
        // A disk or a snapshot that came during the drain would be left behind.
        if domain.files.iter().any(|path| !prepared.departure.domain.files.contains(path)) {
            return refused(STEP, "its disks have changed since the migration began");
        }
        Ok(())
    }

    /// libvirt chooses the firmware anew, and another one could not read the guest's variables.
    fn check_firmware(&self, prepared: &Prepared) -> JobResult {
        const CHECKING: &str = "checking the target's firmware";
        let Some(wanted) = &prepared.departure.uefi else { return Ok(()) };
        let started = self.target.read(CHECKING, |host| host.departure(prepared.departure.uuid))?;
        if started.uefi.as_ref() == Some(wanted) {
            return Ok(());
        }
        self.target.command("stopping the domain on the target", &DomainCommand::Destroy)?;
        refused(CHECKING, format!("it is not {}, which the guest's UEFI variables are for", wanted.code))
    }

    fn copy_disk(&self, disk: &DiskCopy<'_>, report: &dyn Fn(u64)) -> JobResult {
        let (source, target) = (self.source.on_host(), self.target.on_host());
        let copy = FileCopy { source, original: &disk.original, target, copy: disk.copy, report };
        copy.run(|head| disk.backing.map_or(Ok(()), |backing| set_backing_file(head, &backing.path)))
    }
}

struct DiskCopy<'a> {
    original: VolumeRef,
    copy: &'a VolumeRef,
    length: u64,
    /// The file under it on the target.
    backing: Option<&'a DiskFile>,
}

/// Writes `path` into a qcow2 header. That has the offset of the name at byte 8, and its length at byte 16.
fn set_backing_file(head: &mut [u8], path: &str) -> Result<(), &'static str> {
    const LONGEST_NAME: usize = 1023;
    const UNUSABLE: &str = "the root disk's header has no place for the path of its image";
    let number =
        |range| head.get(range).map(|bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)));
    let (Some(offset @ 1..), Some(cluster_bits @ 9..=21)) = (number(8..16), number(20..24)) else {
        return Err(UNUSABLE);
    };
    let end = offset.saturating_add(path.len());
    // The rest of the first cluster is unused, and the next one is not.
    if path.len() > LONGEST_NAME || end > head.len().min(1 << cluster_bits) {
        return Err(UNUSABLE);
    }
    head[offset..end].copy_from_slice(path.as_bytes());
    head[16..20].copy_from_slice(&(path.len() as u32).to_be_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_takes_a_new_backing_file_only_within_its_first_cluster() {
        let mut head = vec![0; 2048];
        head[8..16].copy_from_slice(&500_u64.to_be_bytes());
        head[23] = 9;
        assert!(set_backing_file(&mut head.clone(), &"x".repeat(13)).is_err());
        set_backing_file(&mut head, "/b/image").unwrap();
        assert_eq!((&head[16..20], &head[500..508]), (&[0, 0, 0, 8][..], &b"/b/image"[..]));
        assert!(set_backing_file(&mut [0; 64], "/b").is_err());
        assert!(set_backing_file(&mut [], "/b").is_err());
    }
}
