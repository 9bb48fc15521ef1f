//! Makes a file system on a blank disk, and on no other.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::program::{run, run_allowing};
use crate::csi::capability::FileSystem;

const PIECE: u64 = 4 << 20;
/// blkid ends so if it finds nothing, and also if it cannot read the disk.
const NOTHING_FOUND: i32 = 2;
/// e2fsck adds 1 and 2 for what it has mended.
const SOUND_OR_MENDED: [i32; 4] = [0, 1, 2, 3];

/// What is known of a disk's past.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    /// No other machine has had it, so its two ends show whether it is blank.
    New,
    /// All of it has to be read.
    Unknown,
}

/// Returns the file system that the disk has afterwards.
pub(super) fn prepare(
    disk: &Path,
    wanted: Option<FileSystem>,
    history: History,
    is_read_only: bool,
) -> Result<FileSystem> {
    if let Some(name) = signature(disk)? {
        let found = FileSystem::named(&name).filter(|found| wanted.is_none_or(|wanted| wanted == *found));
        let wanted = wanted.map_or("ext4 or xfs", FileSystem::name);
        let Some(found) = found else { bail!("the disk holds {name} and not {wanted}, so it is left as it is") };
        if found == FileSystem::Ext4 && !is_read_only {
            run_allowing(Command::new("e2fsck").arg("-p").arg(disk), &SOUND_OR_MENDED)?;
        }
        return Ok(found);
    }
    ensure!(
        is_blank(disk, history).context("reading the disk")?,
        "the disk holds data of an unknown kind, so it is not formatted"
    );
    ensure!(!is_read_only, "the disk is blank, and is not formatted since it is to be read-only");
    let file_system = wanted.unwrap_or(FileSystem::Ext4);
    match file_system {
        FileSystem::Ext4 => run(Command::new("mkfs.ext4").args(["-q", "-m", "0"]).arg(disk))?,
        // Kernels before 5.19 cannot mount large extent counts.
        FileSystem::Xfs => run(Command::new("mkfs.xfs").args(["-q", "-i", "nrext64=0"]).arg(disk))?,
    }
    Ok(file_system)
}

/// Names the file system, the partition table or whatever else blkid recognizes.
fn signature(disk: &Path) -> Result<Option<String>> {
    let output =
        run_allowing(Command::new("blkid").args(["--probe", "--output", "export"]).arg(disk), &[0, NOTHING_FOUND])?;
    let text = String::from_utf8_lossy(&output.stdout);
    let value = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
    Ok(value("PTTYPE=").map(|kind| format!("a partition table ({kind})")).or(value("TYPE=").map(str::to_owned)))
}

fn is_blank(disk: &Path, history: History) -> Result<bool> {
    let mut file = File::open(disk)?;
    let size = file.seek(SeekFrom::End(0))?;
    ensure!(size > 0, "it has no size");
    let zeros = vec![0; PIECE as usize];
    let mut piece = zeros.clone();
    for offset in (0..size).step_by(PIECE as usize) {
        if history == History::New && offset > 0 && offset + 2 * PIECE <= size {
            continue;
        }
        let length = PIECE.min(size - offset) as usize;
        file.read_exact_at(&mut piece[..length], offset)?;
        if piece[..length] != zeros[..length] {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Grows a file system that is mounted at `mount_point` to the size of its disk.
pub(super) fn grow(file_system: FileSystem, disk: &Path, mount_point: &Path) -> Result<()> {
    match file_system {
        FileSystem::Ext4 => run(Command::new("resize2fs").arg(disk)),
        FileSystem::Xfs => run(Command::new("xfs_growfs").arg(mount_point)),
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    const SIZE: u64 = 320 << 20;

    fn disk_with(offset: u64, bytes: &[u8]) -> NamedTempFile {
        let disk = NamedTempFile::new().unwrap();
        disk.as_file().set_len(SIZE).unwrap();
        disk.as_file().write_all_at(bytes, offset).unwrap();
        disk
    }

    fn refusal(disk: &Path, wanted: FileSystem, history: History) -> String {
        let modified = || std::fs::metadata(disk).and_then(|found| found.modified()).ok();
        let before = modified();
        let error = prepare(disk, Some(wanted), history, false).unwrap_err();
        assert_eq!(modified(), before);
        format!("{error:#}")
    }

    #[test]
    fn a_blank_disk_is_formatted_once_and_keeps_its_file_system() {
        for (wanted, other) in [(FileSystem::Ext4, FileSystem::Xfs), (FileSystem::Xfs, FileSystem::Ext4)] {
            let disk = disk_with(0, &[]);
            assert!(prepare(disk.path(), Some(wanted), History::Unknown, true).is_err());
            assert_eq!(prepare(disk.path(), Some(wanted), History::Unknown, false).unwrap(), wanted);
            assert_eq!(prepare(disk.path(), None, History::New, false).unwrap(), wanted);
            assert!(refusal(disk.path(), other, History::New).contains(&format!("holds {}", wanted.name())));
        }
    }

    #[test]
    fn a_disk_that_has_anything_on_it_or_cannot_be_read_is_not_formatted() {
        for (offset, history) in [(0, History::New), (SIZE - 1, History::New), (SIZE / 2, History::Unknown)] {
            assert!(refusal(disk_with(offset, &[1]).path(), FileSystem::Ext4, history).contains("unknown kind"));
        }
        assert!(
            refusal(disk_with(510, &[0x55, 0xaa]).path(), FileSystem::Ext4, History::New).contains("partition table")
        );
        assert!(refusal(Path::new("/dev/no-such-disk"), FileSystem::Ext4, History::New).contains("reading the disk"));
    }
}
