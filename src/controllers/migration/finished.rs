//! A migration that has ended. It says how, and is removed after a day if the manager made it.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::pass::{Next, Pass};
use crate::api::latest::Finding;
use crate::api::{MADE_FOR_LABEL, MigrationPhase, MigrationStage, Object};

const KEEP_FOR: Duration = Duration::from_secs(24 * 3600);

pub(super) async fn advance(pass: &Pass<'_>) -> Result<Next> {
    let (migration, record) = (pass.migration, &pass.record);
    // Only a record that cannot be read leaves it there.
    if migration.has_finalizer() && migration.is_deleting() {
        pass.services.api.set_finalizer(migration, false).await?;
        return Ok(Next::Again);
    }
    let cause = record.cause.as_deref().unwrap_or_default();
    let next = Next::report(match record.stage {
        MigrationStage::Succeeded => Finding::holding(MigrationPhase::Succeeded.as_str(), cause),
        _ => Finding::not_ready(MigrationPhase::Failed.as_str(), cause),
    });
    let (Some(finished_at), Some(_)) = (record.finished_at, migration.label(MADE_FOR_LABEL)) else { return Ok(next) };
    let age = Duration::try_from(Timestamp::now().duration_since(finished_at)).unwrap_or_default();
    match KEEP_FOR.checked_sub(age) {
        Some(left) => Ok(next.recheck_at(pass.now + left)),
        None => pass.services.api.delete(migration).await.map(|()| Next::Again),
    }
}
