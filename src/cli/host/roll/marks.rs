//! How far a roll has come. Each host has that in an annotation, so that anyone can carry on from anywhere.

use anyhow::{Result, bail};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::latest::{HostMode, LibvirtHost};
use crate::cli::management::{Management, request};

const ROLL_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/roll";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Step {
    Waiting,
    Evacuating,
    /// The command has succeeded.
    Returning,
    Done,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Mark {
    pub step: Step,
    /// The mode that the host gets back.
    pub mode: HostMode,
}

impl Mark {
    fn of(host: &LibvirtHost) -> Option<Self> {
        serde_json::from_str(host.annotations().get(ROLL_ANNOTATION)?).ok()
    }

    pub(super) async fn write(management: &Management, host: &str, mark: Option<Self>) -> Result<()> {
        let value = mark.map(|mark| json!(mark).to_string());
        let patch = Patch::Merge(json!({"metadata": {"annotations": {ROLL_ANNOTATION: value}}}));
        let hosts = Api::<LibvirtHost>::all(management.client.clone());
        request("recording the roll's progress", hosts.patch(host, &PatchParams::default(), &patch)).await.map(drop)
    }
}

/// Returns each host's name with its mark, and marks those that are not part of an unfinished roll yet.
pub(super) async fn begin_or_resume(
    management: &Management,
    hosts: &[LibvirtHost],
    restart: bool,
) -> Result<Vec<(String, Mark)>> {
    let is_unfinished = hosts.iter().filter_map(Mark::of).any(|mark| mark.step != Step::Done);
    let mut marks = Vec::new();
    for host in hosts {
        let mark = match Mark::of(host) {
            Some(mark) if is_unfinished && !restart => mark,
            Some(mark) if mark.step != Step::Done => Mark { step: Step::Waiting, ..mark },
            _ => Mark { step: Step::Waiting, mode: mode_to_restore(host)? },
        };
        marks.push((host.name_any(), mark));
    }
    // A mark that is left of an old roll must go before any of the new one is written, or it would count for that.
    let (old, new): (Vec<_>, Vec<_>) = hosts.iter().zip(&marks).partition(|(host, _)| Mark::of(host).is_some());
    if !is_unfinished || restart {
        for (_, (name, _)) in &old {
            Mark::write(management, name, None).await?;
        }
    }
    for (_, (name, mark)) in new.into_iter().chain(old.into_iter().filter(|_| !is_unfinished || restart)) {
        Mark::write(management, name, Some(*mark)).await?;
    }
    Ok(marks)
}

pub(super) fn mode_to_restore(host: &LibvirtHost) -> Result<HostMode> {
    match host.spec.mode() {
        HostMode::Active | HostMode::Evacuating => Ok(HostMode::Active),
        HostMode::Cordoned => Ok(HostMode::Cordoned),
        mode => bail!("{} is {mode:?}; activate it, or leave it out with --selector", host.name_any()),
    }
}
