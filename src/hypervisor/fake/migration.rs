//! A live migration between two fake hosts, in libvirt's steps, and cut off after any of them.

use uuid::Uuid;

use super::host::{FakeHost, State};
use crate::hypervisor::{Departure, HostError, HostResult, LiveMigration, Relocation};
use crate::model::{Domain, DomainState, Power, StopCause};

/// How far a migration gets before its client's connections close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The source goes on copying until it is told to stop, or until [`FakeHost::complete_copies`].
    WhileCopying,
    /// The source has sent everything, and is paused.
    AfterCopying,
    /// The target has the definition, and then its QEMU dies. The source resumes.
    TargetFailsLast,
    /// The guest runs on the target, and the source is still paused.
    AfterSwitching,
}

impl Cut {
    pub const ALL: [Self; 4] = [Self::WhileCopying, Self::AfterCopying, Self::TargetFailsLast, Self::AfterSwitching];
}

pub(super) fn relocated(departure: &Departure, relocation: &Relocation, state: DomainState) -> Domain {
    let files = relocation.disks.values().flat_map(|disk| &disk.chain).map(|file| file.path.clone());
    let files = files.filter(|path| departure.domain.volumes.iter().all(|volume| volume.path != *path));
    Domain {
        state,
        cause: (state.power != Power::Running).then_some(StopCause::Unknown),
        files: files.collect(),
        console_log: relocation.console_log.clone(),
        ..departure.domain.clone()
    }
}

fn set_power(host: &mut State, uuid: Uuid, power: Power, cause: Option<StopCause>) {
    if let Some(domain) = host.domains.get_mut(&uuid) {
        domain.state.power = power;
        domain.cause = cause;
    }
}

impl FakeHost {
    pub fn migrate_to(&self, target: &Self, migration: &LiveMigration<'_>, cut: Option<Cut>) -> HostResult<()> {
        let LiveMigration { departure, relocation, .. } = migration;
        let uuid = departure.uuid;
        let (mut source, mut target) = (self.0.lock(), target.0.lock());
        let runs = source.domains.get(&uuid).is_some_and(|domain| domain.state.power == Power::Running);
        let arrived =
            relocated(departure, relocation, DomainState { power: Power::Running, autostart: false, persistent: true });
        let has_files = target.has_files_of(&arrived);
        let is_taken = target.domains.get(&uuid).is_some_and(|domain| domain.state.power != Power::Off);
        if !runs || !has_files || is_taken {
            return Err(HostError::Refused("the migration cannot begin".into()));
        }
        let was_cut = Err(HostError::Disconnected("injected".into()));
        if cut == Some(Cut::WhileCopying) {
            source.outgoing.insert(uuid);
            return was_cut;
        }
        for disk in departure.disks.iter().filter(|disk| migration.devices.contains(&disk.device)) {
            let content = source.with_file(&disk.path, |(_, content)| content.clone()).unwrap();
            target.with_file(&disk.path, |file| file.1 = content).unwrap();
        }
        set_power(&mut source, uuid, Power::Paused, Some(StopCause::Migrating));
        if cut == Some(Cut::AfterCopying) {
            return was_cut;
        }
        target.domains.insert(uuid, arrived);
        if cut == Some(Cut::TargetFailsLast) {
            set_power(&mut target, uuid, Power::Off, Some(StopCause::FailedToStart));
            set_power(&mut source, uuid, Power::Running, None);
            return Err(HostError::Refused("injected".into()));
        }
        target.booted.insert(uuid);
        if cut == Some(Cut::AfterSwitching) {
            return was_cut;
        }
        set_power(&mut source, uuid, Power::Off, Some(StopCause::Migrated));
        Ok(())
    }

    /// Lets the copies that nobody has stopped come to their end, which pauses their guests.
    pub fn complete_copies(&self) {
        let mut host = self.0.lock();
        for uuid in std::mem::take(&mut host.outgoing) {
            if host.domains.get(&uuid).is_some_and(|domain| domain.state.power == Power::Running) {
                set_power(&mut host, uuid, Power::Paused, Some(StopCause::Migrating));
            }
        }
    }
}
