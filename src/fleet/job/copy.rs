//! Copies a qcow2 file that no guest has open to another host. It passes through this process, without its holes.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crc32fast::Hasher;

use super::error::{JobError, JobResult, refused, unless_refused};
use super::ops::HostOps;
use crate::hypervisor::{Extent, HostError, HostResult, Hypervisor};
use crate::model::{DiskFormat, VolumeRef};
use crate::safeguard::Safeguard;

const STEP: &str = "copying a disk";
const VERIFYING: &str = "verifying the copy";
/// The first cluster holds the header.
const HEAD: u64 = 64 << 10;
/// libvirt's client keeps all that a download brings, however slowly it is used. So each asks for only this much.
const WINDOW: u64 = 8 << 20;
/// A pool refuses a refresh while a volume is being created in it.
const REFRESH_TRIES: usize = 120;
const REFRESH_EVERY: Duration = Duration::from_millis(250);

/// One file and its copy, which exists and is empty.
pub(super) struct FileCopy<'a> {
    pub source: HostOps<'a>,
    pub original: &'a VolumeRef,
    pub target: HostOps<'a>,
    pub copy: &'a VolumeRef,
    /// This is told how many bytes of the file have been copied.
    pub report: &'a dyn Fn(u64),
}

impl FileCopy<'_> {
    /// Succeeds only once the copy has been read back and found equal, and is on stable storage.
    pub(super) fn run(&self, edit_header: impl FnOnce(&mut [u8]) -> Result<(), &'static str>) -> JobResult {
        let before = self.source.read(STEP, |host| host.volume(self.original))?.ok_or(JobError::VolumeMissing)?;
        let length = self.source.read(STEP, |host| host.volume_length(self.original))?;
        let mut head = self.source.read(STEP, |host| host.read_volume(self.original, 0, HEAD))?;
        edit_header(&mut head).or_else(|cause| refused(STEP, cause))?;

        let checksum = self.send_body(length)?;
        // The header goes last, so that half of a file never passes for a disk.
        self.target.change(STEP, |host| host.write_volume(self.copy, 0, &mut &head[..]))?;
        if Safeguard::CopyIsVerified.is_on() {
            self.verify(&head, length, checksum)?;
        }
        let after = self.source.read(STEP, |host| host.volume(self.original))?;
        if after.is_none_or(|after| after.modified != before.modified) {
            return refused(STEP, "someone has changed the original meanwhile");
        }
        self.wait_until_probed()?;
        if Safeguard::CopyIsFlushed.is_on() {
            self.target.change("flushing the copy", |host| host.resize_volume(self.copy, before.capacity))?;
        }
        Ok(())
    }

    /// Returns the checksum of what it has sent.
    fn send_body(&self, length: u64) -> JobResult<u32> {
        let mut checksum = Hasher::new();
        if length <= HEAD {
            return Ok(checksum.finalize());
        }
        let mut offset = HEAD;
        let mut read_result = Ok(());
        let written = read_body(self.source.host, self.original, length, |windows| {
            let windows = windows.map_while(|window| {
                (self.report)(offset);
                offset += WINDOW;
                let window = window.map_err(|error| JobError::Failed { step: STEP, error });
                let window = if (self.source.permit)() { window } else { Err(JobError::Withdrawn) };
                window.map_err(|error| read_result = Err(error)).ok()
            });
            let mut extents = windows.flatten().inspect(|extent| add_to(&mut checksum, extent));
            self.target.change(STEP, |host| host.append_extents(self.copy, HEAD, &mut extents))
        });
        read_result.and(written)?;
        Ok(checksum.finalize())
    }

    /// libvirt reports success for a short upload too.
    fn verify(&self, head: &[u8], length: u64, wanted: u32) -> JobResult {
        if self.target.read(VERIFYING, |host| host.volume_length(self.copy))? != length {
            return refused(VERIFYING, "it was cut short; the target's pool may be full");
        }
        let mut checksum = Hasher::new();
        read_body(self.target.host, self.copy, length, |windows| {
            for window in windows {
                if !(self.target.permit)() {
                    return Err(JobError::Withdrawn);
                }
                (self.report)(length);
                for extent in window.map_err(|error| JobError::Failed { step: VERIFYING, error })? {
                    add_to(&mut checksum, &extent);
                }
            }
            Ok(())
        })?;
        let found_head = self.target.read(VERIFYING, |host| host.read_volume(self.copy, 0, HEAD))?;
        if found_head != head || checksum.finalize() != wanted {
            return refused(VERIFYING, "it differs from the original");
        }
        Ok(())
    }

    /// The copy was raw when it was made, and libvirt takes it for that until its pool is refreshed.
    fn wait_until_probed(&self) -> JobResult {
        for _ in 0..REFRESH_TRIES {
            let is_refreshed =
                unless_refused(self.target.read(STEP, |host| host.refresh_pool(&self.copy.pool)))?.is_some();
            match self.target.read(STEP, |host| host.volume(self.copy))? {
                Some(found) if found.file.format == DiskFormat::Qcow2 => return Ok(()),
                _ if is_refreshed => return refused(VERIFYING, "it is no qcow2 file"),
                _ => thread::sleep(REFRESH_EVERY),
            }
        }
        refused(VERIFYING, "the target's pool is too busy to be refreshed")
    }
}

/// Gives `consume` all of a file after its head, and reads each window while the one before it is in use.
fn read_body<T>(
    host: &dyn Hypervisor,
    file: &VolumeRef,
    length: u64,
    consume: impl FnOnce(&mut dyn Iterator<Item = HostResult<Vec<Extent>>>) -> T,
) -> T {
    let read_window = move |offset: u64| {
        let wanted = WINDOW.min(length - offset);
        let window = host.read_extents(file, offset, wanted)?;
        if window.iter().map(Extent::length).sum::<u64>() != wanted {
            return Err(HostError::Refused("the file has changed its length".into()));
        }
        Ok(window)
    };
    let (sender, windows) = mpsc::sync_channel(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            for offset in (HEAD..length).step_by(WINDOW as usize) {
                if sender.send(read_window(offset)).is_err() {
                    break;
                }
            }
        });
        consume(&mut windows.into_iter())
    })
}

/// A hole counts as its zeros, since two file systems need not keep the same holes.
fn add_to(checksum: &mut Hasher, extent: &Extent) {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    match extent {
        Extent::Data(bytes) => checksum.update(bytes),
        Extent::Hole(length) => {
            for start in (0..*length).step_by(ZEROS.len()) {
                checksum.update(&ZEROS[..ZEROS.len().min((length - start) as usize)]);
            }
        }
    }
}
