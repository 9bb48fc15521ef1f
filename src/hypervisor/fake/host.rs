//! A host in memory, for fault injection. `conformance.rs` keeps it true to libvirt.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::hypervisor::{
    AddressSource, DepartingDisk, Departure, Detail, DomainCommand, Extent, Holes, HostError, HostResult, Hypervisor,
    Outgoing, Relocation, Scope, SeenAddress, Volume, VolumeSpec,
};
use crate::model::*;

pub const POOL: &str = "default";
pub const SHARED_POOL: &str = "shared";
pub const GOLDEN: &str = "golden.qcow2";
/// The content of a new disk that has no backing file.
pub const EMPTY_DISK: &[u8] = b"QFI\xfb";
pub const BOOTED: &[u8] = b"Cloud-init v. 1 finished at noon\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The change is not made.
    Refused,
    /// The change is made, and the caller never hears so.
    TimedOut,
    /// The caller gives up, and the change is made later.
    Late,
}

/// By name, with their content.
pub type Volumes = BTreeMap<String, (Volume, Vec<u8>)>;
type Change = Box<dyn FnOnce(&mut State) -> HostResult<()> + Send>;

#[derive(Default)]
pub struct State {
    pub uuid: Uuid,
    pub memory: Bytes,
    pub domains: BTreeMap<Uuid, Domain>,
    pub volumes: Volumes,
    /// The volumes of the logs' pool, once that has been made.
    pub logs: Option<Volumes>,
    /// The volumes of a pool that other hosts have too.
    pub shared: Option<Arc<Mutex<Volumes>>>,
    /// The disks that have been uploaded and not flushed, whose content a reboot loses.
    unflushed: BTreeSet<VolumeRef>,
    /// Guests keep a live volume that they are asked to give up.
    pub ignores_detach: bool,
    /// Uploads report success, and lose their last byte.
    pub damages_uploads: bool,
    /// Domains whose guest has run.
    pub booted: BTreeSet<Uuid>,
    /// Domains that the host is copying to another.
    pub outgoing: BTreeSet<Uuid>,
    pub pool_inactive: bool,
    pub pool_used: Bytes,
    /// For thousands of machines: uploads are kept only in disks, and every guest has booted and has an address.
    pub is_hollow: bool,
    pub changes: usize,
    /// Strikes the change with this number.
    pub fault: Option<(usize, Fault)>,
    late: Vec<Change>,
}

pub struct FakeHost(pub Mutex<State>);

fn refused<T>(message: &str) -> HostResult<T> {
    Err(HostError::Refused(message.to_owned()))
}

pub fn path_of(name: &str) -> String {
    format!("/{POOL}/{name}")
}

impl State {
    pub fn in_pool<T>(&mut self, name: &str, work: impl FnOnce(&mut Volumes) -> T) -> HostResult<T> {
        match (name, &mut self.logs, &self.shared) {
            (POOL, ..) if self.pool_inactive => refused("the pool is not active"),
            (POOL, ..) => Ok(work(&mut self.volumes)),
            (LOG_POOL, Some(logs), _) => Ok(work(logs)),
            (SHARED_POOL, _, Some(shared)) => Ok(work(&mut shared.lock())),
            _ => refused("no such pool"),
        }
    }

    /// Works on a file as QEMU does, whether or not its pool is active.
    pub fn with_file<T>(&mut self, path: &str, work: impl FnOnce(&mut (Volume, Vec<u8>)) -> T) -> Option<T> {
        match &self.shared {
            Some(shared) if file_name(folder_of(path)) == SHARED_POOL => {
                shared.lock().get_mut(file_name(path)).map(work)
            }
            _ => self.volumes.get_mut(file_name(path)).map(work),
        }
    }

    pub(super) fn has_files_of(&mut self, domain: &Domain) -> bool {
        let volumes = domain.volumes.iter().filter(|volume| volume.is_defined).map(|volume| &volume.path);
        domain.files.iter().chain(volumes).all(|path| self.with_file(path, |_| ()).is_some())
    }

    fn write(&mut self, volume: &VolumeRef, offset: u64, mut bytes: Vec<u8>) -> HostResult<()> {
        let is_disk = volume.name.ends_with(".qcow2");
        let is_hollow = self.is_hollow && !is_disk;
        if is_disk {
            self.unflushed.insert(volume.clone());
        }
        if let Some(last) = bytes.last_mut().filter(|_| self.damages_uploads) {
            *last = !*last;
        }
        self.in_pool(&volume.pool, |volumes| {
            let Some((volume, content)) = volumes.get_mut(&volume.name) else { return refused("no such volume") };
            if is_hollow {
                volume.capacity = Bytes(bytes.len() as u64);
                return Ok(());
            }
            let mut cursor = Cursor::new(content);
            cursor.set_position(offset);
            cursor.write_all(&bytes).or_else(|error| refused(&error.to_string()))
        })?
    }

