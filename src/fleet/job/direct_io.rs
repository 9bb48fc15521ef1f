//! Some file systems refuse direct I/O. libvirt cannot be asked which, so QEMU is made to try.

use super::error::JobResult;
use crate::model::{Disk, DiskCache, Tuning, folder_of};

/// Runs `attempt` again for each folder whose files QEMU cannot open, this time with the host's cache for them.
///
/// `attempt` must start a QEMU on `disks`. If that fails for another cause, the last attempt fails in the same way.
pub(super) fn with_cache_if_refused<'a>(
    tuning: &Tuning,
    disks: impl Iterator<Item = &'a Disk> + Clone,
    mut attempt: impl FnMut(&Tuning) -> JobResult,
) -> JobResult {
    let mut tuning = tuning.clone();
    loop {
        let Err(error) = attempt(&tuning) else { return Ok(()) };
        let mut paths = disks.clone().flat_map(|disk| &disk.chain).map(|file| file.path.as_str());
        match paths.find(|path| error.is_about_file(path) && !tuning.caches.contains_key(folder_of(path))) {
            Some(path) => {
                tracing::info!("trying the host's cache for {}: {error}", folder_of(path));
                tuning.caches.insert(folder_of(path).to_owned(), DiskCache::WriteBack);
            }
            None => return Err(error),
        }
    }
}
