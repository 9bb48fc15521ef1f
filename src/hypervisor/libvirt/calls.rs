//! Each method of [`Hypervisor`], as calls on one connection to a real libvirt daemon.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;
use virt::connect::Connect;
use virt::domain::Domain as VirtDomain;
use virt::error::{Error, ErrorNumber};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

use super::client::{Client, found, without_nul};
use super::domains::DomainReader;
use super::{departure, ffi, hotplug, migrate_ffi, sparse, variables};
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::migration::{Departure, Outgoing, Relocation};
use crate::hypervisor::traits::Hypervisor;
use crate::hypervisor::types::{AddressSource, Detail, DomainCommand, Extent, Holes, SeenAddress, Volume, VolumeSpec};
use crate::hypervisor::xml::read::{self, parse};
use crate::hypervisor::xml::{self, metadata};
use crate::model::{
    Architecture, Bytes, DiskFile, Domain, DomainSpec, DomainState, HostCpu, HostFacts, Network, Owner, Pool, Power,
    Shape, Virtualization, VolumeRef,
};

/// A chunk fits a socket's buffer, so the daemon stores one while the next is downloaded and hashed.
const CHUNK: usize = 128 << 10;
const AGENT_TIMEOUT_SECONDS: i32 = 5;
/// TPM state goes by default, and older daemons refuse the flag for it.
const UNDEFINE_EVERYTHING: u32 = sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_NVRAM;

