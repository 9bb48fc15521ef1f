//! Reading a file of a known length, with its checksum, its progress and a way to stop.

use std::io::{self, Read};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::digest::Checksum;
use super::unpack;
use super::writer::Writer;
use crate::model::Bytes;

/// A meter follows one reading.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    pub cancel: &'a CancellationToken,
    /// This is told of every tenth.
    pub progress: &'a dyn Fn(String),
}

impl<'a> Meter<'a> {
    pub(super) fn on<R: Read>(self, stream: R, length: u64) -> Metered<'a, R> {
        Metered { stream, meter: self, length, received: 0, tenth: None }
    }
}

pub(super) struct Metered<'a, R> {
    stream: R,
    meter: Meter<'a>,
    length: u64,
    received: u64,
    tenth: Option<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.meter.cancel.is_cancelled() {
            return Err(io::Error::other("the image is no longer wanted"));
        }
        let count = self.stream.read(buffer)?;
        self.received += count as u64;
        let tenth = self.received / self.length.div_ceil(10).max(1);
        if self.tenth.replace(tenth) != Some(tenth) {
            (self.meter.progress)(share_of(tenth, self.length));
        }
        Ok(count)
    }
}

pub(super) fn share_of(tenths: u64, length: u64) -> String {
    format!("{}% of {}", tenths.min(10) * 10, Bytes(length).rounded_up_to_mib())
}

/// Gives the image in `stream` to `write`, and succeeds only if all of the stream matched `digest`.
pub(super) fn read_verified(stream: impl Read, digest: &str, write: Writer<'_>) -> Result<()> {
    let mut hashed = Hashed { stream, checksum: Checksum::expecting(digest)? };
    write(&mut unpack::decompress(&mut hashed)?)?;
    io::copy(&mut hashed, &mut io::sink())?;
    hashed.checksum.verify()
}

struct Hashed<R> {
    stream: R,
    checksum: Checksum,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.checksum.update(&buffer[..count]);
        Ok(count)
    }
}
