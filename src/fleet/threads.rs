//! Running blocking calls to a host.

use std::fmt::Display;
use std::thread;

use tokio::sync::oneshot;

use crate::hypervisor::HostError;

/// Runs `work` on a thread of its own, never on one of a shared pool. A hung host then holds only as many threads as
/// its session lets it start.
pub(super) async fn on_thread<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<HostError> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    #[cfg(test)]
    let token = running::token();
    let run = move || {
        #[cfg(test)]
        let _token = token;
        // The caller may have stopped waiting.
        let _ = sender.send(work());
    };
    builder().spawn(run).map_err(could_not_run)?;
    receiver.await.map_err(could_not_run)?
}

/// Returns the builder of a thread that calls a host.
pub(super) fn builder() -> thread::Builder {
    thread::Builder::new().name("libvirt".into())
}

fn could_not_run(cause: impl Display) -> HostError {
    HostError::Disconnected(format!("the manager could not run the call: {cause}"))
}

/// A paused clock jumps ahead while these threads work, since tokio does not know of them. So a test counts them.
#[cfg(test)]
pub(super) mod running {
    use std::sync::Arc;

    thread_local! {
        static TOKEN: Arc<()> = Arc::default();
    }

    pub(super) fn token() -> Arc<()> {
        TOKEN.with(Arc::clone)
    }

    /// Returns how many of the calls that this thread started have not ended.
    pub(crate) fn count() -> usize {
        TOKEN.with(Arc::strong_count) - 1
    }
}
