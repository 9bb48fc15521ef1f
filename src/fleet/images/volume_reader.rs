//! Reading a host's volume as a stream.

use std::io::{self, Cursor, Read};

use crate::hypervisor::{HostResult, Hypervisor};
use crate::model::{Bytes, VolumeRef};

/// Each piece costs a few round trips, and is held in memory.
const PIECE: Bytes = Bytes::mib(4);

/// This reads a volume's file from its beginning to the length that it had at first.
pub(super) struct VolumeReader<'a> {
    host: &'a dyn Hypervisor,
    volume: &'a VolumeRef,
    length: u64,
    offset: u64,
    piece: Cursor<Vec<u8>>,
}

impl<'a> VolumeReader<'a> {
    pub(super) fn open(host: &'a dyn Hypervisor, volume: &'a VolumeRef) -> HostResult<Self> {
        Ok(Self { host, volume, length: host.volume_length(volume)?, offset: 0, piece: Cursor::default() })
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }
}

impl Read for VolumeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.piece.read(buffer)?;
        if count > 0 || self.offset >= self.length {
            return Ok(count);
        }
        let limit = PIECE.0.min(self.length - self.offset);
        let piece = self.host.read_volume(self.volume, self.offset, limit);
        // As text, so that it is not taken for an error of the host that is being written to.
        let piece = piece.map_err(|error| io::Error::other(error.to_string()))?;
        self.offset += piece.len() as u64;
        self.piece = Cursor::new(piece);
        self.piece.read(buffer)
    }
}
