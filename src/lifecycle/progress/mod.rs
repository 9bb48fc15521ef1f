//! What this process remembers of a machine. Losing it costs a repeated step and nothing else.

mod addresses;
mod avoided_hosts;
mod boot;
mod failures;
mod free_space;
mod jobs;
mod maintenance;
mod repairs;

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use addresses::AddressWatch;
use avoided_hosts::AvoidedHosts;
use boot::BootWatch;
pub use boot::ConsoleSample;
use failures::Failures;
use free_space::FreeSpaceWatch;
use jobs::Jobs;
use maintenance::Maintenance;
use repairs::Repairs;
use uuid::Uuid;

use super::task::Task;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{Finding, Migrated};
use crate::model::{Inventory, Power};

/// No guest has an address sooner than this after its start.
const TIME_TO_FIRST_ADDRESS: Duration = Duration::from_secs(2);

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The guest has these addresses, in one list for each interface.
    Found(Vec<Vec<IpAddr>>),
    Sampled(Box<ConsoleSample>),
    Removed {
        /// This maps each volume that was kept to the other domain that uses it.
        kept: BTreeMap<String, String>,
    },
    /// Nothing went wrong, and the next pass will see why the job stopped.
    Withdrawn,
    /// The job could not begin, for a cause that is not the host's.
    Blocked(Finding),
    Failed {
        cause: String,
        /// A call may still take effect.
        leaves_doubt: bool,
    },
}

/// What this process's own jobs have done for the binding, and a snapshot cannot show.
#[derive(Clone, Debug, Default)]
pub(super) struct Done {
    pub is_created: bool,
    /// This many creations had failed before the one that succeeded.
    failed_creations: usize,
    pub has_written_metadata: bool,
    pub is_torn_down: bool,
    pub has_removed_moved_domain: bool,
    /// No creation can still take effect: this process has seen the binding's whole life, and every answer.
    pub has_every_answer: bool,
}

/// The times from which a machine's provisioning is measured.
#[derive(Clone, Debug, Default)]
pub struct Milestones {
    /// The first pass over this binding took place then.
    pub(super) first_seen: Option<Instant>,
    /// Cluster API has allowed a VM since then. This is cleared once the machine is provisioned.
    pub wanted_since: Option<Instant>,
    /// The machine was first seen on a host then. Being placed anew does not restart this.
    pub placed_at: Option<Instant>,
}

/// The memory of one machine, in parts that each serve one purpose.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    uid: Option<String>,
    binding: Option<Uuid>,
    pub jobs: Jobs,
    pub failures: Failures,
    pub(super) done: Done,
    pub addresses: AddressWatch,
    pub boot: BootWatch,
    pub(super) repairs: Repairs,
    pub(super) free_space: FreeSpaceWatch,
    pub(super) maintenance: Maintenance,
    pub avoided_hosts: AvoidedHosts,
    pub milestones: Milestones,
}

impl Progress {
    pub fn is_about(&self, uid: Option<&str>, binding: Uuid) -> bool {
        self.uid.as_deref() == uid && self.binding == Some(binding)
    }

    /// Begins each pass. `inventory` is that of the binding's host.
    pub fn observe(&mut self, machine: &LibvirtMachine, inventory: Option<&Inventory>, mode: HostMode, now: Instant) {
        self.follow(machine);
        self.milestones.first_seen.get_or_insert(now);
        if self.binding.is_some() {
            self.milestones.placed_at.get_or_insert(now);
        }
        if machine.migrated() != Some(Migrated::Away) {
            self.done.has_removed_moved_domain = false;
        }

        let domain = self.binding.and_then(|uuid| inventory?.domains.get(&uuid)).map(Arc::as_ref);
        let power = domain.map(|domain| domain.state.power);
        if let Some(inventory) = inventory {
            self.free_space.observe(machine, domain, inventory);
            let is_down = power.is_none_or(|power| power == Power::Off);
            if self.done.is_created && machine.spec.provider_id.is_none() && is_down {
                self.record_early_death(now);
            }
        }
        self.maintenance.observe(mode, now);
        self.repairs.observe(power, now);
        if power == Some(Power::Off) {
            self.maintenance.shutdown_requests = None;
            self.boot.resume(now);
        }
    }

    /// Forgets what was about another object or another binding.
    fn follow(&mut self, machine: &LibvirtMachine) {
        let binding = machine.spec.binding.as_ref().map(|binding| binding.uuid);
        if self.uid != machine.metadata.uid {
            *self = Self { uid: machine.metadata.uid.clone(), binding, ..Self::default() };
        } else if self.binding != binding {
            let before = mem::take(self);
            self.uid = before.uid;
            self.binding = binding;
            self.done.has_every_answer = before.binding.is_none();
            self.avoided_hosts = before.avoided_hosts;
            self.milestones = Milestones { first_seen: None, ..before.milestones };
        }
    }

    /// The creation succeeded, and QEMU ended before the guest could run.
    fn record_early_death(&mut self, now: Instant) {
        self.done.is_created = false;
        let cause = "starting the domain: QEMU ended right after it started; its log on the host says why".to_owned();
        self.failures.record_on_host(Task::Create, cause, self.done.failed_creations + 1, now);
    }

    /// Records the end of a job.
    pub fn finish(&mut self, task: Task, outcome: Outcome, now: Instant) {
        self.jobs.end(task);
        match outcome {
            Outcome::Withdrawn => {}
            Outcome::Blocked(finding) => self.failures.record_blocked(task, finding, now),
            Outcome::Failed { cause, leaves_doubt } => self.record_failure(task, cause, leaves_doubt, now),
            Outcome::Found(addresses) => {
                self.addresses.record(addresses, now);
                self.record_success(task, now);
            }
            Outcome::Sampled(sample) => {
                self.boot.record(*sample, self.addresses.has_any(), now);
                self.record_success(task, now);
            }
            Outcome::Done | Outcome::Removed { .. } => self.record_success(task, now),
        }
    }

    fn record_failure(&mut self, task: Task, cause: String, leaves_doubt: bool, now: Instant) {
        if task == Task::Create && leaves_doubt {
            self.done.has_every_answer = false;
        }
        // The guest's grace runs even if it cannot be asked.
        if task == Task::ShutDown {
            self.maintenance.record_shutdown_request(now);
        }
        let attempts = self.failures.count_on_host(task) + 1;
        self.failures.record_on_host(task, cause, attempts, now);
    }

    fn record_success(&mut self, task: Task, now: Instant) {
        match task {
            Task::Create => {
                self.done.is_created = true;
                self.done.failed_creations = self.failures.count_on_host(task);
            }
            Task::Start => {
                self.repairs.record_start(now);
                self.addresses.expect_change(Some(now + TIME_TO_FIRST_ADDRESS));
                self.free_space.clear();
                self.maintenance.shutdown_requests = None;
                self.boot.resume(now);
            }
            Task::Repair => self.repairs.record_repair(now),
            Task::ShutDown => self.maintenance.record_shutdown_request(now),
            Task::Adopt => self.done.has_written_metadata = true,
            Task::TearDown => self.done.is_torn_down = true,
            Task::RemoveMoved => self.done.has_removed_moved_domain = true,
            Task::AdoptMoved
            | Task::DisableAutostart
            | Task::PowerOff
            | Task::ForceStop
            | Task::Scrub
            | Task::WatchBoot
            | Task::FindAddresses
            | Task::RemoveStale => {}
        }
        self.failures.clear(task);
    }

    /// Ends every back-off.
    pub fn reset_backoff(&mut self, now: Instant) {
        self.failures.retry_at_once(now);
        self.repairs.reset_backoff();
    }
}