    pub fn read_domain(&self, uuid: Uuid) -> Option<Domain> {
        let mut domain = self.domains.get(&uuid)?.clone();
        if domain.state.power == Power::Off {
            load_definition(&mut domain);
        }
        domain.files.extend(domain.volumes.iter().map(|volume| volume.path.clone()));
        domain.drop_copied_stamp(uuid);
        Some(domain)
    }
}

/// Leaves out what a real host would not have been asked.
fn reduced_to(detail: Detail, domain: Domain) -> Domain {
    match detail {
        Detail::Full => domain,
        Detail::Brief | Detail::Files => Domain { disks: Vec::new(), unplugged_from: Vec::new(), ..domain },
    }
}

/// A domain that has stopped, or has just started, has only the volumes of its definition.
fn load_definition(domain: &mut Domain) {
    domain.volumes.retain(|volume| volume.is_defined);
    for volume in &mut domain.volumes {
        volume.is_live = domain.state.power != Power::Off;
    }
}

fn set_volume(domain: &mut Domain, serial: &Serial, scope: Scope, is_attached: bool) {
    for volume in domain.volumes.iter_mut().filter(|volume| volume.serial == *serial) {
        match scope {
            Scope::Live => volume.is_live = is_attached,
            Scope::Definition => volume.is_defined = is_attached,
            Scope::Both => (volume.is_live, volume.is_defined) = (is_attached, is_attached),
        }
    }
    domain.volumes.retain(|volume| volume.is_live || volume.is_defined);
}

impl FakeHost {
    pub fn with_golden_image() -> Self {
        let file = DiskFile { path: path_of(GOLDEN), format: DiskFormat::Qcow2 };
        let golden = Volume {
            allocation: Bytes(0),
            file,
            capacity: Bytes::gib(1),
            backing: Vec::new(),
            is_open_ended: false,
            modified: String::new(),
        };
        Self(Mutex::new(State {
            volumes: [(GOLDEN.to_owned(), (golden, b"golden".to_vec()))].into(),
            ..State::default()
        }))
    }

    pub fn land_late_calls(&self) {
        let mut state = self.0.lock();
        std::mem::take(&mut state.late).into_iter().for_each(|change| drop(change(&mut state)));
    }

    pub fn reboot(&self) {
        let mut state = self.0.lock();
        for volume in std::mem::take(&mut state.unflushed) {
            state.with_file(&format!("/{}/{}", volume.pool, volume.name), |(_, content)| content.clear());
        }
        let State { domains, booted, late, outgoing, .. } = &mut *state;
        late.clear();
        outgoing.clear();
        domains.retain(|_, domain| domain.state.persistent);
        for (uuid, domain) in domains {
            domain.state.power = if domain.state.autostart { Power::Running } else { Power::Off };
            domain.cause = (!domain.state.autostart).then_some(StopCause::Unknown);
            load_definition(domain);
            booted.extend(domain.owner.as_ref().filter(|_| domain.state.autostart).map(|_| *uuid));
        }
    }

    fn change(&self, change: impl FnOnce(&mut State) -> HostResult<()> + Send + 'static) -> HostResult<()> {
        let mut state = self.0.lock();
        let number = state.changes;
        state.changes += 1;
        match state.fault.filter(|(at, _)| *at == number) {
            None => change(&mut state),
            Some((_, Fault::Refused)) => refused("injected"),
            Some((_, Fault::TimedOut)) => change(&mut state).and(Err(HostError::Disconnected("injected".into()))),
            Some((_, Fault::Late)) => {
                state.late.push(Box::new(change));
                Err(HostError::Disconnected("injected".into()))
            }
        }
    }

    fn in_pool<T>(&self, pool: &str, work: impl FnOnce(&mut Volumes) -> T) -> HostResult<T> {
        self.0.lock().in_pool(pool, work)
    }
}

