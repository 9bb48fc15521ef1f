//! The commands that set a host's mode.

use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::condition::{Outcome, wait_for};
use crate::api::{CLEARED, HostMode, LibvirtHost};
use crate::cli::management::{Management, Target, request};
use crate::cli::output::{Report, parse_duration};
use crate::model::Key;

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The LibvirtHost
    host: String,
}

#[derive(clap::Args)]
pub(crate) struct Clearing {
    #[command(flatten)]
    named: Named,
    /// Return only when the host may be taken down
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

/// Sets the mode, and says what comes next.
pub(super) async fn set(target: &Target, options: &Named, mode: HostMode) -> Result<Report> {
    let host = &options.host;
    patch(&Management::connect(target).await?, host, mode).await?;
    let next = match mode {
        HostMode::Draining | HostMode::Maintenance => {
            format!("; before taking it down: kubectl wait --for=condition={CLEARED} libvirthost/{host} --timeout=1h")
        }
        HostMode::Lost => "; its machines can now be deleted, and their domains are removed if it returns".to_owned(),
        HostMode::Active | HostMode::Cordoned => String::new(),
    };
    Ok(Report::new(format!("{host} is {mode:?}{next}"), json!({"host": host, "mode": mode})))
}

/// Sets a mode that clears the host of running guests, and waits for that if it is asked to.
pub(super) async fn clear(target: &Target, options: &Clearing, mode: HostMode) -> Result<Report> {
    if !options.wait {
        return set(target, &options.named, mode).await;
    }
    let host = &options.named.host;
    let management = Management::connect(target).await?;
    patch(&management, host, mode).await?;
    let Outcome { is_met, message } = wait_for(&management, host, CLEARED, options.timeout, |_| false).await?;
    let text = if is_met {
        format!("{host} is {mode:?}, and clear")
    } else {
        format!("{host} is {mode:?}, and not clear yet: {message}")
    };
    let json = json!({"host": host, "mode": mode, "cleared": is_met, "message": message});
    Ok(Report { text, json, is_good: is_met })
}

async fn patch(management: &Management, host: &str, mode: HostMode) -> Result<()> {
    // This gives a plainer error for a wrong name than the patch would.
    management.get::<LibvirtHost>(&Key::global(host)).await?;
    let hosts = Api::<LibvirtHost>::all(management.client.clone());
    let patch = Patch::Merge(json!({"spec": {"mode": mode}}));
    request("setting the mode", hosts.patch(host, &PatchParams::default(), &patch)).await?;
    Ok(())
}
