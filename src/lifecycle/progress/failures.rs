//! The last failure of each task, and when that task may be tried again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::api::{Finding, Reason, counted};
use crate::lifecycle::task::Task;
use crate::model::backoff;

const FIRST_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
enum Cause {
    /// The host failed, in these words. Another host may do better.
    Host(String),
    /// The job could not begin, for a cause that is not the host's.
    Blocked(Finding),
}

#[derive(Clone, Debug)]
struct Failure {
    cause: Cause,
    /// This counts the failures in a row that had this kind of cause.
    attempts: usize,
    retry_at: Instant,
}

/// The tasks whose last attempt failed.
#[derive(Clone, Debug, Default)]
pub struct Failures(BTreeMap<Task, Failure>);

impl Failures {
    pub(super) fn record_on_host(&mut self, task: Task, cause: String, attempts: usize, now: Instant) {
        let longest = Duration::from_secs(if task == Task::WatchBoot { 300 } else { 30 });
        let retry_at = now + backoff(FIRST_RETRY, longest, attempts);
        self.0.insert(task, Failure { cause: Cause::Host(cause), attempts, retry_at });
    }

    pub(super) fn record_blocked(&mut self, task: Task, finding: Finding, now: Instant) {
        let attempts = match self.0.get(&task) {
            Some(Failure { cause: Cause::Blocked(_), attempts, .. }) => attempts + 1,
            _ => 1,
        };
        let retry_at = now + backoff(FIRST_RETRY, Duration::from_secs(10), attempts);
        self.0.insert(task, Failure { cause: Cause::Blocked(finding), attempts, retry_at });
    }

    pub(super) fn clear(&mut self, task: Task) {
        self.0.remove(&task);
    }

    /// The host or its pools have changed, so what failed may work now.
    pub fn retry_at_once(&mut self, now: Instant) {
        for failure in self.0.values_mut() {
            failure.retry_at = now;
        }
    }

    pub fn retry_at(&self, task: Task) -> Option<Instant> {
        self.0.get(&task).map(|failure| failure.retry_at)
    }

    /// Gives the host's words, if the host is why `task` last failed.
    pub fn host_cause(&self, task: Task) -> Option<&str> {
        match &self.0.get(&task)?.cause {
            Cause::Host(cause) => Some(cause),
            Cause::Blocked(_) => None,
        }
    }

    /// Counts how often in a row the host has failed `task`.
    pub fn count_on_host(&self, task: Task) -> usize {
        match self.0.get(&task) {
            Some(Failure { cause: Cause::Host(_), attempts, .. }) => *attempts,
            _ => 0,
        }
    }

    /// Describes the host's failure as `<step>: <libvirt's error> (3 attempts)`.
    pub fn describe(&self, task: Task) -> Option<String> {
        let cause = self.host_cause(task)?;
        Some(format!("{cause} ({})", counted(self.count_on_host(task), "attempt")))
    }

    /// Gives the `Ready` condition of a machine whose provisioning waits for `task`.
    pub fn provisioning_finding(&self, task: Task) -> Finding {
        if let Some(failure) = self.describe(task) {
            return Finding::not_ready(Reason::ProvisioningFailed, failure);
        }
        match self.0.get(&task) {
            Some(Failure { cause: Cause::Blocked(finding), .. }) => finding.clone(),
            _ => Finding::not_ready(Reason::Provisioning, "creating the VM"),
        }
    }
}
