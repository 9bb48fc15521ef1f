//! What one pass knows of a volume, and whether a job can run on that knowledge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::job::{Job, Task, Then, Work};
use super::memory::Progress;
use super::step::{Need, Step};
use crate::api::capi::Cluster;
use crate::api::latest::{Finding, HostMode, LibvirtHost, LibvirtMachine};
use crate::api::volume_reason::{
    ATTACHING, COPYING, DETACHING, GROWING, STORAGE_UNAVAILABLE, VOLUME_CONFLICT, VOLUME_FAILED, VOLUME_MISSING,
};
use crate::api::{LibvirtVolume, Object, Reason, VolumeAttachment, VolumeBinding, VolumeLocation};
use crate::cache::Cache;
use crate::controllers::host::Silences;
use crate::controllers::services::Services;
use crate::fleet::job::JobError;
use crate::model::{Domain, Inventory, Key, Link};
use crate::placement::{Obstacle, PoolState, VolumeRequest, VolumeWish};
use crate::safeguard::Safeguard;

/// No trigger tells of a change to a domain that the binding does not name.
const LOOK_AT_STRANGERS_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Observed<'a> {
    pub services: &'a Services,
    pub silences: &'a Silences,
    pub volume: &'a LibvirtVolume,
    pub cluster: Option<Arc<Cluster>>,
    pub progress: Progress,
    pub now: Instant,
}

