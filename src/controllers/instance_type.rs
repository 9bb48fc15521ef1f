//! LibvirtInstanceType: admission has checked all there is, so `Ready` tells a GitOps tool that the manager has read it.

use std::sync::Arc;

use super::controller::{Controller, Reconciled, Wakeups};
use super::services::Services;
use super::trigger::Trigger;
use super::writer::with_ready;
use crate::api::{Finding, LibvirtInstanceTypeStatus};
use crate::cache::Change;
use crate::model::Key;

/// Reconciles LibvirtInstanceTypes.
pub(super) struct InstanceTypeController {
    services: Arc<Services>,
}

impl InstanceTypeController {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services }
    }
}

impl Controller for InstanceTypeController {
    const NAME: &'static str = "instance_type";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        if let Trigger::Object(Change::LibvirtInstanceType(delta)) = trigger
            && delta.differs_beyond_status()
        {
            wakeups.now([delta.key()]);
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let Some(object) = self.services.cache.instance_types.get(&key) else { return Ok(None) };
        let conditions = with_ready(&*object, &Finding::ready(""));
        let status = LibvirtInstanceTypeStatus { observed_generation: object.metadata.generation, conditions };
        self.services.api.write_status(&*object, &object.status, status).await?;
        Ok(None)
    }
}
