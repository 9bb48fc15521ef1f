//! The steps that all jobs are made of. The jobs themselves are methods of [`VmOps`] in the files beside this one.

use super::error::{JobError, JobResult, refused};
use crate::hypervisor::{Detail, DomainCommand, HostResult, Hypervisor};
use crate::model::{Claimant, Domain, Owner, Ownership, VolumeRef, VolumeRole};
use crate::safeguard::Safeguard;

/// These operations act on one VM, and ask `permit` again before each change.
pub struct VmOps<'a> {
    pub host: &'a dyn Hypervisor,
    pub claimant: &'a Claimant,
    pub permit: &'a dyn Fn() -> bool,
}

/// These operations act on one host, and ask `permit` again before each change.
#[derive(Clone, Copy)]
pub struct HostOps<'a> {
    pub host: &'a dyn Hypervisor,
    pub permit: &'a dyn Fn() -> bool,
}

impl HostOps<'_> {
    /// Makes a call that changes nothing. `step` names it in an error.
    pub(super) fn read<T>(
        &self,
        step: &'static str,
        call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>,
    ) -> JobResult<T> {
        call(self.host).map_err(|error| JobError::Failed { step, error })
    }

    /// Makes a call that changes the host, if that is still permitted.
    pub(super) fn change(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<()>) -> JobResult {
        if !(self.permit)() && Safeguard::LeadershipBeforeEachChange.is_on() {
            return Err(JobError::Withdrawn);
        }
        tracing::debug!("{step}");
        self.read(step, call)
    }
}

impl<'a> VmOps<'a> {
    pub(super) fn on_host(&self) -> HostOps<'a> {
        HostOps { host: self.host, permit: self.permit }
    }

    pub(super) fn read<T>(
        &self,
        step: &'static str,
        call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>,
    ) -> JobResult<T> {
        self.on_host().read(step, call)
    }

    pub(super) fn change(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<()>) -> JobResult {
        self.on_host().change(step, call)
    }

    pub(super) fn command(&self, step: &'static str, command: &DomainCommand) -> JobResult {
        self.change(step, |host| host.command(self.claimant.id.uuid, command))
    }

    /// Returns the domain with the VM's UUID, if there is one. It fails if that domain is another's.
    pub(super) fn own_domain(&self) -> JobResult<Option<Domain>> {
        const STEP: &str = "reading the domain";
        let Some(domain) = self.read(STEP, |host| host.domain(self.claimant.id.uuid, Detail::Brief))? else {
            return Ok(None);
        };
        if let Some(unreadable) = &domain.unreadable
            && domain.owner.is_none()
        {
            return refused(STEP, &unreadable.cause);
        }
        let is_ours = matches!(self.claimant.ownership(&domain), Ownership::Ours | Ownership::Adoptable);
        if !is_ours && Safeguard::OwnershipCheckedByJob.is_on() {
            return Err(JobError::NotOurs);
        }
        Ok(Some(domain))
    }

    pub(super) fn existing_domain(&self) -> JobResult<Domain> {
        match self.own_domain()? {
            Some(domain) => Ok(domain),
            None => refused("reading the domain", "it does not exist"),
        }
    }

    pub(super) fn volume_ref(&self, pool: &str, role: VolumeRole<'_>) -> VolumeRef {
        VolumeRef { pool: pool.to_owned(), name: self.claimant.id.volume_name(role) }
    }

    /// Writes the metadata as this management cluster's, with `change` made to it.
    pub(super) fn write_metadata(&self, domain: &Domain, change: impl FnOnce(&mut Owner)) -> JobResult {
        let mut owner = domain.owner.clone().ok_or(JobError::NotOurs)?;
        owner.management_cluster.clone_from(&self.claimant.management_cluster);
        change(&mut owner);
        self.command("writing the domain's metadata", &DomainCommand::WriteMetadata(owner))
    }

    /// Makes the domain this management cluster's.
    pub fn adopt(&self) -> JobResult {
        self.write_metadata(&self.existing_domain()?, |_| ())
    }
}
