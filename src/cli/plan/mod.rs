//! `plan`: whether the clusters in some files would fit, and where. It changes nothing.

mod desired;
mod group;
mod input;
mod rollout;
mod topology;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use desired::{Desired, key_of};
use rollout::{Outcome, Rollout};
use serde_json::json;

use super::output::{BAD, GOOD, styled, table};
use super::snapshot::Snapshot;
use super::trial::Trial;
use super::{Management, Report};
use crate::api::capi::Reference;
use crate::api::{Object, counted};
use crate::model::Key;

#[derive(clap::Args)]
pub struct Options {
    /// A file or a folder of manifests, or - for standard input; may be repeated
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
}

pub async fn run(management: &Management, options: &Options) -> Result<Report> {
    let desired = Desired { management, files: input::read(&options.filename, &management.namespace)? };
    anyhow::ensure!(!desired.files.is_empty(), "the files hold no object");
    let mut snapshot = Snapshot::take(management).await?;
    let notes = desired.lay_over(&mut snapshot)?;
    let cluster_of = |control_plane: &Key| {
        let is_it = |key: &&Key| {
            key.namespace == control_plane.namespace
                && snapshot.capi_clusters[*key].spec.control_plane_ref.name == control_plane.name
        };
        snapshot.capi_clusters.keys().find(is_it).cloned()
    };
    let mut groups = group::all(&desired, cluster_of).await?;
    for cluster in desired.of_kind("Cluster").filter(|cluster| cluster["spec"]["topology"].is_object()) {
        let key = key_of(cluster);
        let Some((infrastructure, more)) =
            topology::expand(&desired, cluster).await.with_context(|| format!("Cluster {key}"))?
        else {
            continue;
        };
        if let Some(cluster) = snapshot.capi_clusters.get_mut(&key) {
            Arc::make_mut(cluster).spec.infrastructure_ref =
                Reference { kind: "LibvirtCluster".into(), name: key.name.clone() };
        }
        snapshot.clusters.insert(infrastructure.key(), Arc::new(infrastructure));
        groups.extend(more);
    }

    let mut trial = Trial::new(&snapshot);
    let mut rollouts: Vec<_> =
        groups.into_iter().map(|group| Rollout::begin(group, &snapshot, &mut trial)).collect::<Result<_>>()?;
    rollouts.sort_by_key(|rollout| !rollout.is_control_plane());
    // One merge starts them all, so every surge has to fit at once.
    rollouts.iter_mut().for_each(|rollout| rollout.fill(&mut trial));
    while rollouts.iter_mut().fold(false, |any, rollout| rollout.advance(&mut trial) | any) {}

    let mut outcomes: Vec<_> = rollouts.into_iter().map(|rollout| rollout.outcome).collect();
    outcomes.sort_by(|one, other| one.cluster.cmp(&other.cluster));
    let fits = outcomes.iter().all(|outcome| outcome.refusal.is_none());
    Ok(Report {
        is_good: fits,
        ..Report::new(render(&outcomes, &notes, fits), json!({"fits": fits, "groups": outcomes, "notes": notes}))
    })
}

fn render(outcomes: &[Outcome], notes: &[String], fits: bool) -> String {
    let row = |outcome: &Outcome| {
        let Outcome { cluster, name, existing, replicas, replaced, surge, .. } = outcome;
        let change = match replaced {
            0 if existing == replicas => "none".to_owned(),
            0 if *existing == 0 => "create".to_owned(),
            0 => "scale".to_owned(),
            _ => format!("replace {replaced}, surge {surge}"),
        };
        let mut by_place: BTreeMap<_, usize> = BTreeMap::new();
        outcome.placements.iter().for_each(|each| *by_place.entry((&each.host, &each.instance_type)).or_default() += 1);
        let places = by_place.iter().map(|((host, size), count)| format!("{count} {size} on {host}"));
        let places: Vec<_> =
            places.chain(outcome.refusal.iter().map(|_| styled(BAD, "no place for the next"))).collect();
        format!("{cluster}\t{name}\t{existing} -> {replicas}\t{change}\t{}", places.join(", "))
    };
    let refusals = outcomes
        .iter()
        .filter_map(|outcome| Some(format!("{} {}: {}\n", outcome.cluster, outcome.name, outcome.refusal.as_ref()?)));
    let remarks: String = refusals.chain(notes.iter().map(|note| format!("Note: {note}.\n"))).collect();
    let placed = counted(outcomes.iter().map(|outcome| outcome.placements.len()).sum(), "new machine");
    let verdict = if fits { styled(GOOD, format!("It fits, with {placed}.")) } else { styled(BAD, "It does not fit.") };
    if outcomes.is_empty() {
        return format!("{remarks}The files ask for no libvirt machine.");
    }
    format!("{}\n{remarks}{verdict}", table("CLUSTER\tGROUP\tMACHINES\tCHANGE\tNEW MACHINES", outcomes.iter().map(row)))
}
