//! The operator's commands.

mod bundle;
mod capacity;
mod condition;
mod console;
mod csi;
mod doctor;
#[cfg(test)]
mod foresight;
mod host;
mod image;
mod loss;
mod management;
mod manifests;
mod members;
mod migrate;
mod mobility;
mod orphans;
mod output;
mod own_vm;
mod plan;
mod query;
mod snapshot;
mod staleness;
mod trial;
mod up;
mod usage;
mod version;

use anyhow::{Result, ensure};
use clap::Subcommand;

use self::management::{Management, Target};
use self::output::{Format, Report};

/// The exit code of a command that could not do its work. One that did, and whose answer is no, exits with 1.
const EXIT_ERROR: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Common {
    #[command(flatten)]
    target: Target,
    /// The form of the output
    #[arg(short, long, global = true, value_enum, default_value = "table", help_heading = "Common options")]
    output: Format,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a management cluster in a VM on a bare host, with this provider in it. Run again, it carries on
    Up(Box<up::Options>),
    /// Remove what `up` has made
    Down(up::down::Options),
    /// List, add or remove hosts, set their modes, or patch them all in turn
    #[command(subcommand)]
    Host(host::Command),
    /// Register a golden image, or build one
    #[command(subcommand)]
    Image(image::Command),
    /// Say what is wrong, the root cause first, and how to fix it. Exits 1 on a fault
    Doctor(doctor::Options),
    /// Show how full the fleet is, what still fits, and whether it survives the loss of a host or a zone
    Capacity,
    /// Show what each namespace takes, against its quota
    Usage(usage::Options),
    /// Say whether the clusters in some files would fit, and where. Exits 1 if they would not
    Plan(plan::Options),
    /// Move a machine to another host
    Migrate(migrate::Options),
    /// Print a machine's serial console
    Console(console::Options),
    /// List the domains and volumes that no machine claims, or remove them
    Orphans(orphans::Options),
    /// Write one archive for a bug report, with no secret in it
    Bundle(bundle::Options),
    /// Print the versions of this program, of the installed manager and of the hosts' libvirt
    Version(version::Options),
    /// Run a half of the CSI driver. The manager deploys both
    #[command(subcommand)]
    Csi(csi::Command),
    /// Print the install
    Manifests(manifests::Options),
}

/// Runs the command, and returns its exit code.
pub(crate) async fn run(command: Command, common: &Common) -> u8 {
    match dispatch(command, common).await.and_then(|report| report.print(common.output)) {
        Ok(true) => 0,
        Ok(false) => 1,
        Err(error) => {
            output::print_stderr(format!("capi-libvirt: {error:#}"));
            EXIT_ERROR
        }
    }
}

async fn dispatch(command: Command, common: &Common) -> Result<Report> {
    ensure!(
        common.output != Format::Csv || matches!(command, Command::Usage(_)),
        "--output: only `usage` has a CSV form"
    );
    // This connects only for the commands that await it.
    let management = Management::connect(&common.target);
    match command {
        Command::Up(options) => up::run(&options).await,
        Command::Down(options) => up::down::run(&options).await,
        Command::Host(command) => host::run(command, &common.target).await,
        Command::Image(command) => image::run(command, &management.await?).await,
        Command::Doctor(options) => doctor::run(&management.await?, &options).await,
        Command::Capacity => capacity::run(&management.await?).await,
        Command::Usage(options) => usage::run(&management.await?, &options, common.output).await,
        Command::Plan(options) => plan::run(&management.await?, &options).await,
        Command::Migrate(options) => migrate::run(&management.await?, &options).await,
        Command::Console(options) => console::run(&management.await?, &options, common.output).await,
        Command::Orphans(options) => orphans::run(&management.await?, &options).await,
        Command::Bundle(options) => bundle::run(&management.await?, &options).await,
        Command::Version(options) => version::run(&common.target, &options).await,
        Command::Csi(command) => csi::run(command, &common.target).await,
        Command::Manifests(options) => manifests::run(&options, &common.target.provider_namespace),
    }
}
