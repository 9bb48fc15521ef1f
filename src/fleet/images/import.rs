//! Putting an image on a host for a command, with the same checks as the manager makes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use super::download::Download;
use super::fetch::Source;
use super::format::qcow2_size;
use super::gathering::{Company, Gatherings};
use super::metered::{Meter, read_verified};
use super::volume_reader::VolumeReader;
use super::{store, unpack};
use crate::hypervisor::Hypervisor;
use crate::model::{VolumeRef, hex};

/// An image file on this machine.
pub(crate) struct LocalFile {
    path: PathBuf,
    /// The digest is of the unpacked image, as a host will have it.
    pub digest: String,
}

impl LocalFile {
    /// Reads the whole file, and refuses one that no host would be given.
    pub(crate) fn examine(path: &Path, meter: Meter<'_>) -> Result<Self> {
        let examine = || {
            let (head, image) = unpack::peek(unpacked(path, meter)?)?;
            qcow2_size(&head)?;
            digest_of(image)
        };
        Ok(Self { path: path.to_owned(), digest: examine().with_context(|| path.display().to_string())? })
    }

    /// Makes `volume`, unless it is there and whole.
    pub(crate) fn store(&self, host: &dyn Hypervisor, volume: &VolumeRef, meter: Meter<'_>) -> Result<()> {
        let is_wanted = || !meter.cancel.is_cancelled();
        store::make_copy(host, volume, &is_wanted, |write| {
            read_verified(unpacked(&self.path, meter)?, &self.digest, write)
        })
    }
}

fn unpacked<'a>(path: &Path, meter: Meter<'a>) -> Result<Box<dyn Read + 'a>> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    unpack::decompress(meter.on(file, length))
}

/// Makes `volume` from a server, through this machine. It must run on a blocking thread of the runtime.
pub(crate) fn download(host: &dyn Hypervisor, volume: &VolumeRef, download: &Download, meter: Meter<'_>) -> Result<()> {
    let company = Company { gatherings: &Gatherings::default(), expected: 0 };
    let source = Source {
        download,
        company,
        runtime: Handle::current(),
        cancel: meter.cancel.clone(),
        progress: meter.progress,
    };
    store::make_copy(host, volume, &|| !meter.cancel.is_cancelled(), |write| source.read(write))
}

/// Deletes what [`download`] or [`LocalFile::store`] has made.
pub(crate) fn delete(host: &dyn Hypervisor, volume: &VolumeRef) -> Result<()> {
    store::delete(host, volume, &|| true)
}

pub(crate) fn digest_of_volume(host: &dyn Hypervisor, volume: &VolumeRef, meter: Meter<'_>) -> Result<String> {
    let reader = VolumeReader::open(host, volume)?;
    let length = reader.length();
    digest_of(meter.on(reader, length))
}

fn digest_of(mut stream: impl Read) -> Result<String> {
    let mut hash = Sha256::new();
    io::copy(&mut stream, &mut hash)?;
    Ok(format!("sha256:{}", hex(&hash.finalize())))
}
