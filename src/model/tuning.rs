//! The settings of a VM that decide how fast it is, and that its guest does not see.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, CpuSet, Dedication, Disk, folder_of};

/// Whether a disk's reads and writes pass through its host's page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DiskCache {
    None,
    WriteBack,
}

/// Each limit is for one second, and for one disk or interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub disk_iops: Option<u32>,
    pub disk_bandwidth: Option<Bytes>,
    pub network_bandwidth: Option<Bytes>,
}

/// The default suits any host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub dedication: Option<Dedication>,
    /// Every thread that has no CPU of its own runs on these. If there are none, it runs anywhere.
    pub shared_cpus: CpuSet,
    pub limits: Limits,
    pub has_io_threads: bool,
    /// The cache for the files of each folder. For any other, none is tried first.
    pub caches: BTreeMap<String, DiskCache>,
}

impl Tuning {
    /// QEMU opens all of a disk's files in the same way, so any of them may call for the cache.
    pub fn cache_of(&self, disk: &Disk) -> DiskCache {
        let is_cached = |path: &str| self.caches.get(folder_of(path)) == Some(&DiskCache::WriteBack);
        if disk.chain.iter().any(|file| is_cached(&file.path)) { DiskCache::WriteBack } else { DiskCache::None }
    }
}
