//! Reading domains, which may be anyone's and in any state, in few round trips.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use uuid::Uuid;
use virt::error::{Error, ErrorNumber};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::sys;

use super::client::{Client, found};
use super::ffi::{self, RawState};
use super::power::power_and_cause;
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::types::Detail;
use crate::hypervisor::xml::definition::{Definition, Location, Port};
use crate::hypervisor::xml::metadata;
use crate::model::{
    AttachedVolume, Bytes, DiskFile, DiskFormat, DiskUse, Domain, DomainState, Power, Shape, StopCause, Unreadable,
    VolumeRef, folder_of,
};

type Handle = virt::domain::Domain;

/// Newer daemons give a definition only between a domain's jobs, and wait 30 s for one that hangs.
const MAX_JOB_WAIT: Duration = Duration::from_secs(1);
const JOB_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What is known of a domain before its definition is read.
struct Listed {
    handle: Handle,
    state: RawState,
    autostart: bool,
    persistent: bool,
}

/// Reads domains over one connection, and remembers which pool each folder is.
pub(super) struct DomainReader<'a> {
    client: &'a Client,
    detail: Detail,
    pools_by_folder: BTreeMap<String, String>,
}

impl<'a> DomainReader<'a> {
    pub(super) fn new(client: &'a Client, detail: Detail) -> Self {
        Self { client, detail, pools_by_folder: BTreeMap::new() }
    }

    pub(super) fn read_one(&mut self, uuid: Uuid) -> HostResult<Option<Domain>> {
        let list = |connect| {
            let handle = Handle::lookup_by_uuid(connect, uuid)?;
            let (state, reason) = handle.get_state()?;
            let state = RawState { state, reason: reason as u32 };
            Ok(Listed { state, autostart: handle.get_autostart()?, persistent: handle.is_persistent()?, handle })
        };
        match self.client.call(|connect| found(list(connect), ErrorNumber::NoDomain))? {
            Some(listed) => self.read(uuid, &listed),
            None => Ok(None),
        }
    }

