//! Running blocking calls to a host.

use std::fmt::Display;
use std::thread;

use tokio::sync::oneshot;

use crate::hypervisor::HostError;

/// Runs `work` on a thread of its own, never on one of a shared pool. A hung host then holds only as many threads as
/// its session lets it start.
pub async fn on_thread<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<HostError> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    let run = move || {
        // The caller may have stopped waiting.
        let _ = sender.send(work());
    };
    builder().spawn(run).map_err(could_not_run)?;
    receiver.await.map_err(could_not_run)?
}

/// Returns the builder of a thread that calls a host.
pub fn builder() -> thread::Builder {
    thread::Builder::new().name("libvirt".into())
}

fn could_not_run(cause: impl Display) -> HostError {
    HostError::Disconnected(format!("the manager could not run the call: {cause}"))
}
