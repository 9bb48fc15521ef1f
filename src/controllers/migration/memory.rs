//! What this process remembers of each migration. Losing it fails a copy that was under way, and loses nothing else.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::fleet::job::JobResult;
use crate::fleet::job::migrate::{Prepared, Report, Settled};
use crate::model::backoff;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// Each change of the progress is a write to the API server.
const PROGRESS_STEP: u64 = 5;

/// The jobs of a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Prepare,
    ShutDown,
    PowerOff,
    Copy,
    Settle,
    Follow,
    Clean,
}

/// How a job ended well.
#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Prepared(Arc<Prepared>),
    Settled(Settled),
    /// The copy is gone, or was left for this cause.
    Cleaned(Option<&'static str>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    uid: Option<String>,
    pub job: Option<Task>,
    /// This process has seen the migration's whole life and every answer, so no call can still take effect.
    pub has_every_answer: bool,
    /// This is kept only until the copy has been tried, so that it is tried once.
    pub prepared: Option<Arc<Prepared>>,
    /// Why the preparation or the copy failed.
    pub failure: Option<String>,
    pub has_followed: bool,
    /// The guest was first and last asked to shut down then.
    pub shutdown_requests: Option<(Instant, Instant)>,
    pub settled: Option<Settled>,
    pub incoming_since: Option<Instant>,
    /// The times at which the obsolete copy was found gone, since the last call that went unanswered.
    pub cleaned_at: Vec<Instant>,
    pub left_because: Option<&'static str>,
    /// Why the last job failed, if it is one that is repeated.
    pub error: Option<String>,
    attempts: usize,
    pub retry_at: Option<Instant>,
    pub report: Option<Report>,
    pub waits_for_node_since: Option<Instant>,
    pub has_returned_node: bool,
    /// It last got further then.
    pub advanced_at: Option<Instant>,
}

impl Progress {
    /// Records the end of a job.
    pub(super) fn finish(&mut self, task: Task, result: JobResult<Outcome>, now: Instant) {
        self.job = None;
        self.error = None;
        if task == Task::Copy {
            self.prepared = None;
        }
        match result {
            Ok(outcome) => self.record(task, outcome, now),
            Err(error) => {
                if error.leaves_doubt() {
                    self.has_every_answer = false;
                    self.cleaned_at.clear();
                }
                if matches!(task, Task::Settle | Task::Clean) {
                    self.error = Some(error.to_string());
                    self.back_off(now);
                } else {
                    self.failure.get_or_insert(error.to_string());
                }
            }
        }
    }

    fn record(&mut self, task: Task, outcome: Outcome, now: Instant) {
        match outcome {
            Outcome::Done if task == Task::Follow => self.has_followed = true,
            Outcome::Done if task == Task::ShutDown => {
                self.shutdown_requests = Some((self.shutdown_requests.map_or(now, |(first, _)| first), now));
            }
            Outcome::Done => {}
            Outcome::Prepared(prepared) => self.prepared = Some(prepared),
            Outcome::Settled(settled) => {
                if settled == Settled::Incoming {
                    self.incoming_since.get_or_insert(now);
                }
                if matches!(settled, Settled::Incoming | Settled::Undecided(_)) {
                    self.back_off(now);
                }
                self.settled = Some(settled);
            }
            Outcome::Cleaned(left_because) => {
                self.cleaned_at.push(now);
                self.left_because = left_because;
            }
        }
    }

    fn back_off(&mut self, now: Instant) {
        self.attempts += 1;
        self.retry_at = Some(now + backoff(FIRST_RETRY, LONGEST_RETRY, self.attempts));
    }

    pub(super) fn retry_at_once(&mut self) {
        self.attempts = 0;
        self.retry_at = None;
    }

    /// Takes a job's report, and returns whether the status would show a difference. The progress never goes back.
    pub(super) fn take_report(&mut self, report: Report, now: Instant) -> bool {
        self.advanced_at = Some(now);
        let before = self.report.unwrap_or_default();
        let shown = Report { percent: before.percent.max(report.percent / PROGRESS_STEP * PROGRESS_STEP), ..report };
        self.report = Some(shown);
        shown != before
    }
}

/// Each migration's progress, by its name. Others may read one fact of it, and only its controller writes.
#[derive(Default)]
pub struct MigrationMemory(Mutex<HashMap<String, Progress>>);

impl MigrationMemory {
    pub fn advanced_at(&self, name: &str) -> Option<Instant> {
        self.0.lock().get(name)?.advanced_at
    }

    /// Gives the progress of the object with that UID, which is fresh if the name was another's.
    pub(super) fn of(&self, name: &str, uid: Option<&str>, now: Instant) -> Progress {
        let mut all = self.0.lock();
        let progress = all.entry(name.to_owned()).or_default();
        if progress.uid.as_deref() != uid {
            *progress = Progress { uid: uid.map(str::to_owned), advanced_at: Some(now), ..Progress::default() };
        }
        progress.clone()
    }

    /// Runs `change` if there is a record, and `uid` is its object's or is not given.
    pub(super) fn update<T>(
        &self,
        name: &str,
        uid: Option<&str>,
        change: impl FnOnce(&mut Progress) -> T,
    ) -> Option<T> {
        let mut all = self.0.lock();
        all.get_mut(name).filter(|progress| uid.is_none() || progress.uid.as_deref() == uid).map(change)
    }

    pub(super) fn has_job(&self, name: &str) -> bool {
        self.0.lock().get(name).is_some_and(|progress| progress.job.is_some())
    }

    pub(super) fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }
}
