//! Finding the disk in an OCI image: the one file in `/disk` of its final file system, or an artifact's largest layer.
//!
//! Layers are read from the top down, so that what an upper one replaces or deletes is known before it is met, and
//! only the disk that stays is written.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tar::EntryType;

use super::writer::Writer;
use super::{format, limits, unpack};

const DISK: &str = "/disk";
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
const TAR_BLOCK: u64 = 512;

/// A change is what an entry of a layer does to the file system below it.
enum Change {
    Folder(PathBuf),
    /// The entry is anything but a folder.
    File(PathBuf),
    Delete(PathBuf),
    Empty(PathBuf),
}

impl Change {
    /// Returns `None` for an entry that has no bearing on `/disk`.
    fn of(entry: &tar::Entry<'_, impl Read>) -> Result<Option<Self>> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return Ok(None);
        }
        let path = absolute(&entry.path()?);
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let change = if name == OPAQUE {
            Self::Empty(path.parent().unwrap_or(&path).to_owned())
        } else if let Some(deleted) = name.strip_prefix(WHITEOUT) {
            Self::Delete(path.with_file_name(deleted))
        } else if kind.is_dir() {
            Self::Folder(path)
        } else {
            Self::File(path)
        };
        let empties_the_root = matches!(&change, Self::Empty(folder) if folder.parent().is_none());
        if change.path().starts_with(DISK) || empties_the_root { Ok(Some(change)) } else { Ok(None) }
    }

    fn path(&self) -> &Path {
        let (Self::Folder(path) | Self::File(path) | Self::Delete(path) | Self::Empty(path)) = self;
        path
    }

    /// Returns whether a file at `path` in a lower layer is gone after this change. A folder takes a file's place too.
    fn hides(&self, path: &Path) -> bool {
        match self {
            Self::Folder(folder) => folder.starts_with(path),
            Self::File(own) | Self::Delete(own) | Self::Empty(own) => path.starts_with(own) || own.starts_with(path),
        }
    }

    /// Returns whether one layer cannot have both, so that the outcome depends on who unpacks it.
    fn contradicts(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(file), Self::File(path)) => path.starts_with(file) || file.starts_with(path),
            (Self::File(file), Self::Folder(folder)) | (Self::Folder(folder), Self::File(file)) => {
                folder.starts_with(file)
            }
            _ => false,
        }
    }
}

fn absolute(path: &Path) -> PathBuf {
    let mut absolute = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => absolute.push(name),
            Component::ParentDir => {
                absolute.pop();
            }
            _ => {}
        }
    }
    absolute
}

/// This says where the disk was found.
enum Found {
    File(PathBuf),
    Layer,
}

impl Found {
    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Layer => "a layer".to_owned(),
        }
    }
}

/// A search is given an image's layers from the top down, and passes the disk to its writer.
pub(super) struct DiskSearch<'a> {
    write: Writer<'a>,
    /// These are the changes of the layers above the one being read.
    changes: Vec<Change>,
    found: Option<Found>,
    has_unreadable_layer: bool,
    /// This is the length of the archives so far.
    unpacked: u64,
}

impl<'a> DiskSearch<'a> {
    pub(super) fn new(write: Writer<'a>) -> Self {
        Self { write, changes: Vec::new(), found: None, has_unreadable_layer: false, unpacked: 0 }
    }

    /// Takes the next layer down. Media types are not asked, since tools push any file as a tar layer.
    pub(super) fn read_layer(&mut self, layer: impl Read, is_largest: bool) -> Result<()> {
        let (head, mut content) = unpack::peek(unpack::decompress(layer)?)?;
        if format::is_tar(&head) {
            return self.read_archive(content);
        }
        if is_largest {
            self.note(Found::Layer)?;
            return (self.write)(&mut content);
        }
        ensure!(!format::is_qcow2(&head), "the image has several disks: a layer other than the largest is a qcow2");
        let is_empty_archive = head.iter().all(|byte| *byte == 0);
        if !is_empty_archive {
            self.has_unreadable_layer = true;
        }
        let room = limits::LENGTH.0.saturating_sub(self.unpacked);
        self.unpacked += io::copy(&mut content.take(room + 1), &mut io::sink())?;
        ensure!(self.unpacked <= limits::LENGTH.0, "the layers unpack to more than the limit of {}", limits::LENGTH);
        Ok(())
    }