impl Hypervisor for Client {
    fn facts(&self) -> HostResult<HostFacts> {
        let xml = self.call(Connect::get_capabilities)?;
        let node = self.call(Connect::get_node_info)?;
        let libvirt_version = self.call(Connect::get_lib_version)?;
        let capabilities: read::Capabilities = parse(&xml)?;
        let guests = capabilities.guests();
        let mut cpus = BTreeMap::new();
        // Where several architectures are emulated, the first one counts.
        for &(virtualization, architecture) in &guests {
            if !cpus.contains_key(&virtualization)
                && let Some(cpu) = HostError::or_default(host_cpu(self, &xml, virtualization, architecture).map(Some))?
            {
                cpus.insert(virtualization, Arc::new(cpu));
            }
        }
        Ok(HostFacts {
            uuid: capabilities.host_uuid(),
            libvirt_version,
            cpu: node.cpus.into(),
            memory: Bytes::kib(node.memory),
            huge_pages: capabilities.huge_pages(),
            cells: Arc::new(capabilities.cells()),
            guests,
            cpus,
            machine_types: Arc::new(capabilities.machine_types()),
            qemu_is_root: capabilities.qemu_is_root(),
            log_access: capabilities.log_access(),
        })
    }

    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>> {
        const IN_SERVICE: u32 = sys::VIR_CONNECT_LIST_DOMAINS_RUNNING
            | sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART
            | sys::VIR_CONNECT_LIST_DOMAINS_PERSISTENT;
        let all = self.domain_uuids(0)?;
        // A host at rest is asked this all day, so its answer takes only two calls.
        if self.domain_uuids(IN_SERVICE)? == all {
            let in_service = DomainState { power: Power::Running, autostart: true, persistent: true };
            return Ok(all.into_iter().map(|uuid| (uuid, in_service)).collect());
        }
        let off = self.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_SHUTOFF)?;
        let running = self.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_RUNNING)?;
        let autostart = self.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART)?;
        let transient = self.domain_uuids(sys::VIR_CONNECT_LIST_DOMAINS_TRANSIENT)?;
        let mut states = BTreeMap::new();
        for uuid in all {
            let power = if off.contains(&uuid) {
                Power::Off
            } else if running.contains(&uuid) {
                Power::Running
            } else {
                Power::Paused
            };
            let state =
                DomainState { power, autostart: autostart.contains(&uuid), persistent: !transient.contains(&uuid) };
            states.insert(uuid, state);
        }
        Ok(states)
    }

    fn domain(&self, uuid: Uuid, detail: Detail) -> HostResult<Option<Domain>> {
        DomainReader::new(self, detail).read_one(uuid)
    }

    fn domains(&self, uuids: &[Uuid], detail: Detail) -> HostResult<BTreeMap<Uuid, Domain>> {
        DomainReader::new(self, detail).read_many(uuids)
    }

    fn define(&self, spec: &DomainSpec) -> HostResult<()> {
        let xml = xml::domain(spec);
        let xml = without_nul(&xml)?;
        self.call(|connect| VirtDomain::define_xml(connect, xml).map(drop))
    }

    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()> {
        let domain = self.call(|connect| VirtDomain::lookup_by_uuid(connect, uuid))?;
        match command {
            DomainCommand::StartPaused => {
                self.call(|_| domain.create_with_flags(sys::VIR_DOMAIN_START_PAUSED).map(drop))
            }
            DomainCommand::Resume => self.call(|_| domain.resume().map(drop)),
            DomainCommand::Wake => self.call(|_| domain.pm_wakeup(0).map(drop)),
            DomainCommand::SetAutostart(wanted) => self.call(|_| domain.set_autostart(*wanted).map(drop)),
            DomainCommand::Resize(shape) => resize(self, &domain, *shape),
            DomainCommand::ShutDown => self.call(|_| shut_down(&domain)),
            DomainCommand::WriteMetadata(owner) => self.call(|_| write_metadata(&domain, owner)),
            DomainCommand::Destroy => self.call(|_| domain.destroy()),
            DomainCommand::Undefine => self.call(|_| domain.undefine_flags(UNDEFINE_EVERYTHING)),
            DomainCommand::Persist => departure::persist(self, &domain),
            DomainCommand::AbortMigration => self.call(|_| migrate_ffi::abort_job(&domain)),
            DomainCommand::LimitPause(limit) => self.call(|_| migrate_ffi::limit_pause(&domain, *limit)),
            DomainCommand::AttachVolume { serial, path, cache, scope } => {
                hotplug::attach(self, &domain, serial, path, *cache, *scope)
            }
            DomainCommand::DetachVolume { serial, scope } => hotplug::detach(self, &domain, serial, *scope),
            DomainCommand::GrowDisk { path, size } => {
                let path = without_nul(path)?;
                self.call(|_| domain.block_resize(path, size.0, sys::VIR_DOMAIN_BLOCK_RESIZE_BYTES).map(drop))
            }
        }
    }

    fn departure(&self, uuid: Uuid) -> HostResult<Departure> {
        departure::read(self, uuid)
    }

    fn define_relocated(&self, departure: &Departure, relocation: &Relocation) -> HostResult<()> {
        let xml = xml::relocated(&departure.next_definition, relocation, xml::Start::Anew)?;
        let xml = without_nul(&xml)?;
        self.call(|connect| VirtDomain::define_xml(connect, xml).map(drop))
    }

    fn outgoing(&self, uuid: Uuid) -> HostResult<Option<Outgoing>> {
        departure::outgoing(self, uuid)
    }

    fn last_downtime(&self, uuid: Uuid) -> HostResult<Option<Duration>> {
        departure::last_downtime(self, uuid)
    }

    fn read_variables(&self, path: &str) -> HostResult<Vec<u8>> {
        variables::read(self, path)
    }

    fn replace_variables(&self, path: &str, content: Option<&[u8]>) -> HostResult<()> {
        variables::replace(self, path, content)
    }

    fn addresses(&self, uuid: Uuid, source: AddressSource) -> HostResult<Vec<SeenAddress>> {
        self.call(|connect| {
            let domain = VirtDomain::lookup_by_uuid(connect, uuid)?;
            let source = match source {
                AddressSource::Agent => {
                    ffi::limit_agent_wait(&domain, AGENT_TIMEOUT_SECONDS)?;
                    sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT
                }
                AddressSource::Lease => sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
                AddressSource::Arp => sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
            };
            ffi::interface_addresses(&domain, source)
        })
    }

    fn networks(&self) -> HostResult<BTreeMap<String, Network>> {
        let mut networks = BTreeMap::new();
        for network in self.call(|connect| connect.list_all_networks(0))? {
            let read_all =
                || Ok((network.get_name()?, network.is_active()?, network.get_autostart()?, network.get_xml_desc(0)?));
            let answer = self.call(|_| found(read_all(), ErrorNumber::NoNetwork))?;
            // The network may have gone since it was listed.
            let Some((name, active, autostart, xml)) = answer else { continue };
            let kind = parse::<read::NetworkXml>(&xml)?.kind();
            networks.insert(name, Network { active, autostart, kind });
        }
        Ok(networks)
    }

    fn pool_names(&self) -> HostResult<Vec<String>> {
        self.call(|connect| connect.list_all_storage_pools(0)?.iter().map(StoragePool::get_name).collect())
    }

    fn pool(&self, name: &str) -> HostResult<Option<Pool>> {
        let name = without_nul(name)?;
        let read_all = |connect: &Connect| {
            let pool = StoragePool::lookup_by_name(connect, name)?;
            Ok((pool.is_active()?, pool.get_autostart()?, pool.get_xml_desc(0)?))
        };
        let answer = self.call(|connect| found(read_all(connect), ErrorNumber::NoStoragePool))?;
        let Some((active, autostart, xml)) = answer else { return Ok(None) };
        let read::PoolXml { kind, capacity, available, target } = parse(&xml)?;
        Ok(Some(Pool {
            kind: kind.as_str().into(),
            path: target.path,
            active,
            autostart,
            capacity: Bytes(capacity.value),
            available: Bytes(available.value),
            withheld: Bytes(0),
        }))
    }

    fn refresh_pool(&self, name: &str) -> HostResult<()> {
        let pool = self.lookup_pool(name)?;
        self.call(|_| pool.refresh(0).map(drop))
    }

    fn start_pool(&self, name: &str) -> HostResult<()> {
        let pool = self.lookup_pool(name)?;
        self.call(|_| pool.create(0).map(drop))
    }

    fn create_pool(&self, name: &str, path: &str) -> HostResult<()> {
        let xml = xml::pool(without_nul(name)?, without_nul(path)?);
        self.call(|connect| {
            let pool = match found(StoragePool::lookup_by_name(connect, name), ErrorNumber::NoStoragePool)? {
                Some(pool) => pool,
                None => StoragePool::define_xml(connect, &xml, 0)?,
            };
            pool.set_autostart(true)?;
            if !pool.is_active()? {
                pool.create(sys::VIR_STORAGE_POOL_CREATE_WITH_BUILD)?;
            }
            Ok(())
        })
    }

    fn volume_names(&self, pool: &str) -> HostResult<Vec<String>> {
        let pool = self.lookup_pool(pool)?;
        self.call(|_| pool.list_all_volumes(0)?.iter().map(StorageVol::get_name).collect())
    }

    fn volume(&self, volume: &VolumeRef) -> HostResult<Option<Volume>> {
        let Some(xml) = self.describe(self.lookup_volume(volume)?)? else { return Ok(None) };
        let chain = self.follow_chain(xml.backing_store.map(DiskFile::from))?;
        Ok(Some(Volume {
            modified: xml.target.timestamps.mtime.clone(),
            file: xml.target.into(),
            capacity: Bytes(xml.capacity.value),
            allocation: Bytes(xml.allocation.value),
            backing: chain.files,
            is_open_ended: chain.is_open_ended,
        }))
    }

    fn volume_at(&self, path: &str) -> HostResult<Option<VolumeRef>> {
        let Some(volume) = self.lookup_path(path)? else { return Ok(None) };
        self.call(|_| {
            let pool = StoragePool::lookup_by_volume(&volume)?.get_name()?;
            Ok(Some(VolumeRef { pool, name: volume.get_name()? }))
        })
    }

    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()> {
        let pool = self.lookup_pool(&volume.pool)?;
        let xml = xml::volume(&volume.name, spec);
        let xml = without_nul(&xml)?;
        let (VolumeSpec::CopyOf { source, size } | VolumeSpec::ThickCopyOf { source, size }) = spec else {
            return self.call(|_| StorageVol::create_xml(&pool, xml, 0).map(drop));
        };
        let source = self.existing_volume(source)?;
        self.call(|_| {
            // qemu-img gives the copy its source's size, whatever was asked for.
            let copy = StorageVol::create_xml_from(&pool, xml, &source, 0)?;
            if copy.get_info()?.capacity < size.0 {
                copy.resize(size.0, 0)?;
            }
            Ok(())
        })
    }

    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        upload(self, volume, offset, 0, |stream| send_all(self, stream, data))
    }

    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>> {
        let extents = self.read_extents(volume, offset, limit, Holes::Read)?;
        let length: u64 = extents.iter().map(Extent::length).sum();
        let mut content = Vec::with_capacity(length as usize);
        for extent in extents {
            match extent {
                Extent::Data(bytes) => content.extend_from_slice(&bytes),
                Extent::Hole(length) => content.resize(content.len() + length as usize, 0),
            }
        }
        Ok(content)
    }

    fn read_extents(&self, volume: &VolumeRef, offset: u64, limit: u64, holes: Holes) -> HostResult<Vec<Extent>> {
        let flags = match holes {
            Holes::Skip => sys::VIR_STORAGE_VOL_DOWNLOAD_SPARSE_STREAM,
            Holes::Read => 0,
        };
        let volume = self.existing_volume(volume)?;
        self.call(|connect| {
            let stream = Stream::new(connect, 0)?;
            volume.download(&stream, offset, limit, flags)?;
            let extents = sparse::receive_all(&stream, limit as usize)?;
            stream.finish()?;
            Ok(extents)
        })
    }

    fn append_extents(
        &self,
        volume: &VolumeRef,
        offset: u64,
        extents: &mut dyn Iterator<Item = Extent>,
    ) -> HostResult<()> {
        upload(self, volume, offset, sys::VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM, |stream| {
            for extent in extents {
                match extent {
                    Extent::Data(bytes) => send(self, stream, &bytes)?,
                    Extent::Hole(length) => self.call(|_| sparse::send_hole(stream, length))?,
                }
            }
            Ok(())
        })
    }

    fn resize_volume(&self, volume: &VolumeRef, size: Bytes) -> HostResult<()> {
        let volume = self.existing_volume(volume)?;
        self.call(|_| volume.resize(size.0, 0).map(drop))
    }

    fn volume_length(&self, volume: &VolumeRef) -> HostResult<u64> {
        let volume = self.existing_volume(volume)?;
        self.call(|_| Ok(volume.get_info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL)?.allocation))
    }

    fn delete_volume(&self, volume: &VolumeRef) -> HostResult<()> {
        let Some(volume) = self.lookup_volume(volume)? else { return Ok(()) };
        self.call(|_| found(volume.delete(0), ErrorNumber::NoStorageVolume).map(drop))
    }
}

