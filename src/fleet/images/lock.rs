//! Who writes a copy, when several managers share a host.
//!
//! Creating the volume decides it, since libvirt lets only one do that. Until the image has passed its checksum, the
//! volume's first bytes are not the image's but a stamp, which names the writer and changes as long as it lives. So
//! the others can tell a slow writer from a dead one, and a writer can tell its own file from one that replaced it.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

use super::unpack::HEAD;
use crate::fleet::threads;
use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::VolumeRef;

const STAMP: &str = "capi-libvirt is still writing this image\n";

/// The volume is no longer the one that this writer made or looked at.
#[derive(Debug, thiserror::Error)]
#[error("another manager has taken over the copy")]
pub(super) struct Replaced;

/// Such a function fills a buffer as `Read::read` does, but with an error that keeps its type.
pub(super) type ReadFn<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<usize>;

/// A sample is what can be seen of a copy from outside. It changes while the copy's writer lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Sample {
    pub head: Vec<u8>,
    pub length: u64,
}

impl Sample {
    pub(super) fn take(host: &dyn Hypervisor, copy: &VolumeRef) -> HostResult<Self> {
        Ok(Self { head: host.read_volume(copy, 0, HEAD)?, length: host.volume_length(copy)? })
    }

    /// Returns whether the file cannot ever have been a whole copy.
    pub(super) fn is_unfinished(&self) -> bool {
        self.length < HEAD || self.head.starts_with(STAMP.as_bytes())
    }
}

/// The lock is the right to write one copy. Whoever created its volume has it, until another replaces that.
pub(super) struct WriteLock<'a> {
    host: &'a dyn Hypervisor,
    copy: &'a VolumeRef,
    /// The signature is the part of the stamp that stays the same.
    signature: String,
    is_stamped: AtomicBool,
    /// libvirt refuses to open an upload while it opens another to the same volume.
    opening: Mutex<()>,
}

impl<'a> WriteLock<'a> {
    /// Creates the volume. Returns `None` if another was first.
    pub(super) fn acquire(host: &'a dyn Hypervisor, copy: &'a VolumeRef) -> Result<Option<Self>> {
        match host.create_volume(copy, &VolumeSpec::File) {
            Err(HostError::Refused(_)) if host.volume_names(&copy.pool)?.contains(&copy.name) => return Ok(None),
            other => other?,
        }
        let signature = format!("{STAMP}{}\n", Uuid::new_v4());
        Ok(Some(Self { host, copy, signature, is_stamped: AtomicBool::new(false), opening: Mutex::default() }))
    }

    /// Returns whether the volume is still the one that `acquire` made. That is empty until the first stamp.
    pub(super) fn is_held(&self) -> HostResult<bool> {
        let head = self.host.read_volume(self.copy, 0, HEAD)?;
        Ok(self.is_stamp(&head) || (head.is_empty() && !self.is_stamped.load(Ordering::Relaxed)))
    }

    fn is_stamp(&self, head: &[u8]) -> bool {
        head.starts_with(self.signature.as_bytes())
    }

    /// Fails unless the volume has this writer's stamp.
    pub(super) fn confirm(&self) -> Result<()> {
        ensure!(self.is_stamp(&self.host.read_volume(self.copy, 0, HEAD)?), Replaced);
        Ok(())
    }

    /// Stamps the volume, and does so again at each `interval` until `work` ends.
    pub(super) fn hold_during<T>(&self, interval: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_untouched = || {
            ensure!(self.host.volume_length(self.copy)? == 0, Replaced);
            Ok(())
        };
        self.upload(0, &is_untouched, &mut read_from(&self.stamp(0)))?;
        self.is_stamped.store(true, Ordering::Relaxed);
        std::thread::scope(|scope| {
            let (_alive, ended) = mpsc::channel::<()>();
            threads::builder().spawn_scoped(scope, move || {
                let mut beats = 0;
                while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    beats += 1;
                    // If the volume or the host is gone, the work finds that out for itself.
                    let _ = self.write_head(&self.stamp(beats));
                }
            })?;
            work()
        })
    }

    fn stamp(&self, beats: u64) -> Vec<u8> {
        let mut stamp = format!("{}{beats}\n", self.signature).into_bytes();
        stamp.resize(HEAD as usize, 0);
        stamp
    }

    /// Replaces the stamp.
    pub(super) fn write_head(&self, head: &[u8]) -> Result<()> {
        self.upload(0, &|| self.confirm(), &mut read_from(head))
    }

    /// Writes all that follows the head.
    pub(super) fn write_rest(&self, data: ReadFn<'_>) -> Result<()> {
        self.upload(HEAD, &|| self.confirm(), data)
    }

    fn upload(&self, offset: u64, confirm: &dyn Fn() -> Result<()>, data: ReadFn<'_>) -> Result<()> {
        let mut upload = Upload { opening: Some(self.opening.lock()), confirm, data, failure: None };
        let written = self.host.write_volume(self.copy, offset, &mut upload);
        match upload.failure {
            Some(failure) => Err(failure),
            None => Ok(written?),
        }
    }
}

fn read_from(mut bytes: &[u8]) -> impl FnMut(&mut [u8]) -> Result<usize> {
    move |buffer| Ok(bytes.read(buffer)?)
}

/// An open upload stays with its file, even if that is deleted. So the owner is confirmed at the first read, when the
/// upload is open, and no byte can reach a file that has replaced ours.
struct Upload<'a> {
    opening: Option<MutexGuard<'a, ()>>,
    confirm: &'a dyn Fn() -> Result<()>,
    data: ReadFn<'a>,
    /// The error is kept here, since the host would pass on only its text.
    failure: Option<anyhow::Error>,
}

impl Upload<'_> {
    fn confirm_and_read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.opening.take().is_some() {
            (self.confirm)()?;
        }
        (self.data)(buffer)
    }
}

impl Read for Upload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.confirm_and_read(buffer).map_err(|failure| {
            self.failure = Some(failure);
            io::ErrorKind::Other.into()
        })
    }
}
