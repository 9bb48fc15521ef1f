//! `plan`: whether the clusters in some files would fit, and where. It changes nothing.

mod admission;
mod desired;
mod endpoints;
mod fields;
pub(super) mod group;
mod input;
mod json;
mod owners;
mod render;
pub(super) mod rollout;
mod topology;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::admission::Admission;
use self::desired::Desired;
use self::group::Group;
use self::input::Input;
use self::json::key_of;
use self::render::render;
use self::rollout::{Outcome, Rollout};
use super::management::Management;
use super::output::Report;
use super::snapshot::Snapshot;
use super::staleness::warn_if_manager_is_silent;
use super::trial::Trial;
use crate::api::Object;
use crate::api::capi::Reference;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A file or a folder of manifests, or - for standard input; may be repeated
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let Input { objects: files, mut notes } = input::read(&options.filename, &management.namespace)?;
    ensure!(!files.is_empty(), "the files hold no object");
    let desired = Desired { management, files };
    let admission = Admission::check_form(&desired).await?;
    let mut snapshot = Snapshot::take_for_caller(management).await?;
    warn_if_manager_is_silent(management).await;
    notes.extend(desired.lay_over(&mut snapshot)?);
    let mut groups = owners::groups(&desired, &snapshot, &mut notes).await?;
    groups.extend(expand_topologies(&desired, &mut snapshot, &mut notes).await?);
    notes.extend(admission.try_on_server().await?);

    let outcomes = play(groups, &snapshot)?;
    let conflicts = endpoints::conflicts(&desired, &snapshot, &outcomes);
    if snapshot.is_tenants && desired.of_kind("Cluster").next().is_some() {
        notes.push("the endpoints of other namespaces are not compared".to_owned());
    }
    let fits = conflicts.is_empty() && outcomes.iter().all(|outcome| outcome.refusal.is_none());
    let json = json!({"fits": fits, "groups": outcomes, "conflicts": conflicts, "notes": notes});
    Ok(Report { text: render(&outcomes, &conflicts, &notes, fits), json, is_good: fits })
}

/// Returns the groups of each Cluster that has a ClusterClass, and adds the LibvirtCluster that it would get.
async fn expand_topologies(
    desired: &Desired<'_>,
    snapshot: &mut Snapshot,
    notes: &mut Vec<String>,
) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for cluster in desired.of_kind("Cluster") {
        if !cluster["spec"]["topology"].is_object() {
            continue;
        }
        let key = key_of(cluster);
        let expanded = topology::expand(desired, cluster).await.with_context(|| format!("Cluster {key}"))?;
        let Some(expanded) = expanded else {
            notes.push(format!("the class of Cluster {key} is another provider's, so its machines are not counted"));
            continue;
        };
        if let Some(cluster) = snapshot.capi_clusters.get_mut(&key) {
            let reference = Reference { kind: "LibvirtCluster".into(), name: key.name.clone() };
            Arc::make_mut(cluster).spec.infrastructure_ref = reference;
        }
        snapshot.clusters.insert(expanded.infrastructure.key(), Arc::new(expanded.infrastructure));
        groups.extend(expanded.groups);
    }
    Ok(groups)
}

/// Rolls all groups out side by side, as they would be after one merge.
pub(super) fn play(groups: Vec<Group>, snapshot: &Snapshot) -> Result<Vec<Outcome>> {
    let mut trial = Trial::new(snapshot);
    trial.add_waiting(|owner| !groups.iter().any(|group| group.has(owner)));
    let mut rollouts = Vec::new();
    for group in groups {
        rollouts.push(Rollout::begin(group, snapshot, &mut trial)?);
    }
    rollouts.sort_by_key(|rollout| !rollout.is_control_plane());
    // They all start at once, so every surge has to fit at once.
    for rollout in &mut rollouts {
        rollout.fill(&mut trial);
    }
    while !rollouts.iter().all(Rollout::has_ended) {
        for rollout in &mut rollouts {
            if !rollout.has_ended() {
                rollout.advance(&mut trial);
            }
        }
    }
    let mut outcomes: Vec<_> = rollouts.into_iter().map(|rollout| rollout.outcome).collect();
    outcomes.sort_by(|one, other| one.cluster.cmp(&other.cluster));
    Ok(outcomes)
}
