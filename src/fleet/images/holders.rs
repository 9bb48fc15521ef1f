//! Finding the hosts that an image can be copied from, and reading it there.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::metered::{Meter, read_verified};
use super::supply::Original;
use super::volume_reader::VolumeReader;
use super::writer::{NoRoom, Writer};
use crate::fleet::session::Session;
use crate::model::VolumeRef;

/// A holder is a host that has an image's original, or a whole copy of it.
#[derive(Clone)]
pub(super) struct Holder {
    session: Arc<Session>,
    volume: VolumeRef,
}

/// Returns the holders, the best first: the originals before the copies, and `own_host` before the others.
pub(super) fn find(sessions: &[Arc<Session>], original: &Original, copy: &str, own_host: &str) -> Vec<Holder> {
    let mut holders = Vec::new();
    for session in sessions {
        let link = session.link();
        for (volume, image) in link.inventory().iter().flat_map(|inventory| &inventory.images) {
            if image.is_some() && (volume.name == original.name || volume.name == copy) {
                holders.push(Holder { session: session.clone(), volume: volume.clone() });
            }
        }
    }
    holders.sort_by_key(|holder| (holder.volume.name != original.name, holder.session.name() != own_host));
    holders
}

impl Holder {
    /// Gives the image to `write`, and succeeds only if it matched `digest`.
    pub(super) fn read(&self, digest: &str, meter: Meter<'_>, write: Writer<'_>) -> Result<()> {
        let name = self.session.name();
        let progress = |share: String| (meter.progress)(format!("{share}, from {name}"));
        match self.read_volume(digest, Meter { progress: &progress, ..meter }, write) {
            Err(error) if error.is::<NoRoom>() => Err(error),
            other => other.with_context(|| format!("copying {} from {name}", self.volume.name)),
        }
    }

    fn read_volume(&self, digest: &str, meter: Meter<'_>, write: Writer<'_>) -> Result<()> {
        let host = self.session.connect_for_transfer()?;
        let volume = VolumeReader::open(&*host, &self.volume)?;
        let length = volume.length();
        read_verified(meter.on(volume, length), digest, write)
    }
}
