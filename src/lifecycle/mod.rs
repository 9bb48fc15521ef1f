//! A machine's next step and its status, from what was observed. No I/O, and no clock of its own.

mod addresses;
mod boot;
mod delete;
pub mod drain;
mod drift;
mod job;
mod maintenance;
mod phase;
mod progress;
mod provision;
mod removal;
mod running;
mod status;
mod whereabouts;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use boot::ConsoleSample;
pub use job::{Job, Task};
use phase::Phase;
pub use progress::{Outcome, Progress};
pub use removal::{Candidate, Removal, RemovalStep, SETTLE};
pub use status::status;
pub use whereabouts::{Elsewhere, OtherHost};

use crate::api::capi::{self, Cluster, OwnerMachine};
use crate::api::{Binding, Finding, HostMode, LibvirtCluster, LibvirtMachine, Migrated, Reason, Verdict};
use crate::model::{Claimant, Domain, Inventory, Link, Ownership};

const SLOW_JOB: Duration = Duration::from_secs(120);
/// What every machine passes through is reported only once it has lasted this long.
const FLEETING: Duration = Duration::from_secs(1);

/// The Cluster API objects around a machine. Any of them may be gone.
#[derive(Clone, Debug, Default)]
pub struct Family {
    pub owner: Option<Arc<OwnerMachine>>,
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure: Option<Arc<LibvirtCluster>>,
}

impl Family {
    pub fn pauses(&self, machine: &LibvirtMachine) -> bool {
        capi::is_paused(machine, self.cluster.as_deref())
    }

    pub fn has_node(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.status.node_ref.is_some())
    }

    /// The name of the bootstrap Secret, once Cluster API allows a VM.
    pub fn bootstrap_secret(&self) -> Result<&str, Finding> {
        let waiting = |message| Finding::not_ready(Reason::WaitingForClusterInfrastructure, message);
        let owner = self.owner.as_ref().ok_or_else(|| waiting("no Machine owns this object yet"))?;
        let cluster = self.cluster.as_ref().ok_or_else(|| waiting("the Machine's Cluster does not exist"))?;
        // Without its LibvirtCluster, the cluster's host selector is unknown.
        if !cluster.status.initialization.infrastructure_provisioned
            || (cluster.libvirt_cluster().is_some() && self.infrastructure.is_none())
        {
            return Err(waiting("the Cluster's infrastructure is not provisioned yet"));
        }
        let name = owner.spec.bootstrap.data_secret_name.as_deref().filter(|name| !name.is_empty());
        name.ok_or_else(|| {
            Finding::not_ready(
                Reason::WaitingForBootstrapData,
                "the bootstrap provider has not given the Machine its data yet",
            )
        })
    }

    pub fn endpoint_host(&self) -> Option<String> {
        let own = || self.infrastructure.as_ref()?.spec.control_plane_endpoint.clone();
        self.cluster.as_ref().and_then(|cluster| cluster.endpoint()).or_else(own).map(|endpoint| endpoint.host)
    }
}

/// The machine's IPAddressClaims.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub any_missing: bool,
    /// A restore drops owner references, and the claim would then outlive the machine.
    pub any_unowned: bool,
    /// What the first claim that has no address waits for.
    pub waiting_for: Option<String>,
    /// For each interface.
    pub addresses: Vec<Vec<IpAddr>>,
}

/// What the administrator has said of the binding's host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub mode: HostMode,
    /// By its mode, or by its silence.
    pub is_lost: bool,
    pub shutdown_grace: Duration,
}

pub struct Observed<'a> {
    pub machine: &'a LibvirtMachine,
    pub family: &'a Family,
    pub verdict: Option<&'a Verdict>,
    /// To the binding's host; `None` if there is no such LibvirtHost.
    pub link: Option<&'a Link>,
    pub mode: Mode,
    pub elsewhere: &'a Elsewhere,
    pub claims: &'a Claims,
    /// The LibvirtImage still leads to the volume in the binding.
    pub image_is_offered: bool,
    /// Another host has that volume. Looked up only while its download is failing.
    pub image_is_on_another_host: bool,
    pub has_tombstone: bool,
    pub progress: &'a Progress,
    pub management_cluster: &'a str,
    pub now: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    AddFinalizer,
    Bind(Arc<Binding>),
    /// Makes the claims that are missing, and owns those that are not ours.
    ClaimAddresses,
    OwnClaims,
    Run(Task),
    /// Asks the scheduler for another host.
    AvoidHost,
    /// Writes the provider ID.
    SetProviderId,
    MarkAdopted,
    /// Sets the annotation that says whether the VM has left its host, or removes it.
    RecordMigration(Option<Migrated>),
    /// Holds off the Machine's health checks, or stops doing so.
    SkipRemediation(bool),
    /// Writes a tombstone. From then on the binding is never used for anything but removal.
    WriteTombstone,
    Unbind,
    /// Lets go of the claims, then of the finalizer.
    Release,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub step: Option<Step>,
    /// `None` leaves `Ready` as it is.
    pub ready: Option<Finding>,
    /// Only for retries and slow looks. Everything else is woken by an event.
    pub recheck: Option<Instant>,
}

impl Plan {
    fn step(step: Step) -> Self {
        Self { step: Some(step), ..Self::default() }
    }

    fn report(ready: Finding) -> Self {
        Self { ready: Some(ready), ..Self::default() }
    }

    fn not_ready(reason: Reason, message: impl std::fmt::Display) -> Self {
        Self::report(Finding::not_ready(reason, message))
    }

    fn recheck_by(&mut self, due: Instant) {
        self.recheck = Some(self.recheck.map_or(due, |other| other.min(due)));
    }

