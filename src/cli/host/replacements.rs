//! Waits for the machines that take the place of a drained host's. The host is clear before the last of them exists.

use std::time::Duration;

use anyhow::Result;

use super::risk::{Part, groups};
use crate::cli::management::Management;
use crate::cli::output::Progress;
use crate::cli::snapshot::Snapshot;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Waits until each cluster is as strong as it was `before`. After `timeout`, it returns what one still lacks.
pub(super) async fn wait(
    management: &Management,
    before: &Snapshot,
    host: &str,
    timeout: Duration,
) -> Result<Option<String>> {
    let mut progress = Progress::start(timeout);
    loop {
        let now = Snapshot::take(management).await;
        progress.clear();
        match shortfall(before, &now?, host) {
            Some(missing) if !progress.is_out_of_time() => progress.show(&missing),
            outcome => return Ok(outcome),
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn shortfall(before: &Snapshot, now: &Snapshot, host: &str) -> Option<String> {
    let current = groups(now, host);
    for (id, earlier) in groups(before, host).iter().filter(|(_, group)| group.on_host > 0) {
        let (cluster, part) = id;
        let name = match part {
            Part::ControlPlane => "control plane".to_owned(),
            Part::Deployment(name) => format!("MachineDeployment {name}"),
            // Nothing replaces a worker that has no owner.
            Part::Workers => continue,
        };
        let (total, serving) = current.get(id).map_or((0, 0), |group| (group.total, group.serving));
        let is_whole = total >= earlier.on_host && serving >= earlier.serving;
        if !is_whole && now.capi_clusters.contains_key(cluster) {
            return Some(format!("the {name} of {cluster} still waits for a replacement to serve"));
        }
    }
    None
}
