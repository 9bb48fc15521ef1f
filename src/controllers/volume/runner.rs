//! Hands a volume's job to its hosts, and wakes the volume with the result.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use kube::ResourceExt;
use uuid::Uuid;

use super::job::{Job, News, Task, Work};
use super::memory::VolumeMemory;
use crate::api::capi::{self, DELETE_FOR_MOVE_ANNOTATION};
use crate::api::{LibvirtVolume, MigrationStage, Object};
use crate::cache::IndexKey;
use crate::controllers::migration::Party;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::job::{HostOps, JobError, JobResult};
use crate::hypervisor::Hypervisor;
use crate::model::{Claimant, Key, Serial};

/// Each change of the progress is a write to the API server.
const PROGRESS_STEP: u64 = 10;

/// This is given the job's first host and its second, or the first twice.
type HostWork = Box<dyn FnOnce(&dyn Hypervisor, &dyn Hypervisor) -> JobResult + Send>;

/// This channel closes when the write of a job's binding has ended, whether or not it has succeeded.
type WriteEnd = Receiver<Infallible>;

/// A job on one host or on two.
pub struct VolumeJob {
    pub task: Task,
    pub volume: Key,
    pub first: Party,
    pub second: Option<Party>,
    /// The domain that it changes.
    pub domain: Option<Uuid>,
    pub work: HostWork,
    /// This is called once the snapshot shows the work's effect on that domain.
    pub finish: Box<dyn FnOnce(JobResult) + Send>,
}

/// A job from the moment that it is submitted until it ends.
struct RunningJob {
    services: Arc<Services>,
    memory: Arc<VolumeMemory>,
    volume: LibvirtVolume,
    serial: Serial,
    job: Arc<Job>,
}

/// Starts the job, unless another is in its way. The end of either brings another pass.
pub(super) fn submit(
    services: &Arc<Services>,
    memory: &Arc<VolumeMemory>,
    volume: &LibvirtVolume,
    job: Job,
    write_end: Option<WriteEnd>,
) {
    let job = Arc::new(job);
    let mut hosts = job.hosts().into_iter().map(|(host, host_uuid)| Party { host: host.to_owned(), host_uuid });
    let (Some(first), second, Some(serial)) = (hosts.next(), hosts.next(), volume.serial()) else { return };
    if !memory.try_begin(&volume.key(), &job) {
        return;
    }
    let running = RunningJob {
        services: services.clone(),
        memory: memory.clone(),
        volume: volume.clone(),
        serial,
        job: job.clone(),
    };
    let running = Arc::new(running);
    let finishing = running.clone();
    services.hosts.spawn_for_volume(VolumeJob {
        task: job.task(),
        volume: volume.key(),
        first,
        second,
        domain: job.attachment().map(|attachment| attachment.uuid),
        work: Box::new(move |first, second| running.run(first, second, write_end.as_ref())),
        finish: Box::new(move |result| finishing.finish(result)),
    });
}

impl RunningJob {
    fn run(&self, first: &dyn Hypervisor, second: &dyn Hypervisor, write_end: Option<&WriteEnd>) -> JobResult {
        let permit = || {
            if let Some(write_end) = write_end {
                let Err(_closed) = write_end.recv();
            }
            self.is_permitted()
        };
        // A job that is ahead of its write may read, and first asks before its first change.
        if write_end.is_none() && !permit() {
            return Err(JobError::Withdrawn);
        }
        let claimant = self.job.attachment().map(|attachment| Claimant {
            id: attachment.vm(&self.volume.key().namespace),
            management_cluster: self.services.settings.management_cluster.clone(),
            may_adopt: false,
        });
        let hosts = [first, second].map(|host| HostOps { host, permit: &permit });
        let location = &self.job.binding.location;
        let host = self.services.cache.hosts.get(&Key::global(&location.host));
        let cache = host.and_then(|host| host.spec.pools().iter().find(|pool| pool.pool == location.pool)?.cache);
        self.job.run(&self.serial, claimant.as_ref(), cache, hosts, &|news| self.report(news))
    }

    /// This is asked again before each change, and all through a copy.
    fn is_permitted(&self) -> bool {
        let cache = &self.services.cache;
        let Some(volume) = cache.volumes.get(&self.volume.key()).filter(|now| now.uid() == self.volume.uid()) else {
            return false;
        };
        let is_as_planned = volume.spec.binding.as_ref() == Some(&self.job.binding)
            && volume.is_deleting() == self.volume.is_deleting()
            && volume.is_annotated(DELETE_FOR_MOVE_ANNOTATION) == self.volume.is_annotated(DELETE_FOR_MOVE_ANNOTATION);
        // An attacher that loses patience takes its request back, and then makes it again.
        let is_wanted = match self.job.work {
            Work::Copy(_) => volume.spec.machine.is_none() || volume.spec.machine == self.volume.spec.machine,
            Work::Attach(_) | Work::Detach(_) => volume.spec.machine == self.volume.spec.machine,
            _ => true,
        };
        let machine = self.job.attachment().map(|attachment| volume.key().sibling(&attachment.machine));
        let holder = machine.and_then(|machine| cache.migration_holding(&machine));
        let is_held = holder.is_some_and(|migration| migration.record().stage != MigrationStage::Preparing);
        let is_paused = capi::is_paused(&*volume, cache.capi_clusters.get(&volume.cluster()).as_deref());
        is_as_planned && is_wanted && !is_held && !is_paused && (self.services.is_leader)()
    }

    fn report(&self, news: News) {
        let shown = match news {
            News::Copied { percent } => News::Copied { percent: percent / PROGRESS_STEP * PROGRESS_STEP },
            News::Attached => News::Attached,
        };
        let before = self.memory.update(&self.volume.key(), |progress| progress.news.replace(shown));
        if before.flatten() != Some(shown) {
            self.wake(self.volume.key());
        }
    }

    fn finish(&self, result: JobResult) {
        let cache = &self.services.cache;
        self.memory.finish(&self.volume.key(), self.job.clone(), result, self.services.now());
        self.wake(self.volume.key());
        // These may have been waiting for their turn.
        let mut others = Vec::new();
        if let Some(attachment) = self.job.attachment() {
            others = cache.volumes.find(&IndexKey::Domain(attachment.uuid));
        } else if matches!(self.job.work, Work::Copy(_)) {
            others = self.job.hosts().into_iter().flat_map(|(host, _)| cache.volumes_on(host)).collect();
        }
        for other in others.iter().filter(|other| other.key() != self.volume.key()) {
            self.wake(other.key());
        }
    }

    fn wake(&self, volume: Key) {
        self.services.triggers.send(Trigger::VolumeJob(volume));
    }
}
