//! Finds a volume's disk by asking each disk for its serial. udev's links can be out of date, so they are not used.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::model::Serial;

/// The guest's kernel takes a moment to notice a new disk, and longer if it has to load the driver first.
const TIME_TO_APPEAR: Duration = Duration::from_secs(45);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const SCAN_EVERY: Duration = Duration::from_secs(3);
/// A page of vital product data begins with its type and its length.
const PAGE_HEADER: usize = 4;

/// A disk that has just given the wanted serial.
pub(super) struct Device {
    pub path: PathBuf,
    /// Its major and its minor number, as `stat` gives them.
    pub number: u64,
}

impl Device {
    pub(super) fn find(serial: &Serial) -> Option<Self> {
        let disk = entries_of("/sys/block").find(|disk| has_serial(disk, serial))?;
        // The kernel remembers the serial and the size from when it last asked, and another disk may be there now.
        fs::write(disk.join("device/rescan"), "1").ok()?;
        let path = Path::new("/dev").join(disk.file_name()?);
        let number = fs::metadata(&path).ok()?.rdev();
        let is_its_node = fs::read_to_string(disk.join("dev")).ok()?.trim() == written(number);
        (is_its_node && has_serial(&disk, serial)).then_some(Self { path, number })
    }

    /// Waits for a disk that has just been attached.
    pub(super) fn wait_for(serial: &Serial) -> Option<Self> {
        let began = Instant::now();
        let mut scanned = began;
        while began.elapsed() < TIME_TO_APPEAR {
            if let Some(device) = Self::find(serial) {
                return Some(device);
            }
            if scanned.elapsed() >= SCAN_EVERY {
                scan();
                scanned = Instant::now();
            }
            thread::sleep(LOOK_EVERY);
        }
        None
    }

    pub(super) fn size(&self) -> Result<u64> {
        File::open(&self.path).and_then(|mut file| file.seek(SeekFrom::End(0))).context("reading the disk's size")
    }
}

/// Writes a device's number as sysfs and the table of mounts do.
pub(super) fn written(number: u64) -> String {
    format!("{}:{}", rustix::fs::major(number as _), rustix::fs::minor(number as _))
}

fn entries_of(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn has_serial(disk: &Path, serial: &Serial) -> bool {
    let page = fs::read(disk.join("device/vpd_pg80")).unwrap_or_default();
    page.get(PAGE_HEADER..) == Some(serial.to_string().as_bytes())
}

/// Finds the disks whose coming or going the kernel has missed. One that fails to be scanned is simply not found.
fn scan() {
    for disk in entries_of("/sys/block") {
        let _ = fs::write(disk.join("device/rescan"), "1");
    }
    for host in entries_of("/sys/class/scsi_host") {
        if fs::read_to_string(host.join("proc_name")).is_ok_and(|name| name.trim() == "virtio_scsi") {
            let _ = fs::write(host.join("scan"), "0 0 -");
        }
    }
}
