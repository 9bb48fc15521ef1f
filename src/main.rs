//! The `capi-libvirt` command.

use std::process::ExitCode;
use std::sync::Arc;

use capi_libvirt::hypervisor::Libvirt;
use capi_libvirt::{cli, manager};
use clap::Parser;

/// The Cluster API infrastructure provider for libvirt.
#[derive(Parser)]
#[command(name = "capi-libvirt", version)]
enum Command {
    /// Run the controllers
    Manager(manager::Options),
    /// Print the install
    Manifests(cli::manifests::Options),
}

fn main() -> ExitCode {
    // Before anything builds a TLS client. kube brings ring already; the successor would add a second crypto library.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let result = match Command::parse() {
        Command::Manager(options) => run(manager::run(options, Arc::new(Libvirt))),
        Command::Manifests(options) => cli::manifests::render(&options).map(|yaml| print!("{yaml}")),
    };
    match result {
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
