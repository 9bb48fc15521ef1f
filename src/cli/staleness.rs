//! Warns when the statuses that an answer rests on may be out of date.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::management::Management;
use super::output::{DOUBTFUL, print_stderr, styled};
use crate::api::LEASE_NAME;
use crate::model::Key;

/// Far more than a handover takes, since the manager's clock and the caller's need not agree.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(2);

/// Warns if the manager has stopped renewing its Lease. A caller who may not read the Lease is told nothing.
pub(super) async fn warn_if_manager_is_silent(management: &Management) {
    let key = Key::new(&management.provider_namespace, LEASE_NAME);
    let Ok(Some(lease)) = management.find::<Lease>(&key).await else { return };
    let Some(renewed) = lease.spec.and_then(|spec| spec.renew_time) else { return };
    if Timestamp::now().duration_since(renewed.0) > LONGEST_SILENCE {
        print_stderr(format!(
            "{} no manager has run since {:.0}, so this answer may be out of date; run capi-libvirt doctor",
            styled(DOUBTFUL, "warning:"),
            renewed.0
        ));
    }
}
