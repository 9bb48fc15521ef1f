//! LibvirtQuota: reports use. The scheduler enforces the limits.

use std::sync::Arc;

use super::write::with_ready;
use super::{Context, Reconciled};
use crate::api::{Finding, LibvirtQuotaStatus, Reason};
use crate::model::Key;
use crate::placement::Tally;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some((quota, tally)) = context.cache.quotas.get(&key).zip(context.scheduler.tally(&key.namespace)) else {
        return Ok(None);
    };
    let passed = tally.over(&quota);
    let ready = if passed.is_empty() {
        Finding::ready("")
    } else {
        Finding::not_ready(
            Reason::QuotaExceeded,
            format!("existing machines take more {} than the limit; they are kept", passed.join(", ")),
        )
    };
    let status = LibvirtQuotaStatus {
        used: quota
            .spec
            .hard
            .keys()
            .map(|resource| (resource.clone(), Tally::text(resource, tally.get(resource))))
            .collect(),
        observed_generation: quota.metadata.generation,
        conditions: with_ready(&*quota, &ready),
    };
    context.write_status(&*quota, &quota.status, status).await.map(|()| None)
}
