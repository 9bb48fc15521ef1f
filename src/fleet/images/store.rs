//! Writing and removing image copies, so that a half of one is never usable.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::claim::{Claim, Glance, REPLACED};
use super::{copy_of, limits, unpack};
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::{Bytes, DOWNLOAD_HEADROOM, DiskFormat, Image, VolumeRef};

/// Others write to the pool too, so it is measured again after this much, and at every tick.
const MEASURE_AFTER: Bytes = Bytes::mib(32);
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_STAMP: u32 = 2;
/// A copy that has not changed for so many looks, one at each tick, has no writer.
const TICKS_UNTIL_ABANDONED: u32 = 15;
const NOT_LEADING: &str = "this manager no longer leads";

/// Takes the bytes of a disk image.
pub type Writer<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<()>;

/// The image does not fit in the pool beside the headroom.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("pool {pool} is too full for the image")]
pub struct NoRoom {
    pub pool: String,
}

/// Makes the copy, or waits while another manager does. `source` succeeds only if all that it gave the writer matched
/// its checksum.
pub fn bring(
    host: &dyn Hypervisor,
    copy: &VolumeRef,
    permit: &dyn Fn() -> bool,
    source: impl FnOnce(Writer<'_>) -> Result<()>,
) -> Result<()> {
    Delivery { host, copy, permit, tick: TICK }.run(source)
}

struct Delivery<'a> {
    host: &'a dyn Hypervisor,
    copy: &'a VolumeRef,
    permit: &'a dyn Fn() -> bool,
    tick: Duration,
}

/// What is in the copy's place once nobody writes there.
enum Place {
    Empty,
    Whole,
    Unmarked(Glance),
}

/// An image as it came from its source.
struct Content {
    image: Image,
    glance: Glance,
}

impl Content {
    fn new(head: Vec<u8>, length: u64) -> Result<Self> {
        let image = match unpack::qcow2_size(&head)? {
            Some(size) => Image { format: DiskFormat::Qcow2, size },
            None => Image { format: DiskFormat::Raw, size: Bytes(length) },
        };
        Ok(Self { image, glance: Glance { head, length } })
    }
}

