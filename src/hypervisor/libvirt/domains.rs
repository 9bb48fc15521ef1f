//! Reading domains, which may be anyone's and in any state, in few round trips.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use uuid::Uuid;
use virt::error::ErrorNumber;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::sys;

use super::daemon::{Daemon, found};
use super::ffi;
use crate::hypervisor::xml::definition::{Definition, Location, parse_owner};
use crate::hypervisor::{Detail, HostError, HostResult, xml};
use crate::model::{
    Bytes, DiskFile, DiskFormat, DiskUse, Domain, DomainState, Power, Shape, StopCause, Unreadable, VolumeRef,
    folder_of,
};

type Handle = virt::domain::Domain;

/// Newer daemons give a definition only between a domain's jobs, and wait 30 s for one that hangs.
const PATIENCE_WITH_A_JOB: Duration = Duration::from_secs(1);
const LOOK_AT_A_JOB_EVERY: Duration = Duration::from_millis(50);

/// What is known of a domain before its definition is read.
struct Listed {
    handle: Handle,
    /// libvirt's state, and its reason for that.
    state: (u32, u32),
    autostart: bool,
    persistent: bool,
}

/// Every state and reason of libvirt 11. A later one is left alone.
fn power_and_cause((state, reason): (u32, u32)) -> (Power, Option<StopCause>) {
    use StopCause::*;
    match state {
        sys::VIR_DOMAIN_RUNNING => (Power::Running, None),
        sys::VIR_DOMAIN_SHUTOFF => {
            let cause = match reason {
                sys::VIR_DOMAIN_SHUTOFF_SHUTDOWN => ShutDown,
                sys::VIR_DOMAIN_SHUTOFF_DESTROYED | sys::VIR_DOMAIN_SHUTOFF_DAEMON => ForcedOff,
                sys::VIR_DOMAIN_SHUTOFF_CRASHED => Crashed,
                sys::VIR_DOMAIN_SHUTOFF_MIGRATED => Migrated,
                sys::VIR_DOMAIN_SHUTOFF_SAVED => SavedToFile,
                sys::VIR_DOMAIN_SHUTOFF_FAILED => FailedToStart,
                sys::VIR_DOMAIN_SHUTOFF_FROM_SNAPSHOT => Snapshot,
                sys::VIR_DOMAIN_SHUTOFF_UNKNOWN => Unknown,
                _ => Busy,
            };
            (Power::Off, Some(cause))
        }
        sys::VIR_DOMAIN_PAUSED => {
            let cause = match reason {
                sys::VIR_DOMAIN_PAUSED_UNKNOWN
                | sys::VIR_DOMAIN_PAUSED_USER
                | sys::VIR_DOMAIN_PAUSED_WATCHDOG
                | sys::VIR_DOMAIN_PAUSED_FROM_SNAPSHOT
                | sys::VIR_DOMAIN_PAUSED_API_ERROR => Suspended,
                sys::VIR_DOMAIN_PAUSED_IOERROR => DiskError,
                sys::VIR_DOMAIN_PAUSED_CRASHED => Panicked,
                sys::VIR_DOMAIN_PAUSED_MIGRATION
                | sys::VIR_DOMAIN_PAUSED_POSTCOPY
                | sys::VIR_DOMAIN_PAUSED_POSTCOPY_FAILED => Migrating,
                // It is being saved, dumped, snapshotted, started or shut down.
                _ => Busy,
            };
            (Power::Paused, Some(cause))
        }
        sys::VIR_DOMAIN_CRASHED => (Power::Paused, Some(Panicked)),
        sys::VIR_DOMAIN_PMSUSPENDED => (Power::Paused, Some(Asleep)),
        // It is shutting down, or is in a state that QEMU's domains do not have.
        _ => (Power::Paused, Some(Busy)),
    }
}

/// Reads domains over one connection, and remembers which pool each folder is.
pub struct DomainReader<'a> {
    daemon: &'a Daemon,
    detail: Detail,
    pools_by_folder: BTreeMap<String, String>,
}

impl<'a> DomainReader<'a> {
    pub fn new(daemon: &'a Daemon, detail: Detail) -> Self {
        Self { daemon, detail, pools_by_folder: BTreeMap::new() }
    }

    pub fn one(&mut self, uuid: Uuid) -> HostResult<Option<Domain>> {
        let list = |connect| {
            let handle = Handle::lookup_by_uuid(connect, uuid)?;
            let (state, reason) = handle.get_state()?;
            let state = (state, reason as u32);
            Ok(Listed { state, autostart: handle.get_autostart()?, persistent: handle.is_persistent()?, handle })
        };
        match self.daemon.call(|connect| found(list(connect), ErrorNumber::NoDomain))? {
            Some(listed) => self.read(uuid, &listed),
            None => Ok(None),
        }
    }

