//! `host`: adding a host, and setting its mode.

mod add;
mod credentials;
mod discovery;
mod offers;
pub mod reserve;

use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::management::request;
use super::output::{duration, wait};
use super::{Management, Report, Target};
use crate::api::{CLEARED, Condition, Conditioned, HostMode, LibvirtHost};
use crate::model::Key;

/// Two boards can report one UUID, and libvirt makes up another at each start for a board that reports none.
pub const UUID_ADVICE: &str = "set host_uuid_source = \"machine-id\" in its /etc/libvirt/libvirtd.conf, \
    or in virtqemud.conf if it runs that daemon, and restart the daemon";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a host, register it, and wait until the manager has connected
    Add(Box<add::Options>),
    /// Keep its machines, and place no new ones there
    Cordon(Named),
    /// Have Cluster API replace its machines elsewhere
    Drain(Clearing),
    /// Shut its guests down, and hold off repair and remediation, until `host activate`
    Maintain(Clearing),
    /// Let its machines be deleted though it does not answer
    Lost(Named),
    /// Put it back in service
    Activate(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The LibvirtHost
    host: String,
}

#[derive(clap::Args)]
pub struct Clearing {
    #[command(flatten)]
    named: Named,
    /// Return only when the host may be taken down
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "1h", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(command: Command, target: &Target) -> Result<Report> {
    let clearing = |mode, options: Clearing| (mode, options.named, options.wait.then_some(options.timeout));
    let (mode, Named { host }, patience) = match command {
        Command::Add(options) => return add::run(&options, target).await,
        Command::Cordon(named) => (HostMode::Cordoned, named, None),
        Command::Drain(options) => clearing(HostMode::Draining, options),
        Command::Maintain(options) => clearing(HostMode::Maintenance, options),
        Command::Lost(named) => (HostMode::Lost, named, None),
        Command::Activate(named) => (HostMode::Active, named, None),
    };
    let management = Management::connect(target).await?;
    management.get::<LibvirtHost>(&Key::global(&host)).await?;
    let (hosts, patch) =
        (Api::<LibvirtHost>::all(management.client.clone()), Patch::Merge(json!({"spec": {"mode": mode}})));
    request("setting the mode", hosts.patch(&host, &PatchParams::default(), &patch)).await?;
    let (said, answer) = (format!("{host} is {mode:?}"), json!({"host": host, "mode": mode}));
    let Some(patience) = patience else {
        let next = match mode {
            HostMode::Draining | HostMode::Maintenance => format!(
                "; before taking it down: kubectl wait --for=condition={CLEARED} libvirthost/{host} --timeout=1h"
            ),
            HostMode::Lost => {
                "; its machines can now be deleted, and their domains are removed if it returns".to_owned()
            }
            _ => String::new(),
        };
        return Ok(Report::new(said + &next, answer));
    };
    let outcome = await_condition(&management, &host, CLEARED, patience, |_| false).await?;
    let mut report = Report::new(
        outcome
            .as_ref()
            .map_or_else(|state| format!("{said}, and not clear yet: {state}"), |_| format!("{said}, and clear")),
        answer,
    );
    (report.is_good, report.json["cleared"], report.json["message"]) =
        (outcome.is_ok(), json!(outcome.is_ok()), json!(outcome.unwrap_or_else(|state| state)));
    Ok(report)
}

/// The condition's message: `Ok` once it is True of the spec as it is now, `Err` in the end or if `is_hopeless`.
async fn await_condition(
    management: &Management,
    host: &str,
    kind: &str,
    patience: Duration,
    is_hopeless: fn(&Condition) -> bool,
) -> Result<Result<String, String>> {
    let look = async || {
        let host: LibvirtHost = management.get(&Key::global(host)).await?;
        Ok(match host.condition(kind).filter(|condition| condition.observed_generation == host.metadata.generation) {
            Some(condition) if condition.status == "True" => Ok(Ok(condition.message.clone())),
            Some(condition) if is_hopeless(condition) => Ok(Err(condition.message.clone())),
            Some(condition) => Err(condition.message.clone()),
            None => Err("the manager has not reported on it; if that lasts, run `capi-libvirt doctor`".to_owned()),
        })
    };
    Ok(wait(patience, look).await?.flatten())
}
