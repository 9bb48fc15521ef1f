//! Writing and removing image copies, so that a half of one is never usable.

use std::collections::BTreeSet;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};

use super::{copy_of, unpack};
use crate::hypervisor::{Hypervisor, VolumeSpec};
use crate::model::{Bytes, Image, VolumeRef};

/// A full pool pauses every guest on it, so a transfer stops short of that.
const HEADROOM: Bytes = Bytes::mib(64);

/// Takes the bytes of a disk image.
pub type Writer<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<()>;

/// `source` succeeds only if all that it gave the writer matched its checksum.
pub fn bring(
    host: &dyn Hypervisor,
    copy: &VolumeRef,
    permit: &dyn Fn() -> bool,
    source: impl FnOnce(Writer<'_>) -> Result<()>,
) -> Result<()> {
    if Image::whole_copy(&copy.name, &host.volume_names(&copy.pool)?).is_some() {
        return Ok(());
    }
    delete(host, copy, permit)?;
    let mut written = None;
    let result = source(&mut |disk| {
        written = Some(write(host, copy, permit, disk)?);
        Ok(())
    });
    let result = result.and_then(|()| {
        let image = written.context("the source holds no disk image")?;
        ensure!(permit(), NOT_LEADING);
        Ok(host.create_volume(
            &VolumeRef { pool: copy.pool.clone(), name: image.marker_for(&copy.name) },
            &VolumeSpec::File,
        )?)
    });
    if result.is_err() {
        // If this fails too, the leftover has no marker, and the next attempt begins by deleting it.
        let _ = delete(host, copy, permit);
    }
    result
}

const NOT_LEADING: &str = "this manager no longer leads";

fn write(host: &dyn Hypervisor, copy: &VolumeRef, permit: &dyn Fn() -> bool, disk: &mut dyn Read) -> Result<Image> {
    let (head, disk) = unpack::peek(disk)?;
    let qcow2_size = unpack::qcow2_size(&head)?;
    // A busy pool refuses, and then the last figure has to do.
    let _ = host.refresh_pool(&copy.pool);
    let room = (host.pool(&copy.pool)?.context("the pool is gone")?.available - HEADROOM).0;
    ensure!(permit(), NOT_LEADING);
    host.create_volume(copy, &VolumeSpec::File)?;
    let mut limited = disk.take(room);
    host.write_volume(copy, 0, &mut limited)?;
    let length = room - limited.limit();
    ensure!(
        io::copy(&mut limited.into_inner().take(1), &mut io::sink())? == 0,
        "pool {} is too full for the image",
        copy.pool
    );
    ensure!(host.volume_length(copy)? == length, "the upload was cut short; pool {} may be full", copy.pool);
    Ok(match qcow2_size {
        Some(size) => Image { format: "qcow2".into(), size },
        None => Image { format: "raw".into(), size: Bytes(length) },
    })
}

/// The marker first, so that it never vouches for a file that is on its way out.
fn delete(host: &dyn Hypervisor, copy: &VolumeRef, permit: &dyn Fn() -> bool) -> Result<()> {
    let in_pool = host.volume_names(&copy.pool)?.into_iter().map(|name| VolumeRef { pool: copy.pool.clone(), name });
    for volume in in_pool.filter(|volume| copy_of(volume) == *copy).collect::<BTreeSet<_>>().iter().rev() {
        ensure!(permit(), NOT_LEADING);
        host.delete_volume(volume)?;
    }
    Ok(())
}

/// libvirt deletes a volume that backs others without complaint, so every disk on the host is checked, ours or not.
pub fn remove_unused(
    host: &dyn Hypervisor,
    copies: &BTreeSet<VolumeRef>,
    permit: &dyn Fn() -> bool,
    is_still_unwanted: &dyn Fn(&VolumeRef) -> bool,
) -> Result<()> {
    let mut files = Vec::new();
    for pool in host.pool_names()? {
        host.refresh_pool(&pool).with_context(|| format!("cannot tell what pool {pool} holds"))?;
        for name in host.volume_names(&pool)? {
            let volume = host.volume(&VolumeRef { pool: pool.clone(), name })?;
            files.extend(volume.into_iter().flat_map(|volume| volume.backing).map(|file| file.path));
        }
    }
    for uuid in host.domain_states()?.into_keys() {
        files.extend(host.domain(uuid)?.into_iter().flat_map(|domain| domain.files));
    }
    // By name alone: a path may be relative, or lead through a link.
    let is_used = |copy: &VolumeRef| files.iter().any(|path| path.ends_with(&copy.name));
    for copy in copies.iter().filter(|copy| !is_used(copy) && is_still_unwanted(copy)) {
        delete(host, copy, permit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::hypervisor::model_host::{Fault, GOLDEN, ModelHost, POOL};
    use crate::model::copy_name;

    fn copy() -> VolumeRef {
        VolumeRef { pool: POOL.into(), name: copy_name("here", "content") }
    }

    fn bring_raw(host: &ModelHost) -> Result<()> {
        bring(host, &copy(), &|| true, |write| write(&mut &[7; 4096][..]))
    }

    #[test]
    fn a_copy_is_usable_only_when_whole_whatever_fails() {
        for (at, fault) in (0..3).flat_map(|at| [(at, Fault::Refused), (at, Fault::TimedOut)]) {
            let host = ModelHost::with_golden_image();
            host.0.lock().fault = Some((at, fault));
            assert!(bring_raw(&host).is_err());
            assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
            bring_raw(&host).unwrap();
            let image = Image::whole_copy(&copy().name, &host.volume_names(POOL).unwrap());
            assert_eq!(image, Some(Image { format: "raw".into(), size: Bytes(4096) }));
        }
    }

    #[test]
    fn a_source_that_fails_its_checksum_at_the_end_leaves_nothing() {
        let host = ModelHost::with_golden_image();
        assert!(
            bring(&host, &copy(), &|| true, |write| write(&mut &[7; 4096][..]).and_then(|()| bail!("wrong checksum")))
                .is_err()
        );
        assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
    }

    #[test]
    fn a_copy_stays_while_any_disk_is_backed_by_it() {
        let host = ModelHost::with_golden_image();
        bring_raw(&host).unwrap();
        let overlay = VolumeRef { pool: POOL.into(), name: "someone-elses.qcow2".into() };
        let backing = Some(host.volume(&copy()).unwrap().unwrap().file);
        host.create_volume(&overlay, &VolumeSpec::Qcow2 { size: Bytes::gib(1), backing }).unwrap();
        let clean_up = || remove_unused(&host, &[copy()].into(), &|| true, &|_| true).unwrap();
        clean_up();
        assert_eq!(host.volume_names(POOL).unwrap().len(), 4);
        host.delete_volume(&overlay).unwrap();
        clean_up();
        assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
    }
}
