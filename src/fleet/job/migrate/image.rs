//! Whether the target's image is the one under the VM's root disk. libvirt does not check, and another would corrupt it.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::ops::{MigrationOps, Report};
use crate::fleet::job::error::{JobError, JobResult, refused};
use crate::fleet::job::ops::VmOps;
use crate::fleet::survey::read_image;
use crate::model::{DiskFile, DiskFormat, VolumeRef, file_name, is_copy, is_same_download};
use crate::safeguard::Safeguard;

const STEP: &str = "comparing the image on the two hosts";
const PIECE: u64 = 4 << 20;

/// The pairs of staged files that were found equal, so that an evacuation reads each pair once.
#[derive(Default)]
pub struct EqualImages(Mutex<HashSet<[FileVersion; 2]>>);

/// One file of one host, as it was at one time.
#[derive(Clone, PartialEq, Eq, Hash)]
struct FileVersion {
    host: uuid::Uuid,
    volume: VolumeRef,
    length: u64,
    modified: String,
}

impl MigrationOps<'_> {
    /// Returns the chain of the target's `image`, if that has the same content as the source's files `backing`.
    pub(super) fn equal_image(
        &self,
        backing: &[String],
        image: &VolumeRef,
        known: &EqualImages,
    ) -> JobResult<Vec<DiskFile>> {
        let names = self.target.read(STEP, |host| host.volume_names(&image.pool))?;
        let facts = self.target.read(STEP, |host| read_image(host, image, &names))?;
        let (Some(facts), Some(volume)) = (facts, self.target.read(STEP, |host| host.volume(image))?) else {
            return refused(STEP, format!("the target's pool {} has no volume {}", image.pool, image.name));
        };
        let mut chain = vec![DiskFile { format: facts.format.clone(), ..volume.file }];
        if facts.format != DiskFormat::Raw && !is_copy(&image.name) {
            chain.extend(volume.backing);
        }
        let mut is_equal = chain.len() == backing.len();
        for (original, copy) in backing.iter().zip(&chain) {
            is_equal = is_equal && self.are_equal(original, &copy.path, known)?;
        }
        if !is_equal && Safeguard::ImagesAreCompared.is_on() {
            return refused(STEP, format!("the target's {} is not the same file as the source's", image.name));
        }
        Ok(chain)
    }

    fn are_equal(&self, original: &str, copy: &str, known: &EqualImages) -> JobResult<bool> {
        if is_copy(file_name(original)) {
            return Ok(is_same_download(file_name(original), file_name(copy)));
        }
        let pair = [version_of(&self.source, original)?, version_of(&self.target, copy)?];
        let [original, copy] = &pair;
        if known.0.lock().contains(&pair) {
            return Ok(true);
        }
        if original.length != copy.length {
            return Ok(false);
        }
        for offset in (0..original.length).step_by(PIECE as usize) {
            if !(self.source.permit)() {
                return Err(JobError::Withdrawn);
            }
            let piece = self.source.read(STEP, |host| host.read_volume(&original.volume, offset, PIECE))?;
            if piece != self.target.read(STEP, |host| host.read_volume(&copy.volume, offset, PIECE))? {
                return Ok(false);
            }
            (self.report)(Report::default());
        }
        known.0.lock().insert(pair);
        Ok(true)
    }
}

fn version_of(ops: &VmOps<'_>, path: &str) -> JobResult<FileVersion> {
    let missing = || refused(STEP, format!("{} is in no active pool, so it cannot be read", file_name(path)));
    let Some(volume) = ops.read(STEP, |host| host.volume_at(path))? else { return missing() };
    let Some(found) = ops.read(STEP, |host| host.volume(&volume))? else { return missing() };
    Ok(FileVersion {
        host: ops.read(STEP, |host| host.facts())?.uuid,
        length: ops.read(STEP, |host| host.volume_length(&volume))?,
        modified: found.modified,
        volume,
    })
}
