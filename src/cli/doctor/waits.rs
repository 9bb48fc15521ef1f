//! What the checks of clusters and of machines share about objects that wait.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

/// Healthy objects wait too, but not for longer than this.
const HEALTHY_WAIT_SECONDS: i64 = 120;

/// Returns whether a wait that began at that time may still be a healthy one.
pub(super) fn is_recent(since: &Time) -> bool {
    Timestamp::now().as_second() - since.0.as_second() <= HEALTHY_WAIT_SECONDS
}

/// Returns the fix for an object that waits for an IP address.
pub(super) fn fix_for_address(namespace: &str) -> String {
    format!("add addresses to the pool, or make it: kubectl -n {namespace} get inclusterippools,ipaddressclaims")
}
