//! [`Hypervisor`] on one connection to a real libvirt daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use uuid::Uuid;
use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

use super::domains::DomainReader;
use super::ffi;
use super::tunnel::Tunnel;
use crate::hypervisor::xml::read::{self, parse};
use crate::hypervisor::{
    AddressSource, Detail, DomainCommand, HostError, HostResult, Hypervisor, SeenAddress, Volume, VolumeSpec, xml,
};
use crate::model::{
    Bytes, DiskFile, DiskFormat, Domain, DomainSpec, DomainState, HostFacts, Network, Pool, Power, Shape, VolumeRef,
};

type VirtDomain = virt::domain::Domain;

/// It fits a socket's buffer, so the daemon stores one piece while the next is downloaded and hashed.
const CHUNK: usize = 128 << 10;
/// libvirt's own limit, which also ends a chain that leads back to itself.
const LONGEST_BACKING_CHAIN: usize = 200;
const AGENT_TIMEOUT_SECONDS: i32 = 5;

pub struct Daemon {
    pub connection: ffi::Connection,
    pub _tunnel: Tunnel,
}

/// The `virt` crate panics on a NUL.
fn c_safe(text: &str) -> HostResult<&str> {
    if text.contains('\0') { Err(HostError::Refused("a name holds a NUL character".into())) } else { Ok(text) }
}

/// Turns "there is no such thing", and no other error, into `None`.
pub(super) fn found<T>(result: Result<T, Error>, absent: ErrorNumber) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == absent => Ok(None),
        other => other.map(Some),
    }
}

/// As much of `buffer` as `data` fills. A decompressor or TLS gives only a few KiB at a time.
fn fill<'a>(buffer: &'a mut [u8], data: &mut dyn Read) -> io::Result<&'a [u8]> {
    let mut length = 0;
    while length < buffer.len()
        && let more @ 1.. = data.read(&mut buffer[length..])?
    {
        length += more;
    }
    Ok(&buffer[..length])
}

impl Daemon {
    fn connect(&self) -> &Connect {
        &self.connection.connect
    }

    /// Runs libvirt calls, and sorts their failure by remedy.
    pub(super) fn call<'a, T>(&'a self, calls: impl FnOnce(&'a Connect) -> Result<T, Error>) -> HostResult<T> {
        calls(self.connect()).map_err(|error| {
            let message = error.message().trim().to_owned();
            if self.connect().is_alive().unwrap_or(false) {
                HostError::Refused(message)
            } else {
                HostError::Disconnected(message)
            }
        })
    }

    fn lookup_pool(&self, name: &str) -> HostResult<StoragePool> {
        let name = c_safe(name)?;
        self.call(|connect| StoragePool::lookup_by_name(connect, name))
    }

    pub(super) fn lookup_volume(&self, volume: &VolumeRef) -> HostResult<Option<StorageVol>> {
        let (pool, name) = (self.lookup_pool(&volume.pool)?, c_safe(&volume.name)?);
        self.call(|_| found(StorageVol::lookup_by_name(&pool, name), ErrorNumber::NoStorageVolume))
    }

    fn existing_volume(&self, volume: &VolumeRef) -> HostResult<StorageVol> {
        self.lookup_volume(volume)?
            .ok_or_else(|| HostError::Refused(format!("pool {} has no volume {}", volume.pool, volume.name)))
    }

    pub(super) fn lookup_path(&self, path: &str) -> HostResult<Option<StorageVol>> {
        let path = c_safe(path)?;
        self.call(|connect| found(StorageVol::lookup_by_path(connect, path), ErrorNumber::NoStorageVolume))
    }

    /// Until its pool is refreshed, libvirt goes on listing a volume whose file is gone, but cannot describe it.
    fn describe(&self, volume: Option<StorageVol>) -> HostResult<Option<read::VolumeXml>> {
        let Some(volume) = volume else { return Ok(None) };
        let xml = self.call(|_| found(volume.get_xml_desc(0), ErrorNumber::NoStorageVolume))?;
        xml.map(|xml| parse(&xml)).transpose()
    }

    /// The files that `first` leads to, itself included, and whether they may go on outside every active pool.
    pub(super) fn follow_chain(&self, first: Option<DiskFile>) -> HostResult<(Vec<DiskFile>, bool)> {
        let mut chain = Vec::new();
        let mut next = first;
        while let Some(file) = next.take() {
            let path = file.path.clone();
            // A raw file has no backing file, whatever a probe makes of its bytes.
            let is_raw = file.format == DiskFormat::Raw;
            chain.push(file);
            if is_raw {
                break;
            }
            match self.describe(self.lookup_path(&path)?)?.filter(|_| chain.len() < LONGEST_BACKING_CHAIN) {
                Some(xml) => next = xml.backing_store.map(DiskFile::from),
                None => return Ok((chain, true)),
            }
        }
        Ok((chain, false))
    }