    /// Those that exist. Their states take four calls, however many there are.
    pub fn many(&mut self, uuids: &[Uuid]) -> HostResult<BTreeMap<Uuid, Domain>> {
        const ANY: u32 = sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE | sys::VIR_CONNECT_LIST_DOMAINS_INACTIVE;
        let mut handles = self.daemon.call(|connect| connect.list_all_domains(ANY))?;
        handles.retain(|handle| handle.get_uuid().is_ok_and(|uuid| uuids.contains(&uuid)));
        let states = self.daemon.call(|_| ffi::states(&handles))?;
        let autostart = self.daemon.uuids(sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART)?;
        let transient = self.daemon.uuids(sys::VIR_CONNECT_LIST_DOMAINS_TRANSIENT)?;
        let mut domains = BTreeMap::new();
        for handle in handles {
            let uuid = self.daemon.call(|_| handle.get_uuid())?;
            let Some(&state) = states.get(&uuid) else { continue };
            let listed =
                Listed { handle, state, autostart: autostart.contains(&uuid), persistent: !transient.contains(&uuid) };
            if let Some(domain) = self.read(uuid, &listed)? {
                domains.insert(uuid, domain);
            }
        }
        Ok(domains)
    }

    /// `None` if the domain went meanwhile.
    fn read(&mut self, uuid: Uuid, listed: &Listed) -> HostResult<Option<Domain>> {
        let handle = &listed.handle;
        let (power, cause) = power_and_cause(listed.state);
        let mut domain = Domain {
            name: self.daemon.call(|_| handle.get_name())?,
            state: DomainState { power, autostart: listed.autostart, persistent: listed.persistent },
            cause,
            ..Domain::default()
        };
        match self.read_definition(handle, &mut domain) {
            Ok(()) => {}
            Err(HostError::Refused(cause)) => {
                let state = self.daemon.call(|_| found(handle.get_state(), ErrorNumber::NoDomain));
                if state == Ok(None) {
                    return Ok(None);
                }
                self.read_without_definition(handle, &mut domain, cause)?;
            }
            Err(error) => return Err(error),
        }
        if self.detail == Detail::Files {
            self.follow_open_ends(&mut domain)?;
        }
        domain.drop_copied_stamp(uuid);
        Ok(Some(domain))
    }

