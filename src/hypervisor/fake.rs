//! A host in memory, for unit tests and fault injection.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use parking_lot::Mutex;
use uuid::Uuid;

use super::{AddressSource, DomainCommand, HostError, HostResult, Hypervisor, SeenAddress, Volume, VolumeSpec};
use crate::model::*;

pub const POOL: &str = "default";
pub const GOLDEN: &str = "golden.qcow2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The change is not made.
    Refused,
    /// The change is made, and the caller never hears so.
    TimedOut,
}

#[derive(Clone, Debug, Default)]
pub struct FakeState {
    pub domains: BTreeMap<Uuid, Domain>,
    pub volumes: BTreeMap<String, (Volume, Vec<u8>)>,
    /// Domains whose guest has run.
    pub booted: BTreeSet<Uuid>,
    pub pool_inactive: bool,
    pub changes: usize,
    /// Strikes the change with this number.
    pub fault: Option<(usize, Fault)>,
}

pub struct FakeHost(pub Mutex<FakeState>);

fn refused<T>(message: &str) -> HostResult<T> {
    Err(HostError::Refused(message.to_owned()))
}

fn file(name: &str, format: &str) -> DiskFile {
    DiskFile { path: format!("/pool/{name}"), format: format.to_owned() }
}

impl FakeHost {
    pub fn with_golden_image() -> Self {
        let golden = Volume { file: file(GOLDEN, "qcow2"), capacity: Bytes::gib(1), backing: Vec::new() };
        Self(Mutex::new(FakeState {
            volumes: [(GOLDEN.to_owned(), (golden, b"golden".to_vec()))].into(),
            ..FakeState::default()
        }))
    }

    fn change(&self, change: impl FnOnce(&mut FakeState) -> HostResult<()>) -> HostResult<()> {
        let mut state = self.0.lock();
        let number = state.changes;
        state.changes += 1;
        match state.fault.filter(|(at, _)| *at == number) {
            None => change(&mut state),
            Some((_, Fault::Refused)) => refused("injected"),
            Some((_, Fault::TimedOut)) => change(&mut state).and(Err(HostError::Disconnected("injected".into()))),
        }
    }

    fn in_pool<T>(&self, read: impl FnOnce(&FakeState) -> T) -> HostResult<T> {
        let state = self.0.lock();
        if state.pool_inactive { refused("the pool is not active") } else { Ok(read(&state)) }
    }
}

impl Hypervisor for FakeHost {
    fn facts(&self) -> HostResult<HostFacts> {
        let guests = [(Virtualization::Kvm, Architecture::Amd64)].into();
        Ok(HostFacts { uuid: Uuid::from_u128(1), libvirt_version: 9_000_000, cpu: 8, memory: Bytes::gib(17), guests })
    }

    fn domain_states(&self) -> HostResult<BTreeMap<Uuid, DomainState>> {
        Ok(self.0.lock().domains.iter().map(|(uuid, domain)| (*uuid, domain.state)).collect())
    }

    fn domain(&self, uuid: Uuid) -> HostResult<Option<Domain>> {
        Ok(self.0.lock().domains.get(&uuid).cloned())
    }

    fn define(&self, spec: &DomainSpec) -> HostResult<()> {
        self.change(|host| {
            let off = DomainState { power: Power::Off, autostart: false, persistent: true };
            let files = spec.disks.iter().flat_map(|disk| &disk.chain).map(|file| file.path.clone());
            let domain = Domain {
                name: spec.id.domain_name(),
                state: host.domains.get(&spec.id.uuid).map_or(off, |existing| existing.state),
                cause: None,
                owner: Some(Owner::new(spec.id.machine.clone(), &spec.management_cluster)),
                cpu: spec.hardware.cpu,
                memory: spec.hardware.memory,
                defined_size: (spec.hardware.cpu, spec.hardware.memory),
                disks: Vec::new(),
                files: files.chain([spec.seed_path.clone()]).collect(),
                pci_addresses: spec.hardware.pci_addresses.clone(),
            };
            host.domains.insert(spec.id.uuid, domain);
            Ok(())
        })
    }