    pub(super) fn uuids(&self, flags: u32) -> HostResult<BTreeSet<Uuid>> {
        self.call(|connect| connect.list_all_domains(flags)?.iter().map(VirtDomain::get_uuid).collect())
    }
}

impl Hypervisor for Daemon {
    fn facts(&self) -> HostResult<HostFacts> {
        let (capabilities, node, libvirt_version) = self
            .call(|connect| Ok((connect.get_capabilities()?, connect.get_node_info()?, connect.get_lib_version()?)))?;
        let capabilities: read::Capabilities = parse(&capabilities)?;
        Ok(HostFacts {
            uuid: capabilities.host_uuid(),
            libvirt_version,
            cpu: node.cpus.into(),
            memory: Bytes::kib(node.memory),
            huge_pages: capabilities.huge_pages(),
            guests: capabilities.guests(),
            qemu_is_root: capabilities.qemu_is_root(),
        })
    }

    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>> {
        const IN_SERVICE: u32 = sys::VIR_CONNECT_LIST_DOMAINS_RUNNING
            | sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART
            | sys::VIR_CONNECT_LIST_DOMAINS_PERSISTENT;
        let all = self.uuids(0)?;
        // A host at rest is asked this all day.
        if self.uuids(IN_SERVICE)? == all {
            let in_service = DomainState { power: Power::Running, autostart: true, persistent: true };
            return Ok(all.into_iter().map(|uuid| (uuid, in_service)).collect());
        }
        let off = self.uuids(sys::VIR_CONNECT_LIST_DOMAINS_SHUTOFF)?;
        let running = self.uuids(sys::VIR_CONNECT_LIST_DOMAINS_RUNNING)?;
        let autostart = self.uuids(sys::VIR_CONNECT_LIST_DOMAINS_AUTOSTART)?;
        let transient = self.uuids(sys::VIR_CONNECT_LIST_DOMAINS_TRANSIENT)?;
        let state = |uuid: &Uuid| DomainState {
            power: match (off.contains(uuid), running.contains(uuid)) {
                (true, _) => Power::Off,
                (_, true) => Power::Running,
                _ => Power::Paused,
            },
            autostart: autostart.contains(uuid),
            persistent: !transient.contains(uuid),
        };
        Ok(all.iter().map(|uuid| (*uuid, state(uuid))).collect())
    }

    fn domain(&self, uuid: Uuid) -> HostResult<Option<Domain>> {
        DomainReader::new(self, Detail::Full).one(uuid)
    }

    fn domains(&self, uuids: &[Uuid], detail: Detail) -> HostResult<BTreeMap<Uuid, Domain>> {
        DomainReader::new(self, detail).many(uuids)
    }