impl Hypervisor for FakeHost {
    fn facts(&self) -> HostResult<HostFacts> {
        let guests = [(Virtualization::Kvm, Architecture::Amd64)].into();
        let cpu = HostCpu { fingerprint: "fake".into(), ..HostCpu::default() };
        let State { uuid, memory, .. } = *self.0.lock();
        Ok(HostFacts {
            uuid,
            libvirt_version: 9_000_000,
            cpu: 8,
            memory,
            huge_pages: Bytes(0),
            cells: Arc::default(),
            guests,
            cpus: [(Virtualization::Kvm, cpu.into())].into(),
            machine_types: Default::default(),
            qemu_is_root: false,
            log_access: LogAccess::Full,
        })
    }

    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>> {
        Ok(self.0.lock().domains.iter().map(|(uuid, domain)| (*uuid, domain.state)).collect())
    }

    fn domain(&self, uuid: Uuid, detail: Detail) -> HostResult<Option<Domain>> {
        Ok(self.0.lock().read_domain(uuid).map(|domain| reduced_to(detail, domain)))
    }

    fn domains(&self, uuids: &[Uuid], detail: Detail) -> HostResult<BTreeMap<Uuid, Domain>> {
        let state = self.0.lock();
        Ok(uuids.iter().filter_map(|uuid| Some((*uuid, reduced_to(detail, state.read_domain(*uuid)?)))).collect())
    }

    fn define(&self, spec: &DomainSpec) -> HostResult<()> {
        let spec = spec.clone();
        self.change(move |host| {
            let off = DomainState { power: Power::Off, autostart: false, persistent: true };
            let files = spec.disks.iter().flat_map(|disk| &disk.chain).map(|file| file.path.clone());
            let domain = Domain {
                name: spec.id.domain_name(),
                state: host.domains.get(&spec.id.uuid).map_or(off, |existing| existing.state),
                cause: host.domains.get(&spec.id.uuid).map_or(Some(StopCause::Unknown), |existing| existing.cause),
                owner: Some(spec.owner()),
                cpu: spec.hardware.cpu,
                memory: spec.hardware.memory,
                defined_size: spec.hardware.shape(),
                console_log: spec.console_path.clone(),
                files: files.chain([spec.seed_path.clone()]).collect(),
                pci_addresses: spec.hardware.pci_addresses.clone(),
                ..Domain::default()
            };
            host.domains.insert(spec.id.uuid, domain);
            Ok(())
        })
    }

    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()> {
        let command = command.clone();
        self.change(move |host| {
            let Some(before) = host.domains.get(&uuid).cloned() else { return refused("no such domain") };
            let has_files = match &command {
                DomainCommand::AttachVolume { path, .. } => host.with_file(path, |_| ()).is_some(),
                _ => host.has_files_of(&before),
            };
            let domain = host.domains.get_mut(&uuid).unwrap();
            match (command, domain.state.power) {
                (DomainCommand::StartPaused, Power::Off) if has_files => {
                    domain.state.power = Power::Paused;
                    domain.cpu = domain.defined_size.vcpus;
                    domain.memory = domain.defined_size.memory;
                    domain.cause = Some(StopCause::Suspended);
                    load_definition(domain);
                }
                (DomainCommand::Resume, Power::Paused) => {
                    domain.state.power = Power::Running;
                    domain.cause = None;
                    host.booted.insert(uuid);
                }
                (DomainCommand::SetAutostart(wanted), _) if domain.state.persistent => domain.state.autostart = wanted,
                (DomainCommand::Resize(shape), _) => domain.defined_size = shape,
                (DomainCommand::ShutDown, Power::Running) => {}
                (DomainCommand::WriteMetadata(owner), _) => domain.owner = Some(owner),
                (DomainCommand::Destroy, Power::Running | Power::Paused) => {
                    domain.state.power = Power::Off;
                    domain.cause = Some(StopCause::ForcedOff);
                }
                (DomainCommand::Undefine, _) if domain.state.persistent => {
                    (domain.state.persistent, domain.state.autostart) = (false, false);
                }
                (DomainCommand::Persist, Power::Running | Power::Paused) => domain.state.persistent = true,
                (DomainCommand::AbortMigration, _) if host.outgoing.remove(&uuid) => {}
                (DomainCommand::LimitPause(_), Power::Running | Power::Paused) => {}
                (DomainCommand::AttachVolume { scope: Scope::Live | Scope::Both, .. }, Power::Off) => {
                    return refused("it is off");
                }
                (DomainCommand::AttachVolume { serial, path, scope, .. }, _) if has_files => {
                    if domain.volume(&serial).is_none() {
                        domain.volumes.push(AttachedVolume {
                            serial: serial.clone(),
                            path,
                            is_live: false,
                            is_defined: false,
                        });
                    }
                    set_volume(domain, &serial, scope, true);
                }
                (DomainCommand::DetachVolume { scope: Scope::Live, .. }, _) if host.ignores_detach => {}
                (DomainCommand::DetachVolume { serial, scope }, _) => set_volume(domain, &serial, scope, false),
                (DomainCommand::GrowDisk { path, size }, Power::Running | Power::Paused) => {
                    host.with_file(&path, |(volume, _)| volume.capacity = size);
                }
                _ => return refused("not valid in this state"),
            }
            host.domains.retain(|_, domain| domain.state.persistent || domain.state.power != Power::Off);
            Ok(())
        })
    }

