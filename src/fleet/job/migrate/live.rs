//! Copying a VM while its guest runs.

use std::time::{Duration, Instant};

use super::convergence::{Convergence, pause_limit, report_on};
use super::ops::MigrationOps;
use super::prepare::Prepared;
use crate::fleet::job::direct_io::with_cache_if_refused;
use crate::fleet::job::error::{JobError, JobResult, refused};
use crate::hypervisor::{Channel, Departure, DomainCommand, HostError, LiveMigration};
use crate::model::Bytes;
use crate::safeguard::Safeguard;

const STEP: &str = "migrating the VM";

impl MigrationOps<'_> {
    /// However this ends, it takes [`Self::settle`] to say where the VM is.
    pub fn copy_live(&self, prepared: &Prepared, channel: Channel, bandwidth: Option<Bytes>) -> JobResult {
        let departure = self.current_departure(prepared)?;
        // Otherwise a reboot of the source would start the copy that is left there.
        if Safeguard::NoAutostartDuringMigration.is_on() {
            self.source.set_autostart(&departure.domain, false)?;
        }
        // The target's QEMU opens its files before anything is copied.
        with_cache_if_refused(&prepared.relocation.hardware.tuning, prepared.relocation.disks.values(), |tuning| {
            self.try_copy(&departure, &prepared.with_tuning(tuning), channel.clone(), bandwidth)
        })
    }

    fn try_copy(
        &self,
        departure: &Departure,
        prepared: &Prepared,
        channel: Channel,
        bandwidth: Option<Bytes>,
    ) -> JobResult {
        let migration = LiveMigration {
            departure,
            relocation: &prepared.relocation,
            devices: prepared.copies.iter().map(|(disk, _)| disk.device.clone()).collect(),
            is_incremental: prepared.has_image,
            has_shared_disks: prepared.has_shared_disks,
            channel,
            bandwidth,
        };
        let mut convergence = Convergence::new(Instant::now());
        let mut last_limit = None;
        let mut objection = Ok(());
        let mut may_go_on = || {
            if objection.is_ok() {
                objection = self.watch(&migration, &mut convergence, &mut last_limit);
            }
            objection.is_ok()
        };
        let result = self.source.change(STEP, |_| (self.migrate)(&migration, &mut may_go_on));
        // A call that was cut says only that its connection closed.
        result.or_else(|error| objection.and(Err(error)))
    }

    /// Fails if the migration is to be cut off.
    fn watch(
        &self,
        migration: &LiveMigration<'_>,
        convergence: &mut Convergence,
        last_limit: &mut Option<Duration>,
    ) -> JobResult {
        if !(self.source.permit)() {
            return Err(JobError::Withdrawn);
        }
        let uuid = migration.departure.uuid;
        // Both calls are refused in the moment that the guest leaves.
        let figures = self.source.read(STEP, |host| HostError::or_default(host.outgoing(uuid)))?;
        if let Some(limit) = figures.as_ref().and_then(pause_limit)
            && *last_limit != Some(limit)
        {
            let command = DomainCommand::LimitPause(limit);
            *last_limit = self
                .source
                .read(STEP, |host| HostError::or_default(host.command(uuid, &command).map(|()| Some(limit))))?;
        }
        let figures = figures.unwrap_or_default();
        match convergence.judge(&figures, Instant::now()) {
            Ok(true) => (self.report)(report_on(&figures, migration.departure.domain.memory)),
            Ok(false) => {}
            Err(cause) => return refused(STEP, cause),
        }
        Ok(())
    }
}
