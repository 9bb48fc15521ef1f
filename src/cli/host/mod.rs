//! `host`: listing, adding and removing hosts, setting their modes, and rolling them all.

mod add;
mod credentials;
mod discovery;
mod evacuate;
mod host_key;
mod list;
mod merge;
mod mode;
mod offers;
mod remove;
mod replacements;
pub(super) mod reserve;
mod risk;
mod roll;

use anyhow::Result;

pub(super) use self::add::{UUID_ADVICE, name_from};
use self::mode::{Clearing, Losing, Named};
use super::management::Target;
use super::output::Report;
use crate::api::latest::HostMode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show each host's state, and how full it is
    List,
    /// Check a host, register it, and wait until the manager has connected
    Add(Box<add::Options>),
    /// Unregister a host that has no machines. Exits 1 if it has
    Remove(remove::Options),
    /// Keep its machines, and place no new ones there
    Cordon(Named),
    /// Migrate its machines live to other hosts
    Evacuate(evacuate::Options),
    /// Have Cluster API replace its machines elsewhere
    Drain(Clearing),
    /// Shut its guests down, and hold off repair and remediation, until `host activate`
    Maintain(Clearing),
    /// Let its machines be deleted though it does not answer
    Lost(Losing),
    /// Put it back in service
    Activate(Named),
    /// For each host in turn: evacuate it, run a command here, wait until it is Ready, and activate it
    Roll(roll::Options),
}

pub(super) async fn run(command: Command, target: &Target) -> Result<Report> {
    match command {
        Command::List => list::run(target).await,
        Command::Remove(options) => remove::run(target, &options).await,
        Command::Add(options) => add::run(&options, target).await,
        Command::Cordon(options) => mode::set(target, &options, HostMode::Cordoned).await,
        Command::Evacuate(options) => evacuate::run(target, &options).await,
        Command::Roll(options) => roll::run(target, &options).await,
        Command::Drain(options) => mode::clear(target, &options, HostMode::Draining).await,
        Command::Maintain(options) => mode::clear(target, &options, HostMode::Maintenance).await,
        Command::Lost(options) => mode::lose(target, &options).await,
        Command::Activate(options) => mode::set(target, &options, HostMode::Active).await,
    }
}
