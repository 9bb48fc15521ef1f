//! How a call to a host can fail.

/// A call to a host failed. The variants differ in their remedy, and are chosen where libvirt's error is read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The connection broke, so the call's outcome is unknown.
    #[error("{0}")]
    Disconnected(String),
    /// The host answered, and did not do it.
    #[error("{0}")]
    Refused(String),
}

impl HostError {
    /// Turns a refusal into the default value.
    ///
    /// This is for what a host may refuse while it is otherwise well. Nothing may be deleted on such an answer.
    pub fn or_default<T: Default>(result: HostResult<T>) -> HostResult<T> {
        match result {
            Err(Self::Refused(_)) => Ok(T::default()),
            other => other,
        }
    }

    /// Returns whether the host refused because of the file at `path`.
    ///
    /// libvirt has no error code for a file that QEMU or virtlogd cannot open, so its naming the file is the only sign.
    pub fn is_refusal_of_file(&self, path: &str) -> bool {
        matches!(self, Self::Refused(words) if words.contains(path))
    }
}

pub type HostResult<T> = Result<T, HostError>;
