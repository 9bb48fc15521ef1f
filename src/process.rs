//! What the process needs before any command runs.

pub fn run<T>(command: impl Future<Output = T>) -> anyhow::Result<T> {
    // Before anything builds a TLS client. kube brings ring already; the successor would add a second crypto library.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The work is mostly waiting, and a thread for each core of a large node would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    Ok(result)
}