fn host_cpu(
    client: &Client,
    capabilities: &str,
    virtualization: Virtualization,
    architecture: Architecture,
) -> HostResult<HostCpu> {
    let (arch, machine) = xml::platform(architecture);
    let kind = xml::domain_type(virtualization);
    let found =
        client.call(|connect| connect.get_domain_capabilities(None, Some(arch), Some(machine), Some(kind), 0))?;
    xml::cpu::parse(capabilities, &found, architecture)
}

fn resize(client: &Client, domain: &VirtDomain, shape: Shape) -> HostResult<()> {
    let definition = client.call(|_| domain.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE))?;
    let resized = xml::resized(&definition, shape)?;
    client.call(|connect| VirtDomain::define_xml(connect, &resized).map(drop))
}

/// Asks the guest's agent, and presses the power button if there is no agent or it fails.
fn shut_down(domain: &VirtDomain) -> Result<(), Error> {
    ffi::limit_agent_wait(domain, AGENT_TIMEOUT_SECONDS)?;
    if domain.shutdown().is_err() {
        domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)?;
    }
    Ok(())
}

/// Writes to the running domain and to its stored definition, whichever of them exist.
fn write_metadata(domain: &VirtDomain, owner: &Owner) -> Result<(), Error> {
    let live = if domain.is_active()? { sys::VIR_DOMAIN_AFFECT_LIVE } else { 0 };
    let config = if domain.is_persistent()? { sys::VIR_DOMAIN_AFFECT_CONFIG } else { 0 };
    let kind = sys::VIR_DOMAIN_METADATA_ELEMENT as i32;
    let element = metadata::write(owner);
    domain.set_metadata(kind, Some(&element), Some(metadata::PREFIX), Some(metadata::URI), config | live)?;
    Ok(())
}