    fn command(&self, uuid: Uuid, command: &DomainCommand) -> HostResult<()> {
        self.change(|host| {
            let Some(domain) = host.domains.get_mut(&uuid) else { return refused("no such domain") };
            let has_files =
                domain.files.iter().all(|path| host.volumes.values().any(|(volume, _)| volume.file.path == *path));
            match (command, domain.state.power) {
                (DomainCommand::StartPaused, Power::Off) if has_files => domain.state.power = Power::Paused,
                (DomainCommand::Resume, Power::Paused) => {
                    domain.state.power = Power::Running;
                    host.booted.insert(uuid);
                }
                (DomainCommand::SetAutostart(wanted), _) => domain.state.autostart = *wanted,
                (DomainCommand::Resize { cpu, memory }, _) => domain.defined_size = (*cpu, *memory),
                (DomainCommand::ShutDown, Power::Running) => domain.state.power = Power::Off,
                (DomainCommand::Stamp(owner), _) => domain.owner = Some(owner.clone()),
                (DomainCommand::Destroy, Power::Running | Power::Paused) => domain.state.power = Power::Off,
                (DomainCommand::Undefine, _) => (domain.state.persistent, domain.state.autostart) = (false, false),
                _ => return refused("not valid in this state"),
            }
            host.domains.retain(|_, domain| domain.state.persistent || domain.state.power != Power::Off);
            Ok(())
        })
    }

    fn addresses(&self, _: Uuid, _: AddressSource) -> HostResult<Vec<SeenAddress>> {
        Ok(Vec::new())
    }

    fn networks(&self) -> HostResult<BTreeMap<String, Network>> {
        Ok([("default".to_owned(), Network { active: true, autostart: true, kind: NetworkKind::Managed })].into())
    }

    fn pool_names(&self) -> HostResult<Vec<String>> {
        Ok(vec![POOL.to_owned()])
    }

    fn pool(&self, name: &str) -> HostResult<Option<Pool>> {
        let (size, active) = (Bytes::gib(1000), !self.0.lock().pool_inactive);
        Ok((name == POOL).then(|| Pool {
            kind: "dir".into(),
            active,
            autostart: true,
            capacity: size,
            available: size,
        }))
    }

    fn refresh_pool(&self, _: &str) -> HostResult<()> {
        self.in_pool(|_| ())
    }

    fn volume_names(&self, _: &str) -> HostResult<Vec<String>> {
        self.in_pool(|host| host.volumes.keys().cloned().collect())
    }

    fn volume(&self, volume: &VolumeRef) -> HostResult<Option<Volume>> {
        self.in_pool(|host| host.volumes.get(&volume.name).map(|(volume, _)| volume.clone()))
    }

    fn create_volume(&self, volume: &VolumeRef, spec: &VolumeSpec) -> HostResult<()> {
        self.change(|host| {
            if host.volumes.contains_key(&volume.name) {
                return refused("the volume exists already");
            }
            let (format, capacity, backing) = match spec {
                VolumeSpec::File => ("raw", Bytes(0), None),
                VolumeSpec::Qcow2 { size, backing } => ("qcow2", *size, backing.clone()),
                VolumeSpec::CopyOf { size, .. } => ("qcow2", *size, None),
            };
            let created = Volume { file: file(&volume.name, format), capacity, backing: backing.into_iter().collect() };
            host.volumes.insert(volume.name.clone(), (created, Vec::new()));
            Ok(())
        })
    }

    fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        self.change(|host| {
            let Some((_, content)) = host.volumes.get_mut(&volume.name) else { return refused("no such volume") };
            let mut cursor = std::io::Cursor::new(content);
            cursor.set_position(offset);
            std::io::copy(data, &mut cursor).map(drop).or_else(|error| refused(&error.to_string()))
        })
    }

    fn read_volume(&self, volume: &VolumeRef, offset: u64, limit: u64) -> HostResult<Vec<u8>> {
        self.in_pool(|host| {
            host.volumes[&volume.name].1.iter().skip(offset as usize).take(limit as usize).copied().collect()
        })
    }

    fn volume_length(&self, volume: &VolumeRef) -> HostResult<u64> {
        self.in_pool(|host| host.volumes[&volume.name].1.len() as u64)
    }

    fn delete_volume(&self, volume: &VolumeRef) -> HostResult<()> {
        self.change(|host| {
            host.volumes.remove(&volume.name);
            Ok(())
        })
    }
}
