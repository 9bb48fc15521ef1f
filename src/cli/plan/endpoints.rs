//! Finds the clusters in the files whose endpoint is mistyped, or is another cluster's.

use std::collections::BTreeSet;

use super::desired::Desired;
use super::json::key_of;
use super::rollout::Outcome;
use crate::api::Endpoint;
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;
use crate::model::Key;
use crate::placement::Segment;

pub(super) fn conflicts(desired: &Desired<'_>, snapshot: &Snapshot, outcomes: &[Outcome]) -> Vec<String> {
    let trial = Trial::new(snapshot);
    let segments = |cluster: &Key| segments_of(snapshot, &trial, outcomes, cluster);
    let mut conflicts = Vec::new();
    for cluster in desired.of_kind("Cluster").map(key_of).collect::<BTreeSet<_>>() {
        let Some(endpoint) = endpoint_of(snapshot, &cluster) else { continue };
        if let Some(flaw) = endpoint.flaw() {
            conflicts.push(format!("{cluster}: {flaw}"));
            continue;
        }
        let own = segments(&cluster);
        for other in snapshot.capi_clusters.keys().filter(|other| **other != cluster) {
            if endpoint_of(snapshot, other).is_some_and(|theirs| theirs.is_same_as(&endpoint))
                && segments(other).into_iter().any(|theirs| own.iter().any(|own| own.may_meet(theirs)))
            {
                conflicts.push(format!("{cluster}: {other} has the endpoint {endpoint} too, on the same network"));
            }
        }
    }
    conflicts
}

fn endpoint_of(snapshot: &Snapshot, cluster: &Key) -> Option<Endpoint> {
    let infrastructure = snapshot.infrastructure(cluster)?;
    snapshot.capi_clusters.get(cluster)?.endpoint().or_else(|| infrastructure.spec.control_plane_endpoint.clone())
}

/// Returns the networks on which a cluster's control plane is, or would be.
fn segments_of<'a>(
    snapshot: &'a Snapshot,
    trial: &'a Trial<'a>,
    outcomes: &'a [Outcome],
    cluster: &Key,
) -> Vec<Segment<'a>> {
    let mut places = Vec::new();
    for machine in snapshot.control_plane_of(cluster) {
        places.extend(machine.host().map(|host| (host, machine.spec.endpoint_network())));
    }
    for outcome in outcomes.iter().filter(|outcome| outcome.cluster == cluster.to_string()) {
        if let Some(network) = &outcome.endpoint_network {
            places.extend(outcome.placements.iter().map(|placement| (placement.host.as_str(), network.as_str())));
        }
    }
    places.into_iter().filter_map(|(host, network)| Some(Segment { host: trial.host(host)?, network })).collect()
}
