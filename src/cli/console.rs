//! `console`: a machine's serial console, from the log on its host.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::management::Management;
use super::output::{Format, Report, print};
use crate::api::LibvirtMachine;
use crate::api::capi::Machine;
use crate::api::latest::LibvirtHost;
use crate::fleet::logs::LogReader;
use crate::guest::redact::{printable, without_secrets};
use crate::hypervisor::{HostError, Hypervisor};
use crate::model::{Key, LOG_POOL, LogPosition, VmId, VolumeRef, VolumeRole};

/// Only this much of the end of a log is shown.
const MOST_BYTES: u64 = 4 << 20;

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
    let host: LibvirtHost = management.get(&Key::global(machine.host().unwrap_or_default())).await?;
    let host = management.reach(&host).await?;
    let log = find_log(&*host, &vm, &bound.root_disk.pool)?;
    let reader = LogReader { host: &*host, log: &log, limit: MOST_BYTES };
    let shown = |bytes: &[u8]| if options.show_secrets { printable(bytes) } else { without_secrets(&printable(bytes)) };
    let mut position =
        LogPosition { offset: host.volume_length(&log)?.saturating_sub(MOST_BYTES), last_bytes: Vec::new() };
    let mut pending = Vec::new();
    loop {
        let piece = reader.read_after(&position)?;
        position = piece.end;
        pending.extend(&piece.bytes);
        pending.drain(..pending.len().saturating_sub(MOST_BYTES as usize));
        if piece.has_more {
            continue;
        }
        if !options.follow {
            let text = shown(&pending);
            return Ok(Report::new(&text, json!({"machine": vm.machine.to_string(), "console": text})));
        }
        // Only whole lines are shown while the guest writes, since half of a token is not recognized.
        let length = if piece.bytes.is_empty() { pending.len() } else { length_of_whole_lines(&pending) };
        let ready: Vec<_> = pending.drain(..length).collect();
        if !print(&shown(&ready))? {
            return Ok(Report::new("", ()));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Finds the LibvirtMachine of that name, or else that of the Machine of that name.
async fn find_machine(management: &Management, key: &Key) -> Result<LibvirtMachine> {
    if let Some(machine) = management.find(key).await? {
        return Ok(machine);
    }
    let Some(owner) = management.find::<Machine>(key).await? else {
        bail!("there is no Machine or LibvirtMachine {key}");
    };
    management.get(&key.sibling(&owner.spec.infrastructure_ref.name)).await
}

fn length_of_whole_lines(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)
}

/// Finds the log through the domain, or else by its name, since it can outlive the domain.
///
/// The first release kept it beside the root disk, in `root_pool`.
fn find_log(host: &dyn Hypervisor, vm: &VmId, root_pool: &str) -> Result<VolumeRef> {
    let name = vm.volume_name(VolumeRole::Console);
    let domain = host.domain(vm.uuid)?.filter(|domain| domain.is_for(&vm.machine) && domain.unreadable.is_none());
    if let Some(domain) = domain {
        let path =
            domain.console_log.context("the machine has no console log, because its host could not provide one")?;
        return host.volume_at(&path)?.with_context(|| format!("the log {path} is in no active storage pool"));
    }
    for pool in [LOG_POOL, root_pool] {
        let log = VolumeRef { pool: pool.to_owned(), name: name.clone() };
        if HostError::or_default(host.volume(&log))?.is_some() {
            return Ok(log);
        }
    }
    bail!("the host has no console log of this machine")
}
