//! Removing the image copies that nothing needs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use super::store;
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::Hypervisor;
use crate::model::{LOG_POOL, VolumeRef, file_name};

/// Deletes those of `copies` that no disk is backed by.
///
/// libvirt deletes a volume that backs others without complaint, so every disk on the host is checked, ours or not.
pub(super) fn remove_unused(
    host: &dyn Hypervisor,
    copies: &BTreeSet<VolumeRef>,
    own_pools: &BTreeSet<String>,
    permit: &dyn Fn() -> bool,
    is_still_unwanted: &dyn Fn(&VolumeRef) -> bool,
) -> Result<()> {
    let mut backing_files = BTreeSet::new();
    for pool in host.pool_names()? {
        if pool != LOG_POOL {
            backing_files.extend(backing_files_in(host, &pool, own_pools)?);
        }
    }
    let in_use = FilesInUse::read(host, None, own_pools)?;
    if let Some(domain) = &in_use.domain_with_unknown_backing {
        bail!("the stopped domain {domain} has a disk in no active pool, which may be backed by one");
    }
    for copy in copies {
        if !backing_files.contains(&copy.name) && in_use.user_of(&copy.name).is_none() && is_still_unwanted(copy) {
            store::delete(host, copy, permit)?;
        }
    }
    Ok(())
}

/// Returns the names of the files that the pool's volumes are backed by.
fn backing_files_in(host: &dyn Hypervisor, pool: &str, own_pools: &BTreeSet<String>) -> Result<Vec<String>> {
    let unknown = || format!("cannot tell what pool {pool} holds");
    // Another's pool is not refreshed, since a refresh stops a pool whose folder is away for a moment.
    if own_pools.contains(pool) {
        host.refresh_pool(pool).with_context(unknown)?;
    }
    let names = host.volume_names(pool).with_context(unknown)?;
    let mut volumes = Vec::new();
    for name in &names {
        let volume = VolumeRef { pool: pool.to_owned(), name: name.clone() };
        if let Some(found) = host.volume(&volume).with_context(unknown)? {
            volumes.push(found);
        }
    }
    if volumes.is_empty() && !names.is_empty() {
        bail!("{}: all its files are missing, so its folder may be away", unknown());
    }
    let backing = volumes.iter().flat_map(|volume| &volume.backing);
    Ok(backing.map(|file| file_name(&file.path).to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hypervisor::VolumeSpec;
    use crate::hypervisor::fake::{FakeHost, GOLDEN, POOL};
    use crate::model::{Bytes, DiskFormat, Domain, Image, copy_name};

    fn copy() -> VolumeRef {
        VolumeRef { pool: POOL.into(), name: copy_name("here", "content") }
    }

    fn host_with_copy() -> FakeHost {
        let host = FakeHost::with_golden_image();
        let marker = Image { format: DiskFormat::Raw, size: Bytes(1) }.marker_for(&copy().name);
        for volume in [copy(), VolumeRef { name: marker, ..copy() }] {
            host.create_volume(&volume, &VolumeSpec::File).unwrap();
        }
        host
    }

    fn clean_up(host: &FakeHost) -> Result<()> {
        remove_unused(host, &[copy()].into(), &[POOL.into()].into(), &|| true, &|_| true)
    }

    #[test]
    fn a_copy_stays_while_any_disk_is_backed_by_it() {
        let host = host_with_copy();
        let overlay = VolumeRef { pool: POOL.into(), name: "someone-elses.qcow2".into() };
        let backing = Some(host.volume(&copy()).unwrap().unwrap().file);
        host.create_volume(&overlay, &VolumeSpec::Qcow2 { size: Bytes::gib(1), backing }).unwrap();
        clean_up(&host).unwrap();
        assert_eq!(host.volume_names(POOL).unwrap().len(), 4);
        host.delete_volume(&overlay).unwrap();
        clean_up(&host).unwrap();
        assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
    }

    #[test]
    fn a_copy_stays_while_a_disk_that_cannot_be_read_may_be_backed_by_it() {
        let host = host_with_copy();
        let theirs = Domain { name: "theirs".into(), open_ends: vec!["/srv/theirs.qcow2".into()], ..Domain::default() };
        host.0.lock().domains.insert(uuid::Uuid::max(), theirs);
        assert!(clean_up(&host).unwrap_err().to_string().contains("theirs"));
        assert_eq!(host.volume_names(POOL).unwrap().len(), 3);
    }
}
