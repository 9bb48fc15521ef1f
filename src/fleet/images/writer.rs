//! What the reader of an image knows of the place that it goes to.

use std::io::Read;

/// A writer takes the bytes of a disk image.
pub(super) type Writer<'a> = &'a mut dyn FnMut(&mut dyn Read) -> anyhow::Result<()>;

/// The image does not fit in the pool beside the headroom.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("pool {pool} is too full for the image")]
pub(super) struct NoRoom {
    pub pool: String,
}
