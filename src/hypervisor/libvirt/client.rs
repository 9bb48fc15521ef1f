//! libvirt's client on one open connection: how its errors are sorted, and the lookups that many calls share.

use std::collections::BTreeSet;

use uuid::Uuid;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::{Error, ErrorNumber};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use super::ffi;
use super::tunnel::Tunnel;
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::xml::read::{VolumeXml, parse};
use crate::model::{DiskFile, DiskFormat, VolumeRef};

/// This is libvirt's own limit. It also ends a chain that leads back to itself.
const MAX_BACKING_CHAIN: usize = 200;

/// A client owns one connection to a daemon, and the tunnel under it.
pub(super) struct Client {
    // The connection is dropped first, so that its goodbye can still pass through the tunnel.
    connection: ffi::Connection,
    tunnel: Tunnel,
}

/// A file and its backing files, as far as active pools know them.
pub(super) struct Chain {
    pub files: Vec<DiskFile>,
    /// The chain may go on outside every active pool.
    pub is_open_ended: bool,
}

/// Refuses text with a NUL, on which the `virt` crate panics.
pub(super) fn without_nul(text: &str) -> HostResult<&str> {
    if text.contains('\0') { Err(HostError::Refused("a name holds a NUL character".into())) } else { Ok(text) }
}

/// Turns "there is no such thing", and no other error, into `None`.
pub(super) fn found<T>(result: Result<T, Error>, absent: ErrorNumber) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.code() == absent => Ok(None),
        Err(error) => Err(error),
    }
}

impl Client {
    pub(super) fn new(connection: ffi::Connection, tunnel: Tunnel) -> Self {
        Self { connection, tunnel }
    }

    pub(super) fn last_words_of_ssh(&self) -> Option<String> {
        self.tunnel.last_words_of_ssh()
    }

    /// Returns whether the connection is still open, without asking the host.
    pub(super) fn is_alive(&self) -> bool {
        self.connection.connect.is_alive().unwrap_or(false)
    }

    /// Returns once the daemon has received all that was sent before, or the connection has failed.
    pub(super) fn round_trip(&self) {
        let _ = self.connection.connect.get_lib_version();
    }

    /// Runs libvirt calls, and sorts their failure by remedy.
    pub(super) fn call<'a, T>(&'a self, calls: impl FnOnce(&'a Connect) -> Result<T, Error>) -> HostResult<T> {
        calls(&self.connection.connect).map_err(|error| {
            let message = error.message().trim().to_owned();
            if self.is_alive() { HostError::Refused(message) } else { HostError::Disconnected(message) }
        })
    }

    /// Lists the domains that match libvirt's `VIR_CONNECT_LIST_DOMAINS_*` flags.
    pub(super) fn domain_uuids(&self, flags: u32) -> HostResult<BTreeSet<Uuid>> {
        self.call(|connect| connect.list_all_domains(flags)?.iter().map(Domain::get_uuid).collect())
    }

    pub(super) fn lookup_pool(&self, name: &str) -> HostResult<StoragePool> {
        let name = without_nul(name)?;
        self.call(|connect| StoragePool::lookup_by_name(connect, name))
    }

    pub(super) fn lookup_volume(&self, volume: &VolumeRef) -> HostResult<Option<StorageVol>> {
        let pool = self.lookup_pool(&volume.pool)?;
        let name = without_nul(&volume.name)?;
        self.call(|_| found(StorageVol::lookup_by_name(&pool, name), ErrorNumber::NoStorageVolume))
    }

    /// Looks a volume up, and fails if there is none.
    pub(super) fn existing_volume(&self, volume: &VolumeRef) -> HostResult<StorageVol> {
        self.lookup_volume(volume)?
            .ok_or_else(|| HostError::Refused(format!("pool {} has no volume {}", volume.pool, volume.name)))
    }

    pub(super) fn lookup_path(&self, path: &str) -> HostResult<Option<StorageVol>> {
        let path = without_nul(path)?;
        self.call(|connect| found(StorageVol::lookup_by_path(connect, path), ErrorNumber::NoStorageVolume))
    }

    /// Reads a volume's description, or gives `None` if its file is gone.
    ///
    /// Until its pool is refreshed, libvirt goes on listing such a volume, but cannot describe it.
    pub(super) fn describe(&self, volume: Option<StorageVol>) -> HostResult<Option<VolumeXml>> {
        let Some(volume) = volume else { return Ok(None) };
        match self.call(|_| found(volume.get_xml_desc(0), ErrorNumber::NoStorageVolume))? {
            Some(xml) => Ok(Some(parse(&xml)?)),
            None => Ok(None),
        }
    }

    /// Returns the chain that begins with `first`.
    pub(super) fn follow_chain(&self, first: Option<DiskFile>) -> HostResult<Chain> {
        let mut files = Vec::new();
        let mut next = first;
        while let Some(file) = next.take() {
            let path = file.path.clone();
            // A raw file has no backing file, whatever a probe makes of its bytes.
            let is_raw = file.format == DiskFormat::Raw;
            files.push(file);
            if is_raw {
                break;
            }
            match self.describe(self.lookup_path(&path)?)? {
                Some(xml) if files.len() < MAX_BACKING_CHAIN => next = xml.backing_store.map(DiskFile::from),
                _ => return Ok(Chain { files, is_open_ended: true }),
            }
        }
        Ok(Chain { files, is_open_ended: false })
    }
}