    pub(super) fn lower_layers_are_hidden(&self) -> bool {
        let hides_all =
            |change: &Change| !matches!(change, Change::Folder(_)) && Path::new(DISK).starts_with(change.path());
        self.changes.iter().any(hides_all)
    }

    /// Fails unless the layers have held one disk beyond doubt.
    pub(super) fn finish(self) -> Result<()> {
        match self.found {
            None => bail!("the image has no file in /disk, and its largest layer is not a disk image"),
            Some(Found::File(path)) if self.has_unreadable_layer => {
                bail!("a layer is not a tar archive, so it cannot be told whether {} is the disk", path.display())
            }
            Some(_) => Ok(()),
        }
    }

    fn read_archive(&mut self, content: impl Read) -> Result<()> {
        let fence = Cell::new(limits::TAR_HEADERS.0);
        let mut archive = tar::Archive::new(Fenced { content, position: 0, fence: &fence });
        let mut changes: Vec<Change> = Vec::new();
        let mut end = 0;
        for entry in archive.entries()? {
            let mut entry = entry?;
            let is_sparse = entry.header().entry_type().is_gnu_sparse();
            let stored = if is_sparse { entry.header().entry_size()? } else { entry.size() };
            end = entry.raw_file_position().saturating_add(stored);
            ensure!(
                end.saturating_add(self.unpacked) <= limits::LENGTH.0,
                "the layers unpack to more than the limit of {}",
                limits::LENGTH
            );
            fence.set(end + TAR_BLOCK + limits::TAR_HEADERS.0);

            let Some(change) = Change::of(&entry)? else { continue };
            let path = change.path();
            ensure!(
                path.as_os_str().len() <= limits::DISK_PATH,
                "a path in /disk is longer than {} bytes",
                limits::DISK_PATH
            );
            ensure!(
                self.changes.len() + changes.len() < limits::DISK_ENTRIES,
                "the layers have more than {} entries in /disk",
                limits::DISK_ENTRIES
            );
            ensure!(!changes.iter().any(|other| other.contradicts(&change)), "a layer has {} twice", path.display());
            if matches!(change, Change::File(_)) && !self.changes.iter().any(|upper| upper.hides(path)) {
                self.read_file(path, &mut entry)?;
            }
            changes.push(change);
        }
        self.unpacked += end;
        // Only now, since a whiteout never applies to its own layer.
        self.changes.extend(changes);
        Ok(())
    }

    /// Takes an entry that is in the final file system.
    fn read_file(&mut self, path: &Path, entry: &mut tar::Entry<'_, impl Read>) -> Result<()> {
        match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {}
            EntryType::Link | EntryType::Symlink => {
                bail!("{} is a link; the disk must be a plain file in /disk", path.display())
            }
            _ => bail!("{} is not a plain file", path.display()),
        }
        // The tar crate would give such a file's map and pieces as if they were its content.
        let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
        ensure!(
            !records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")),
            "{} is a sparse file in pax format; build the layer without --sparse",
            path.display()
        );
        if entry.size() == 0 {
            return Ok(());
        }
        self.note(Found::File(path.to_owned()))?;
        (self.write)(&mut unpack::decompress(entry)?)
    }

    fn note(&mut self, disk: Found) -> Result<()> {
        if let Some(first) = &self.found {
            bail!("the image has several disks, and must have one: {} and {}", first.name(), disk.name());
        }
        self.found = Some(disk);
        Ok(())
    }
}

/// This reader stops at a position that its owner moves on. The tar crate holds a header in memory, however long.
struct Fenced<'a, R> {
    content: R,
    position: u64,
    fence: &'a Cell<u64>,
}

impl<R: Read> Read for Fenced<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.fence.get().saturating_sub(self.position);
        if room == 0 {
            let message =
                format!("a file's name and headers in a layer are longer than the limit of {}", limits::TAR_HEADERS);
            return Err(io::Error::other(message));
        }
        let count = self.content.by_ref().take(room).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
pub(super) mod tests;
