//! Writing and removing image copies, so that a half of one is never usable.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::format::qcow2_size;
use super::lock::{Replaced, Sample, WriteLock};
use super::writer::{NoRoom, Writer};
use super::{limits, unpack};
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::{Bytes, DOWNLOAD_HEADROOM, DiskFormat, Image, VolumeRef};

/// Others write to the pool too, so it is measured again after this much, and at every tick.
const MEASURE_AFTER: Bytes = Bytes::mib(32);
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_STAMP: u32 = 2;
/// A copy that has not changed for so many looks, one at each tick, has no writer.
const TICKS_UNTIL_ABANDONED: u32 = 15;

/// Makes the copy, or waits while another manager does. `source` succeeds only if all that it gave the writer matched
/// its checksum.
pub(super) fn make_copy(
    host: &dyn Hypervisor,
    copy: &VolumeRef,
    permit: &dyn Fn() -> bool,
    source: impl FnOnce(Writer<'_>) -> Result<()>,
) -> Result<()> {
    Delivery { host, copy, permit, tick: TICK }.run(source)
}

/// A delivery is one attempt to make a copy.
struct Delivery<'a> {
    host: &'a dyn Hypervisor,
    copy: &'a VolumeRef,
    permit: &'a dyn Fn() -> bool,
    /// The tick is a field so that tests can shorten it.
    tick: Duration,
}

/// This is what is in the copy's place once nobody writes there.
enum Existing {
    Nothing,
    Whole,
    /// There is a file, and no marker says that it is whole.
    Unmarked(Sample),
}

/// The content is an image as it came from its source.
struct Content {
    image: Image,
    sample: Sample,
}

impl Content {
    fn new(head: Vec<u8>, length: u64) -> Result<Self> {
        let image = match qcow2_size(&head)? {
            Some(size) => Image { format: DiskFormat::Qcow2, size },
            None => Image { format: DiskFormat::Raw, size: Bytes(length) },
        };
        Ok(Self { image, sample: Sample { head, length } })
    }
}

