//! The things done to one machine's VM. Each looks first, touches only what is ours, and may be repeated.

mod console;
mod create;
mod guest;
mod power;
mod remove;
#[cfg(test)]
mod tests;
mod volumes;

pub use create::{Blueprint, DiskPlan};
pub use remove::{Eraser, IfMigrated};
pub use volumes::Belongings;

use crate::hypervisor::{DomainCommand, HostError, HostResult, Hypervisor};
use crate::model::{Claimant, Domain, Owner, Ownership, StopCause, VolumeRef, VolumeRole};
use crate::safeguard::Safeguard;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("stopped, since the machine is paused or has changed, or this manager no longer leads")]
    Withdrawn,
    #[error("the domain with this UUID is not this machine's")]
    NotOurs,
    #[error("the domain is left alone, since {0}")]
    LeftAlone(StopCause),
    #[error(
        "the domain's file {0} is in no active storage pool; start or define a pool on its folder, or undefine the domain if its files are gone"
    )]
    OutOfReach(String),
    #[error("{step}: {error}")]
    Failed { step: &'static str, error: HostError },
}

impl JobError {
    /// A call may still land.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Failed { error: HostError::Disconnected(_), .. })
    }

    /// The host answered, and did not do it.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed { error: HostError::Refused(_), .. })
    }
}

pub type JobResult<T = ()> = Result<T, JobError>;

fn refused<T>(step: &'static str, cause: impl Into<String>) -> JobResult<T> {
    Err(JobError::Failed { step, error: HostError::Refused(cause.into()) })
}

/// For a step that the job can do without.
fn unless_refused<T>(result: JobResult<T>) -> JobResult<Option<T>> {
    match result {
        Err(error) if error.is_refusal() => Ok(None),
        other => other.map(Some),
    }
}

/// Acts on one VM, and asks `permit` again before each change.
pub struct VmOps<'a> {
    pub host: &'a dyn Hypervisor,
    pub claimant: &'a Claimant,
    pub permit: &'a dyn Fn() -> bool,
}

impl VmOps<'_> {
    fn read<T>(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> JobResult<T> {
        call(self.host).map_err(|error| JobError::Failed { step, error })
    }

    fn change(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<()>) -> JobResult {
        if !(self.permit)() && Safeguard::LeadershipBeforeEachChange.is_on() {
            return Err(JobError::Withdrawn);
        }
        tracing::debug!(machine = %self.claimant.id.machine, "{step}");
        self.read(step, call)
    }

    fn command(&self, step: &'static str, command: &DomainCommand) -> JobResult {
        self.change(step, |host| host.command(self.claimant.id.uuid, command))
    }

    fn own_domain(&self) -> JobResult<Option<Domain>> {
        const STEP: &str = "reading the domain";
        let Some(domain) = self.read(STEP, |host| host.domain(self.claimant.id.uuid))? else { return Ok(None) };
        if let Some(unreadable) = domain.unreadable.as_ref().filter(|_| domain.owner.is_none()) {
            return refused(STEP, &unreadable.cause);
        }
        let is_ours = matches!(self.claimant.ownership(&domain), Ownership::Ours | Ownership::Adoptable);
        if !is_ours && Safeguard::OwnershipCheckedByJob.is_on() {
            return Err(JobError::NotOurs);
        }
        Ok(Some(domain))
    }

    fn existing_domain(&self) -> JobResult<Domain> {
        self.own_domain()?.map_or_else(|| refused("reading the domain", "it does not exist"), Ok)
    }

    fn volume_ref(&self, pool: &str, role: VolumeRole<'_>) -> VolumeRef {
        VolumeRef { pool: pool.to_owned(), name: self.claimant.id.volume_name(role) }
    }

    /// Writes the metadata as this management cluster's, with `change` made to it.
    fn stamp(&self, domain: &Domain, change: impl FnOnce(&mut Owner)) -> JobResult {
        let mut owner = domain.owner.clone().ok_or(JobError::NotOurs)?;
        owner.management_cluster.clone_from(&self.claimant.management_cluster);
        change(&mut owner);
        self.command("writing the domain's metadata", &DomainCommand::WriteMetadata(owner))
    }

    pub fn adopt(&self) -> JobResult {
        self.stamp(&self.existing_domain()?, |_| ())
    }
}
