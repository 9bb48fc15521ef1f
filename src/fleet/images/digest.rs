//! Checking bytes against a `sha256:` or `sha512:` digest.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, bail, ensure};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};
use tokio_util::bytes::Bytes as Chunk;

use crate::model::hex;

/// These are enough to hash on while an upload waits for a round trip.
const CHUNKS_BEHIND: usize = 8;

/// A checksum hashes bytes as they come, and in the end compares them with a digest.
pub(super) struct Checksum {
    expected: String,
    algorithm: String,
    hash: Box<dyn DynDigest + Send>,
}

impl Checksum {
    /// Refuses what is no digest, so that one from a manifest is safe to put in a URL.
    pub(super) fn expecting(digest: &str) -> Result<Self> {
        let Some((algorithm @ ("sha256" | "sha512"), digits)) = digest.split_once(':') else {
            bail!("a digest is neither sha256 nor sha512");
        };
        let hash: Box<dyn DynDigest + Send> =
            if algorithm == "sha256" { Box::new(Sha256::default()) } else { Box::new(Sha512::default()) };
        let is_hex = digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let length = hash.output_size() * 2;
        ensure!(is_hex && digits.len() == length, "a {algorithm} digest does not have {length} hex digits");
        Ok(Self { expected: digest.to_owned(), algorithm: algorithm.to_owned(), hash })
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
    }

    pub(super) fn verify(self) -> Result<()> {
        let found = format!("{}:{}", self.algorithm, hex(&self.hash.finalize()));
        ensure!(found == self.expected, "wrong checksum: the source has {found}, not {}", self.expected);
        Ok(())
    }
}

/// A checksum on a thread of its own, since hashing takes about as long as passing the bytes on.
pub(super) struct BackgroundChecksum {
    chunks: SyncSender<Chunk>,
    thread: JoinHandle<Checksum>,
}

impl BackgroundChecksum {
    pub(super) fn start(mut checksum: Checksum) -> Result<Self> {
        let (chunks, receiver) = sync_channel::<Chunk>(CHUNKS_BEHIND);
        let thread = thread::Builder::new().name("checksum".into()).spawn(move || {
            for chunk in receiver {
                checksum.update(&chunk);
            }
            checksum
        })?;
        Ok(Self { chunks, thread })
    }

    pub(super) fn update(&self, chunk: Chunk) {
        // If the thread has ended, `verify` fails.
        let _ = self.chunks.send(chunk);
    }

    pub(super) fn verify(self) -> Result<()> {
        drop(self.chunks);
        self.thread.join().map_err(|_| anyhow!("the checksum could not be computed"))?.verify()
    }
}