    fn define(&self, spec: &DomainSpec) -> HostResult<()> {
        let xml = xml::domain(spec);
        let xml = c_safe(&xml)?;
        self.call(|connect| VirtDomain::define_xml(connect, xml).map(drop))
    }

    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()> {
        let domain = self.call(|connect| VirtDomain::lookup_by_uuid(connect, uuid))?;
        let mut resized = String::new();
        if let DomainCommand::Resize(Shape { vcpus: cpu, memory }) = command {
            let definition =
                self.call(|_| domain.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE))?;
            resized = xml::resized(&definition, *cpu, *memory)?;
        }
        self.call(|connect| {
            match command {
                DomainCommand::StartPaused => domain.create_with_flags(sys::VIR_DOMAIN_START_PAUSED).map(drop),
                DomainCommand::Resume => domain.resume().map(drop),
                DomainCommand::Wake => domain.pm_wakeup(0).map(drop),
                DomainCommand::SetAutostart(wanted) => domain.set_autostart(*wanted).map(drop),
                DomainCommand::Resize(_) => VirtDomain::define_xml(connect, &resized).map(drop),
                DomainCommand::ShutDown => {
                    ffi::limit_agent_wait(&domain, AGENT_TIMEOUT_SECONDS)?;
                    // The agent if there is one, and else the power button, also when the agent fails.
                    domain
                        .shutdown()
                        .or_else(|_| domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN))
                        .map(drop)
                }
                DomainCommand::WriteMetadata(owner) => {
                    let live = if domain.is_active()? { sys::VIR_DOMAIN_AFFECT_LIVE } else { 0 };
                    let config = if domain.is_persistent()? { sys::VIR_DOMAIN_AFFECT_CONFIG } else { 0 };
                    let (kind, flags) = (sys::VIR_DOMAIN_METADATA_ELEMENT as i32, config | live);
                    domain
                        .set_metadata(
                            kind,
                            Some(&xml::owner(owner)),
                            Some(xml::METADATA_PREFIX),
                            Some(xml::METADATA_URI),
                            flags,
                        )
                        .map(drop)
                }
                DomainCommand::Destroy => domain.destroy(),
                // TPM state goes by default, and older daemons refuse the flag for it.
                DomainCommand::Undefine => domain.undefine_flags(
                    sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
                        | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
                        | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
                        | sys::VIR_DOMAIN_UNDEFINE_NVRAM,
                ),
            }
        })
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
            if let Some((name, active, autostart, xml)) = self.call(|_| found(read_all(), ErrorNumber::NoNetwork))? {
                networks.insert(name, Network { active, autostart, kind: parse::<read::NetworkXml>(&xml)?.kind() });
            }
        }
        Ok(networks)
    }

    fn pool_names(&self) -> HostResult<Vec<String>> {
        self.call(|connect| connect.list_all_storage_pools(0)?.iter().map(StoragePool::get_name).collect())
    }

    fn pool(&self, name: &str) -> HostResult<Option<Pool>> {
        let name = c_safe(name)?;
        let read_all = |connect: &Connect| {
            let pool = StoragePool::lookup_by_name(connect, name)?;
            Ok((pool.is_active()?, pool.get_autostart()?, pool.get_xml_desc(0)?))
        };
        let Some((active, autostart, xml)) =
            self.call(|connect| found(read_all(connect), ErrorNumber::NoStoragePool))?
        else {
            return Ok(None);
        };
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
        let xml = xml::pool(c_safe(name)?, c_safe(path)?);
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
        let (backing, is_open_ended) = self.follow_chain(xml.backing_store.map(DiskFile::from))?;
        Ok(Some(Volume { file: xml.target.into(), capacity: Bytes(xml.capacity.value), backing, is_open_ended }))
    }

    fn volume_at(&self, path: &str) -> HostResult<Option<VolumeRef>> {
        let Some(volume) = self.lookup_path(path)? else { return Ok(None) };
        self.call(|_| {
            Ok(Some(VolumeRef { pool: StoragePool::lookup_by_volume(&volume)?.get_name()?, name: volume.get_name()? }))
        })
    }

    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()> {
        let (pool, xml) = (self.lookup_pool(&volume.pool)?, xml::volume(&volume.name, spec));
        let xml = c_safe(&xml)?;
        let VolumeSpec::CopyOf { source, size } = spec else {
            return self.call(|_| StorageVol::create_xml(&pool, xml, 0).map(drop));
        };
        let source = self.existing_volume(source)?;
        self.call(|_| {
            // qemu-img gives the copy its source's size, whatever was asked for.
            let copy = StorageVol::create_xml_from(&pool, xml, &source, 0)?;
            if copy.get_info()?.capacity < size.0 { copy.resize(size.0, 0).map(drop) } else { Ok(()) }
        })
    }

    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        let volume = self.existing_volume(volume)?;
        let stream = self.call(|connect| Stream::new(connect, 0))?;
        self.call(|_| volume.upload(&stream, offset, 0, 0))?;
        let mut buffer = vec![0; CHUNK];
        let mut send_all = || loop {
            let mut rest = fill(&mut buffer, data).map_err(|error| HostError::Refused(error.to_string()))?;
            if rest.is_empty() {
                return Ok(());
            }
            while !rest.is_empty() {
                rest = &rest[self.call(|_| stream.send(rest))?..];
            }
        };
        match send_all() {
            Ok(()) => self.call(|_| stream.finish()),
            Err(error) => {
                let _ = stream.abort();
                Err(error)
            }
        }
    }

    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>> {
        let volume = self.existing_volume(volume)?;
        self.call(|connect| {
            let stream = Stream::new(connect, 0)?;
            volume.download(&stream, offset, limit, 0)?;
            let (mut content, mut chunk) = (Vec::new(), vec![0; CHUNK]);
            while let length @ 1.. = stream.recv(&mut chunk)? {
                content.extend_from_slice(&chunk[..length]);
            }
            stream.finish().map(|()| content)
        })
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
