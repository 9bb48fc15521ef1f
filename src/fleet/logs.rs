//! The pool of the console logs, and reading a log across its rollovers.
//!
//! That pool is not refreshed in normal work, so libvirt knows only the files that were made through it.

use crate::hypervisor::{Endpoint, HostError, HostResult, Hypervisor};
use crate::model::{LOG_POOL, LogPosition, Pool, VolumeRef};

/// SELinux gives a folder in here the label that virtlogd may write to, and logrotate does not look into it.
pub(crate) const SYSTEM_FOLDER: &str = "/var/log/libvirt/qemu/capi-libvirt";
/// A position remembers this many bytes, by which its part is found after a rollover.
const REMEMBERED_BYTES: usize = 256;
/// virtlogd keeps three older parts by default.
const MAX_OLDER_PARTS: usize = 3;

/// Returns the folder for the pool of the logs. A user's own daemon cannot write to the system's folder, and has no
/// policy that keeps it from the disks'.
pub(super) fn folder(endpoint: &Endpoint, disk_pool: Option<&Pool>) -> Option<String> {
    if endpoint.url().path() == "/session" {
        return disk_pool.map(|pool| format!("{}/{LOG_POOL}", pool.path));
    }
    Some(SYSTEM_FOLDER.to_owned())
}

/// A piece is what a guest wrote after some position.
#[derive(Debug, PartialEq, Eq)]
pub struct LogPiece {
    pub bytes: Vec<u8>,
    pub end: LogPosition,
    pub has_more: bool,
}

/// A reader gives a log piece by piece, and follows it as virtlogd renames its parts.
pub struct LogReader<'a> {
    pub host: &'a dyn Hypervisor,
    pub log: &'a VolumeRef,
    /// A piece has at most this many bytes.
    pub limit: u64,
}

impl LogReader<'_> {
    /// Reads the next piece. The default position is the start of the oldest part.
    pub fn read_after(&self, position: &LogPosition) -> HostResult<LogPiece> {
        let piece = if position.offset == 0 { self.read_oldest()? } else { self.read_on(position)? };
        Ok(piece.unwrap_or_else(|| LogPiece { bytes: Vec::new(), end: position.clone(), has_more: false }))
    }

    fn read_oldest(&self) -> HostResult<Option<LogPiece>> {
        let mut age = self.oldest_age()?;
        loop {
            let piece = self.read_from_start(age)?;
            // A rollover meanwhile has given that age to a newer part.
            let age_now = self.oldest_age()?;
            if age_now <= age {
                return Ok(piece);
            }
            age = age_now;
        }
    }

    fn oldest_age(&self) -> HostResult<usize> {
        let mut age = 0;
        while age < MAX_OLDER_PARTS && self.length(age + 1)? > 0 {
            age += 1;
        }
        Ok(age)
    }

    fn read_on(&self, position: &LogPosition) -> HostResult<Option<LogPiece>> {
        let overlap = position.last_bytes.len() as u64;
        for age in 0..=MAX_OLDER_PARTS {
            let length = self.length(age)?;
            // A stream costs libvirt a process, and the length only a call.
            if age == 0 && length == position.offset {
                return Ok(None);
            }
            if length < position.offset {
                continue;
            }
            let start = position.offset - overlap;
            let bytes = self.host.read_volume(&self.part(age), start, overlap + self.limit)?;
            match bytes.strip_prefix(&position.last_bytes[..]) {
                None => {}
                Some([]) if age > 0 => {
                    let next = self.read_from_start(age - 1)?;
                    // After a rollover meanwhile, that was not the next part, and ours is found one age further on.
                    if self.ends_at(age, position)? {
                        return Ok(next);
                    }
                }
                Some(unread) => return Ok(Some(self.piece(age, start, &bytes, unread))),
            }
        }
        // It was cut, or the part that was being read is gone.
        self.read_from_start(0)
    }

    fn ends_at(&self, age: usize, position: &LogPosition) -> HostResult<bool> {
        let overlap = position.last_bytes.len() as u64;
        Ok(self.length(age)? == position.offset
            && self.host.read_volume(&self.part(age), position.offset - overlap, overlap)? == position.last_bytes)
    }

    fn read_from_start(&self, age: usize) -> HostResult<Option<LogPiece>> {
        if self.length(age)? == 0 {
            return Ok(None);
        }
        let bytes = self.host.read_volume(&self.part(age), 0, self.limit)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.piece(age, 0, &bytes, &bytes)))
    }

    /// Makes a piece of `unread`, which is the end of the bytes `read` from the offset `start`.
    fn piece(&self, age: usize, start: u64, read: &[u8], unread: &[u8]) -> LogPiece {
        let last_bytes = read[read.len().saturating_sub(REMEMBERED_BYTES)..].to_vec();
        LogPiece {
            bytes: unread.to_vec(),
            end: LogPosition { offset: start + read.len() as u64, last_bytes },
            has_more: age > 0 || unread.len() as u64 == self.limit,
        }
    }

    /// Returns the volume of a part. Age 0 is the part that is being written.
    fn part(&self, age: usize) -> VolumeRef {
        match age.checked_sub(1) {
            Some(number) => VolumeRef { pool: self.log.pool.clone(), name: format!("{}.{number}", self.log.name) },
            None => self.log.clone(),
        }
    }

    fn length(&self, age: usize) -> HostResult<u64> {
        let length = self.host.volume_length(&self.part(age));
        if age == 0 { length } else { HostError::or_default(length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hypervisor::VolumeSpec;
    use crate::hypervisor::fake::{FakeHost, POOL};

    #[test]
    fn every_byte_is_read_once_however_the_log_rolls_over() {
        const PART: usize = 1000;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let host = FakeHost::with_golden_image();
            let log = VolumeRef { pool: POOL.into(), name: "log".into() };
            let reader = LogReader { host: &host, log: &log, limit: 300 };
            let mut written = Vec::new();
            let mut read = Vec::new();
            let mut position = LogPosition::default();
            for _ in 0..8 {
                written.extend((0..random.usize(..2 * PART)).map(|_| random.u8(..)));
                for (age, content) in written.chunks(PART).rev().take(4).enumerate() {
                    let part = reader.part(age);
                    host.delete_volume(&part).unwrap();
                    host.create_volume(&part, &VolumeSpec::File).unwrap();
                    host.write_volume(&part, 0, &mut &content[..]).unwrap();
                }
                loop {
                    let piece = reader.read_after(&position).unwrap();
                    read.extend(piece.bytes);
                    position = piece.end;
                    if !piece.has_more {
                        break;
                    }
                }
                assert!(written.starts_with(&read));
            }
            assert_eq!(read, written);
        }
    }
}
