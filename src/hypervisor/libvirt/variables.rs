//! A guest's UEFI variables. libvirt hands out a file only as a volume, so their folder becomes a pool for a moment.

use parking_lot::Mutex;
use virt::storage_pool::StoragePool;

use super::client::{Client, without_nul};
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::traits::Hypervisor;
use crate::hypervisor::types::VolumeSpec;
use crate::hypervisor::xml;
use crate::model::{Bytes, VolumeRef, file_name, folder_of};

const POOL: &str = "capi-libvirt-nvram";
/// Those of an arm64 guest are the largest.
const LARGEST: Bytes = Bytes::mib(64);

/// A folder can have only one pool, so no two calls may make and end it side by side.
static TURN: Mutex<()> = Mutex::new(());

pub(super) fn read(client: &Client, path: &str) -> HostResult<Vec<u8>> {
    as_volume(client, path, |volume| client.read_volume(volume, 0, LARGEST.0))
}

pub(super) fn replace(client: &Client, path: &str, content: Option<&[u8]>) -> HostResult<()> {
    as_volume(client, path, |volume| {
        client.delete_volume(volume)?;
        let Some(mut content) = content else { return Ok(()) };
        let length = content.len() as u64;
        client.create_volume(volume, &VolumeSpec::File)?;
        client.write_volume(volume, 0, &mut content)?;
        if client.volume_length(volume)? != length {
            return Err(HostError::Refused("the file was cut short".into()));
        }
        Ok(())
    })
}

fn as_volume<T>(client: &Client, path: &str, work: impl FnOnce(&VolumeRef) -> HostResult<T>) -> HostResult<T> {
    let _turn = TURN.lock();
    let pool = open_pool(client, folder_of(without_nul(path)?))?;
    let result = work(&VolumeRef { pool: pool.clone(), name: file_name(path).to_owned() });
    if pool == POOL {
        // The pool has no definition. If it stays now, the next call or the daemon's restart ends it.
        let _ = client.lookup_pool(POOL).and_then(|pool| client.call(|_| pool.destroy()));
    }
    result
}

/// Returns the name of a pool that knows the folder's files. Tools such as virt-manager may have made one.
fn open_pool(client: &Client, folder: &str) -> HostResult<String> {
    for name in client.pool_names()? {
        if client.pool(&name)?.is_some_and(|pool| pool.active && pool.path == folder) {
            client.refresh_pool(&name)?;
            return Ok(name);
        }
    }
    // Without the flag to build it, the folder keeps its owner and its mode.
    client.call(|connect| StoragePool::create_xml(connect, &xml::pool(POOL, folder), 0))?;
    Ok(POOL.to_owned())
}
