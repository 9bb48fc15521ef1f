//! `host evacuate`: has a host's machines migrated live, or says where each would go.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::mode;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{ConditionExt, Conditioned, Object, PAUSED, Reason};
use crate::cli::management::{Management, Target};
use crate::cli::output::{Report, parse_duration, table};
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The LibvirtHost
    host: String,
    /// Return only when the host may be taken down
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
    /// Change nothing, and list where each machine would go. Exits 1 if one could not move
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

/// Where one machine would go. It has either a host or a cause.
#[derive(Serialize)]
pub(super) struct Move {
    /// This is `namespace/name`.
    pub machine: String,
    pub to: Option<String>,
    pub cause: Option<String>,
}

pub(super) async fn run(target: &Target, options: &Options) -> Result<Report> {
    let host = &options.host;
    let management = Management::connect(target).await?;
    management.host(host).await?;
    if options.dry_run {
        return Ok(report(host, &moves(&Snapshot::take(&management).await?, host)));
    }
    let report = mode::patch(&management, host, HostMode::Evacuating).await?;
    if !options.wait {
        return Ok(report);
    }
    mode::wait_until_clear(&management, host, HostMode::Evacuating, options.timeout).await
}

/// Tries the evacuation on a copy of the fleet.
pub(super) fn moves(snapshot: &Snapshot, host: &str) -> Vec<Move> {
    let mut trial = Trial::new(snapshot);
    let leaving =
        snapshot.machines_on(host).filter(|machine| machine.spec.provider_id.is_some() && !machine.is_deleting());
    let try_move = |machine: &LibvirtMachine| {
        let outcome = match standstill(machine) {
            Some(cause) => Err(cause),
            None => trial.migrate(machine).map_err(|refusal| refusal.message().to_owned()),
        };
        Move { machine: machine.key().to_string(), to: outcome.clone().ok(), cause: outcome.err() }
    };
    leaving.map(try_move).collect()
}

/// Only a machine that runs, and is not paused, is moved.
fn standstill(machine: &LibvirtMachine) -> Option<String> {
    if machine.condition(PAUSED).is_some_and(ConditionExt::is_true) {
        return Some("the machine or its cluster is paused".to_owned());
    }
    let ready = machine.ready().filter(|ready| !ready.is_true() && !ready.has_reason(Reason::NetworkUnavailable))?;
    Some(format!("it does not run: {}", ready.message))
}

fn report(host: &str, moves: &[Move]) -> Report {
    let row = |each: &Move| {
        format!(
            "{}\t{}\t{}",
            each.machine,
            each.to.as_deref().unwrap_or("-"),
            each.cause.as_deref().unwrap_or_default()
        )
    };
    let text = match moves {
        [] => format!("{host} has no machine to move"),
        _ => table("MACHINE\tTO\tWHY NOT", moves.iter().map(row)),
    };
    Report { text, json: json!({"host": host, "machines": moves}), is_good: moves.iter().all(|each| each.to.is_some()) }
}
