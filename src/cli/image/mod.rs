//! The commands that give the fleet its golden images.

mod add;
pub(super) mod build;
mod hosts;
mod register;
pub(super) mod source;

use anyhow::Result;
use clap::Subcommand;

use super::management::Management;
use super::output::Report;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Register a URL, an image in a registry or a local file, and pin its digest
    Add(add::Options),
    /// Install Kubernetes in a Debian or Ubuntu cloud image, in a VM on one of the hosts, and register the result
    Build(Box<build::Options>),
}

pub(super) async fn run(command: Command, management: &Management) -> Result<Report> {
    match command {
        Command::Add(options) => add::run(management, &options).await,
        Command::Build(options) => build::run(management, &options).await,
    }
}
