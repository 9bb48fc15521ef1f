//! Copies a qcow2 file that no guest has open to another host. It passes through this process, without its holes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crc32fast::Hasher;

use super::error::{JobError, JobResult, refused, unless_refused};
use super::ops::HostOps;
use crate::hypervisor::{Extent, Holes, HostError, HostResult};
use crate::model::{DiskFormat, VolumeRef};
use crate::safeguard::Safeguard;

const STEP: &str = "copying a disk";
const VERIFYING: &str = "verifying the copy";
/// The first cluster holds the header.
const HEAD: u64 = 64 << 10;
/// libvirt's client keeps all that a download brings, however slowly it is used. So each asks for only this much.
const WINDOW: u64 = 8 << 20;
/// One window is read back while the request for another is on its way.
const VERIFIERS: usize = 2;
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

/// The part of a file that one download brings.
#[derive(Clone, Copy)]
struct Window {
    offset: u64,
    length: u64,
}

/// What the copy is compared with.
struct Sent {
    window: Window,
    checksum: u32,
    has_holes: bool,
}

impl FileCopy<'_> {
    /// Succeeds only once the copy has been read back and found equal, and is on stable storage.
    pub(super) fn run(&self, edit_header: impl FnOnce(&mut [u8]) -> Result<(), &'static str>) -> JobResult {
        let before = self.source.read(STEP, |host| host.volume(self.original))?.ok_or(JobError::VolumeMissing)?;
        let length = self.source.read(STEP, |host| host.volume_length(self.original))?;
        let mut head = self.source.read(STEP, |host| host.read_volume(self.original, 0, HEAD))?;
        edit_header(&mut head).or_else(|cause| refused(STEP, cause))?;

        let sent = self.send_body(length, length.saturating_sub(before.allocation.0))?;
        // The header goes last, so that half of a file never passes for a disk.
        self.target.change(STEP, |host| host.write_volume(self.copy, 0, &mut &head[..]))?;
        if Safeguard::CopyIsVerified.is_on() {
            self.verify(&head, length, &sent)?;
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

    /// Returns what it has sent in each window. The file's holes add up to `in_holes` bytes.
    fn send_body(&self, length: u64, in_holes: u64) -> JobResult<Vec<Sent>> {
        let windows = windows_of(length);
        let mut sent = Vec::new();
        if windows.is_empty() {
            return Ok(sent);
        }
        let Self { source: HostOps { host: source, .. }, original, .. } = *self;
        let skipped = AtomicU64::new(0);
        let read = |window: &Window| {
            // The search ends once all holes are behind it, of which the head may have had some.
            let holes = if HEAD + skipped.load(Ordering::Relaxed) < in_holes { Holes::Skip } else { Holes::Read };
            let extents = source.read_extents(original, window.offset, window.length, holes)?;
            if extents.iter().map(Extent::length).sum::<u64>() != window.length {
                return Err(HostError::Refused("the file has changed its length".into()));
            }
            let skipped_now =
                extents.iter().filter(|extent| matches!(extent, Extent::Hole(_))).map(Extent::length).sum();
            skipped.fetch_add(skipped_now, Ordering::Relaxed);
            Ok((Sent { window: *window, checksum: checksum_of(&extents), has_holes: skipped_now > 0 }, extents))
        };
        let mut read_result = Ok(());
        let written = read_ahead(&windows, 1, read, |results| {
            let next_window = |result: HostResult<(Sent, Vec<Extent>)>| {
                if !(self.source.permit)() {
                    return Err(JobError::Withdrawn);
                }
                let (summary, extents) = result.map_err(|error| JobError::Failed { step: STEP, error })?;
                (self.report)(summary.window.offset);
                sent.push(summary);
                Ok(extents)
            };
            let until_failure =
                results.map(next_window).map_while(|window| window.map_err(|error| read_result = Err(error)).ok());
            let mut extents = until_failure.flatten();
            self.target.change(STEP, |host| host.append_extents(self.copy, HEAD, &mut extents))
        });
        read_result.and(written)?;
        Ok(sent)
    }

    /// libvirt reports success for a short upload too.
    fn verify(&self, head: &[u8], length: u64, sent: &[Sent]) -> JobResult {
        const DIFFERS: &str = "it differs from the original";
        let is_all_sent = sent.len() == windows_of(length).len();
        if self.target.read(VERIFYING, |host| host.volume_length(self.copy))? != length || !is_all_sent {
            return refused(VERIFYING, "it was cut short; the target's pool may be full");
        }
        if self.target.read(VERIFYING, |host| host.read_volume(self.copy, 0, HEAD))? != head {
            return refused(VERIFYING, DIFFERS);
        }
        let Self { target: HostOps { host: target, .. }, copy, .. } = *self;
        let is_equal = |sent: &Sent| {
            let Window { offset, length } = sent.window;
            let holes = if sent.has_holes { Holes::Skip } else { Holes::Read };
            Ok(checksum_of(&target.read_extents(copy, offset, length, holes)?) == sent.checksum)
        };
        read_ahead(sent, VERIFIERS, is_equal, |results| {
            for result in results {
                if !(self.target.permit)() {
                    return Err(JobError::Withdrawn);
                }
                (self.report)(length);
                if !result.map_err(|error| JobError::Failed { step: VERIFYING, error })? {
                    return refused(VERIFYING, DIFFERS);
                }
            }
            Ok(())
        })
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

/// Divides all of a file that comes after its head.
fn windows_of(length: u64) -> Vec<Window> {
    let offsets = (HEAD..length).step_by(WINDOW as usize);
    offsets.map(|offset| Window { offset, length: WINDOW.min(length - offset) }).collect()
}

/// Gives `consume` what `read` makes of each item, in order. So many `readers` work on the next items meanwhile.
fn read_ahead<Item: Sync, Found: Send, Output>(
    items: &[Item],
    readers: usize,
    read: impl Fn(&Item) -> HostResult<Found> + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = HostResult<Found>>) -> Output,
) -> Output {
    let read = &read;
    thread::scope(|scope| {
        let mut results = Vec::new();
        for first in 0..readers {
            let (sender, receiver) = mpsc::sync_channel(0);
            results.push(receiver);
            scope.spawn(move || {
                for item in items.iter().skip(first).step_by(readers) {
                    if sender.send(read(item)).is_err() {
                        break;
                    }
                }
            });
        }
        consume(&mut results.iter().cycle().map_while(|receiver| receiver.recv().ok()))
    })
}

/// A hole counts as its zeros, since two file systems need not keep the same holes.
fn checksum_of(extents: &[Extent]) -> u32 {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let mut checksum = Hasher::new();
    for extent in extents {
        match extent {
            Extent::Data(bytes) => checksum.update(bytes),
            Extent::Hole(length) => {
                for start in (0..*length).step_by(ZEROS.len()) {
                    checksum.update(&ZEROS[..ZEROS.len().min((length - start) as usize)]);
                }
            }
        }
    }
    checksum.finalize()
}
