//! The `capi-libvirt` command.

use std::process::ExitCode;
use std::sync::Arc;

use capi_libvirt::hypervisor::Libvirt;
use capi_libvirt::manager;
use clap::Parser;

/// The Cluster API infrastructure provider for libvirt.
#[derive(Parser)]
#[command(name = "capi-libvirt", version)]
enum Command {
    /// Run the controllers
    Manager(manager::Options),
}

fn main() -> ExitCode {
    // Before anything builds a TLS client. kube brings ring already; the successor would add a second crypto library.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let Command::Manager(options) = Command::parse();
    match run(manager::run(options, Arc::new(Libvirt))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("capi-libvirt: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The work is mostly waiting, and a thread for each core of a large node would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
