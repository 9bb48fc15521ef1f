//! What an image's server may send. `docs/images.md` states each of these.

use std::time::Duration;

use crate::model::Bytes;

pub(super) const REDIRECTS: usize = 10;
/// The distribution specification expects every client to take a manifest of this size.
pub(super) const MANIFEST: Bytes = Bytes::mib(4);
pub(super) const NESTED_INDEXES: usize = 3;
pub(super) const TOKEN_ANSWER: Bytes = Bytes::mib(1);
pub(super) const LAYERS: usize = 128;
/// This limits all that comes before one file of a tar archive: long names, pax records and the map of a sparse file.
pub(super) const TAR_HEADERS: Bytes = Bytes::mib(1);
/// This limits the files, folders and whiteouts in `/disk`, in all layers together.
pub(super) const DISK_ENTRIES: usize = 256;
pub(super) const DISK_PATH: usize = 4096;
/// `xz -9` needs 65 MiB, and `zstd --long` all of it.
pub(super) const DECOMPRESSOR_WINDOW: Bytes = Bytes::mib(128);
/// A compressed stream may be this much longer than what it has unpacked to.
pub(super) const COMPRESSION_OVERHEAD: Bytes = Bytes::mib(8);
/// This much may follow the end of a layer's archive. Some builders keep a table of contents there.
pub(super) const TRAILER: Bytes = Bytes::mib(64);
/// This limits the length of a download, both as served and unpacked.
pub(super) const LENGTH: Bytes = Bytes::gib(256);
/// A download begins again at most this often because its server ignores `Range`.
pub(super) const RESTARTS: usize = 5;

/// The pace is the least rate of a server. Only the time spent waiting for the server counts, so a slow host is not
/// held against it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// In this time the server must answer a request, or send `least` bytes of a download.
    pub window: Duration,
    pub least: Bytes,
    /// A connection that is silent for so long counts as broken.
    pub silence: Duration,
    /// This is the first pause before a broken download is taken up again.
    pub pause: Duration,
}

pub(super) const PACE: Pace = Pace {
    window: Duration::from_secs(60),
    least: Bytes::mib(1),
    silence: Duration::from_secs(30),
    pause: Duration::from_millis(100),
};
