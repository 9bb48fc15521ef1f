//! How a job can fail.

use crate::hypervisor::HostError;
use crate::model::StopCause;

/// This says why a job stopped before its end.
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
    #[error("its file is not in the pool, and it is never made a second time")]
    VolumeMissing,
    #[error("{step}: {error}")]
    Failed { step: &'static str, error: HostError },
}

impl JobError {
    /// Returns whether a call may still take effect.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Failed { error: HostError::Disconnected(_), .. })
    }

    /// Returns whether the host answered, and did not do it.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed { error: HostError::Refused(_), .. })
    }

    /// Returns whether the host refused because of the file at `path`.
    pub(super) fn is_about_file(&self, path: &str) -> bool {
        matches!(self, Self::Failed { error, .. } if error.is_refusal_of_file(path))
    }

    /// Returns whether the host refused because of the domain's console log, if that has one.
    pub(super) fn is_about_log(&self, log_path: Option<&str>) -> bool {
        log_path.is_some_and(|path| self.is_about_file(path))
    }
}

pub type JobResult<T = ()> = Result<T, JobError>;

/// Fails a step for a cause that the job found itself, as if the host had refused.
pub(super) fn refused<T>(step: &'static str, cause: impl Into<String>) -> JobResult<T> {
    Err(JobError::Failed { step, error: HostError::Refused(cause.into()) })
}

/// Skips a step that the job can do without, if the host refused it.
pub(super) fn unless_refused<T>(result: JobResult<T>) -> JobResult<Option<T>> {
    match result {
        Err(error) if error.is_refusal() => Ok(None),
        other => other.map(Some),
    }
}
