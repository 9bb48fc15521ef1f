//! Streams that carry a file's holes as their lengths. The `virt` crate lacks these calls.

use std::ffi::c_int;

use tokio_util::bytes::BytesMut;
use virt::error::Error;
use virt::stream::Stream;
use virt::sys;

use super::ffi::checked;
use crate::hypervisor::types::Extent;

/// The daemon sends no larger pieces.
const PIECE: usize = 256 << 10;
/// `virStreamRecvFlags` gives this when a hole comes next.
const AT_HOLE: c_int = -3;

/// Receives a stream of at most `limit` bytes to its end.
pub(super) fn receive_all(stream: &Stream, limit: usize) -> Result<Vec<Extent>, Error> {
    // The pieces share one allocation. With one each, the allocator gives the memory back and faults it in again.
    let mut buffer = BytesMut::with_capacity(limit + PIECE);
    let mut extents = Vec::new();
    while let Some(extent) = receive(stream, &mut buffer)? {
        extents.push(extent);
    }
    Ok(extents)
}

/// Returns `None` at the end of the stream. `buffer` is empty before and afterwards.
fn receive(stream: &Stream, buffer: &mut BytesMut) -> Result<Option<Extent>, Error> {
    buffer.reserve(PIECE);
    let room = buffer.spare_capacity_mut().as_mut_ptr();
    let flags = sys::VIR_STREAM_RECV_STOP_AT_HOLE;
    // SAFETY: the stream is valid while it is borrowed, and the buffer has room for `PIECE` bytes.
    let count = unsafe { sys::virStreamRecvFlags(stream.as_ptr(), room.cast(), PIECE, flags) };
    if count == AT_HOLE {
        let mut length = 0;
        // SAFETY: the stream is valid, and `length` is the number that is filled in.
        checked(unsafe { sys::virStreamRecvHole(stream.as_ptr(), &mut length, 0) })?;
        return Ok(Some(Extent::Hole(length as u64)));
    }
    let count = checked(count)? as usize;
    // SAFETY: libvirt has written that many bytes, which are no more than it was offered.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok((count > 0).then(|| Extent::Data(buffer.split().freeze())))
}

pub(super) fn send_hole(stream: &Stream, length: u64) -> Result<(), Error> {
    // SAFETY: the stream is valid while it is borrowed.
    checked(unsafe { sys::virStreamSendHole(stream.as_ptr(), length as _, 0) }).map(drop)
}
