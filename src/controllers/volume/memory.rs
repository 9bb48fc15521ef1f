//! What this process remembers of each volume. Losing it makes a copy start again, and loses nothing else.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::job::{Job, News, Task, Then, Work};
use crate::api::{LibvirtVolume, Object, VolumeAttachment, VolumeBinding};
use crate::fleet::job::{JobError, JobResult};
use crate::model::{Key, backoff};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A copy can take long before it fails.
const LONGEST_COPY_RETRY: Duration = Duration::from_secs(300);
/// A call that was given up lands within this time of its host answering again, or never.
const TIME_TO_LAND: Duration = Duration::from_secs(6);

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub error: JobError,
    pub retry_at: Instant,
    count: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    uid: Option<String>,
    /// The failures are those of the attempts for this machine.
    machine: Option<String>,
    pub running: Option<Arc<Job>>,
    /// The running job has last told this.
    pub news: Option<News>,
    /// Since then the status would have said that the volume is being attached.
    pub attaching_since: Option<Instant>,
    /// A job has begun ahead of its write. That is not tried twice, since the job's end would hurry a failed write's retry.
    pub has_begun_early: bool,
    /// This job has succeeded, and that has yet to be written.
    pub done: Option<Arc<Job>>,
    /// This process has written this binding, and has not begun its copy yet. No other may make that copy, since a
    /// write which says that it is whole could still be on its way.
    pub may_copy: Option<VolumeBinding>,
    /// The scheduler may be keeping room that the binding does not show.
    pub has_grant: bool,
    pub failures: BTreeMap<Task, Failure>,
    /// The hosts on which a call may still land, each with the time until which it may, once the host answers.
    pub doubts: BTreeMap<String, Option<Instant>>,
}

impl Progress {
    fn finish(&mut self, job: Arc<Job>, result: JobResult, now: Instant) {
        self.running = None;
        self.news = None;
        let task = job.task();
        let error = match result {
            Err(JobError::Withdrawn) => return,
            Err(error) => error,
            Ok(()) => {
                if !matches!(job.work, Work::CheckCopy(_)) {
                    self.failures.remove(&task);
                }
                self.done = Some(job).filter(|job| job.then != Then::Nothing);
                return;
            }
        };
        if error.leaves_doubt() {
            self.doubts.extend(job.hosts().into_iter().map(|(host, _)| (host.to_owned(), None)));
        }
        let count = self.failures.get(&task).map_or(0, |failure| failure.count) + 1;
        let longest = if matches!(job.work, Work::Copy(_)) { LONGEST_COPY_RETRY } else { LONGEST_RETRY };
        self.failures.insert(task, Failure { error, retry_at: now + backoff(FIRST_RETRY, longest, count), count });
    }

    fn time_doubts(&mut self, answers: impl Fn(&str) -> bool, now: Instant) {
        for (host, until) in &mut self.doubts {
            *until = if answers(host) { until.or(Some(now + TIME_TO_LAND)) } else { None };
        }
        self.doubts.retain(|_, until| until.is_none_or(|until| now < until));
    }

    /// Returns whether the running job has made this attachment, and only has to read the domain back.
    pub(super) fn has_just_attached(&self, attachment: &VolumeAttachment) -> bool {
        let is_attaching = |job: &Arc<Job>| matches!(&job.work, Work::Attach(target) if target == attachment);
        self.news == Some(News::Attached) && self.running.as_ref().is_some_and(is_attaching)
    }

    pub(super) fn percent_copied(&self) -> u64 {
        match self.news {
            Some(News::Copied { percent }) => percent,
            Some(News::Attached) | None => 0,
        }
    }

    pub(super) fn retry_at_once(&mut self, now: Instant) {
        for failure in self.failures.values_mut() {
            failure.retry_at = now;
        }
    }
}

/// Each volume's progress.
#[derive(Default)]
pub(super) struct VolumeMemory(Mutex<HashMap<Key, Progress>>);

impl VolumeMemory {
    /// Gives the progress of this very object, brought up to date. `answers` says whether a host does.
    pub(super) fn observe(&self, volume: &LibvirtVolume, answers: impl Fn(&str) -> bool, now: Instant) -> Progress {
        let mut all = self.0.lock();
        let progress = all.entry(volume.key()).or_default();
        if progress.uid != volume.uid() {
            // Another manager has worked on it, and its last calls are not known.
            let hosts = volume.spec.binding.iter().flat_map(VolumeBinding::hosts);
            let doubts = hosts.map(|host| (host.clone(), None)).collect();
            *progress = Progress { uid: volume.uid(), doubts, running: progress.running.take(), ..Progress::default() };
        }
        if progress.machine != volume.spec.machine {
            progress.machine.clone_from(&volume.spec.machine);
            progress.failures.clear();
            progress.has_begun_early = false;
        }
        progress.done.take_if(|job| volume.spec.binding.as_ref() != Some(&job.binding));
        progress.time_doubts(answers, now);
        progress.clone()
    }

    pub(super) fn update<T>(&self, key: &Key, change: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        self.0.lock().get_mut(key).map(change)
    }

    /// Records that the job runs, unless another has its VM or, for a copy, one of its hosts.
    pub(super) fn try_begin(&self, key: &Key, job: &Arc<Job>) -> bool {
        let mut all = self.0.lock();
        if all.values().filter_map(|progress| progress.running.as_ref()).any(|other| exclude_each_other(job, other)) {
            return false;
        }
        let Some(progress) = all.get_mut(key) else { return false };
        progress.running = Some(job.clone());
        if matches!(job.work, Work::Copy(_)) {
            progress.may_copy = None;
        }
        true
    }

    pub(super) fn finish(&self, key: &Key, job: Arc<Job>, result: JobResult, now: Instant) {
        self.update(key, |progress| progress.finish(job, result, now));
    }

    /// A job that still runs is remembered, since it still has its VM. Its end brings another pass.
    pub(super) fn forget(&self, key: &Key) {
        let mut all = self.0.lock();
        if all.get(key).is_some_and(|progress| progress.running.is_none()) {
            all.remove(key);
        }
    }
}

/// Two attaches to one domain would choose the same place. And a copy takes two of its hosts' few connections.
fn exclude_each_other(job: &Job, other: &Job) -> bool {
    if let (Work::Copy(_), Work::Copy(_)) = (&job.work, &other.work) {
        return job.hosts().iter().any(|host| other.hosts().contains(host));
    }
    let domain = |job: &Job| job.attachment().map(|attachment| attachment.uuid);
    domain(job).is_some() && domain(job) == domain(other)
}
