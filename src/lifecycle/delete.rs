//! Deletion. It needs no owner, and the finalizer goes only on proof or on a tombstone.

use super::{Host, Observed, Plan, Step, Task};
use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{Object, Reason};
use crate::model::Standing;

pub(super) fn plan(seen: &Observed<'_>) -> Plan {
    let (spec, progress) = (&seen.machine.spec, seen.progress);
    // clusterctl removes the finalizer itself, and the VM lives on under the copy.
    if seen.machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION) {
        return Plan::default();
    }
    let may_have_run = spec.provider_id.is_some();
    let Some(binding) = spec.binding.as_ref().filter(|binding| binding.resolved.is_some() || may_have_run) else {
        return Plan::step(Step::Release);
    };
    if seen.has_tombstone {
        return Plan::step(Step::Release);
    }
    if progress.is_torn_down {
        return Plan::step(if may_have_run || progress.is_certain { Step::Release } else { Step::Bury });
    }
    match seen.host(binding) {
        Host::Connecting => Plan::default(),
        Host::Unreachable { .. } if !may_have_run => Plan::step(Step::Bury),
        Host::Unreachable { .. } if seen.mode.is_lost => {
            Plan::step(if binding.resolved.is_some() { Step::Bury } else { Step::Release })
        }
        Host::Unreachable { cause, .. } => {
            Plan::not_ready(Reason::Deleting, format!("waiting for the host, since the VM may still run: {cause}"))
        }
        Host::Up { domain: Some((_, Standing::Foreign | Standing::AdoptedAway)), .. } => Plan::step(Step::Release),
        Host::Up { .. } => match progress.failure(Task::TearDown) {
            Some(_) if !may_have_run || (seen.mode.is_lost && binding.resolved.is_some()) => Plan::step(Step::Bury),
            failure => Plan::not_ready(Reason::Deleting, failure.as_deref().unwrap_or("removing the VM")).and_run(
                Task::TearDown,
                None,
                seen,
            ),
        },
    }
}
