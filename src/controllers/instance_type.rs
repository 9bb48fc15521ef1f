//! LibvirtInstanceType: admission has checked all there is, so `Ready` tells a GitOps tool that the manager has read it.

use std::sync::Arc;

use super::write::with_ready;
use super::{Context, Reconciled};
use crate::api::{Finding, LibvirtInstanceTypeStatus};
use crate::model::Key;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some(object) = context.cache.instance_types.get(&key) else { return Ok(None) };
    let conditions = with_ready(&*object, &Finding::ready(""));
    let status = LibvirtInstanceTypeStatus { observed_generation: object.metadata.generation, conditions };
    context.write_status(&*object, &object.status, status).await.map(|()| None)
}