    /// Runs `task` once the job that it must wait for has ended, `not_before` has come and its back-off is over.
    fn and_run(mut self, task: Task, not_before: Option<Instant>, seen: &Observed<'_>) -> Self {
        if self.step.is_none() && seen.progress.jobs.has_room_for(task) {
            match seen.progress.retry_at(task).max(not_before).filter(|due| *due > seen.now) {
                Some(due) => self.recheck_by(due),
                None => self.step = Some(Step::Run(task)),
            }
        }
        self
    }
}

enum Host<'a> {
    /// Too early to say.
    Connecting,
    Unreachable {
        cause: String,
        since: Option<Instant>,
    },
    Up {
        inventory: &'a Inventory,
        domain: Option<(&'a Domain, Ownership)>,
    },
}

impl<'a> Observed<'a> {
    pub fn claim(&self) -> Option<Claimant> {
        Some(Claimant {
            id: self.machine.vm()?,
            management_cluster: self.management_cluster.to_owned(),
            may_adopt: !self.machine.has_adopted(),
        })
    }

    fn host(&self, binding: &Binding) -> Host<'a> {
        let unreachable = |cause: String| Host::Unreachable { cause, since: None };
        let name = &binding.host;
        match self.link {
            None => unreachable(format!("LibvirtHost {name} does not exist")),
            Some(Link::Connecting) => Host::Connecting,
            // The cause can name addresses and accounts, which are not the tenant's to see.
            Some(Link::Down { since, .. }) => Host::Unreachable {
                cause: format!("LibvirtHost {name} does not answer; its Ready condition says why"),
                since: Some(*since),
            },
            Some(Link::Up(inventory)) => {
                let domain = inventory
                    .domains
                    .get(&binding.uuid)
                    .zip(self.claim())
                    .map(|(domain, claim)| (&**domain, claim.ownership(domain)));
                // Finding nothing on some other host says nothing of the domain.
                if domain.is_none()
                    && binding.resolved.as_ref().is_some_and(|resolved| resolved.host_uuid != inventory.facts.uuid)
                {
                    return unreachable(format!(
                        "LibvirtHost {name} now leads to a host with another UUID than the machine was placed on; if it is the same host, set host_uuid to spec.binding.resolved.hostUUID in its libvirtd.conf or virtqemud.conf"
                    ));
                }
                Host::Up { inventory, domain }
            }
        }
    }

    fn inventory(&self) -> Option<&'a Inventory> {
        self.link?.inventory()
    }

    fn domain(&self) -> Option<&'a Domain> {
        self.inventory()?.domains.get(&self.machine.spec.binding.as_ref()?.uuid).map(Arc::as_ref)
    }
}

/// What to do about a domain that is not plainly ours.
fn ownership(standing: Ownership, seen: &Observed<'_>) -> Option<Plan> {
    let conflict = |message: String| Some(Plan::not_ready(Reason::DomainConflict, message));
    match standing {
        Ownership::Ours if seen.machine.has_adopted() => None,
        Ownership::Ours if seen.elsewhere.adoptable().is_some() => {
            Some(Plan::default().and_run(Task::AdoptMoved, None, seen))
        }
        Ownership::Ours if seen.progress.is_stamped => Some(Plan::step(Step::MarkAdopted)),
        // After a move there and back, the stamp in the snapshot may be one from before.
        Ownership::Ours | Ownership::Adoptable => Some(Plan::default().and_run(Task::Adopt, None, seen)),
        Ownership::AdoptedAway => conflict(format!(
            "another management cluster has adopted the domain, so it is left alone; to take it back, remove the annotation {}",
            crate::api::ADOPTED_ANNOTATION
        )),
        Ownership::Foreign => {
            conflict("the domain with this machine's UUID does not carry its metadata, so it is left alone".into())
        }
    }
}

pub fn plan(seen: &Observed<'_>) -> Plan {
    let mut plan = next(seen);
    // A call that hangs in a live daemon cannot be cancelled, only told of.
    if let Some((since, ready)) =
        seen.progress.jobs.changing_since().zip(plan.ready.as_mut().filter(|ready| !ready.holds))
    {
        let overdue = since + SLOW_JOB;
        if seen.now < overdue {
            plan.recheck_by(overdue);
        } else {
            ready.message += "; the host has taken over 2 minutes, so it has a long queue, is copying a large image, or hangs on its storage";
        }
    }
    if let Some(due) = fleeting_since(&plan, seen).map(|since| since + FLEETING).filter(|due| *due > seen.now) {
        plan.ready = None;
        plan.recheck_by(due);
    }
    plan
}

fn fleeting_since(plan: &Plan, seen: &Observed<'_>) -> Option<Instant> {
    let begins_job = matches!(plan.step, Some(Step::Run(_))).then_some(seen.now);
    match plan.ready.as_ref()?.reason {
        Reason::Provisioning => seen.progress.jobs.changing_since().or(begins_job),
        Reason::Deleting if seen.progress.failure(Task::TearDown).is_none() => {
            seen.progress.jobs.changing_since().or(begins_job)
        }
        Reason::WaitingForClusterInfrastructure | Reason::WaitingForBootstrapData if seen.machine.status.is_none() => {
            seen.progress.first_seen
        }
        _ => None,
    }
}

fn next(seen: &Observed<'_>) -> Plan {
    match phase::classify(seen) {
        Phase::New => Plan::step(Step::AddFinalizer),
        Phase::LeftAlone => Plan::default(),
        Phase::Provisioning => provision::plan(seen),
        Phase::Provisioned(phase) => running::plan(seen, phase),
        Phase::Deleting => delete::plan(seen),
    }
}

#[cfg(test)]
mod tests;
