//! `console`: a machine's serial console, from the log on its host.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::management::{Management, is_forbidden};
use super::output::{Format, Report, print};
use super::query::Query;
use crate::api::capi::Machine;
use crate::api::latest::LibvirtMachine;
use crate::api::{LibvirtQuerySpec, Object};
use crate::fleet::console::ConsoleTail;
use crate::guest::redact::{printable, without_secrets};
use crate::hypervisor::Hypervisor;
use crate::model::{Key, suggestion};

/// Only this much of the end of a log is shown.
const MOST_BYTES: u64 = 4 << 20;
const FOLLOW_EVERY: Duration = Duration::from_secs(1);
/// Each look through the manager is two writes to the API server.
const FOLLOW_BY_MANAGER_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A Machine or a LibvirtMachine
    machine: String,
    /// Go on printing what the guest writes
    #[arg(short, long)]
    follow: bool,
    /// Keep what looks like tokens and keys
    #[arg(long)]
    show_secrets: bool,
}

pub(super) async fn run(management: &Management, options: &Options, format: Format) -> Result<Report> {
    ensure!(!options.follow || format == Format::Table, "--follow has no JSON form");
    let machine = find_machine(management, &management.key(&options.machine)).await?;
    let (Some(vm), Some(bound)) = (machine.vm(), machine.resolved()) else {
        bail!("the machine has no VM yet; `capi-libvirt doctor` says why");
    };
    let reach = async { management.reach(&management.host(machine.host().unwrap_or_default()).await?).await };
    let text = match reach.await {
        Ok(host) => {
            let tail = ConsoleTail::open(&*host, &vm, &bound.root_disk.pool, MOST_BYTES)?;
            from_host(&*host, tail, options).await?
        }
        Err(error) if is_forbidden(&error) => from_manager(management, &machine, options).await?,
        Err(error) => return Err(error),
    };
    Ok(Report::new(&text, json!({"machine": vm.machine.to_string(), "console": text})))
}

/// Returns the console. With `--follow` it prints that itself, for as long as anyone reads.
async fn from_host(host: &dyn Hypervisor, mut tail: ConsoleTail, options: &Options) -> Result<String> {
    let shown = |bytes: &[u8]| if options.show_secrets { printable(bytes) } else { without_secrets(&printable(bytes)) };
    if !options.follow {
        return Ok(shown(&tail.read_all(host)?));
    }
    while print(&shown(&tail.read_lines(host)?))? {
        tokio::time::sleep(FOLLOW_EVERY).await;
    }
    Ok(String::new())
}

/// Does as [`from_host`], for someone who may not have the host's credentials.
async fn from_manager(management: &Management, machine: &LibvirtMachine, options: &Options) -> Result<String> {
    ensure!(!options.show_secrets, "--show-secrets needs the host's credentials, since the manager always hides them");
    let mut query = Query::ask(management, LibvirtQuerySpec::of_console(&machine.key().name)).await?;
    let result = converse(&mut query, options.follow).await;
    query.close().await;
    result
}

async fn converse(query: &mut Query, follow: bool) -> Result<String> {
    if !follow {
        // The first answer keeps back an unfinished line, which is often the one that tells why a boot has stopped.
        let lines = query.answer().await?;
        query.ask_again().await?;
        return Ok(lines + &query.answer().await?);
    }
    while print(&query.answer().await?)? {
        tokio::time::sleep(FOLLOW_BY_MANAGER_EVERY).await;
        query.ask_again().await?;
    }
    Ok(String::new())
}

/// Finds the LibvirtMachine of that name, or else that of the Machine of that name.
async fn find_machine(management: &Management, key: &Key) -> Result<LibvirtMachine> {
    if let Some(machine) = management.find(key).await? {
        return Ok(machine);
    }
    if let Some(owner) = management.find::<Machine>(key).await? {
        return management.get(&key.sibling(&owner.spec.infrastructure_ref.name)).await;
    }
    management.require_namespace(&key.namespace).await?;
    let machines = management.list_in::<LibvirtMachine>(&key.namespace).await.unwrap_or_default();
    let names = machines.iter().filter_map(|machine| machine.metadata.name.as_deref());
    bail!("there is no Machine or LibvirtMachine {key}; {}", suggestion(&key.name, names))
}
