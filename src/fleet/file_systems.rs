//! Finds a host's pools that are on one file system, whose space must be promised only once.
//!
//! libvirt does not say where a folder is. Pools on one file system have the same free space, but so do two new disks
//! of one size. So some room is taken in one pool for a moment, to see whether the other loses it too.

use std::collections::BTreeMap;

use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::{Bytes, Pool, VolumeRef};

const FILLER: &str = "capi-probe-file-system";
const MAX_FILLER: Bytes = Bytes::mib(64);
/// Guests write between two readings, so one that differs is no proof.
const READINGS: usize = 3;

/// Maps each of `pools` that shares its file system to the first pool on that file system.
pub(super) fn group(host: &dyn Hypervisor, pools: &BTreeMap<String, Pool>) -> HostResult<BTreeMap<String, String>> {
    let mut firsts = BTreeMap::new();
    for (name, pool) in pools {
        if firsts.contains_key(name) {
            continue;
        }
        for (other_name, other) in pools.iter().filter(|(other_name, _)| *other_name > name) {
            // ZFS gives each dataset a capacity of its own.
            let is_alike = pool.capacity == other.capacity || pool.free().0.abs_diff(other.free().0) < Bytes::gib(1).0;
            if is_alike && !firsts.contains_key(other_name) && share_a_file_system(host, name, other_name, pool.free())?
            {
                firsts.insert(name.clone(), name.clone());
                firsts.insert(other_name.clone(), name.clone());
            }
        }
    }
    Ok(firsts)
}

fn share_a_file_system(host: &dyn Hypervisor, pool: &str, other: &str, free: Bytes) -> HostResult<bool> {
    let size = Bytes(free.0 / 4).min(MAX_FILLER);
    let filler = VolumeRef { pool: pool.to_owned(), name: FILLER.to_owned() };
    host.delete_volume(&filler)?;
    if !have_equal_room(host, pool, other, size)? {
        return Ok(false);
    }
    // A pool this full cannot spare the room, and has none to promise twice.
    if size < Bytes::mib(1) {
        return Ok(true);
    }
    host.create_volume(&filler, &VolumeSpec::Filler(size))?;
    let are_equal = have_equal_room(host, pool, other, size);
    host.delete_volume(&filler)?;
    are_equal
}

/// Returns whether the two pools have the same free space, to within half of `size`.
fn have_equal_room(host: &dyn Hypervisor, pool: &str, other: &str, size: Bytes) -> HostResult<bool> {
    for _ in 0..READINGS {
        host.refresh_pool(pool)?;
        host.refresh_pool(other)?;
        let difference = free_space(host, pool)?.0.abs_diff(free_space(host, other)?.0);
        if difference <= size.0 / 2 {
            return Ok(true);
        }
    }
    Ok(false)
}

fn free_space(host: &dyn Hypervisor, name: &str) -> HostResult<Bytes> {
    match host.pool(name)? {
        Some(pool) => Ok(pool.free()),
        None => Err(HostError::Refused(format!("there is no pool {name}"))),
    }
}