    fn read_definition(&mut self, handle: &Handle, domain: &mut Domain) -> HostResult<()> {
        let daemon = self.daemon;
        let is_active = domain.state.power != Power::Off;
        if is_active {
            self.wait_for_its_job(handle)?;
        }
        if domain.cause == Some(StopCause::SavedToFile) && daemon.call(|_| handle.has_managed_save(0))? {
            domain.cause = Some(StopCause::ManagedSave);
        }
        let current = Definition::parse(&daemon.call(|_| handle.get_xml_desc(0))?)?;
        let mut next = None;
        if is_active && domain.state.persistent && (current.owner.is_some() || self.detail == Detail::Files) {
            next = Some(Definition::parse(&daemon.call(|_| handle.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE))?)?);
        }
        self.add_files(&current, domain)?;
        if let Some(next) = &next {
            self.add_files(next, domain)?;
        }
        let defined = next.as_ref().unwrap_or(&current);
        domain.defined_size = Shape { vcpus: defined.cpu, memory: defined.memory };
        domain.cpu = current.cpu;
        domain.memory = current.memory;
        domain.owner = current.owner;
        domain.console_log = current.console_log;
        domain.pci_addresses = current.pci_addresses;
        if self.detail == Detail::Files || !(domain.takes_room() || domain.owner.is_some()) {
            return Ok(());
        }
        for disk in current.disks.iter().filter(|disk| disk.is_writable) {
            domain.disks.extend(self.disk_use(&disk.chain[0])?);
        }
        for port in current.ports.iter().filter(|_| domain.owner.is_some()) {
            match daemon.call(|connect| ffi::has_port(connect, &port.network, &port.id)) {
                Ok(false) => domain.unplugged_from.push(port.network.clone()),
                // A network daemon that does not answer says nothing of the port.
                Ok(true) | Err(HostError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn wait_for_its_job(&self, handle: &Handle) -> HostResult<()> {
        let mut waited = Duration::ZERO;
        loop {
            // A domain that has just stopped refuses the question.
            let Ok(Some(age)) = ffi::age_of_job(handle) else { return Ok(()) };
            if age >= PATIENCE_WITH_A_JOB {
                return Err(HostError::Refused("libvirt is waiting for its QEMU, which may hang".into()));
            }
            // A row of short jobs is no hang.
            if waited >= PATIENCE_WITH_A_JOB {
                return Ok(());
            }
            thread::sleep(LOOK_AT_A_JOB_EVERY);
            waited += LOOK_AT_A_JOB_EVERY;
        }
    }

    fn add_files(&self, definition: &Definition, domain: &mut Domain) -> HostResult<()> {
        let known: BTreeSet<_> = domain.files.iter().cloned().collect();
        for disk in &definition.disks {
            let paths = disk.chain.iter().map(|location| self.path_of(location)).collect::<HostResult<Vec<_>>>()?;
            // A running domain's definition has its whole chain, so the next start's adds nothing for the same file.
            if let Some(last) = paths.last().filter(|last| disk.is_open_ended && !known.contains(*last)) {
                domain.open_ends.push(last.clone());
            }
            domain.files.extend(paths.into_iter().filter(|path| !known.contains(path)));
        }
        domain.files.extend(definition.firmware_files.iter().filter(|path| !known.contains(*path)).cloned());
        domain.files.shrink_to_fit();
        Ok(())
    }

    /// A pool knows what its volumes are backed by.
    fn follow_open_ends(&self, domain: &mut Domain) -> HostResult<()> {
        for path in std::mem::take(&mut domain.open_ends) {
            let (chain, is_open_ended) =
                self.daemon.follow_chain(Some(DiskFile { path, format: DiskFormat::Qcow2 }))?;
            domain.open_ends.extend(chain.last().filter(|_| is_open_ended).map(|last| last.path.clone()));
            domain.files.extend(chain.into_iter().skip(1).map(|file| file.path));
        }
        Ok(())
    }

    /// Only the name, for a volume whose pool is not active.
    fn path_of(&self, location: &Location) -> HostResult<String> {
        match location {
            Location::Path(path) => Ok(path.clone()),
            Location::Volume { name, .. } => match self.volume_at(location)? {
                Some(volume) => self.daemon.call(|_| volume.get_path()),
                None => Ok(name.clone()),
            },
        }
    }

    fn volume_at(&self, location: &Location) -> HostResult<Option<StorageVol>> {
        let volume = match location {
            Location::Path(path) => self.daemon.lookup_path(path),
            Location::Volume { pool, name } => {
                self.daemon.lookup_volume(&VolumeRef { pool: pool.clone(), name: name.clone() })
            }
        };
        HostError::or_default(volume)
    }

    /// A disk that is in no active pool takes no room that we count.
    fn disk_use(&mut self, location: &Location) -> HostResult<Option<DiskUse>> {
        let Some(volume) = self.volume_at(location)? else { return Ok(None) };
        let measured = self.daemon.call(|_| {
            let pool = match location {
                Location::Volume { pool, .. } => pool.clone(),
                Location::Path(path) => match self.pools_by_folder.get(folder_of(path)) {
                    Some(pool) => pool.clone(),
                    None => {
                        let pool = StoragePool::lookup_by_volume(&volume)?.get_name()?;
                        self.pools_by_folder.insert(folder_of(path).to_owned(), pool.clone());
                        pool
                    }
                },
            };
            Ok(Some(DiskUse { pool, size: Bytes(volume.get_info()?.capacity) }))
        });
        HostError::or_default(measured)
    }

    /// Takes what libvirt gives with no wait for the domain's job. Each part may be refused too.
    fn read_without_definition(&mut self, handle: &Handle, domain: &mut Domain, cause: String) -> HostResult<()> {
        let daemon = self.daemon;
        let kind = sys::VIR_DOMAIN_METADATA_ELEMENT as i32;
        let metadata = daemon.call(|_| handle.get_metadata(kind, Some(xml::METADATA_URI), 0));
        domain.owner = parse_owner(&HostError::or_default(metadata)?);

        let size = HostError::or_default(daemon.call(|_| handle.get_info().map(Some)))?;
        if let Some(size) = &size {
            domain.cpu = size.nr_virt_cpu.into();
            domain.memory = Bytes::kib(size.max_mem);
            domain.defined_size = domain.shape();
        }
        let files = HostError::or_default(daemon.call(|_| ffi::disk_files(handle).map(Some)))?;
        domain.unreadable = Some(Box::new(Unreadable { cause, has_size: size.is_some(), has_files: files.is_some() }));
        domain.files = files.unwrap_or_default();
        if domain.state.power == Power::Off {
            domain.open_ends.clone_from(&domain.files);
        }
        domain.disks.clear();
        for file in domain.files.clone() {
            domain.disks.extend(self.disk_use(&Location::Path(file))?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_is_in_transit_or_newer_than_this_code_is_started() {
        let remedy = |state, reason| power_and_cause((state, reason)).1.unwrap().remedy();
        for reason in [
            sys::VIR_DOMAIN_PAUSED_MIGRATION,
            sys::VIR_DOMAIN_PAUSED_POSTCOPY,
            sys::VIR_DOMAIN_PAUSED_POSTCOPY_FAILED,
            sys::VIR_DOMAIN_PAUSED_SAVE,
            sys::VIR_DOMAIN_PAUSED_DUMP,
            sys::VIR_DOMAIN_PAUSED_SNAPSHOT,
            sys::VIR_DOMAIN_PAUSED_STARTING_UP,
            sys::VIR_DOMAIN_PAUSED_SHUTTING_DOWN,
            99,
        ] {
            assert_eq!(remedy(sys::VIR_DOMAIN_PAUSED, reason), None, "paused for {reason}");
        }
        for reason in [sys::VIR_DOMAIN_SHUTOFF_MIGRATED, sys::VIR_DOMAIN_SHUTOFF_SAVED, 99] {
            assert_eq!(remedy(sys::VIR_DOMAIN_SHUTOFF, reason), None, "off for {reason}");
        }
        assert_eq!(remedy(99, 0), None);
    }
}
