//! What the node does for each call. All of it blocks, and all of it may be repeated.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use bpfman_csi::v1::VolumeUsage;
use bpfman_csi::v1::volume_usage::Unit;
use tonic::Status;

use super::device::{Device, written};
use super::file_system::{self, History};
use super::mounts::{self, Mount};
use crate::csi::capability::{Access, Capability, FileSystem};
use crate::model::Serial;

fn internal(error: impl Into<anyhow::Error>) -> Status {
    Status::internal(format!("{:#}", error.into()))
}

fn absent(serial: &Serial) -> Status {
    Status::not_found(format!("this node has no disk with the serial {serial}"))
}

/// Returns the uppermost mount at `path`, if that is the disk's file system or the disk itself.
fn mount_of(device: &Device, path: &Path) -> Result<Option<Mount>, Status> {
    let is_the_disk =
        || fs::metadata(path).is_ok_and(|found| found.file_type().is_block_device() && found.rdev() == device.number);
    Ok(mounts::layers(path)
        .map_err(internal)?
        .pop()
        .filter(|top| top.device == written(device.number) || is_the_disk()))
}

pub(super) fn stage(serial: &Serial, path: &Path, capability: &Capability, history: History) -> Result<(), Status> {
    let device = Device::wait_for(serial).ok_or_else(|| absent(serial))?;
    let Access::Mount { file_system: wanted, flags } = &capability.access else { return Ok(()) };
    if let Some(mount) = mount_of(&device, path)? {
        if wanted.is_some_and(|wanted| wanted.name() != mount.file_system) {
            return Err(Status::already_exists(format!("the volume is staged already, with {}", mount.file_system)));
        }
        return Ok(());
    }
    // Whatever is there is left from a disk that has gone.
    mounts::clear(path).map_err(internal)?;
    let found = file_system::prepare(&device.path, *wanted, history, capability.is_read_only);
    let found = found.map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
    let mut options = flags.clone();
    options.extend(capability.is_read_only.then(|| "ro".to_owned()));
    fs::create_dir_all(path).map_err(internal)?;
    mounts::mount(&device.path, path, Some(found.name()), &options).map_err(internal)
}

pub(super) fn unstage(path: &Path) -> Result<(), Status> {
    mounts::clear(path).map_err(internal)
}

pub(super) fn publish(serial: &Serial, staged: &Path, target: &Path, capability: &Capability) -> Result<(), Status> {
    let device = Device::find(serial).ok_or_else(|| absent(serial))?;
    let is_block = capability.access == Access::Block;
    // A device can be written to through a mount that is read-only.
    if is_block && capability.is_read_only {
        return Err(Status::invalid_argument("readonly: a raw block volume cannot be read-only"));
    }
    if !is_block && mount_of(&device, staged)?.is_none() {
        return Err(Status::failed_precondition("the volume is not staged at staging_target_path"));
    }
    match mount_of(&device, target)? {
        Some(mount) if mount.is_read_only || !capability.is_read_only => return Ok(()),
        Some(_) => return Err(Status::already_exists("the volume is published there already, and can be written to")),
        None => mounts::clear(target).map_err(internal)?,
    }
    if capability.is_exclusive && is_published(&device, is_block)? {
        return Err(Status::failed_precondition("the volume is for one Pod only, and is published at another path"));
    }
    let mut options = vec!["bind".to_owned()];
    options.extend(capability.is_read_only.then(|| "ro".to_owned()));
    if is_block {
        File::options().create(true).append(true).open(target).map_err(internal)?;
    } else {
        fs::create_dir_all(target).map_err(internal)?;
    }
    mounts::mount(if is_block { &device.path } else { staged }, target, None, &options).map_err(internal)
}

/// A file system has one mount for being staged. The disk itself is published by mounting its node from `/dev`.
fn is_published(device: &Device, is_block: bool) -> Result<bool, Status> {
    let mounts = mounts::all().map_err(internal)?;
    if is_block {
        let is_its_node = |mount: &Mount| device.path.to_str() == Some(&format!("/dev{}", mount.root));
        return Ok(mounts.iter().any(|mount| mount.file_system == "devtmpfs" && is_its_node(mount)));
    }
    Ok(mounts.iter().filter(|mount| mount.device == written(device.number)).count() > 1)
}

/// A folder that has anything in it is not removed.
pub(super) fn unpublish(target: &Path) -> Result<(), Status> {
    mounts::clear(target).map_err(internal)?;
    match if target.is_dir() { fs::remove_dir(target) } else { fs::remove_file(target) } {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(internal(error)),
        _ => Ok(()),
    }
}

/// Returns the disk, and its file system unless the disk itself is what `path` has.
fn in_use_at(serial: &Serial, path: &Path) -> Result<(Device, Option<FileSystem>), Status> {
    let device = Device::find(serial).ok_or_else(|| absent(serial))?;
    let mount = mount_of(&device, path)?.ok_or_else(|| Status::not_found("the volume is not at volume_path"))?;
    let file_system = FileSystem::named(&mount.file_system).filter(|_| mount.device == written(device.number));
    Ok((device, file_system))
}

pub(super) fn usage(serial: &Serial, path: &Path) -> Result<Vec<VolumeUsage>, Status> {
    let usage = |unit: Unit, total: u64, free: u64, available: u64| VolumeUsage {
        unit: unit.into(),
        total: total.cast_signed(),
        used: (total - free).cast_signed(),
        available: available.cast_signed(),
    };
    if let (device, None) = in_use_at(serial, path)? {
        let size = device.size().map_err(internal)?;
        return Ok(vec![usage(Unit::Bytes, size, size, 0)]);
    }
    let found = rustix::fs::statvfs(path).map_err(internal)?;
    let bytes = |blocks: u64| blocks * found.f_frsize;
    Ok(vec![
        usage(Unit::Bytes, bytes(found.f_blocks), bytes(found.f_bfree), bytes(found.f_bavail)),
        usage(Unit::Inodes, found.f_files, found.f_ffree, found.f_favail),
    ])
}

/// Returns the disk's size.
pub(super) fn expand(serial: &Serial, path: &Path, required: u64) -> Result<u64, Status> {
    let (device, file_system) = in_use_at(serial, path)?;
    let size = device.size().map_err(internal)?;
    if size < required {
        return Err(Status::unavailable(format!("the disk has only {size} bytes so far")));
    }
    if let Some(file_system) = file_system {
        file_system::grow(file_system, &device.path, path).map_err(internal)?;
    }
    Ok(size)
}