    fn departure(&self, uuid: Uuid) -> HostResult<Departure> {
        let mut state = self.0.lock();
        let Some(domain) = state.read_domain(uuid) else { return refused("no such domain") };
        let mut disks = Vec::new();
        for path in domain.files.iter().filter(|path| file_name(path) != GOLDEN) {
            let is_overlay = path.ends_with("root.qcow2") && domain.files.contains(&path_of(GOLDEN));
            let backing = Vec::from_iter(is_overlay.then(|| path_of(GOLDEN)));
            let size = state.with_file(path, |(volume, _)| volume.capacity).unwrap_or_default();
            disks.push(DepartingDisk { device: path.clone(), path: path.clone(), backing, size });
        }
        Ok(Departure { uuid, domain, disks, ..Departure::default() })
    }

    fn define_relocated(&self, departure: &Departure, relocation: &Relocation) -> HostResult<()> {
        let off = DomainState { power: Power::Off, autostart: false, persistent: true };
        let (uuid, domain) = (departure.uuid, super::migration::relocated(departure, relocation, off));
        self.change(move |host| {
            host.domains.entry(uuid).or_insert(domain);
            Ok(())
        })
    }

    fn outgoing(&self, uuid: Uuid) -> HostResult<Option<Outgoing>> {
        Ok(self.0.lock().outgoing.contains(&uuid).then(Outgoing::default))
    }

    fn last_downtime(&self, _: Uuid) -> HostResult<Option<Duration>> {
        Ok(None)
    }

    fn read_variables(&self, _: &str) -> HostResult<Vec<u8>> {
        refused("the fake host has no UEFI")
    }

    fn replace_variables(&self, _: &str, _: Option<&[u8]>) -> HostResult<()> {
        refused("the fake host has no UEFI")
    }

    fn addresses(&self, uuid: Uuid, _: AddressSource) -> HostResult<Vec<SeenAddress>> {
        let mac = VmId { uuid, machine: Key::default() }.mac("eth0");
        Ok(Vec::from_iter(self.0.lock().is_hollow.then(|| SeenAddress { mac, ip: [192, 0, 2, 1].into(), prefix: 24 })))
    }

    fn networks(&self) -> HostResult<BTreeMap<String, Network>> {
        Ok([("default".to_owned(), Network { active: true, autostart: true, kind: NetworkKind::Managed })].into())
    }

    fn pool_names(&self) -> HostResult<Vec<String>> {
        let state = self.0.lock();
        let log_pool = state.logs.is_some().then_some(LOG_POOL);
        let shared_pool = state.shared.is_some().then_some(SHARED_POOL);
        Ok([POOL].into_iter().chain(log_pool).chain(shared_pool).map(str::to_owned).collect())
    }

    fn pool(&self, name: &str) -> HostResult<Option<Pool>> {
        let exists = self.pool_names()?.iter().any(|pool| pool == name);
        let mut state = self.0.lock();
        Ok(exists.then(|| Pool {
            kind: PoolKind::Dir,
            path: format!("/{name}"),
            active: state.in_pool(name, |_| ()).is_ok(),
            autostart: true,
            capacity: Bytes::gib(1000),
            available: Bytes::gib(1000) - state.pool_used,
            withheld: Bytes(0),
        }))
    }

    fn refresh_pool(&self, name: &str) -> HostResult<()> {
        self.in_pool(name, |volumes| {
            for (name, (volume, content)) in volumes {
                if name.ends_with(".qcow2") && !content.is_empty() {
                    volume.file.format = DiskFormat::Qcow2;
                }
            }
        })
    }

    fn start_pool(&self, name: &str) -> HostResult<()> {
        let mut state = self.0.lock();
        if name == POOL && std::mem::take(&mut state.pool_inactive) { Ok(()) } else { refused("no such inactive pool") }
    }

    fn create_pool(&self, name: &str, _: &str) -> HostResult<()> {
        assert_eq!(name, LOG_POOL);
        self.0.lock().logs.get_or_insert_default();
        Ok(())
    }

