//! Checking bytes against a `sha256:` or `sha512:` digest.

use anyhow::{Result, bail, ensure};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

use crate::model::hex;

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
