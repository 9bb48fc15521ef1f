//! What the process needs before any command runs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// No fleet needs more. Some container runtimes allow a billion, and programs that we start may close each one.
const MAX_OPEN_FILES: u64 = 1 << 16;

/// Returns how many files the process may have open.
pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit, which is usually 1,024, since each connection to a host takes four files.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    if wanted > open_file_limit() {
        // If this fails, a host that finds no room says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// Prepares the process, and runs `command` on a new runtime.
pub fn run<T>(command: impl Future<Output = T>) -> anyhow::Result<T> {
    raise_open_file_limit();
    // This must come before anything builds a TLS client. kube brings ring already, and its successor would add a
    // second crypto library.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The work is mostly waiting, and a thread for each core of a large node would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    Ok(result)
}