    fn volume_names(&self, pool: &str) -> HostResult<Vec<String>> {
        self.in_pool(pool, |volumes| volumes.keys().cloned().collect())
    }

    fn volume(&self, volume: &VolumeRef) -> HostResult<Option<Volume>> {
        self.in_pool(&volume.pool, |volumes| volumes.get(&volume.name).map(|(volume, _)| volume.clone()))
    }

    fn volume_at(&self, path: &str) -> HostResult<Option<VolumeRef>> {
        let volume = VolumeRef { pool: folder_of(path).trim_start_matches('/').into(), name: file_name(path).into() };
        Ok(self.volume(&volume).ok().flatten().map(|_| volume))
    }

    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()> {
        let (volume, spec) = (volume.clone(), spec.clone());
        self.change(move |host| {
            let content = match spec {
                VolumeSpec::Qcow2 { backing: None, .. } => EMPTY_DISK,
                _ if host.is_hollow && volume.name.ends_with("console.log") => BOOTED,
                _ => &[],
            };
            let (format, capacity, backing) = match &spec {
                VolumeSpec::File => (DiskFormat::Raw, Bytes(0), None),
                VolumeSpec::Filler(size) | VolumeSpec::ThickCopyOf { size, .. } => (DiskFormat::Raw, *size, None),
                VolumeSpec::Qcow2 { size, backing } => (DiskFormat::Qcow2, *size, backing.clone()),
                VolumeSpec::CopyOf { size, .. } => (DiskFormat::Qcow2, *size, None),
            };
            let file = DiskFile { path: format!("/{}/{}", volume.pool, volume.name), format };
            let created = Volume {
                allocation: Bytes(0),
                file,
                capacity,
                backing: backing.into_iter().collect(),
                is_open_ended: false,
                modified: String::new(),
            };
            let insert = |volumes: &mut Volumes| {
                if volumes.contains_key(&volume.name) {
                    return refused("the volume exists already");
                }
                volumes.insert(volume.name.clone(), (created, content.to_vec()));
                Ok(())
            };
            if volume.pool == POOL { insert(&mut host.volumes) } else { host.in_pool(&volume.pool, insert)? }
        })
    }

    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        let (volume, mut bytes) = (volume.clone(), Vec::new());
        data.read_to_end(&mut bytes).or_else(|error| refused(&error.to_string()))?;
        self.change(move |host| host.write(&volume, offset, bytes))
    }

    fn read_extents(&self, volume: &VolumeRef, offset: u64, limit: u64, _: Holes) -> HostResult<Vec<Extent>> {
        Ok(vec![Extent::Data(self.read_volume(volume, offset, limit)?.into())])
    }

    fn append_extents(
        &self,
        volume: &VolumeRef,
        offset: u64,
        extents: &mut dyn Iterator<Item = Extent>,
    ) -> HostResult<()> {
        let mut bytes = Vec::new();
        for extent in extents {
            match extent {
                Extent::Data(data) => bytes.extend(data),
                Extent::Hole(length) => bytes.resize(bytes.len() + length as usize, 0),
            }
        }
        self.write_volume(volume, offset, &mut &bytes[..])
    }

    fn resize_volume(&self, volume: &VolumeRef, size: Bytes) -> HostResult<()> {
        let volume = volume.clone();
        self.change(move |host| {
            match host.in_pool(&volume.pool, |volumes| {
                volumes.get_mut(&volume.name).map(|(found, _)| found.capacity = size)
            })? {
                Some(()) => host.unflushed.remove(&volume),
                None => return refused("no such volume"),
            };
            Ok(())
        })
    }

    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>> {
        let content =
            self.in_pool(&volume.pool, |volumes| volumes.get(&volume.name).map(|(_, content)| content.clone()))?;
        content.map_or_else(
            || refused("no such volume"),
            |content| Ok(content.into_iter().skip(offset as usize).take(limit as usize).collect()),
        )
    }

    fn volume_length(&self, volume: &VolumeRef) -> HostResult<u64> {
        let raw_size =
            self.volume(volume)?.filter(|found| found.file.format == DiskFormat::Raw).map_or(0, |raw| raw.capacity.0);
        self.read_volume(volume, 0, u64::MAX).map(|content| raw_size.max(content.len() as u64))
    }

    fn delete_volume(&self, volume: &VolumeRef) -> HostResult<()> {
        let volume = volume.clone();
        self.change(move |host| {
            host.in_pool(&volume.pool, |volumes| volumes.remove(&volume.name))?;
            host.unflushed.remove(&volume);
            Ok(())
        })
    }
}
