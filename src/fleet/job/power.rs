//! Starting, stopping and mending a VM whose machine has its provider ID.

use super::{JobResult, Operator};
use crate::hypervisor::DomainCommand;
use crate::model::{Bytes, Domain, Power};

/// vCPUs and memory. `None` leaves them as they are.
type Size = Option<(u64, Bytes)>;

impl Operator<'_> {
    pub fn start(&self, size: Size) -> JobResult {
        let domain = self.existing_domain()?;
        self.resize(&domain, size)?;
        if domain.state.power == Power::Off {
            self.command("starting the domain", &DomainCommand::StartPaused)?;
        }
        if domain.state.power != Power::Running {
            self.command("resuming the domain", &DomainCommand::Resume)?;
        }
        self.set_autostart(&domain, true)?;
        if domain.is_parked() { self.stamp(&domain, |owner| owner.parked = false) } else { Ok(()) }
    }

    pub fn mend(&self, size: Size) -> JobResult {
        let domain = self.existing_domain()?;
        self.resize(&domain, size)?;
        self.set_autostart(&domain, true)
    }

    /// Stops the guest by `command`, so that it stays off through its host's reboots until [`Self::start`].
    pub fn park(&self, command: &DomainCommand) -> JobResult {
        let domain = self.existing_domain()?;
        if !domain.is_parked() {
            self.stamp(&domain, |owner| owner.parked = true)?;
        }
        self.set_autostart(&domain, false)?;
        // A paused guest cannot be asked.
        match (domain.state.power, command) {
            (Power::Off, _) | (Power::Paused, DomainCommand::ShutDown) => Ok(()),
            _ => self.command("stopping the domain", command),
        }
    }

    fn resize(&self, domain: &Domain, size: Size) -> JobResult {
        // Defining a domain that was undefined while it ran would bring it back.
        match size.filter(|_| domain.state.persistent).and_then(|bound| domain.size_to_restore(bound)) {
            Some((cpu, memory)) => self.command("restoring the domain's size", &DomainCommand::Resize { cpu, memory }),
            None => Ok(()),
        }
    }

    fn set_autostart(&self, domain: &Domain, wanted: bool) -> JobResult {
        if domain.state.autostart == wanted {
            return Ok(());
        }
        self.command("setting autostart", &DomainCommand::SetAutostart(wanted))
    }
}