fn upload(
    client: &Client,
    volume: &VolumeRef,
    offset: u64,
    flags: u32,
    send: impl FnOnce(&Stream) -> HostResult<()>,
) -> HostResult<()> {
    let volume = client.existing_volume(volume)?;
    let stream = client.call(|connect| Stream::new(connect, 0))?;
    client.call(|_| volume.upload(&stream, offset, 0, flags))?;
    match send(&stream) {
        Ok(()) => client.call(|_| stream.finish()),
        Err(error) => {
            let _ = stream.abort();
            Err(error)
        }
    }
}

fn send(client: &Client, stream: &Stream, mut unsent: &[u8]) -> HostResult<()> {
    while !unsent.is_empty() {
        let sent = client.call(|_| stream.send(unsent))?;
        unsent = &unsent[sent..];
    }
    Ok(())
}

fn send_all(client: &Client, stream: &Stream, data: &mut dyn Read) -> HostResult<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let piece = fill(&mut buffer, data).map_err(|error| HostError::Refused(error.to_string()))?;
        if piece.is_empty() {
            return Ok(());
        }
        send(client, stream, piece)?;
    }
}

/// Returns as much of `buffer` as `data` fills. A decompressor or TLS gives only a few KiB at a time.
fn fill<'a>(buffer: &'a mut [u8], data: &mut dyn Read) -> io::Result<&'a [u8]> {
    let mut length = 0;
    while length < buffer.len() {
        match data.read(&mut buffer[length..])? {
            0 => break,
            more => length += more,
        }
    }
    Ok(&buffer[..length])
}
