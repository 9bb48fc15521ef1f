//! LibvirtQuota: reports use. The scheduler enforces the limits.

use std::sync::Arc;

use super::controller::{Controller, Reconciled, Wakeups};
use super::scheduler::SchedulerHandle;
use super::services::Services;
use super::trigger::Trigger;
use super::writer::with_ready;
use crate::api::{Finding, LibvirtQuota, LibvirtQuotaStatus, Object, Reason};
use crate::cache::Change;
use crate::model::Key;
use crate::placement::Tally;

/// Reconciles LibvirtQuotas.
pub(super) struct QuotaController {
    services: Arc<Services>,
    scheduler: Arc<SchedulerHandle>,
}

impl QuotaController {
    pub(super) fn new(services: Arc<Services>, scheduler: Arc<SchedulerHandle>) -> Self {
        Self { services, scheduler }
    }
}

impl Controller for QuotaController {
    const NAME: &'static str = "quota";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        match trigger {
            Trigger::Object(Change::LibvirtQuota(delta)) => wakeups.summary([delta.key()]),
            Trigger::Tally(namespace) => {
                wakeups.summary(self.services.cache.quotas.in_namespace(namespace).iter().map(|quota| quota.key()));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let Some(quota) = self.services.cache.quotas.get(&key) else { return Ok(None) };
        let Some(tally) = self.scheduler.tally(&key.namespace) else { return Ok(None) };
        self.services.api.write_status(&*quota, &quota.status, status(&quota, &tally)).await?;
        Ok(None)
    }
}

fn status(quota: &LibvirtQuota, tally: &Tally) -> LibvirtQuotaStatus {
    let exceeded = tally.over(quota);
    let ready = if exceeded.is_empty() {
        Finding::ready("")
    } else {
        Finding::not_ready(
            Reason::QuotaExceeded,
            format!("existing machines take more {} than the limit; they are kept", exceeded.join(", ")),
        )
    };
    let resources = quota.spec.hard.keys();
    LibvirtQuotaStatus {
        used: resources.map(|resource| (resource.clone(), Tally::text(resource, tally.get(resource)))).collect(),
        observed_generation: quota.metadata.generation,
        conditions: with_ready(quota, &ready),
    }
}
