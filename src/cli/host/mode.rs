//! The commands that set a host's mode.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{replacements, risk};
use crate::api::CLEARED;
use crate::api::latest::{HostMode, LibvirtHost};
use crate::cli::condition::{Outcome, wait_for};
use crate::cli::management::{Management, Target, request};
use crate::cli::output::{DOUBTFUL, Report, can_ask, confirm, parse_duration, print_stderr, styled};
use crate::cli::snapshot::Snapshot;
use crate::cli::staleness::warn_if_manager_is_silent;
use crate::placement::is_connected;

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The LibvirtHost
    host: String,
}

#[derive(clap::Args)]
pub(crate) struct Losing {
    #[command(flatten)]
    named: Named,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub(crate) struct Clearing {
    #[command(flatten)]
    named: Named,
    /// Return only when the host may be taken down, and after a drain, when the replacements serve
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
    /// Change nothing, and exit with 1, if a cluster would lose its quorum or all its workers
    #[arg(long)]
    if_safe: bool,
    /// Do not ask if a cluster would lose them
    #[arg(short, long, conflicts_with = "if_safe")]
    yes: bool,
}

/// Sets the mode, and says what comes next.
pub(super) async fn set(target: &Target, options: &Named, mode: HostMode) -> Result<Report> {
    let management = Management::connect(target).await?;
    // This gives a plainer error for a wrong name than the patch would.
    management.host(&options.host).await?;
    patch(&management, &options.host, mode).await
}

/// Sets the mode Lost. A person is asked first, since guests that still run there could then be replaced.
pub(super) async fn lose(target: &Target, options: &Losing) -> Result<Report> {
    let name = &options.named.host;
    let management = Management::connect(target).await?;
    let host = management.host(name).await?;
    if is_connected(&host) {
        print_stderr(format!("{} {name} answers, so it is not lost", styled(DOUBTFUL, "warning:")));
    }
    if host.spec.mode() != HostMode::Lost && !options.yes && can_ask() {
        confirm(&format!("Is {name} powered off, so that its machines may be given up?"), "give --yes")?;
    }
    patch(&management, name, HostMode::Lost).await
}

/// Sets a mode that clears the host of running guests, and waits for that if it is asked to.
pub(super) async fn clear(target: &Target, options: &Clearing, mode: HostMode) -> Result<Report> {
    let host = &options.named.host;
    let management = Management::connect(target).await?;
    let mode_before = management.host(host).await?.spec.mode();

    let before = read_fleet(&management, options).await?;
    let risks = before.as_ref().map(|snapshot| risk::of_clearing(snapshot, host, mode));
    for risk in risks.iter().flatten() {
        print_stderr(format!("{} {risk}", styled(DOUBTFUL, "warning:")));
    }
    let is_risky = risks.as_ref().is_some_and(|risks| !risks.is_empty());
    if is_risky && options.if_safe {
        let text = format!("{host} stays {mode_before:?}, since {mode:?} is not safe");
        return Ok(Report { text, json: json!({"host": host, "mode": mode_before, "risks": risks}), is_good: false });
    }
    if is_risky && mode != mode_before && !options.yes && can_ask() {
        confirm(&format!("Set {host} to {mode:?} all the same?"), "give --yes")?;
    }

    let mut report = patch(&management, host, mode).await?;
    if options.wait {
        let began = Instant::now();
        report = wait_until_clear(&management, host, mode, options.timeout).await?;
        if let Some(before) = before.filter(|_| report.is_good && mode == HostMode::Draining) {
            let time_left = options.timeout.saturating_sub(began.elapsed());
            let missing = replacements::wait(&management, &before, host, time_left).await?;
            report.json["replaced"] = json!(missing.is_none());
            if let Some(missing) = missing {
                report.text += &format!(", but {missing}");
                report.is_good = false;
            }
        }
    }
    report.json["risks"] = json!(risks);
    Ok(report)
}

/// Gives `None` if the machines cannot be read. An account that may only edit hosts can still set their mode.
async fn read_fleet(management: &Management, options: &Clearing) -> Result<Option<Snapshot>> {
    const UNKNOWN: &str = "cannot tell whether a cluster would lose its quorum or all its workers";
    warn_if_manager_is_silent(management).await;
    match Snapshot::take(management).await {
        Ok(snapshot) => Ok(Some(snapshot)),
        Err(error) if options.if_safe => Err(error.context(UNKNOWN)),
        Err(error) => {
            print_stderr(format!("{} {UNKNOWN}: {error:#}", styled(DOUBTFUL, "warning:")));
            Ok(None)
        }
    }
}

pub(super) async fn wait_until_clear(
    management: &Management,
    host: &str,
    mode: HostMode,
    timeout: Duration,
) -> Result<Report> {
    let Outcome { is_met, message } = wait_for::<LibvirtHost>(management, host, CLEARED, timeout, |_| false).await?;
    let text = if is_met {
        format!("{host} is {mode:?}, and clear")
    } else {
        format!("{host} is {mode:?}, and not clear yet: {message}")
    };
    let json = json!({"host": host, "mode": mode, "cleared": is_met, "message": message});
    Ok(Report { text, json, is_good: is_met })
}

pub(super) async fn patch(management: &Management, host: &str, mode: HostMode) -> Result<Report> {
    let hosts = Api::<LibvirtHost>::all(management.client.clone());
    let patch = Patch::Merge(json!({"spec": {"mode": mode}}));
    request("setting the mode", hosts.patch(host, &PatchParams::default(), &patch)).await?;
    let next = match mode {
        HostMode::Evacuating | HostMode::Draining | HostMode::Maintenance => {
            format!("; before taking it down: kubectl wait --for=condition={CLEARED} libvirthost/{host} --timeout=1h")
        }
        HostMode::Lost => "; its machines can now be deleted, and their domains are removed if it returns".to_owned(),
        HostMode::Active | HostMode::Cordoned => String::new(),
    };
    Ok(Report::new(format!("{host} is {mode:?}{next}"), json!({"host": host, "mode": mode})))
}