impl Observed<'_> {
    pub(super) fn cache(&self) -> &Cache {
        &self.services.cache
    }

    pub(super) fn host(&self, name: &str) -> Option<Arc<LibvirtHost>> {
        self.cache().hosts.get(&Key::global(name))
    }

    pub(super) fn machine(&self, name: &str) -> Option<Arc<LibvirtMachine>> {
        self.cache().machines.get(&self.volume.key().sibling(name))
    }

    /// Gives the host's snapshot, if its LibvirtHost still leads to the host with that UUID.
    pub(super) fn inventory(&self, host: &str, host_uuid: Uuid) -> Result<Arc<Inventory>, Need> {
        let unreachable =
            |state: &str| Need::wait(Reason::HostUnreachable.as_str(), format!("LibvirtHost {host} {state}"));
        match self.host(host).map(|_| self.services.hosts.link(host)) {
            None => Err(unreachable("does not exist")),
            Some(Link::Connecting) => Err(Need::wait(Reason::Connecting.as_str(), "a host is still connecting")),
            Some(Link::Down { .. }) => Err(unreachable("does not answer")),
            Some(Link::Up(inventory)) if inventory.facts.uuid != host_uuid => {
                Err(unreachable("now leads to another host"))
            }
            Some(Link::Up(inventory)) => Ok(inventory),
        }
    }

    pub(super) fn domain(&self, attachment: &VolumeAttachment) -> Result<Option<Arc<Domain>>, Need> {
        Ok(self.inventory(&attachment.host, attachment.host_uuid)?.domains.get(&attachment.uuid).cloned())
    }

    /// Returns whether the attachment is whole, as the snapshot shows it or is about to.
    pub(super) fn is_attached(&self, attachment: &VolumeAttachment) -> bool {
        let (Ok(Some(domain)), Some(serial)) = (self.domain(attachment), self.volume.serial()) else { return false };
        domain.has_attached(&serial) || self.progress.has_just_attached(attachment)
    }

    pub(super) fn is_down(&self, host: &str) -> bool {
        matches!(self.services.hosts.link(host), Link::Down { .. })
    }

    /// Returns whether a person has said that the host is off. `lostAfterSeconds` cannot tell that from a partition.
    pub(super) fn is_declared_dead(&self, host: &str) -> bool {
        let is_lost = self.host(host).is_some_and(|host| host.spec.mode() == HostMode::Lost);
        self.is_down(host) && (is_lost || Safeguard::SilentHostKeepsVolume.is_off())
    }

    /// Returns whether the two are one file.
    pub(super) fn is_same_file(&self, one: &VolumeLocation, other: &VolumeLocation) -> bool {
        (one.host == other.host && one.pool == other.pool)
            || self.cache().shared_pool_on(&one.host, other).as_ref() == Some(&one.pool)
    }

    /// Gives the wait for a domain other than `except` that has the file at `location`, if a snapshot shows one.
    pub(super) fn other_user(&self, location: &VolumeLocation, except: Option<Uuid>) -> Option<Need> {
        let serial = self.volume.serial()?;
        let mut hosts = vec![location.host.clone()];
        if self.cache().is_shared(location) {
            hosts = self.cache().hosts.keys().into_iter().map(|key| key.name).collect();
            hosts.retain(|host| self.cache().shared_pool_on(host, location).is_some());
        }
        let user = hosts.iter().find_map(|host| {
            let link = self.services.hosts.link(host);
            let mut domains = link.inventory()?.domains.iter();
            domains
                .find(|(uuid, domain)| Some(**uuid) != except && domain.volume(&serial).is_some())
                .map(|(_, domain)| domain.clone())
        })?;
        let message = match user.owner.as_ref().filter(|owner| owner.machine.namespace == self.volume.key().namespace) {
            Some(owner) => {
                format!("the VM of {0} has it; set spec.machine to {0} to have that recorded", owner.machine.name)
            }
            None => "a domain of someone else's has it, and an administrator has to detach it there".to_owned(),
        };
        Some(Need::wait(VOLUME_CONFLICT, message).recheck_at(self.now + LOOK_AT_STRANGERS_EVERY))
    }

    /// Asks the scheduler for room, on `host` if one is given.
    pub(super) fn reserve(&self, wish: VolumeWish, host: Option<&str>, zone: Option<&str>) -> Need {
        let LibvirtVolume { spec, .. } = self.volume;
        let cluster = self.volume.cluster();
        let machines = self.cache().machines_of(&cluster);
        let size = match &spec.binding {
            Some(binding) if wish != VolumeWish::Growth => binding.size,
            _ => spec.size.rounded_up_to_mib(),
        };
        Need::take(Step::Reserve(Box::new(VolumeRequest {
            wish,
            tenant: self.cache().tenant(&cluster.namespace),
            binding: spec.binding.clone(),
            pool: spec.pool().to_owned(),
            size,
            zone: zone.map(str::to_owned),
            cluster_selector: self.cache().infrastructure_of(&cluster).and_then(|each| each.spec.host_selector.clone()),
            host: host.map(str::to_owned),
            preferred: machines.iter().filter_map(|machine| machine.host()).map(str::to_owned).collect(),
        })))
    }

    /// Plans a job, or the wait for whatever keeps it from running.
    pub(super) fn run(&self, binding: &VolumeBinding, work: Work, then: Then) -> Need {
        let job = Job { binding: binding.clone(), work, then };
        let finding = Some(self.describe(&job));
        match self.obstacle(&job) {
            Err(wait) => Need { finding: wait.finding.or(finding), ..wait },
            Ok(()) => Need { finding, ..Need::take(Step::Run(Box::new(job))) },
        }
    }

    fn obstacle(&self, job: &Job) -> Result<(), Need> {
        for (host, host_uuid) in job.hosts() {
            self.inventory(host, host_uuid)?;
        }
        for location in job.locations() {
            self.check_pool(location, job.task())?;
        }
        for (host, _) in job.hosts() {
            self.wait_for_late_calls(host)?;
        }
        self.wait_for_retry(job.task())
    }

    fn check_pool(&self, location: &VolumeLocation, task: Task) -> Result<(), Need> {
        let is_offered = self
            .host(&location.host)
            .is_some_and(|host| host.spec.pools().iter().any(|pool| pool.pool == location.pool));
        if !is_offered && task == Task::Remove && self.volume.is_deleting() {
            return Ok(());
        }
        if !is_offered {
            let message = format!("LibvirtHost {} no longer lists the pool that has it", location.host);
            return Err(Need::wait(STORAGE_UNAVAILABLE, message));
        }
        let inventory = self.inventory(&location.host, location.host_uuid)?;
        match PoolState::of(&inventory, &location.pool).check(self.volume.spec.pool()) {
            Ok(()) => Ok(()),
            Err(Obstacle::Loading) => Err(Need::wait(Reason::Connecting.as_str(), "a host is still connecting")),
            Err(obstacle) => Err(Need::wait(
                STORAGE_UNAVAILABLE,
                format!("LibvirtHost {} is connected, but {obstacle}", location.host),
            )),
        }
    }

    pub(super) fn wait_for_late_calls(&self, host: &str) -> Result<(), Need> {
        match self.progress.doubts.get(host) {
            Some(until) if Safeguard::VolumeWaitsForLateCalls.is_on() => {
                Err(Need { recheck: *until, ..Need::default() })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn wait_for_retry(&self, task: Task) -> Result<(), Need> {
        match self.progress.failures.get(&task) {
            Some(failure) if self.now < failure.retry_at => {
                Err(Need { finding: self.failure(task), ..Need::default() }.recheck_at(failure.retry_at))
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, task: Task) -> Option<Finding> {
        let error = &self.progress.failures.get(&task)?.error;
        let reason = match error {
            JobError::VolumeMissing => VOLUME_MISSING,
            JobError::NotOurs => VOLUME_CONFLICT,
            _ => VOLUME_FAILED,
        };
        Some(Finding::not_ready(reason, error))
    }

    /// A job that is being tried again goes by its last failure, so that the status does not flicker.
    pub(super) fn describe(&self, job: &Job) -> Finding {
        if let Some(failure) = self.failure(job.task()) {
            return failure;
        }
        match &job.work {
            Work::Create => Finding::not_ready(Reason::Provisioning.as_str(), "making the disk"),
            Work::Attach(attachment) => Finding::not_ready(ATTACHING, format!("to {}", attachment.machine)),
            Work::Detach(attachment) => Finding::not_ready(DETACHING, format!("from {}", attachment.machine)),
            Work::Grow => Finding::not_ready(GROWING, format!("to {}", job.binding.size)),
            Work::CheckCopy(target) | Work::Copy(target) => {
                let percent = self.progress.percent_copied();
                Finding::not_ready(COPYING, format!("to {}: {percent}%", target.host))
            }
            Work::Remove(location) | Work::RemoveObsolete(location) => {
                Finding::not_ready(Reason::Deleting.as_str(), format!("removing its copy on {}", location.host))
            }
        }
    }
}
