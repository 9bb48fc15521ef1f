//! `console`: a machine's serial console, from the log on its host.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::output::{Format, print};
use super::{Management, Report};
use crate::api::capi::Machine;
use crate::api::{LibvirtHost, LibvirtMachine};
use crate::fleet::logs::LogReader;
use crate::guest::redact::{printable, without_secrets};
use crate::hypervisor::{HostError, Hypervisor};
use crate::model::{Key, LOG_POOL, LogPosition, VmId, VolumeRef, VolumeRole};

/// The end of a longer log is what matters.
const MOST_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// A Machine or a LibvirtMachine
    machine: String,
    /// Go on printing what the guest writes
    #[arg(short, long)]
    follow: bool,
    /// Keep what looks like tokens and keys
    #[arg(long)]
    show_secrets: bool,
}

pub async fn run(management: &Management, options: &Options, format: Format) -> Result<Report> {
    ensure!(!options.follow || format == Format::Table, "--follow has no JSON form");
    let key = management.key(&options.machine);
    let machine: LibvirtMachine = match management.find(&key).await? {
        Some(machine) => machine,
        None => {
            let owner = management
                .find::<Machine>(&key)
                .await?
                .with_context(|| format!("there is no Machine or LibvirtMachine {key}"))?;
            management.get(&key.sibling(&owner.spec.infrastructure_ref.name)).await?
        }
    };
    let (vm, bound) =
        machine.vm().zip(machine.resolved()).context("the machine has no VM yet; `capi-libvirt doctor` says why")?;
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
        let news = piece.bytes;
        pending.extend(&news);
        pending.drain(..pending.len().saturating_sub(MOST_BYTES as usize));
        if piece.has_more {
            continue;
        }
        if !options.follow {
            let text = shown(&pending);
            return Ok(Report::new(&text, json!({"machine": vm.machine.to_string(), "console": text})));
        }
        // Whole lines while the guest writes, since half of a token is not recognized.
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let ready: Vec<_> = pending.drain(..if news.is_empty() { pending.len() } else { whole }).collect();
        if !print(&shown(&ready))? {
            return Ok(Report::new("", ()));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// By its name too, since the log can outlive the domain. The first release kept it beside the root disk.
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
    anyhow::bail!("the host has no console log of this machine")
}