impl Delivery<'_> {
    fn run(&self, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
        let lock = loop {
            match self.wait_for_others()? {
                Existing::Whole => return Ok(()),
                Existing::Unmarked(sample) if sample.is_unfinished() => delete(self.host, self.copy, self.permit)?,
                Existing::Unmarked(sample) => return self.adopt(&sample, source),
                Existing::Nothing => {
                    ensure!(self.room(u64::MAX)? > 0, self.no_room());
                    ensure_leading(self.permit)?;
                    if let Some(lock) = WriteLock::acquire(self.host, self.copy)? {
                        break lock;
                    }
                }
            }
        };
        let result = self.fill(&lock, source);
        if result.is_err() && lock.is_held() == Ok(true) {
            // If this fails too, the leftover has no marker, and the next attempt finds it abandoned.
            let _ = delete(self.host, self.copy, self.permit);
        }
        result
    }

    /// Waits until no other manager writes the copy.
    fn wait_for_others(&self) -> Result<Existing> {
        let mut last_seen = None;
        let mut unchanged = 0;
        loop {
            ensure_leading(self.permit)?;
            let volumes = self.host.volume_names(&self.copy.pool)?;
            if Image::whole_copy(&self.copy.name, &volumes).is_some() {
                return Ok(Existing::Whole);
            }
            if !volumes.contains(&self.copy.name) {
                self.delete_markers(&volumes)?;
                return Ok(Existing::Nothing);
            }
            // The host refuses if the volume is being created, or has just gone.
            let seen = match Sample::take(self.host, self.copy) {
                Err(error) if !matches!(error, HostError::Refused(_)) => return Err(error.into()),
                seen => seen,
            };
            unchanged = if last_seen.as_ref() == Some(&seen) { unchanged + 1 } else { 0 };
            if unchanged == TICKS_UNTIL_ABANDONED {
                return Ok(Existing::Unmarked(seen?));
            }
            last_seen = Some(seen);
            std::thread::sleep(self.tick);
        }
    }

    /// A marker that outlived its file would vouch for the next one.
    fn delete_markers(&self, volumes: &[String]) -> HostResult<()> {
        for name in volumes {
            if Image::from_marker(name).is_some_and(|(copy, _)| copy == self.copy.name) {
                self.host.delete_volume(&self.beside(name.clone()))?;
            }
        }
        Ok(())
    }

    /// Writes the image into the new volume, its head last, and marks it as whole.
    fn fill(&self, lock: &WriteLock<'_>, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
        let content = lock.hold_during(self.tick * TICKS_PER_STAMP, || {
            // The writer that this one replaces may have made its marker at the last moment.
            self.delete_markers(&self.host.volume_names(&self.copy.pool)?)?;
            let mut written = None;
            source(&mut |disk| {
                written = Some(self.write(lock, disk)?);
                Ok(())
            })?;
            written.context("the source holds no disk image")
        })?;
        ensure_leading(self.permit)?;
        lock.write_head(&content.sample.head)?;
        self.mark(&content)
    }

    /// Writes all but the head.
    fn write(&self, lock: &WriteLock<'_>, disk: &mut dyn Read) -> Result<Content> {
        let head = unpack::head(disk)?;
        // A format that is not taken is refused before the download, and not after it.
        qcow2_size(&head)?;
        let mut length = head.len() as u64;
        let mut room = self.room(u64::MAX)?;
        let mut measured_length = length;
        let mut measured_at = Instant::now();
        let sent = lock.write_rest(&mut |buffer| {
            let count = disk.read(buffer)?;
            if count == 0 {
                return Ok(0);
            }
            if length - measured_length >= MEASURE_AFTER.0 || measured_at.elapsed() >= self.tick {
                ensure_leading(self.permit)?;
                lock.confirm()?;
                room = self.room(room)?;
                measured_length = length;
                measured_at = Instant::now();
            }
            room = room.checked_sub(count as u64).ok_or_else(|| self.no_room())?;
            length += count as u64;
            ensure_within_limit(length)?;
            Ok(count)
        });
        let stored = sent.and_then(|()| self.confirm_upload(lock, length));
        // libvirt has no error of its own for a full disk.
        if stored.is_err() && self.room(u64::MAX).is_ok_and(|room| room == 0) {
            bail!(self.no_room());
        }
        stored?;
        Content::new(head, length)
    }

    fn confirm_upload(&self, lock: &WriteLock<'_>, length: u64) -> Result<()> {
        lock.confirm()?;
        ensure!(self.host.volume_length(self.copy)? == length, "the upload was cut short");
        Ok(())
    }

    /// Returns how much more may be written. A busy pool cannot be measured, and then `estimate` holds if it is less.
    fn room(&self, estimate: u64) -> Result<u64> {
        let is_fresh = self.host.refresh_pool(&self.copy.pool).is_ok();
        let pool = self.host.pool(&self.copy.pool)?.context("the pool is gone")?;
        let room = pool.available.0.saturating_sub(DOWNLOAD_HEADROOM.0);
        Ok(if is_fresh { room } else { room.min(estimate) })
    }

    /// Makes the copy's marker. A file has its image's head only once it is whole and checked, whoever wrote it.
    fn mark(&self, content: &Content) -> Result<()> {
        let is_in_place = || Sample::take(self.host, self.copy).map(|sample| sample == content.sample);
        ensure!(is_in_place()?, Replaced);
        ensure_leading(self.permit)?;
        let marker = self.beside(content.image.marker_for(&self.copy.name));
        self.host.create_volume(&marker, &VolumeSpec::File)?;
        if is_in_place() == Ok(false) {
            self.host.delete_volume(&marker)?;
            bail!(Replaced);
        }
        Ok(())
    }

    /// A file that looks finished may only have lost its marker, and then disks are backed by it. So it is compared
    /// with the source, and goes only if it differs.
    fn adopt(&self, sample: &Sample, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
        let mut is_same = true;
        let mut length = 0;
        source(&mut |disk| loop {
            let mut piece = Vec::new();
            let count = disk.take(Bytes::mib(1).0).read_to_end(&mut piece)? as u64;
            if count == 0 {
                return Ok(());
            }
            is_same = is_same && self.host.read_volume(self.copy, length, count)? == piece;
            length += count;
            ensure_within_limit(length)?;
        })?;
        if is_same && length == sample.length {
            return self.mark(&Content::new(sample.head.clone(), length)?);
        }
        let in_use = FilesInUse::read(self.host, None, &BTreeSet::from([self.copy.pool.clone()]))?;
        if in_use.user_of(&self.copy.name).is_some() {
            bail!("an earlier copy differs from the image, and is kept because a domain uses it");
        }
        ensure!(Sample::take(self.host, self.copy)? == *sample, Replaced);
        delete(self.host, self.copy, self.permit)?;
        bail!("an earlier copy differed from the image, and was removed")
    }

    fn beside(&self, name: String) -> VolumeRef {
        VolumeRef { pool: self.copy.pool.clone(), name }
    }

    fn no_room(&self) -> NoRoom {
        NoRoom { pool: self.copy.pool.clone() }
    }
}

fn ensure_leading(permit: &dyn Fn() -> bool) -> Result<()> {
    ensure!(permit(), "this manager no longer leads");
    Ok(())
}

fn ensure_within_limit(length: u64) -> Result<()> {
    ensure!(length <= limits::LENGTH.0, "the disk is larger than the limit of {}", limits::LENGTH);
    Ok(())
}

/// Returns the copy itself, given it or its marker.
pub(super) fn copy_of(volume: &VolumeRef) -> VolumeRef {
    let name: &str = match Image::from_marker(&volume.name) {
        Some((copy, _)) => copy,
        None => &volume.name,
    };
    VolumeRef { pool: volume.pool.clone(), name: name.to_owned() }
}

/// Deletes a copy and its marker.
pub(super) fn delete(host: &dyn Hypervisor, copy: &VolumeRef, permit: &dyn Fn() -> bool) -> Result<()> {
    let volumes: BTreeSet<_> = host
        .volume_names(&copy.pool)?
        .into_iter()
        .map(|name| VolumeRef { pool: copy.pool.clone(), name })
        .filter(|volume| copy_of(volume) == *copy)
        .collect();
    // The marker has the longer name. It goes first, so that it never vouches for a file that is on its way out.
    for volume in volumes.iter().rev() {
        ensure_leading(permit)?;
        host.delete_volume(volume)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
