//! Starting, stopping and repairing a VM whose machine has its provider ID.

use super::error::{JobError, JobResult};
use super::ops::VmOps;
use crate::hypervisor::DomainCommand;
use crate::model::{Domain, Power, Remedy, Shape, StopCause};
use crate::safeguard::Safeguard;

impl VmOps<'_> {
    /// Has the guest run, now and whenever its host starts. If `size` is given, the definition is restored to it.
    pub fn start(&self, size: Option<Shape>) -> JobResult {
        let domain = self.existing_domain()?;
        let remedy = match domain.cause {
            None => None,
            Some(cause) if cause.remedy().is_some() => cause.remedy(),
            Some(cause) if Safeguard::NoStartAfterMigrationOrSave.is_on() => return Err(JobError::LeftAlone(cause)),
            Some(_) => Some(Remedy::Start),
        };
        self.resize(&domain, size)?;
        match remedy {
            None => {}
            Some(Remedy::Start) => self.power_on(&domain)?,
            Some(Remedy::Resume) => self.command("resuming the domain", &DomainCommand::Resume)?,
            Some(Remedy::Wake) => self.command("waking the guest", &DomainCommand::Wake)?,
            Some(Remedy::Restart) => {
                self.command("stopping the domain", &DomainCommand::Destroy)?;
                self.power_on(&domain)?;
            }
        }
        self.set_autostart(&domain, true)?;
        if domain.is_parked() {
            self.write_metadata(&domain, |owner| owner.parked = false)?;
        }
        Ok(())
    }

    fn power_on(&self, domain: &Domain) -> JobResult {
        if let Err(error) = self.command("starting the domain", &DomainCommand::StartPaused) {
            if error.is_about_log(domain.console_log.as_deref()) {
                self.repair_log_pool()?;
            }
            return Err(error);
        }
        self.command("resuming the domain", &DomainCommand::Resume)
    }

    /// Restores the autostart of a running domain and, if `size` is given, its definition's size.
    pub fn repair(&self, size: Option<Shape>) -> JobResult {
        let domain = self.existing_domain()?;
        // With autostart, the next boot of its host would run a domain that has left since this was planned.
        if let Some(cause) = domain.cause {
            return Err(JobError::LeftAlone(cause));
        }
        self.resize(&domain, size)?;
        self.set_autostart(&domain, true)
    }

    /// Keeps a stopped domain from starting with its host. One that has come back since this was planned is left alone.
    pub fn disable_autostart(&self) -> JobResult {
        let domain = self.existing_domain()?;
        if domain.state.power != Power::Off {
            return Err(JobError::Withdrawn);
        }
        self.set_autostart(&domain, false)
    }

    /// Asks the guest to shut down, and has it stay off through its host's reboots until [`Self::start`].
    pub fn shut_down(&self) -> JobResult {
        let domain = self.domain_unless_migrating()?;
        self.park(&domain)?;
        // A paused guest cannot be asked.
        if domain.state.power == Power::Running {
            self.command("stopping the domain", &DomainCommand::ShutDown)?;
        }
        Ok(())
    }

    /// Does by force what [`Self::shut_down`] asks for. The power goes first, since libvirt changes no domain whose
    /// QEMU hangs.
    pub fn power_off(&self) -> JobResult {
        let domain = self.force_stop()?;
        self.park(&domain)
    }

    /// Cuts the power, and returns the domain as it was before.
    pub fn force_stop(&self) -> JobResult<Domain> {
        let domain = self.domain_unless_migrating()?;
        if domain.state.power != Power::Off {
            self.command("stopping the domain", &DomainCommand::Destroy)?;
        }
        Ok(domain)
    }

    /// A domain that is stopped in the middle of a migration may go on elsewhere, with no sign of that left here.
    fn domain_unless_migrating(&self) -> JobResult<Domain> {
        let domain = self.existing_domain()?;
        if domain.cause == Some(StopCause::Migrating) {
            return Err(JobError::LeftAlone(StopCause::Migrating));
        }
        Ok(domain)
    }

    fn park(&self, domain: &Domain) -> JobResult {
        if !domain.is_parked() {
            self.write_metadata(domain, |owner| owner.parked = true)?;
        }
        self.set_autostart(domain, false)
    }

    fn resize(&self, domain: &Domain, size: Option<Shape>) -> JobResult {
        let Some(size) = size else { return Ok(()) };
        // Defining a domain that was undefined while it ran would bring it back.
        if !domain.state.persistent || domain.unreadable.is_some() {
            return Ok(());
        }
        match domain.size_to_restore(size) {
            Some(shape) => self.command("restoring the domain's size", &DomainCommand::Resize(shape)),
            None => Ok(()),
        }
    }

    pub(super) fn set_autostart(&self, domain: &Domain, wanted: bool) -> JobResult {
        if domain.state.autostart == wanted {
            return Ok(());
        }
        self.command("setting autostart", &DomainCommand::SetAutostart(wanted))
    }
}
