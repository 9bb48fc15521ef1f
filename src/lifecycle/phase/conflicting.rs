//! A machine whose guest would clash with another VM. It waits until that one has gone.

use std::time::Duration;

use crate::lifecycle::observed::{Conflict, Observed};
use crate::lifecycle::plan::Plan;

// The other VM may be on any host and of any management cluster, so no one watch would see it go.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const WAIT_FOR_HOSTS: Duration = Duration::from_millis(500);

pub(super) fn plan(seen: &Observed<'_>, conflict: &Conflict) -> Plan {
    match conflict {
        Conflict::Found { finding, .. } => Plan::wait_until(seen.now + LOOK_AGAIN_AFTER).report(finding.clone()),
        Conflict::Unknown => Plan::wait_until(seen.now + WAIT_FOR_HOSTS),
    }
}