    /// Reads those of the domains that exist. Their states take four calls, however many there are.
    pub(super) fn read_many(&mut self, uuids: &[Uuid]) -> HostResult<BTreeMap<Uuid, Domain>> {
        const ANY: u32 = sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE | sys::VIR_CONNECT_LIST_DOMAINS_INACTIVE;
        let mut handles = self.client.call(|connect| connect.list_all_domains(ANY))?;
        handles.retain(|handle| handle.get_uuid().is_ok_and(|uuid| uuids.contains(&uuid)));
        let states = self.client.call(|_| ffi::states(&handles))?;
        let autostart = self.client.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART)?;
        let transient = self.client.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_TRANSIENT)?;
        let mut domains = BTreeMap::new();
        for handle in handles {
            let uuid = self.client.call(|_| handle.get_uuid())?;
            let Some(&state) = states.get(&uuid) else { continue };
            let listed =
                Listed { handle, state, autostart: autostart.contains(&uuid), persistent: !transient.contains(&uuid) };
            if let Some(domain) = self.read(uuid, &listed)? {
                domains.insert(uuid, domain);
            }
        }
        Ok(domains)
    }

    /// Returns `None` if the domain has gone since it was listed.
    fn read(&mut self, uuid: Uuid, listed: &Listed) -> HostResult<Option<Domain>> {
        let handle = &listed.handle;
        let (power, cause) = power_and_cause(listed.state);
        let mut domain = Domain {
            name: self.client.call(|_| handle.get_name())?,
            state: DomainState { power, autostart: listed.autostart, persistent: listed.persistent },
            cause,
            ..Domain::default()
        };
        match self.read_definition(handle, &mut domain) {
            Ok(()) => {}
            Err(HostError::Refused(cause)) => {
                let state = self.client.call(|_| found(handle.get_state(), ErrorNumber::NoDomain));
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

    /// Fills in all that comes from the domain's XML.
    fn read_definition(&mut self, handle: &Handle, domain: &mut Domain) -> HostResult<()> {
        let is_active = domain.state.power != Power::Off;
        if is_active {
            self.wait_for_its_job(handle)?;
        }
        if domain.cause == Some(StopCause::SavedToFile) && self.client.call(|_| handle.has_managed_save(0))? {
            domain.cause = Some(StopCause::ManagedSave);
        }
        let current = self.definition(handle, 0)?;
        // A domain that runs may be defined otherwise for its next start.
        let mut next = None;
        if is_active && domain.state.persistent && (current.owner.is_some() || self.detail == Detail::Files) {
            next = Some(self.definition(handle, sys::VIR_DOMAIN_XML_INACTIVE)?);
        }
        self.add_files(&current, domain)?;
        if let Some(next) = &next {
            self.add_files(next, domain)?;
        }
        domain.dedication = current.dedication.clone().map(Box::new);
        domain.volumes = match is_active {
            true => attached_volumes(Some(&current), next.as_ref()),
            false => attached_volumes(None, Some(&current)),
        };
        let defined = next.as_ref().unwrap_or(&current);
        domain.defined_size = Shape { vcpus: defined.cpu, memory: defined.memory };
        domain.cpu = current.cpu;
        domain.memory = current.memory;
        if current.owner.is_some() {
            domain.cpu_model = current.cpu_model;
            domain.machine_type = current.machine_type;
        }
        domain.owner = current.owner;
        domain.console_log = current.console_log;
        domain.pci_addresses = current.pci_addresses;
        let needs_sizes = domain.takes_room() || domain.owner.is_some();
        if self.detail != Detail::Full || !needs_sizes {
            return Ok(());
        }
        for disk in current.disks.iter().filter(|disk| disk.is_writable) {
            let is_volume =
                current.volumes.iter().any(|(_, path)| matches!(&disk.chain[0], Location::Path(top) if top == path));
            if !is_volume || domain.owner.is_none() {
                domain.disks.extend(self.disk_use(&disk.chain[0])?);
            }
        }
        if domain.owner.is_some() {
            self.add_unplugged_networks(&current.ports, domain)?;
        }
        Ok(())
    }

    fn definition(&self, handle: &Handle, flags: u32) -> HostResult<Definition> {
        let xml = self.client.call(|_| handle.get_xml_desc(flags))?;
        Definition::parse(&xml)
    }

    fn add_unplugged_networks(&self, ports: &[Port], domain: &mut Domain) -> HostResult<()> {
        for port in ports {
            match self.client.call(|connect| ffi::has_port(connect, &port.network, &port.id)) {
                Ok(false) => domain.unplugged_from.push(port.network.clone()),
                // A network daemon that does not answer says nothing of the port.
                Ok(true) | Err(HostError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits briefly for libvirt's job on the domain to end, and fails if that job seems to hang.
    fn wait_for_its_job(&self, handle: &Handle) -> HostResult<()> {
        let mut waited = Duration::ZERO;
        loop {
            // A domain that has just stopped refuses the question.
            let Ok(Some(age)) = ffi::age_of_job(handle) else { return Ok(()) };
            if age >= MAX_JOB_WAIT {
                return Err(HostError::Refused("libvirt is waiting for its QEMU, which may hang".into()));
            }
            // A row of short jobs is no hang.
            if waited >= MAX_JOB_WAIT {
                return Ok(());
            }
            thread::sleep(JOB_POLL_INTERVAL);
            waited += JOB_POLL_INTERVAL;
        }
    }

    /// Adds the files of one definition that the domain does not list yet.
    fn add_files(&self, definition: &Definition, domain: &mut Domain) -> HostResult<()> {
        let known: BTreeSet<_> = domain.files.iter().cloned().collect();
        for disk in &definition.disks {
            let paths = disk.chain.iter().map(|location| self.path_of(location)).collect::<HostResult<Vec<_>>>()?;
            // A running domain's definition has its whole chain, so the next start's adds nothing for the same file.
            if disk.is_open_ended
                && let Some(last) = paths.last()
                && !known.contains(last)
            {
                domain.open_ends.push(last.clone());
            }
            domain.files.extend(paths.into_iter().filter(|path| !known.contains(path)));
        }
        domain.files.extend(definition.firmware_files.iter().filter(|path| !known.contains(*path)).cloned());
        domain.files.shrink_to_fit();
        Ok(())
    }

    /// Adds the backing files that the definition leaves out and a pool knows.
    fn follow_open_ends(&self, domain: &mut Domain) -> HostResult<()> {
        for path in std::mem::take(&mut domain.open_ends) {
            let chain = self.client.follow_chain(Some(DiskFile { path, format: DiskFormat::Qcow2 }))?;
            if chain.is_open_ended
                && let Some(last) = chain.files.last()
            {
                domain.open_ends.push(last.path.clone());
            }
            domain.files.extend(chain.files.into_iter().skip(1).map(|file| file.path));
        }
        Ok(())
    }

    /// Returns a file's path, or only the name of a volume whose pool is not active.
    fn path_of(&self, location: &Location) -> HostResult<String> {
        match location {
            Location::Path(path) => Ok(path.clone()),
            Location::Volume { name, .. } => match self.volume_at(location)? {
                Some(volume) => self.client.call(|_| volume.get_path()),
                None => Ok(name.clone()),
            },
        }
    }

    fn volume_at(&self, location: &Location) -> HostResult<Option<StorageVol>> {
        let volume = match location {
            Location::Path(path) => self.client.lookup_path(path),
            Location::Volume { pool, name } => {
                self.client.lookup_volume(&VolumeRef { pool: pool.clone(), name: name.clone() })
            }
        };
        HostError::or_default(volume)
    }

    /// Returns the room that a disk takes, or `None` if it is in no active pool.
    fn disk_use(&mut self, location: &Location) -> HostResult<Option<DiskUse>> {
        let Some(volume) = self.volume_at(location)? else { return Ok(None) };
        let client = self.client;
        let measured = client.call(|_| {
            let pool = self.pool_of(location, &volume)?;
            Ok(Some(DiskUse { pool, size: Bytes(volume.get_info()?.capacity) }))
        });
        HostError::or_default(measured)
    }

    /// Returns the name of the volume's pool, and asks libvirt only once for each folder.
    fn pool_of(&mut self, location: &Location, volume: &StorageVol) -> Result<String, Error> {
        let folder = match location {
            Location::Volume { pool, .. } => return Ok(pool.clone()),
            Location::Path(path) => folder_of(path),
        };
        if let Some(pool) = self.pools_by_folder.get(folder) {
            return Ok(pool.clone());
        }
        let pool = StoragePool::lookup_by_volume(volume)?.get_name()?;
        self.pools_by_folder.insert(folder.to_owned(), pool.clone());
        Ok(pool)
    }

    /// Takes what libvirt gives with no wait for the domain's job. Each part may be refused too.
    fn read_without_definition(&mut self, handle: &Handle, domain: &mut Domain, cause: String) -> HostResult<()> {
        let client = self.client;
        let kind = sys::VIR_DOMAIN_METADATA_ELEMENT as i32;
        let element = client.call(|_| handle.get_metadata(kind, Some(metadata::URI), 0));
        domain.owner = metadata::parse(&HostError::or_default(element)?);

        let size = HostError::or_default(client.call(|_| handle.get_info().map(Some)))?;
        if let Some(size) = &size {
            domain.cpu = size.nr_virt_cpu.into();
            domain.memory = Bytes::kib(size.max_mem);
            domain.defined_size = domain.shape();
        }
        let files = HostError::or_default(client.call(|_| ffi::disk_files(handle).map(Some)))?;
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

fn attached_volumes(live: Option<&Definition>, stored: Option<&Definition>) -> Vec<AttachedVolume> {
    let mut volumes = Vec::new();
    for (serial, path) in live.iter().flat_map(|live| &live.volumes).cloned() {
        volumes.push(AttachedVolume { serial, path, is_live: true, is_defined: false });
    }
    for (serial, path) in stored.iter().flat_map(|stored| &stored.volumes).cloned() {
        match volumes.iter_mut().find(|volume| volume.serial == serial) {
            Some(volume) => volume.is_defined = true,
            None => volumes.push(AttachedVolume { serial, path, is_live: false, is_defined: true }),
        }
    }
    volumes
}