impl Delivery<'_> {
    fn run(&self, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
        let claim = loop {
            match self.wait_for_others()? {
                Place::Whole => return Ok(()),
                Place::Unmarked(glance) if glance.is_unfinished() => delete(self.host, self.copy, self.permit)?,
                Place::Unmarked(glance) => return self.adopt(&glance, source),
                Place::Empty => {
                    ensure!(self.room(u64::MAX)? > 0, self.no_room());
                    ensure!((self.permit)(), NOT_LEADING);
                    if let Some(claim) = Claim::take(self.host, self.copy)? {
                        break claim;
                    }
                }
            }
        };
        let result = self.fill(&claim, source);
        if result.is_err() && claim.is_held() == Ok(true) {
            // If this fails too, the leftover has no marker, and the next attempt finds it abandoned.
            let _ = delete(self.host, self.copy, self.permit);
        }
        result
    }

    fn wait_for_others(&self) -> Result<Place> {
        let mut last_seen = None;
        let mut unchanged = 0;
        loop {
            ensure!((self.permit)(), NOT_LEADING);
            let volumes = self.host.volume_names(&self.copy.pool)?;
            if Image::whole_copy(&self.copy.name, &volumes).is_some() {
                return Ok(Place::Whole);
            }
            if !volumes.contains(&self.copy.name) {
                self.delete_markers(&volumes)?;
                return Ok(Place::Empty);
            }
            // The host refuses if the volume is being created, or has just gone.
            let seen = match Glance::at(self.host, self.copy) {
                Err(error) if !matches!(error, HostError::Refused(_)) => return Err(error.into()),
                seen => seen,
            };
            unchanged = if last_seen.as_ref() == Some(&seen) { unchanged + 1 } else { 0 };
            if unchanged == TICKS_UNTIL_ABANDONED {
                return Ok(Place::Unmarked(seen?));
            }
            last_seen = Some(seen);
            std::thread::sleep(self.tick);
        }
    }

    /// A marker that outlived its file would vouch for the next one.
    fn delete_markers(&self, volumes: &[String]) -> HostResult<()> {
        let is_marker = |name: &&String| Image::from_marker(name).is_some_and(|(copy, _)| copy == self.copy.name);
        volumes.iter().filter(is_marker).try_for_each(|name| self.host.delete_volume(&self.beside(name.clone())))
    }

    fn fill(&self, claim: &Claim<'_>, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
        let content = claim.keep_during(self.tick * TICKS_PER_STAMP, || {
            // The writer that this one replaces may have made its marker at the last moment.
            self.delete_markers(&self.host.volume_names(&self.copy.pool)?)?;
            let mut written = None;
            source(&mut |disk| {
                written = Some(self.write(claim, disk)?);
                Ok(())
            })?;
            written.context("the source holds no disk image")
        })?;
        ensure!((self.permit)(), NOT_LEADING);
        claim.write_head(&content.glance.head)?;
        self.mark(&content)
    }

    /// Writes all but the head.
    fn write(&self, claim: &Claim<'_>, disk: &mut dyn Read) -> Result<Content> {
        let head = unpack::head(disk)?;
        // A format that is not taken is refused before the download, and not after it.
        unpack::qcow2_size(&head)?;
        let mut length = head.len() as u64;
        let mut room = self.room(u64::MAX)?;
        let (mut measured_at, mut measured_when) = (length, Instant::now());
        let sent = claim.write_rest(&mut |buffer| {
            let count = disk.read(buffer)?;
            if count == 0 {
                return Ok(0);
            }
            if length - measured_at >= MEASURE_AFTER.0 || measured_when.elapsed() >= self.tick {
                ensure!((self.permit)(), NOT_LEADING);
                claim.confirm()?;
                room = self.room(room)?;
                (measured_at, measured_when) = (length, Instant::now());
            }
            room = room.checked_sub(count as u64).ok_or_else(|| self.no_room())?;
            length += count as u64;
            ensure!(length <= limits::LENGTH.0, "the disk is larger than the limit of {}", limits::LENGTH);
            Ok(count)
        });
        let stored = sent.and_then(|()| {
            claim.confirm()?;
            ensure!(self.host.volume_length(self.copy)? == length, "the upload was cut short");
            Ok(())
        });
        // libvirt has no error of its own for a full disk.
        if stored.is_err() && self.room(u64::MAX).is_ok_and(|room| room == 0) {
            bail!(self.no_room());
        }
        stored?;
        Content::new(head, length)
    }

    /// How much more may be written. A busy pool cannot be measured, and then `reckoned` holds if it is less.
    fn room(&self, reckoned: u64) -> Result<u64> {
        let is_fresh = self.host.refresh_pool(&self.copy.pool).is_ok();
        let pool = self.host.pool(&self.copy.pool)?.context("the pool is gone")?;
        let room = pool.available.0.saturating_sub(DOWNLOAD_HEADROOM.0);
        Ok(if is_fresh { room } else { room.min(reckoned) })
    }

    /// A file has its image's head only once it is whole and checked, whoever wrote it.
    fn mark(&self, content: &Content) -> Result<()> {
        let is_in_place = || Glance::at(self.host, self.copy).map(|glance| glance == content.glance);
        ensure!(is_in_place()?, REPLACED);
        ensure!((self.permit)(), NOT_LEADING);
        let marker = self.beside(content.image.marker_for(&self.copy.name));
        self.host.create_volume(&marker, &VolumeSpec::File)?;
        if is_in_place() == Ok(false) {
            self.host.delete_volume(&marker)?;
            bail!(REPLACED);
        }
        Ok(())
    }

    /// A file that looks finished may only have lost its marker, and then disks are backed by it. So it is compared
    /// with the source, and goes only if it differs.
    fn adopt(&self, glance: &Glance, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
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
            ensure!(length <= limits::LENGTH.0, "the disk is larger than the limit of {}", limits::LENGTH);
        })?;
        if is_same && length == glance.length {
            return self.mark(&Content::new(glance.head.clone(), length)?);
        }
        if FilesInUse::read(self.host, None, &[self.copy.pool.clone()].into())?.user_of(&self.copy.name).is_some() {
            bail!("an earlier copy differs from the image, and is kept because a domain uses it");
        }
        ensure!(Glance::at(self.host, self.copy)? == *glance, REPLACED);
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

/// The marker first, so that it never vouches for a file that is on its way out.
pub(super) fn delete(host: &dyn Hypervisor, copy: &VolumeRef, permit: &dyn Fn() -> bool) -> Result<()> {
    let in_pool = host.volume_names(&copy.pool)?.into_iter().map(|name| VolumeRef { pool: copy.pool.clone(), name });
    for volume in in_pool.filter(|volume| copy_of(volume) == *copy).collect::<BTreeSet<_>>().iter().rev() {
        ensure!(permit(), NOT_LEADING);
        host.delete_volume(volume)?;
    }
    Ok(())
}

#[cfg(test)]
mod delivery_tests;
